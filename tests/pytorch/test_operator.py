"""`tilewright.torch.operator`."""

import copy
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.testing import assert_close

import tilewright as tw
from tilewright.torch import operator

ROOT = Path(__file__).parents[2]
DENSE = """kernel dense(x: f64[M, K], w: f64[K, N], scale: f64) -> (y: f64[M, N]) {
  y[i, j] = tanh(scale * sum(x[i, k] * w[k, j] for k < K));
}"""
POOL = """kernel pool[W = 2](x: f64[N]) -> (y: f64[N // W], at: i64[N // W], total: f64) {
  at[i] = argmax(x[i * W + k] for k < W);
  y[i] = x[i * W + at[i]];
  total = sum(x[i] ** 2 for i < N);
}"""
LOOKUP = """kernel lookup(table: f64[V, D], in: i32[N]) -> (self: f64[N, D]) {
  self[i, d] = table[in[i], d];
}"""
GATE = """def softplus(v) = max(v, 0) + log1p(exp(-abs(v)));
kernel gate[T: float](x: T[..., N], w: T[N]) -> (y: T[..., N]) {
  y[..., j] = z * softplus(z) where z = x[..., j] * w[j];
}"""
STEP = "kernel step(inout w: f64[N], g: f64[N]) -> () { w[i] = w[i] - g[i]; }"


def randn(*shape):
    return torch.randn(shape, dtype=torch.float64, requires_grad=True)


CASES = {
    "dense": (DENSE, lambda: (randn(3, 4), randn(4, 5), randn())),
    "transposed": (DENSE, lambda: (randn(4, 3).detach().T, randn(4, 5), randn().detach())),
    "generic": (GATE, lambda: (randn(2, 3, 4), randn(4))),
    "pool": (POOL, lambda: (randn(7),)),
    "lookup": (LOOKUP, lambda: (randn(4, 3), torch.tensor([1, 1, 3], dtype=torch.int32))),
}
cases = pytest.mark.parametrize(("text", "draw"), CASES.values(), ids=CASES)


@cases
def test_opcheck(text, draw):
    assert set(torch.library.opcheck(operator(text), draw()).values()) == {"SUCCESS"}


@cases
def test_first_and_second_gradients(text, draw):
    def floats(*inputs):
        results = operator(text)(*inputs)
        return results[::2] if text is POOL else results

    assert torch.autograd.gradcheck(floats, draw())
    assert torch.autograd.gradgradcheck(floats, draw())


@pytest.mark.parametrize("dynamic", [False, True])
def test_it_stays_in_one_graph(dynamic):
    pool = operator(POOL, sizes={"W": 3})

    def loss(x):
        y, _, total = pool(x.sin())
        return y.cos().sum() + total

    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(loss, backend=counter, fullgraph=True, dynamic=dynamic)
    for length in (7, 9, 14):
        x = randn(length)
        rows = x.sin()[: length // 3 * 3].view(-1, 3)
        expected = rows.amax(1).cos().sum() + x.sin().square().sum()
        actual = compiled(x)
        assert_close(actual, expected)
        assert_close(torch.autograd.grad(actual, x), torch.autograd.grad(expected, x))
    assert counter.frame_count == (1 if dynamic else 3)


def test_an_inout_changes_in_place():
    step, g = operator(STEP), torch.ones(3, dtype=torch.float64)
    w = torch.zeros_like(g)
    torch.library.opcheck(step, (w, g))
    assert step(w, g) is None
    torch.compile(lambda w, g: step(w, 2 * g), backend="aot_eager", fullgraph=True)(w, g)
    assert w.tolist() == [-3, -3, -3]


def test_a_text_and_its_options_name_one_operator(tmp_path):
    (tmp_path / "pool.tw").write_text(POOL)
    assert operator(POOL) is operator(tmp_path / "pool.tw")
    assert operator(POOL)(randn(6))[0].shape == (3,)
    assert operator(POOL, sizes={"W": 3})(x=randn(6))[0].shape == (2,)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: operator(DENSE, constants={}), "no option 'constants'"),
        (lambda: operator("kernel k() -> (y: f32) { y = x; }"), "1:30: unknown name 'x'"),
        (lambda: operator(POOL)(torch.ones(4)), "'x' of 'pool' must be .*64 of rank 1, not .*32"),
        (lambda: operator(POOL.replace(" = 2", ""))(randn(4)), "size 'W'; give it in sizes="),
        (lambda: operator(DENSE)(randn(3, 4), randn(5, 5), randn()), "'w'"),
        (lambda: operator(LOOKUP)(randn(2, 3), torch.tensor([2]).int()), "out of range"),
    ],
)
def test_errors(call, message):
    with pytest.raises(tw.Error, match=message):
        call()


def test_the_example(capsys):
    runpy.run_path(ROOT / "examples/torch_operator.py", run_name="__main__")
    differences = [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]
    assert len(differences) == 3
    assert max(differences) < 1e-6


def test_the_package_alone_does_not_import_pytorch():
    code = "import sys, tilewright; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(torch.float32, (5,)), (torch.float64, (2, 5)), (torch.bfloat16, (3, 2, 5))],
)
def test_one_operator_serves_each_type_and_rank(dtype, shape):
    x, w = (randn(*own).detach().to(dtype).requires_grad_() for own in (shape, (5,)))
    z = x.double() * w.double()
    expected = z * torch.nn.functional.softplus(z)
    y = operator(GATE)(x, w)
    assert_close(y, expected.to(dtype))
    assert_close(torch.autograd.grad(y.sum(), (x, w)), torch.autograd.grad(expected.sum(), (x, w)))


def test_a_module_that_holds_one_is_copied_compiled_and_refuses_forward_mode():
    module = torch.nn.Module()
    module.op = operator("kernel k(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] ** 2; }")
    assert copy.deepcopy(module).op is module.op
    assert pickle.loads(pickle.dumps(module)).op is module.op
    x = torch.tensor([1.0, 3.0])
    fast = torch.compile(lambda x: module.op(x + 1) * 2, backend="tilewright", fullgraph=True)
    assert fast(x).tolist() == [8, 32]
    with (
        torch.autograd.forward_ad.dual_level(),
        pytest.raises(tw.Error, match="forward mode"),
    ):
        module.op(x)
