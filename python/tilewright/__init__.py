"""Tilewright: an auto-tuning tensor compiler."""

import importlib as _importlib
import types as _types

from . import _native, _nvrtc, experimental
from ._compile import compile, load, specialize
from ._einsum import einsum
from ._grad import grad
from ._handles import Block, Loop, Sample
from ._native import DeviceTensor, Error, Kernel, ScheduleError, State, Tuning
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
    "State",
    "Trace",
    "Tuning",
    "compile",
    "einsum",
    "experimental",
    "grad",
    "load",
    "specialize",
]


def __getattr__(name: str) -> _types.ModuleType:
    """`onnx_backend` needs the package onnx, so it is imported only when it is asked for."""
    if name != "onnx_backend":
        raise AttributeError(f"module 'tilewright' has no attribute '{name}'")
    return _importlib.import_module(".onnx_backend", __name__)
