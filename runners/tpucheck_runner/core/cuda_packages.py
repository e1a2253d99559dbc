"""Packages that exist only for NVIDIA's GPUs, and what takes their place on a TPU."""

_ATTENTION = "Use torch.nn.functional.scaled_dot_product_attention, which is a fused kernel here."
_KERNELS = "Write it in plain PyTorch under torch.compile, or as a Pallas or Helion kernel."

CUDA_PACKAGES = {
    **dict.fromkeys(["flash_attn", "flash_attn_interface", "xformers"], _ATTENTION),
    **dict.fromkeys(["flashinfer", "sageattention"], _ATTENTION),
    **dict.fromkeys(["triton", "cupy", "pycuda", "liger_kernel", "grouped_gemm"], _KERNELS),
    **dict.fromkeys(["mamba_ssm", "causal_conv1d", "tinycudann", "spconv"], _KERNELS),
    "apex": "Use torch.optim.AdamW, torch.nn.LayerNorm and torch.autocast.",
    "bitsandbytes": "Use torch.optim and torch.nn, with bfloat16 weights to save memory.",
    "deepspeed": "Use PyTorch's own FSDP.",
    "transformer_engine": "Use torch.nn's layers under torch.autocast.",
    "pynvml": "Use torch.accelerator.memory_stats.",
    "tensorrt": "Use torch.compile.",
}
