"""Running or exporting a model takes little more memory than its weights."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from model_builder import Builder

import tilewright as tw

LAYERS = 40
# A child's peak starts from its parent's, so a small process starts the one that is measured.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)
"""
COMPILE = "import sys, tilewright; tilewright.compile(sys.argv[1], threads=2)"


def save_layers(path, count, external):
    """Each weight is folded with a batch norm and then packed. Returns their bytes."""
    b = Builder()
    x = b.input("x", [1, 1024, 2, 2])
    for _ in range(count):
        x = b("Tanh", b.batch_norm(b.conv(x, 1024, 1024, 1), 1024))
    model = b.model(x)
    size = model.ByteSize()
    onnx.save(model, path, save_as_external_data=external, location=f"{path.name}.data")
    return size


@pytest.mark.parametrize("external", [False, True])
def test_the_weights_are_never_held_twice(command_path, tmp_path, external):
    small, large = tmp_path / "small.onnx", tmp_path / "large.onnx"
    weights = save_layers(large, LAYERS + 2, external) - save_layers(small, 2, external)
    x = Builder().random(1, 1024, 2, 2)
    np.save(tmp_path / "x.npy", x)
    library = tmp_path / "libnet.so"
    for program, options in [
        ([command_path, "run"], ["--in", f"x={tmp_path}/x.npy", "--threads", "2"]),
        ([sys.executable, "-c", COMPILE], []),
        ([command_path, "build"], ["-o", library, "--threads", "2"]),
    ]:
        least, most = (
            int(subprocess.check_output([sys.executable, "-c", MEASURE, *program, file, *options]))
            for file in (small, large)
        )
        assert 0.7 * weights < most - least < 1.3 * weights, program
    np.testing.assert_array_equal(tw.load(library)(x), tw.compile(large, threads=2)(x))
