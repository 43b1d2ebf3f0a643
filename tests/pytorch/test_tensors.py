"""PyTorch's tensors as the arguments of kernels."""

import subprocess
import sys

import pytest
import torch

import tilewright as tw

DOUBLE = "kernel double(x: f32[N]) -> (y: f32[N]) { y[i] = 2 * x[i]; }"
double = tw.compile(DOUBLE)
step = tw.compile("kernel step(inout w: f32[N]) -> () { w[i] = w[i] + 1; }")


def test_tensors_pass_with_no_copy():
    x, y = torch.arange(6.0), torch.zeros(3)
    assert double(x[::2], out=y) is y
    assert y.tolist() == [0, 4, 8]
    with pytest.raises(tw.Error, match="overlaps"):
        double(x[:3], out=x[2:5])


@pytest.mark.parametrize(("left", "part"), [(0, slice(0, 4)), (0, slice(2, 6)), (3, slice(0, 4))])
def test_a_tensor_whose_storage_was_freed_or_shrunk_is_refused(left, part):
    whole = torch.full((8,), 100.0)
    x = whole[part]
    whole.untyped_storage().resize_(left)
    for name, call in [
        ("x", lambda: double(x)),
        ("y", lambda: double(torch.ones(4), out=x)),
        ("w", lambda: step(x)),
        ("x", lambda: tw.compile(DOUBLE, constants={"x": x})),
    ]:
        with pytest.raises(tw.Error, match=f"'{name}' has no memory"):
            call()


@pytest.mark.filterwarnings("ignore:.*(MaskedTensor|masked_tensor|__torch_).*")
def test_a_wrapper_has_no_memory_of_its_own_but_an_empty_tensor_needs_none():
    with pytest.raises(tw.Error, match="'x'"):
        double(torch.masked.masked_tensor(torch.ones(4), torch.ones(4) > 0))
    assert double(torch.ones(0)).shape == (0,)


@pytest.mark.parametrize(
    "write",
    [
        lambda t: double(torch.ones(4), out=t),
        lambda t: double(torch.ones(2), out=t[2:]),
        lambda t: step(t.detach()),
        lambda t: step.run({"w": t}),
        lambda t: tw.einsum("i,i->i", torch.ones(4), torch.ones(4), out=t),
    ],
)
def test_autograd_notices_a_write(write):
    a, saved = torch.ones(4, requires_grad=True), torch.full((4,), 5.0)
    loss = (a * saved).sum()
    double(saved)
    loss.backward(retain_graph=True)
    write(saved)
    assert saved[3] != 5
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_what_pytorch_would_not_write_is_refused():
    leaf = torch.nn.Parameter(torch.ones(4))
    for tensor in (leaf, leaf[:], leaf * 1):
        with pytest.raises(tw.Error, match="out 'y' requires a gradient"):
            double(torch.ones(4), out=tensor)
        with pytest.raises(tw.Error, match="inout 'w' requires a gradient"):
            step(tensor)
        assert (tensor.tolist(), tensor._version) == ([1] * 4, 0)
    with torch.no_grad():
        step(leaf)
    with torch.inference_mode():
        frozen = torch.zeros(4)
        step(frozen)
    with pytest.raises(tw.Error, match="inference"):
        step(frozen)
    assert (leaf.tolist(), leaf._version, leaf.is_leaf) == ([2] * 4, 1, True)
    assert frozen.tolist() == [1] * 4


def test_python_ends_while_a_daemon_thread_passes_tensors():
    script = f"""
import sys, threading, torch, tilewright as tw
double = tw.compile({DOUBLE!r})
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
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "ending\n"
