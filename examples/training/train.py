"""Trains a small language model with the layers of an artifact, and again with PyTorch's own.

    opkiln build examples/training/layers.py -o build/training
    python examples/training/train.py build/training

The second command needs no compiler, and makes sure of that.
"""

import sys
from types import SimpleNamespace

import torch
from torch import nn
from torch.nn import functional

import opkiln.pytensor as pt

TEXT = b"A fused op is written once, forwards, and its backward pass is built ahead of time. "
CONTEXT, WIDTH, STEPS = 4, 64, 60

PLAIN = SimpleNamespace(
    rms_norm=lambda x, weight: functional.rms_norm(x, weight.shape, weight, eps=1e-6),
    swiglu=lambda gate, up: functional.silu(gate) * up,
    cross_entropy=functional.cross_entropy,
)


class Model(nn.Module):
    """Predicts a byte from the few before it."""

    def __init__(self, layers):
        super().__init__()
        self.layers = layers
        self.embedding = nn.Embedding(256, WIDTH // CONTEXT)
        self.scales = nn.Parameter(torch.ones(2, WIDTH))
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, contexts, targets):
        x = self.embedding(contexts).flatten(1)
        gate, up = self.up(self.layers.rms_norm(x, self.scales[0])).chunk(2, dim=1)
        x = x + self.down(self.layers.swiglu(gate, up))
        logits = self.head(self.layers.rms_norm(x, self.scales[1]))
        return self.layers.cross_entropy(logits, targets)


def train(layers):
    """Gives the loss at each step."""
    torch.manual_seed(0)
    model, runs = Model(layers), torch.tensor([*TEXT]).unfold(0, CONTEXT + 1, 1)
    optimiser, losses = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.8), []
    for _ in range(STEPS):
        optimiser.zero_grad()
        loss = model(runs[:, :-1], runs[:, -1])
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
    return losses


def main(artifact):
    sys.modules["llvmlite"] = None  # From here on, to import it is an error.
    kernels = pt.load(artifact)
    fused = SimpleNamespace(**{name: pt.to_torch(getattr(kernels, name)) for name in dir(kernels)})
    ours, theirs = train(fused), train(PLAIN)
    print("step    fused  PyTorch")
    for step in range(0, STEPS, 10):
        print(f"{step:4} {ours[step]:8.5f} {theirs[step]:8.5f}")
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-5)
    print(f"All {STEPS} losses match PyTorch's, down to {ours[-1]:.3f}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
