"""Trains a small network through torch.compile, then exports it to a file that needs no PyTorch.

python examples/train_and_export.py spirals.tenon
"""

import argparse
from typing import Any

import torch
from torch import nn

import tenon

ARMS = 3


def spirals(count: int) -> tuple[Any, Any]:
    """Points in the plane, and the arm of the spiral that each lies on."""
    arm = torch.randint(ARMS, [count])
    radius = 0.1 + torch.rand(count)
    angle = 2 * torch.pi * (arm / ARMS + radius) + 0.1 * torch.randn(count)
    return radius[:, None] * torch.stack([angle.cos(), angle.sin()], 1), arm


def train(model: Any, steps: int) -> None:
    compiled = torch.compile(model, backend="tenon", options={"strict": True})
    optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
    for step in range(steps + 1):
        points, arms = spirals(256)
        loss = nn.functional.cross_entropy(compiled(points), arms)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step % 100 == 0:
            print(f"step {step}: loss {loss.item():.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", help="the .tenon file to write")
    path = parser.parse_args().output

    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(2, 64), nn.GELU(), nn.Linear(64, 64), nn.GELU(), nn.Linear(64, ARMS)
    )
    train(model, 300)

    any_batch = [{0: torch.export.Dim("batch")}]
    program = torch.export.export(model.eval(), (spirals(8)[0],), dynamic_shapes=any_batch)
    tenon.compile(program).save(path)

    points, arms = (tensor.numpy() for tensor in spirals(1000))
    (scores,) = tenon.load(path).run({"input": points}).values()
    print(f"{path} places {(scores.argmax(1) == arms).mean():.1%} of new points on the right arm")


if __name__ == "__main__":
    main()
