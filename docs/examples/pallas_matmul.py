"""A blocked matrix product as a Pallas kernel. Try: tpucheck check pallas_matmul.py"""

import jax
import jax.numpy as jnp
import torch
from jax.experimental import pallas as pl

BLOCK = 128


def accumulate(left, right, total):
    @pl.when(pl.program_id(2) == 0)
    def clear():
        total[...] = jnp.zeros_like(total)

    total[...] += jnp.dot(left[...], right[...], precision=jax.lax.Precision.HIGHEST)


@torch.tpu.pallas.jax_op("example::matmul")
def matmul(left: jax.Array, right: jax.Array) -> jax.Array:
    (rows, depth), (_, columns) = left.shape, right.shape
    return pl.pallas_call(
        accumulate,
        out_shape=jax.ShapeDtypeStruct((rows, columns), left.dtype),
        grid=(rows // BLOCK, columns // BLOCK, depth // BLOCK),
        in_specs=[
            pl.BlockSpec((BLOCK, BLOCK), lambda i, j, k: (i, k)),
            pl.BlockSpec((BLOCK, BLOCK), lambda i, j, k: (k, j)),
        ],
        out_specs=pl.BlockSpec((BLOCK, BLOCK), lambda i, j, k: (i, j)),
    )(left, right)


class Projection(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(384, 256) / 16)

    def forward(self, x):
        # The plain branch says what the kernel should compute.
        return matmul(x, self.weight) if x.device.type == "tpu" else x @ self.weight


def build():
    return Projection(), (torch.randn(256, 384),)
