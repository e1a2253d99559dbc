"""Everything that runs on the TorchTPU device."""
