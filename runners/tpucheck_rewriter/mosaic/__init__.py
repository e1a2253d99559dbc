"""Translates the Mosaic kernels in `tpu_custom_call` to StableHLO, which a CPU can run."""
