"""Trains a sparse FFN to imitate a fixed function."""

import torch
import wgsparse

torch.manual_seed(0)
ffn = wgsparse.SparseFfn(32, 256, group_size=16, active_groups=4, balance_rate=0.01)
optimizer = torch.optim.Adam(ffn.parameters(), lr=1e-2)
mixing = torch.randn(32, 32) / 32**0.5

losses = []
for step in range(40):
    x = torch.randn(128, 32)
    loss = torch.nn.functional.mse_loss(ffn(x), (x @ mixing).abs())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
    if step % 10 == 0:
        print(f"step {step}: loss {losses[-1]:.3f}, tokens by group {ffn.load.tolist()}")
    ffn.balance()

print(f"the loss fell from {losses[0]:.3f} to {losses[-1]:.3f}")
assert losses[-1] < losses[0] / 2
