import torch
from flash_attn import flash_attn_func
from torch import nn

VOCABULARY, WIDTH, HEADS, LENGTH = 32, 32, 2, 16


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.ramp = torch.linspace(0, 1, LENGTH)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embed(tokens) + self.ramp[:, None]
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).unbind(2)
        x = x + self.dropout(flash_attn_func(q, k, v, causal=True).flatten(2))
        if x.abs().max() > 100:
            x = x / 100
        return self.head(nn.functional.mish(x))[tokens > 0]
