"""The compiler's warnings."""

import inspect
import warnings


def warn(message: str) -> None:
    """Blames the nearest caller outside this package."""
    level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
        level += 1
    warnings.warn(message, RuntimeWarning, stacklevel=level)
