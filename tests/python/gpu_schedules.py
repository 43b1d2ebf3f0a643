"""Kernels at small sizes, schedules of them from a GPU's search space, and their right results."""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
from samples import ROOT
from test_cases import CASES, arrays

import tilewright as tw

# How many random schedules of each kernel are run, and from which seed.
RANDOM = int(os.environ.get("TILEWRIGHT_GPU_SAMPLES", "1"))
SEED = int(os.environ.get("TILEWRIGHT_GPU_SEED", "0"))

PRODUCT = {"M": 37, "N": 44, "K": 27}
IMAGE = {"N": 2, "C": 5, "H": 9, "W": 11, "R": 3, "S": 3, "PAD": 1}
# No tile divides these, so each has an edge; some rows are aligned for vectors, and some are not.
WORKLOADS = {
    "add_layernorm": {"M": 5, "N": 1100},
    "attention": {"H": 2, "L": 19, "D": 12},
    "batch_matmul": {"B": 3, "M": 9, "N": 13, "K": 20},
    "conv2d": IMAGE | {"F": 6},
    "conv2d_int8": IMAGE | {"C": 20, "H": 3, "F": 10},
    "dense_gelu": PRODUCT,
    "depthwise": IMAGE | {"STRIDE": 2},
    "gemv_int4": {"N": 11, "G": 37},
    "matmul": PRODUCT,
    "matmul_f16": {"M": 37, "N": 40, "K": 72},
    "matmul_int8": {"M": 21, "N": 19, "K": 80},
    "min_plus": PRODUCT,
    "pairwise_distance": PRODUCT,
    "softmax": {"M": 13, "N": 77},
    "stencil": {"H": 23, "W": 39},
    "total": {"N": 40003},
    "transpose": {"M": 45, "N": 70},
}


def workload(name):
    return (ROOT / f"workloads/{name}.tw").read_text()


def signature(text):
    """The name, type and extents of each input."""
    inputs = re.search(r"kernel \w+(?:\[.*?\])?\((.*?)\)\s*->", text, re.DOTALL)[1]
    return [
        (name, np.dtype(f"{kind}{int(bits) // 8}"), extents.split(",") if extents else [])
        for name, kind, bits, extents in re.findall(r"(\w+): ([fiu])(\d+)(?:\[(.*?)\])?", inputs)
    ]


def make_inputs(text, sizes):
    """Floats are eighths, so that no product or sum of them is rounded in any order."""
    rng = np.random.default_rng(0)
    inputs = []
    for _, dtype, extents in signature(text):
        shape = [eval(extent, {}, sizes) for extent in extents]
        values = (
            rng.integers(-8, 9, shape) / 8 if dtype.kind == "f" else rng.integers(0, 256, shape)
        )
        inputs.append(np.asarray(values).astype(dtype))
    return inputs


def schedules(text, sizes, target, *, random=RANDOM, multiprocessors=1):
    """The rules' choice on a device so small that it takes large tiles, and then random ones."""
    tool = Path(tw._native.__file__).parents[2] / "tests/tw_sample_traces"
    arguments = [target.split(":")[0], multiprocessors, SEED, random + 1]
    arguments += [f"{name}={value}" for name, value in sizes.items()]
    done = subprocess.run(
        [tool, *map(str, arguments)], input=text, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    for trace in dict.fromkeys(done.stdout.splitlines()):
        s = tw.Schedule(text, sizes=sizes, target=target)
        s.replay(trace)
        yield s


def primitives(s):
    return {step["primitive"] for step in json.loads(s.trace.to_json())["steps"]}


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def assert_right(kernel, inputs, expected, note=""):
    for result, right in zip(as_tuple(kernel(*inputs)), expected, strict=True):
        if right.dtype.kind == "f":
            scale = np.abs(right[np.isfinite(right)]).max(initial=0)
            rtol = 1e-3 if right.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(result, right, rtol, 2e-6 * scale, err_msg=str(note))
        else:
            np.testing.assert_array_equal(result, right, str(note))


def reference(text, sizes, inputs):
    """From the interpreter, whose sums are taken one term at a time and so are widened to f64."""
    if "f16" not in text:
        text = text.replace("f32", "f64")
        inputs = [x.astype(np.float64) if x.dtype == np.float32 else x for x in inputs]
    return as_tuple(tw.compile(text, sizes=sizes, target="interp")(*inputs))


def check_kernel(text, sizes, target, *, default=True, **options):
    """Checks `schedules`, with the target's own default in place of the first if `default`."""
    inputs = make_inputs(text, sizes)
    expected = reference(text, sizes, inputs)
    samples = list(schedules(text, sizes, target, **options))
    if default:
        assert_right(tw.compile(text, sizes=sizes, target=target), inputs, expected)
    for s in samples[default:]:
        assert_right(tw.compile(s), inputs, expected, s.trace)


def check_case(name, target):
    case = CASES[name]
    inputs = arrays(case, "inputs")
    sizes = {
        extent.strip(): length
        for array, (_, _, extents) in zip(inputs, signature(case["kernel"]), strict=True)
        for extent, length in zip(extents, array.shape, strict=True)
        if not extent.isdigit()
    }
    kernels = [tw.compile(case["kernel"], target=target)]
    kernels += [tw.compile(s) for s in list(schedules(case["kernel"], sizes, target))[1:]]
    for kernel in kernels:
        for result, right in zip(as_tuple(kernel(*inputs)), arrays(case, "outputs"), strict=True):
            if right.dtype == np.float32:
                np.testing.assert_allclose(result, right, rtol=4 * np.finfo(np.float32).eps)
            else:
                np.testing.assert_array_equal(result, right)
