"""A linear recurrence as a PyTorch operator. Its gradient is derived from the same text."""

from typing import Any

import torch

import tilewright.torch

recurrence = tilewright.torch.operator("""
kernel recurrence(a: f32[T, D], b: f32[T, D]) -> (h: f32[T, D]) {
  h[t, d] = b[t, d] + (a[t, d] * h[t - 1, d] if t > 0 else 0);
}
""")


def step_by_step(a: Any, b: Any) -> Any:
    steps = [b[0]]
    for factor, term in zip(a[1:], b[1:], strict=True):
        steps.append(factor * steps[-1] + term)
    return torch.stack(steps)


def main() -> None:
    torch.manual_seed(0)
    a, b = (torch.rand(50, 37, requires_grad=True) for _ in range(2))
    results = []
    for function in (recurrence, step_by_step):
        h = function(a, b)
        results.append([h, *torch.autograd.grad(h.square().sum(), [a, b])])
    for name, ours, theirs in zip(["h", "d_a", "d_b"], *results, strict=True):
        difference = (ours - theirs).abs().max() / theirs.abs().max()
        print(f"{name} differs by {difference.item():.1e}")


if __name__ == "__main__":
    main()
