"""NumPy and SciPy on the users' kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from scipy import ndimage, signal, special

from bench.job import Form, Forms, Job
from bench.users.formulas import formula_of

VERSION = f"NumPy {np.__version__}, SciPy {scipy.__version__}"


def routines(job: Job) -> dict[tuple[str, str], Callable[..., Any]]:
    """What one or two calls can do, by library and name. Each takes the kernel's arguments."""
    out = job.outs[0]
    match job.row.operator:
        case "fir":
            return {("SciPy", "oaconvolve"): lambda x, taps: signal.oaconvolve(x, taps)[: len(x)]}
        case "gaussian_blur":
            options = {"output": out, "mode": "nearest", "radius": job.size("R")}
            return {
                ("SciPy", "ndimage"): lambda x, s: ndimage.gaussian_filter(x, float(s), **options)
            }
        case "gram":
            return {("NumPy", "into its output"): lambda a: np.matmul(a.T, a, out)}
        case "lora":
            return {("NumPy", "into its output"): lambda x, a, b: np.matmul(x @ a, b, out)}
        case "small_products":
            return {("NumPy", "into its output"): lambda a, b: np.matmul(a, b, out)}
    return {}


def forms(job: Job) -> Forms:
    ways = {("NumPy", "formula"): formula_of(job.row, special.erf)} | routines(job)
    for (library, name), way in ways.items():
        yield Form.of(library, name, way, job.arrays, job.row)
