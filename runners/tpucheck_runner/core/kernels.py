"""Asks PyTorch's dispatcher who implements an operator."""

from functools import cache

import torch


@cache
def has_kernel(name: str, *dispatch_keys: str) -> bool:
    if not torch._C._dispatch_has_kernel(name):
        return False
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(name, key) for key in dispatch_keys)
