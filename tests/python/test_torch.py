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


PRELUDE = f"""
import torch, tilewright as tw
double = tw.compile({DOUBLE!r})
step = tw.compile("kernel step(inout w: f32[N]) -> () {{ w[i] = w[i] + 1; }}")

def refusal(action, kind=tw.Error):
    try:
        action()
    except kind as error:
        return str(error)
    raise AssertionError("it was not refused")
"""


def test_a_tensor_whose_storage_was_freed_or_shrunk_is_refused():
    script = """
for left, part in [(0, slice(0, 4)), (0, slice(2, 6)), (3, slice(0, 4))]:
    whole = torch.full((8,), 100.0)
    x = whole[part]
    getattr(whole, "untyped_storage", whole.storage)().resize_(left)
    assert "'x' has no memory" in refusal(lambda: double(x))
    assert "'y' has no memory" in refusal(lambda: double(torch.ones(4), out=x))
    assert "'w' has no memory" in refusal(lambda: step(x))
    assert "'x' has no memory" in refusal(lambda: tw.compile(DOUBLE, constants={"x": x}))
masked = torch.masked.masked_tensor(torch.ones(4), torch.ones(4) > 0)
assert "'x'" in refusal(lambda: double(masked))
print(double(torch.ones(0)).shape)
"""
    assert system_python("-c", f"DOUBLE = {DOUBLE!r}" + PRELUDE + script) == "(0,)\n"


def test_autograd_notices_a_write():
    script = """
ones = torch.ones(4)
for write in [
    lambda t: double(ones, out=t),
    lambda t: double(ones[:2], out=t[2:]),
    lambda t: step(t.detach()),
    lambda t: step.run({"w": t}),
    lambda t: tw.einsum("i,i->i", ones, ones, out=t),
]:
    a, saved = torch.ones(4, requires_grad=True), torch.full((4,), 5.0)
    loss = (a * saved).sum()
    double(saved)
    loss.backward(retain_graph=True)
    write(saved)
    assert "modified by an inplace operation" in refusal(loss.backward, RuntimeError)
print(saved.tolist())
"""
    assert system_python("-c", PRELUDE + script) == "[1.0, 1.0, 1.0, 1.0]\n"


def test_what_pytorch_would_not_write_is_refused():
    script = """
leaf = torch.nn.Parameter(torch.ones(4))
for tensor in (leaf, leaf[:], leaf * 1):
    assert "out 'y' requires a gradient" in refusal(lambda: double(torch.ones(4), out=tensor))
    assert "inout 'w' requires a gradient" in refusal(lambda: step(tensor))
    assert tensor.tolist() == [1] * 4 and tensor._version == 0
with torch.no_grad():
    step(leaf)
with torch.inference_mode():
    frozen = torch.zeros(4)
    step(frozen)
assert "inference" in refusal(lambda: step(frozen))
print(leaf.tolist(), leaf._version, leaf.is_leaf, frozen.tolist())
"""
    printed = system_python("-c", PRELUDE + script)
    assert printed == "[2.0, 2.0, 2.0, 2.0] 1 True [1.0, 1.0, 1.0, 1.0]\n"


def test_python_ends_while_a_daemon_thread_passes_tensors():
    script = """
import sys, threading, time
sys.setswitchinterval(1e-6)
x, y, started = torch.ones(4), torch.ones(4), threading.Event()
def serve():
    while True:
        double(x, out=y)
        started.set()
threading.Thread(target=serve, daemon=True).start()
started.wait()
print("ending")
"""
    assert system_python("-c", PRELUDE + script) == "ending\n"
