"""Tilewright: an auto-tuning tensor compiler."""

from . import _native, _nvrtc, experimental
from ._compile import compile, load
from ._einsum import einsum
from ._handles import Block, Loop, Sample
from ._native import DeviceTensor, Error, Kernel, ScheduleError, Tuning
from ._schedule import Schedule, Trace

__version__: str = _native.version

_nvrtc.offer_installed()

__all__ = [
    "Block",
    "DeviceTensor",
    "Error",
    "Kernel",
    "Loop",
    "Sample",
    "Schedule",
    "ScheduleError",
    "Trace",
    "Tuning",
    "compile",
    "einsum",
    "experimental",
    "load",
]
