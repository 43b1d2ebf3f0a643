"""`tw.compile`, `tw.specialize` and `tw.load`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from . import _native, _options
from ._native import Error, Kernel
from ._schedule import Schedule

if TYPE_CHECKING:
    from onnx import ModelProto
    from torch.export import ExportedProgram
    from torch.onnx import ONNXProgram


def compile(
    program: str | os.PathLike[str] | Schedule | ModelProto | ExportedProgram | ONNXProgram,
    *,
    kernel: str | None = None,
    sizes: Mapping[str, int | tuple[int, int]] | None = None,
    types: Mapping[str, object] | None = None,
    leading_axes: int | None = None,
    constants: Mapping[str, object] | None = None,
    outputs: Mapping[str, object] | Iterable[str] | None = None,
    state: Mapping[str, str] | str | None = None,
    target: str | Sequence[str] | None = None,
    threads: int | None = None,
    tune: float = 0,
    trials: int | None = None,
    inputs: Mapping[str, object] | None = None,
    seed: int | None = None,
    strict: bool = False,
    approximate: bool = False,
    db: str | os.PathLike[str] | None = None,
    space: Callable[[Schedule], object] | None = None,
    cluster: str | None = None,
) -> Kernel:
    """Compiles a kernel or a model, after a search if `tune` or `trials` is given.

    Without a search it takes the stored schedule or, if there is none, the default one.

    Args:
        program: Kernel text, the path of a kernel's or a model's file (its content tells which),
            an `onnx.ModelProto`, PyTorch's `ExportedProgram` or `ONNXProgram`, or a `Schedule`.
        kernel: Which kernel, where the text has several.
        sizes: A value to compile in, or a range `(lo, hi)`, both included, that one piece of code
            serves. A size that is left open is read from each call, which compiles for a new value.
        types: Of a generic kernel: from a type's name to "f32" or another, or to a library's dtype.
        leading_axes: How many axes `...` stands for. Their sizes are named B0, B1 and so on.
        constants: Inputs that are fixed now. They are copied, and leave the call's arguments.
        outputs: The only outputs of a model to compute: their names, or a mapping from each to the
            part that is wanted, such as `numpy.s_[:, -1:]`.
        state: From an input of a model to the output that feeds it in the next call, or "auto" for
            the names that exporters use. Both leave the call's arguments, for a `State`.
        target: "cpu[:NAME]", "opencl[:N]", "cuda[:sm_90]", or "interp" for the checking
            interpreter. By default a schedule's own target, else "cpu". Of a list of processors,
            calls and tuning take the best that this machine can run, and an export holds them all.
        threads: By default a schedule's own number, else all that the process may use.
        tune: A wall-clock budget for the search, in seconds.
        trials: A cap on measured candidates.
        inputs: Sample arrays to tune on, where values matter. Their shapes give sizes.
        seed: Makes the search's proposals repeatable.
        strict: Forbids rewrites of the arithmetic beyond reassociation.
        approximate: Allows rewrites that are right only within a tolerance.
        db: The tuning database; else $TILEWRIGHT_DB; else a file in the XDG data folder.
        space: A function that schedules the `Schedule` that it is given. The search is then over
            the decisions of its sampling steps, in place of the built-in rules.
        cluster: The address of a running Ray cluster to build and measure on, or "auto" for the
            one that this process or machine is part of.

    Raises:
        Error: If the program or an option is wrong.
    """
    if type(program).__name__ == "ExportedProgram":
        from .torch._exported import Exported

        exported = Exported(program)
        program = exported.program()
        sizes = {**exported.ranges(), **_options.by_name("sizes", sizes)}  # type: ignore[dict-item]
        constants = {**exported.constants, **_options.by_name("constants", constants)}
    options = _native.Options()
    options.sizes, options.ranges = _options.sizes(sizes)
    options.set_types(_options.types(types))
    options.leading_axes = _options.leading_axes(leading_axes)
    options.outputs = _options.outputs(outputs)
    options.state, options.finds_state = _options.state(state)
    options.target = _options.targets(target)
    options.threads = _options.threads(threads)
    options.tune = _options.seconds("tune", tune)
    options.trials = None if trials is None else _options.integer("trials", trials, 0)
    options.seed = None if seed is None else _options.seed(seed)
    options.strict = _options.flag("strict", strict)
    options.approximate = _options.flag("approximate", approximate)
    # The line is drawn on the process's standard error, which a notebook does not show.
    options.show_progress = sys.stderr is sys.__stderr__
    if db is not None:
        options.set_db(_options.path("db", db))
    tensors = _options.by_name("constants", constants), _options.by_name("inputs", inputs)
    if cluster is None:
        return _compile(program, kernel, space, options, tensors)
    from ._ray import RayCluster

    with RayCluster(_options.text("cluster", cluster)) as nodes:
        options.set_cluster(nodes)
        return _compile(program, kernel, space, options, tensors)


def _compile(
    program: object,
    kernel: str | None,
    space: Callable[[Schedule], object] | None,
    options: _native.Options,
    tensors: tuple[dict[str, object], dict[str, object]],
) -> Kernel:
    if isinstance(program, Schedule):
        if kernel is not None or space is not None:
            raise Error("a Schedule is compiled without kernel= and space=")
        return _native.compile_schedule(program._state, options, *tensors)
    parsed = _options.program(program, kernel)
    if space is None:
        return _native.compile_program(parsed, options, *tensors, None)
    if not callable(space):
        _options.wrong_type("space", "a function of a Schedule", space)
    return _native.compile_program(
        parsed, options, *tensors, lambda state: space(Schedule._around(state))
    )


def specialize(
    program: str | os.PathLike[str],
    *,
    kernel: str | None = None,
    types: Mapping[str, object] | None = None,
    leading_axes: int | None = None,
    inputs: Mapping[str, object] | None = None,
) -> str:
    """A kernel's plain text, in which no `def`, `where`, open type or `...` is left.

    Args:
        program: Kernel text, or the path of a kernel's file.
        kernel: Which kernel, where the text has several.
        types: As for `compile`.
        leading_axes: As for `compile`.
        inputs: Tensors that decide the rest. Only their `dtype` and `ndim` are looked at.

    Raises:
        Error: If the kernel is wrong, or something that has no default is left open.
    """
    parsed = _options.program(program, kernel)
    forms = {}
    for name, tensor in _options.by_name("inputs", inputs).items():
        if name not in parsed.inputs:
            raise Error(
                f"the kernel has no input named '{name}'; it has {', '.join(parsed.inputs)}"
            )
        if hasattr(tensor, "dtype") and hasattr(tensor, "ndim"):
            dtype = _options.element_type(f"the dtype of '{name}'", tensor.dtype)
            forms[name] = dtype, [1] * tensor.ndim
        elif not isinstance(tensor, int | float):
            _options.wrong_type(f"input '{name}'", "a tensor or a number", tensor)
    return parsed.plain_text(_options.types(types), _options.leading_axes(leading_axes), forms)


def load(path: str | os.PathLike[str], *, threads: int | None = None, device: int = 0) -> Kernel:
    """Opens a shared library that `Kernel.export` or `tilewright build` wrote.

    Args:
        path: The library. Its code is run, so trust it as you would a program.
        threads: By default as many as it was compiled for, if the process may use that many.
        device: Which GPU, for a library that runs on one.

    Raises:
        Error: If it is no such library, or this machine cannot run it.
    """
    return _native.load(
        _options.path("the path", path),
        _options.threads(threads),
        _options.integer("device", device, 0),
    )
