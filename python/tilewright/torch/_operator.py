"""A kernel as a PyTorch operator, with its gradient."""

from __future__ import annotations

import functools
import hashlib
import keyword
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from .. import _native, _options
from .._compile import compile, specialize
from .._grad import grad
from .._native import Error
from ._values import DTYPES
from ._weights import addresses

_GENERICS = ("types", "leading_axes")
# Those of `tw.compile` that the back end takes too.
SHARED_OPTIONS = ("approximate", "db", "seed", "strict", "target", "threads", "trials", "tune")
_OPTIONS = (*_GENERICS, "sizes", *SHARED_OPTIONS)
# On numbers or on PyTorch's symbols. As in a kernel, a division by 0 gives 0.
_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": lambda a, b: a + b,
    "-": lambda a, b: a - b,
    "*": lambda a, b: a * b,
    "//": lambda a, b: 0 if b == 0 else a // b,
    "%": lambda a, b: 0 if b == 0 else a % b,
    "**": lambda a, b: a**b,
    "min": torch.sym_min,
    "max": torch.sym_max,
}


def _is_plain_memory(tensor: Any) -> bool:
    is_dense = tensor.is_cpu and tensor.is_contiguous() and tensor.storage_offset() == 0
    return bool(
        is_dense and not tensor.is_neg() and tensor.untyped_storage().nbytes() >= tensor.nbytes
    )


class _Function:
    """A kernel on tensors. It is compiled when it is first called."""

    def __init__(self, text: str, kernel: str | None, options: Mapping[str, Any]) -> None:
        self._text, self._kernel, self._options = text, kernel, options
        program = _options.program(text, kernel)
        self.name, self.inputs, self.output_count = _native.ports(program)
        self._is_plain = not program.is_generic and options.keys().isdisjoint(_GENERICS)
        if self._is_plain:
            self._inputs, self._outputs, self._defaults = _native.declarations(program)
        self._instances: dict[tuple[object, ...], _Function] = {}
        self._gradients: dict[str, _Function] = {}
        self._launch = functools.lru_cache(maxsize=256)(self._prepare)

    @functools.cached_property
    def _compiled(self) -> _native.Kernel:
        options = {"threads": torch.get_num_threads(), **self._options}
        return compile(self._text, kernel=self._kernel, **options)

    def gradient(self, wrt: str) -> _Function:
        if wrt not in self._gradients:
            text = grad(self._text, wrt.split(","), kernel=self._kernel)
            self._gradients[wrt] = _Function(text, None, self._options)
        return self._gradients[wrt]

    def instance(self, tensors: Sequence[Any]) -> _Function:
        """The plain one for their types and ranks. Only that has shapes, and runs."""
        if self._is_plain:
            return self
        key = tuple((tensor.dtype, tensor.dim()) for tensor in tensors)
        if key not in self._instances:
            options = dict(self._options)
            given = {name: options.pop(name, None) for name in _GENERICS}
            inputs = dict(zip(self.inputs, tensors, strict=True))
            text = specialize(self._text, kernel=self._kernel, inputs=inputs, **given)
            self._instances[key] = _Function(text, None, options)
        return self._instances[key]

    def _sizes(self, tensors: Sequence[Any]) -> dict[str, Any]:
        given = self._options.get("sizes") or {}
        sizes = {name: size for name, size in given.items() if not isinstance(size, tuple | list)}
        for (name, dtype, shape), tensor in zip(self._inputs, tensors, strict=True):
            if tensor.dtype != DTYPES[dtype] or tensor.dim() != len(shape):
                raise Error(
                    f"input '{name}' of '{self.name}' must be {DTYPES[dtype]} of rank "
                    f"{len(shape)}, not {tensor.dtype} of rank {tensor.dim()}"
                )
            for extent, actual in zip(shape, tensor.shape, strict=True):
                if isinstance(extent, str):
                    sizes.setdefault(extent, actual)
        return self._defaults | sizes

    def _extent(self, formula: Any, sizes: Mapping[str, Any]) -> Any:
        if isinstance(formula, tuple):
            return _ARITHMETIC[formula[0]](*(self._extent(part, sizes) for part in formula[1:]))
        if isinstance(formula, str) and formula not in sizes:
            raise Error(f"no input of '{self.name}' shows the size '{formula}'; give it in sizes=")
        return sizes[formula] if isinstance(formula, str) else formula

    def allocate(self, tensors: Sequence[Any]) -> list[Any]:
        """The outputs of a call. The kernel itself refuses shapes that do not go together."""
        sizes = self._sizes(tensors)
        device = tensors[0].device if tensors else None
        return [
            torch.empty(
                [torch.sym_max(self._extent(extent, sizes), 0) for extent in shape],
                dtype=DTYPES[dtype],
                device=device,
            )
            for _, dtype, shape in self._outputs
        ]

    def run(self, tensors: Sequence[Any]) -> list[Any]:
        if torch.autograd.forward_ad._current_level >= 0:  # PyTorch would take its tangents for 0.
            raise Error(f"'{self.name}' has no derivative in forward mode; use reverse mode")
        if any(self.inputs.values()) or not all(map(_is_plain_memory, tensors)):
            outputs = self.allocate(tensors)
            self._compiled(*(tensor.detach() for tensor in tensors), out=tuple(outputs))
            return outputs
        launch, results = self._launch(tuple((tensor.shape, tensor.dtype) for tensor in tensors))
        outputs = [torch.empty(shape, dtype=dtype, device="cpu") for shape, dtype in results]
        launch.run(addresses([*tensors, *outputs]), None)
        return outputs

    def _prepare(self, inputs: tuple[tuple[Any, Any], ...]) -> tuple[_native.Launch, list[Any]]:
        """For calls by address, which cost a fraction of those through DLPack."""
        given = [torch.empty(shape, dtype=dtype, device="meta") for shape, dtype in inputs]
        results = [(each.shape, each.dtype) for each in self.allocate(given)]
        shapes = [list(shape) for shape, _ in (*inputs, *results)]
        return _native.Launch(self._compiled, shapes), results


