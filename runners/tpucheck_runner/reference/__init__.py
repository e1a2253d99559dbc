"""The model on PyTorch's CPU with a TPU's arithmetic. Nothing here touches TorchTPU."""
