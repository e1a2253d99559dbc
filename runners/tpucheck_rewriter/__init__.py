"""Gives StableHLO programs the TPU's matrix arithmetic, for the `cpu` backend's bridge."""
