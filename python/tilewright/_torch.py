"""What a kernel owes to PyTorch's tensors. It is imported when a call is given the first."""

import sys
from typing import Any

from ._native import Error

torch: Any = sys.modules["torch"]


def check_storage(tensor: Any, name: str) -> None:
    """A storage can be freed or shrunk under its tensors, as sharded training does."""
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or tensor.layout != torch.strided:
        return  # It is refused as it is exported.
    try:
        tensor.as_strided(tensor.shape, tensor.stride())
    except RuntimeError as error:
        raise Error(f"'{name}' has no memory for its elements: {error}") from None


def check_writable(tensor: Any, role: str, name: str) -> None:
    """Refuses what PyTorch's own operators refuse as `out=`."""
    if tensor.requires_grad and torch.is_grad_enabled():
        raise Error(
            f"{role} '{name}' requires a gradient, and autograd cannot follow a kernel's write; "
            "call the kernel under torch.no_grad(), or in a torch.autograd.Function"
        )
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        raise Error(f"{role} '{name}' is an inference tensor, so only inference mode may write it")


def announce_write(tensor: Any) -> None:
    """Raises the tensor's version, so that a backward pass that saved the old values fails.

    A view shares the version, and this one has no element to write.
    """
    tensor.as_strided((0,), (1,)).zero_()
