"""What a user does with an installed package. It prints the libraries that it has loaded.

The arguments are modules to import and use, in that order, and `opencl` for PoCL.
"""

import ctypes
import importlib
import sys
from pathlib import Path

import numpy as np

DENSE = """kernel dense(x: f32[M, K], w: f32[K, N]) -> (y: f32[M, N]) {
  y[i, j] = sum(x[i, k] * w[k, j] for k < K);
}"""
x = np.ones((5, 3), np.float32)
w = np.arange(12, dtype=np.float32).reshape(3, 4) - 6


def expect(kind, work):
    try:
        work()
    except kind:
        return
    raise AssertionError(f"no {kind.__name__} was raised")


def use_tilewright():
    tw = importlib.import_module("tilewright")
    kernel = tw.compile(DENSE, sizes={"M": (1, 8)}, constants={"w": w}, trials=10)
    assert kernel.tuning.trials > 1
    assert (kernel(x) == x @ w).all()
    kernel.export("libdense.so")
    assert (tw.load("libdense.so")(x) == x @ w).all()
    model = tw.compile(Path(__file__).parents[1] / "data/package.onnx")
    assert (model.run({"x": x, "w": w})["y"] == np.maximum(x @ w, 0)).all()
    # Exceptions pass both ways between the library and the extension.
    fixed = {"M": 5, "K": 3, "N": 4}
    expect(tw.Error, lambda: tw.compile(DENSE[:-1]))
    expect(
        ZeroDivisionError, lambda: tw.compile(DENSE, sizes=fixed, space=lambda _: 1 / 0, trials=2)
    )


def use_torch():
    torch = importlib.import_module("torch")
    module = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.GELU())
    with torch.no_grad():
        fast = torch.compile(module, backend="tilewright", fullgraph=True)
        torch.testing.assert_close(fast(torch.from_numpy(x)), module(torch.from_numpy(x)))


def use_numba():
    assert importlib.import_module("numba").njit(lambda a: a.sum())(x) == x.size


def use_opencl():
    kernel = importlib.import_module("tilewright").compile(DENSE, target="opencl")
    assert (kernel(x, w) == x @ w).all()


for name in sys.argv[1:]:
    if name == "opencl":
        assert ctypes.CDLL("libOpenCL.so.1").clGetPlatformIDs(0, None, (ctypes.c_uint * 1)()) == 0
    else:
        importlib.import_module(name)
for name in sys.argv[1:]:
    globals()[f"use_{name}"]()
print(Path("/proc/self/maps").read_text())
