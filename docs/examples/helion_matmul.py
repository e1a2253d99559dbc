"""A blocked matrix product as a Helion kernel. Try: tpucheck check helion_matmul.py"""

import helion
import helion.language as hl
import torch


# With a config of its own, Helion does not search for one by timing.
@helion.kernel(backend="pallas", config=helion.Config(block_sizes=[128, 128, 128]))
def matmul(left, right):
    (rows, depth), (_, columns) = left.size(), right.size()
    result = torch.empty([rows, columns], dtype=torch.float32, device=left.device)
    for i, j in hl.tile([rows, columns]):
        total = hl.zeros([i, j], dtype=torch.float32)
        for k in hl.tile(depth):
            total = torch.addmm(total, left[i, k], right[k, j])
        result[i, j] = total
    return result


# torch.export cannot look into a Helion kernel, so it gets an operator around it.
@torch.library.custom_op("example::matmul", mutates_args=())
def product(left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
    return matmul(left, right)


@product.register_fake
def _(left, right):
    return left.new_empty(len(left), right.shape[1], dtype=torch.float32)


class Projection(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(384, 256) / 16)

    def forward(self, x):
        # Helion's products take one pass at every level, which loses nothing in bfloat16.
        left, right = x.bfloat16(), self.weight.bfloat16()
        # The plain branch says what the kernel should compute.
        return product(left, right) if x.device.type == "tpu" else left.float() @ right.float()


def build():
    return Projection(), (torch.randn(256, 384),)
