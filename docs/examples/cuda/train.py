"""Teaches a tiny language model to repeat its input, on a GPU."""

import torch
from net import LENGTH, VOCABULARY, Net

torch.manual_seed(0)
model = Net().cuda()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
scaler = torch.amp.GradScaler()

for step in range(20):
    tokens = torch.randint(VOCABULARY, (8, LENGTH), device="cuda")
    with torch.autocast("cuda"):
        loss = torch.nn.functional.cross_entropy(model(tokens), tokens[tokens > 0])
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.3f}")
torch.cuda.synchronize()
