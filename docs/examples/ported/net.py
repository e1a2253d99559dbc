import torch
from torch import nn
from torch.nn.functional import cross_entropy, scaled_dot_product_attention, softplus

VOCABULARY, WIDTH, HEADS, LENGTH = 32, 32, 2, 16


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.dropout = nn.Dropout(0.1)
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.register_buffer("ramp", torch.linspace(0, 1, LENGTH), persistent=False)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = self.embed(tokens) + self.ramp[:, None]
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.dropout(attended.transpose(1, 2).flatten(2))
        x = torch.where(x.abs().max() > 100, x / 100, x)
        return self.head(x * softplus(x).tanh())


def build() -> tuple[nn.Module, tuple[torch.Tensor], torch.Tensor]:
    """The model, its inputs, and the targets that `loss` takes."""
    tokens = torch.randint(VOCABULARY, (8, LENGTH))
    return Net(), (tokens,), tokens.where(tokens > 0, -100)


def loss(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return cross_entropy(logits.flatten(0, 1), targets.flatten())


def optimizer(module: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.AdamW(module.parameters(), lr=1e-2)
