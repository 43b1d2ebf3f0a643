"""`tw.grad`."""

import os
from collections.abc import Iterable

from . import _native, _options


def grad(
    program: str | os.PathLike[str], wrt: Iterable[str] | str, *, kernel: str | None = None
) -> str:
    """Differentiates a kernel in reverse mode, and gives the text of another.

    That takes the same inputs, and then `d_NAME` for each float output. It returns `d_NAME` for
    each name in `wrt`.

    Args:
        program: Kernel text, or the path of a kernel's file.
        wrt: The float inputs to take the gradient by.
        kernel: Which kernel, where the text has several.

    Raises:
        Error: If the kernel is wrong, or has no gradient.
    """
    if not isinstance(wrt, Iterable):
        _options.wrong_type("wrt", "a list of names", wrt)
    names = [wrt] if isinstance(wrt, str) else [_options.text("a name in wrt", n) for n in wrt]
    return _native.grad(_options.program(program, kernel), names)
