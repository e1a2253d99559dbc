"""Checks PyTorch's OpInfo entries on the device, sample by sample."""
