"""Teaches a tiny language model to repeat its input, on a TPU."""

import net
import torch

torch.manual_seed(0)
model = net.Net().to("tpu")
optimizer = net.optimizer(model)

for step in range(20):
    tokens = torch.randint(net.VOCABULARY, (8, net.LENGTH), device="tpu")
    with torch.autocast("tpu", dtype=torch.bfloat16):
        loss = net.loss(model(tokens), tokens.where(tokens > 0, -100))
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    print(f"step {step}: loss {loss.item():.3f}")
torch.accelerator.synchronize()
