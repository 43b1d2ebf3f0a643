"""A linear recurrence as a PyTorch operator, with its gradient.

Tensors pass through DLPack, so the kernels read and write PyTorch's own memory.
"""

from typing import Any

import torch

import tilewright as tw

KERNELS = """
kernel forward(a: f32[T, D], b: f32[T, D]) -> (h: f32[T, D]) {
  h[t, d] = b[t, d] + (a[t, d] * h[t - 1, d] if t > 0 else 0);
}
kernel backward(a: f32[T, D], h: f32[T, D], dh: f32[T, D]) -> (da: f32[T, D], db: f32[T, D]) {
  # The gradient flows back from the last step.
  back[s < T, d < D] = dh[T - 1 - s, d] + (a[T - s, d] * back[s - 1, d] if s > 0 else 0);
  db[t, d] = back[T - 1 - t, d];
  da[t, d] = db[t, d] * h[t - 1, d] if t > 0 else 0;
}
"""
# The sizes are left open, so each new shape compiles when it is first met.
forward_kernel = tw.compile(KERNELS, kernel="forward")
backward_kernel = tw.compile(KERNELS, kernel="backward")


def run(a: Any, b: Any) -> Any:
    h = a.new_empty(a.shape)
    forward_kernel(a.detach(), b.detach(), out=h)
    return h


class Recurrence(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, a: Any, b: Any) -> Any:
        h = run(a, b)
        context.save_for_backward(a, h)
        return h

    @staticmethod
    def backward(context: Any, dh: Any) -> tuple[Any, Any]:
        a, h = context.saved_tensors
        da, db = a.new_empty(a.shape), a.new_empty(a.shape)
        backward_kernel(a.detach(), h.detach(), dh.detach(), out=(da, db))
        return da, db


library = torch.library.Library("tilewright", "DEF")
library.define("recurrence(Tensor a, Tensor b) -> Tensor")
library.impl("recurrence", run, "CPU")
library.impl("recurrence", Recurrence.apply, "AutogradCPU")
library.impl("recurrence", lambda a, _: a.new_empty(a.shape), "Meta")  # For tracing.


def step_by_step(a: Any, b: Any) -> Any:
    steps = [b[0]]
    for factor, term in zip(a[1:], b[1:], strict=True):
        steps.append(factor * steps[-1] + term)
    return torch.stack(steps)


def main() -> None:
    torch.manual_seed(0)
    a, b = (torch.rand(50, 37, requires_grad=True) for _ in range(2))
    results = []
    for recurrence in (torch.ops.tilewright.recurrence, step_by_step):
        h = recurrence(a, b)
        results.append([h, *torch.autograd.grad(h.square().sum(), [a, b])])
    for name, ours, theirs in zip(["h", "da", "db"], *results, strict=True):
        print(f"{name} differs by {float((ours - theirs).abs().max() / theirs.abs().max()):.1e}")


if __name__ == "__main__":
    main()
