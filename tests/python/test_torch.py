"""PyTorch's tensors and operators. Debian's PyTorch is used, and so the system's Python."""

import os
import re
import subprocess
from pathlib import Path

from samples import DOUBLE, ROOT

import tilewright as tw


def system_python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(tw.__file__).parents[1])}
    return subprocess.check_output(["/usr/bin/python3", *arguments], env=environment, text=True)


def test_the_custom_operator_and_its_gradient():
    printed = system_python(ROOT / "examples/torch_operator.py")
    errors = dict(re.findall(r"(\w+) differs by (\S+)", printed))
    assert errors.keys() == {"h", "da", "db"}
    assert all(float(error) < 1e-5 for error in errors.values())


def test_tensors_pass_with_no_copy():
    script = f"""
import torch, tilewright as tw
double = tw.compile({DOUBLE!r})
x, y = torch.arange(6.0), torch.zeros(3)
print(double(x[::2], out=y) is y, y.tolist())
try:
    double(x[:3], out=x[2:5])
except tw.Error as error:
    print(error)
"""
    first, second = system_python("-c", script).splitlines()
    assert first == "True [0.0, 4.0, 8.0]"
    assert "overlaps" in second
