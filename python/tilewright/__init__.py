"""Tilewright: an auto-tuning tensor compiler."""

from . import _native, experimental
from ._compile import compile
from ._handles import Block, Loop, Sample
from ._native import Error, Kernel, ScheduleError, Tuning
from ._schedule import Schedule, Trace

__version__: str = _native.version

__all__ = [
    "Block",
    "Error",
    "Kernel",
    "Loop",
    "Sample",
    "Schedule",
    "ScheduleError",
    "Trace",
    "Tuning",
    "compile",
    "experimental",
]
