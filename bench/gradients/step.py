"""One forward and backward pass, the same for each contender."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from bench.job import Form, Job


def step(function: Callable[..., Any], inputs: Sequence[Any], d_y: Any) -> list[Any]:
    y = function(*inputs)
    return [y.detach(), *torch.autograd.grad(y, inputs, d_y)]


def form_of(job: Job, entrant: str, name: str, function: Callable[..., Any]) -> Form:
    """The last of the job's arrays is the gradient of the result."""
    torch.set_num_threads(job.settings.threads)
    *arrays, d_y = map(torch.from_numpy, job.arrays)
    inputs = [array.requires_grad_() for array in arrays]
    return Form(entrant, name, lambda: step(function, inputs, d_y))
