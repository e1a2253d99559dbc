"""The part of tpucheck that touches PyTorch. It produces tensors and judges nothing."""