_registered: dict[str, tuple[_Function, Any]] = {}
_registering = threading.Lock()


def _function_at(path: str) -> _Function:
    """From an operator's name, and after each "/" the inputs that a gradient is taken by."""
    name, *steps = path.split("/")
    return functools.reduce(_Function.gradient, steps, _registered[name][0])


def _backward(path: str, inputs: Sequence[Any], needed: Sequence[bool], grads: Any) -> list[Any]:
    wrt = [name for name, needs in zip(_function_at(path).inputs, needed, strict=True) if needs]
    given = [each for each in grads if each is not None and each.is_floating_point()]
    results = iter(_gradient(f"{path}/{','.join(wrt)}", [*inputs, *given]))
    return [next(results) if needs else None for needs in needed]


# One operator serves all gradients, so a graph from PyTorch's cache never names one that this
# process has yet to register.
_gradient = torch.library.custom_op(
    "tilewright::gradient",
    lambda path, tensors: _function_at(path).instance(tensors).run(tensors),
    mutates_args=(),
    schema="(str path, Tensor[] tensors) -> Tensor[]",
)
_gradient.register_fake(
    lambda path, tensors: _function_at(path).instance(tensors).allocate(tensors)
)


def _save_for_gradient(ctx: Any, inputs: tuple[str, list[Any]], output: Any) -> None:
    ctx.path = inputs[0]
    ctx.save_for_backward(*inputs[1])


_gradient.register_autograd(
    lambda ctx, grads: (
        None,
        _backward(ctx.path, ctx.saved_tensors, ctx.needs_input_grad[1], grads),
    ),
    setup_context=_save_for_gradient,
)


def _register(name: str, function: _Function) -> Any:
    def packed(outputs: list[Any]) -> Any:
        return tuple(outputs) if len(outputs) > 1 else next(iter(outputs), None)

    # Python's reserved words are those of a schema too.
    inputs = {own + "_" * keyword.iskeyword(own): inout for own, inout in function.inputs.items()}
    changed = [own for own, inout in inputs.items() if inout]
    arguments = ", ".join(
        f"Tensor(a{changed.index(own)}!) {own}" if own in changed else f"Tensor {own}"
        for own in inputs
    )
    results = ", ".join(["Tensor"] * function.output_count)
    op = torch.library.custom_op(
        f"tilewright::{name}",
        lambda *tensors: packed(function.instance(tensors).run(tensors)),
        mutates_args=changed,
        schema=f"({arguments}) -> ({results})",
    )
    op.register_fake(lambda *tensors: packed(function.instance(tensors).allocate(tensors)))
    if not changed:
        op.register_autograd(
            lambda ctx, *grads: tuple(
                _backward(name, ctx.saved_tensors, ctx.needs_input_grad, grads)
            ),
            setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
        )
    return op


def operator(program: str | os.PathLike[str], *, kernel: str | None = None, **options: Any) -> Any:
    """Registers a kernel as a PyTorch operator, which takes tensors and gives tensors.

    Autograd uses the kernel's `tw.grad`, unless it has an `inout`. `torch.compile` keeps the
    operator in its graph. The same text and options give the same operator.

    Args:
        program: Kernel text, or the path of a kernel's file.
        kernel: Which kernel, where the text has several.
        options: Those of `tw.compile`, for the kernel and its gradients: `types`,
            `leading_axes`, `sizes`, `target`, `threads`, `tune`, `trials`, `seed`, `strict`,
            `approximate` and `db`.

    Raises:
        Error: If the kernel is wrong, or an option is unknown.
    """
    if unknown := sorted(set(options) - set(_OPTIONS)):
        raise Error(f"an operator has no option '{unknown[0]}'; it has {', '.join(_OPTIONS)}")
    is_text = isinstance(program, str) and not _options.is_path(program)
    if not is_text:
        _options.program(program, kernel)  # Its errors name the file.
    text = str(program) if is_text else Path(program).read_text("utf-8", errors="replace")
    function = _Function(text, kernel, options)
    # PyTorch's caches know an operator by its name alone.
    key = repr((text, kernel, sorted(options.items()))).encode(errors="backslashreplace")
    name = f"{function.name}_{hashlib.sha256(key).hexdigest()[:12]}"
    with _registering:
        if name not in _registered:
            op = _register(name, function)
            # A module that holds it can be copied and saved.
            again = functools.partial(operator, text, kernel=kernel, **options)
            op.__reduce_ex__ = lambda protocol: (again, ())
            _registered[name] = function, op
        return _registered[name][1]
