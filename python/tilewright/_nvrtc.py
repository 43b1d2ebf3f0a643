"""NVRTC from NVIDIA's Python packages, which the system's loader does not look in."""

import os
import sys

from . import _native


def offer_installed() -> None:
    """Says where it would be. Nothing is opened until a CUDA kernel runs."""
    for site in sys.path:
        if isinstance(site, str) and site:
            _native.add_python_site(os.fsencode(site))
