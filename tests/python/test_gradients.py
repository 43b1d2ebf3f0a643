"""`tw.grad`, against finite differences and derivatives worked out by hand."""

import json
from pathlib import Path

import numpy as np
import pytest
from random_gradients import RandomKernel, as_tuple, check
from samples import ROOT

import tilewright as tw

RNG = np.random.default_rng(0)
NAN = np.nan


def floats(*values):
    return np.array(values, np.float32)


def run(text, wrt, *arguments, **options):
    return tw.compile(tw.grad(text, wrt), **options)(*arguments)


def elementwise(body):
    return f"kernel k(x: f32[N]) -> (y: f32[N]) {{ {body} }}"


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_random_kernels(first):
    moved = [check(RandomKernel(seed), seed, "interp") for seed in range(first, first + 50)]
    assert sum(moved) > 25


@pytest.mark.parametrize("seed", range(203, 209))
def test_random_kernels_under_their_default_schedules(seed):
    check(RandomKernel(seed), seed)


def test_the_signature():
    text = """kernel k[W = 2](a: f16[N], n: i32, b: f64[N, 3]) -> (y: f32[N], m: i32, z: f16) {
      y[i] = a[i] * f32(b[i, W]); m = n + 1; z = sum(a[i] for i < N); }"""
    assert tw.grad(text, ["b", "a"]).startswith(
        "kernel k_grad[W = 2, N](a: f16[N], n: i32, b: f64[N, 3], d_y: f32[N], d_z: f16)"
        " -> (d_b: f64[N, 3], d_a: f16[N])"
    )
    a, b = np.float16([1, 2]), np.arange(6.0).reshape(2, 3)
    d_b, d_a = run(text, ["b", "a"], a, 0, b, floats(3, 5), np.float16(0.5))
    assert d_b.tolist() == [[0, 0, 3], [0, 0, 10]]
    assert d_a.dtype == np.float16
    assert d_a.tolist() == [6.5, 25.5]


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = sqrt(x[i]) if x[i] > 0 else 0;",
        "t[i < N] = sqrt(x[i]); y[i] = t[i] if x[i] > 0 else 0;",
        "t[i < N] = sqrt(x[i]); y[i] = t[i] if t[i] > 1 else 0;",
        "t[i < N] = sqrt(x[i]); u[i < N] = t[i] * 1; y[i] = 0 if x[i] <= 0 else u[i];",
        "y[i] = sqrt(x[i] if x[i] > 0 else 0);",
        "y[i] = sqrt(relu(x[i]));",
        "t[i < N] = sqrt(x[i]); y[i] = t[argmax(x[j] for j < N)] / N;",
        "t[i < N] = sqrt(x[i]); y[i] = sum(t[j] if j == i and x[i] > 0 else 0 for j < N);",
        "h[i < N] = sqrt(x[i]) + (h[i - 1] if i > 0 else 0); y[i] = h[0] / N;",
    ],
)
def test_a_branch_that_is_not_taken_gives_no_nan(target, body):
    d_x = run(elementwise(body), "x", floats(4, 0, -1), floats(3, 3, 3), target=target)
    assert d_x.tolist() == [0.75, 0, 0]


def test_padding_that_no_result_reads_may_hold_anything(target):
    text = """kernel k(q: f32[B], keys: f32[P], x: f32[B, T], table: i32[B, T], length: i32[B])
        -> (y: f32[B]) {
      s[b < B, t < T] = q[b] * keys[table[b, t]] * x[b, t];
      y[b] = sum(s[b, t] for t < length[b]);
    }"""
    table, length = np.int32([[1, -1], [0, 1]]), np.int32([1, 2])
    arguments = floats(2, 3), floats(5, 7), floats([1, NAN], [1, 1]), table, length, floats(1, 1)
    d_q, d_keys, d_x = run(text, ["q", "keys", "x"], *arguments, target=target)
    assert (d_q.tolist(), d_keys.tolist()) == ([7, 12], [3, 5])
    assert d_x.tolist() == [[14, 0], [15, 21]]


@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        ("y[i] = relu(x[i]);", [-1, 0, 1], [0, 0, 1]),
        ("y[i] = abs(x[i]);", [-1, 0, 1], [-1, 0, 1]),
        ("y[i] = x[i] ** 2 + x[i] ** 0;", [-1, 0, 1], [-2, 0, 2]),
        ("y[i] = round(x[i]) + f32(i32(x[i]));", [-1, 0, 1], [0, 0, 0]),
        ("y[i] = f16(x[i]) * 2;", [-1, 0, 1], [2, 2, 2]),
        ("y[i] = max(x[j] for j < N);", [1, 2, 2], [0, 3, 0]),
        ("y[i] = prod(x[j] for j < N);", [2, 0, 5], [0, 30, 0]),
        ("y[i] = prod(x[j] for j < N);", [2, 0, 0], [0, 0, 0]),
        ("y[i64(x[i])] = x[i] for i < N;", [1, 1, 0], [0, 1, 1]),
        ("y[0] max= x[i] for i < N;", [2, 2, 1], [0, 1, 0]),
    ],
)
def test_ties_zeros_and_steps(body, x, expected):
    assert run(elementwise(body), "x", floats(*x), floats(1, 1, 1)).tolist() == expected


@pytest.mark.parametrize(
    "read", ["x[2 * i + r]", "x[i * S + r]", "x[(i + r) // 2]", "x[N - 1 - i - r]", "x[i + r * S]"]
)
def test_affine_reads_give_gathers(read):
    text = f"""kernel k[S = 2](x: f64[N], w: f64[3]) -> (y: f64[20]) {{
      y[i] = sum({read} * w[r] for r < 3); }}"""
    assert "+=" not in tw.grad(text, "x")
    w, d_y = RNG.normal(size=3), RNG.normal(size=20)
    jacobian = np.stack([tw.compile(text, target="interp")(row, w) for row in np.eye(45)])
    np.testing.assert_allclose(run(text, "x", np.zeros(45), w, d_y), jacobian @ d_y, atol=1e-12)


def test_the_maximum_of_a_softmax_gets_no_gradient():
    for name, wrt in [("softmax", "x"), ("attention", "q"), ("users/window_attention", "q")]:
        assert "argmax" not in tw.grad(ROOT / f"workloads/{name}.tw", wrt)


def test_a_gradient_of_a_gradient():
    """Also where the first one is given 0, and where a product has a factor of 0."""
    text = """kernel k(x: f32[N], at: i32) -> (y: f32) {
      t[i < N] = x[i] ** 3; y = t[at] + prod(x[i] for i < N); }"""
    second = tw.compile(tw.grad(tw.grad(text, "x"), ["x", "d_y"]))
    x, direction = floats(2, 0, 5), floats(1, 1, 0)
    assert second(x, 0, 1.0, direction)[0].tolist() == [12 + 5, 5, 2]
    assert second(x, 0, 0.0, direction)[1] == 12 + 10


def test_deep_formulas_and_many_readers_stay_within_the_limits():
    value = "x[i]"
    for _ in range(28):
        value = f"tanh(x[i] * ({value}))"
    lines = "".join(f"t{n + 1}[i < N] = t{n}[i] + x[i];" for n in range(600))
    text = elementwise(f"t0[i < N] = {value}; {lines} y[i] = t600[i];").replace("f32", "f64")
    x, forward = np.array([1.5]), tw.compile(text, target="interp")
    slope = (forward(x + 1e-6) - forward(x - 1e-6)) / 2e-6
    [d_x] = as_tuple(run(text, "x", x, np.ones(1), target="interp"))
    np.testing.assert_allclose(d_x, slope, rtol=1e-8)


@pytest.mark.parametrize(
    ("text", "wrt", "message"),
    [
        (elementwise("y[i] = x[i];"), ["xx"], "no input named 'xx'; it has x"),
        (elementwise("y[i] = x[i];"), [], "name at least one input"),
        (elementwise("y[i] = x[i];"), ["x", "x"], "asked for twice"),
        (elementwise("y[i] = x[i];"), 3, "wrt must be a list of names, not int"),
        ("kernel k(n: i32) -> (y: f32) { y = f32(n); }", ["n"], "1:10: 'n' is i32, but only"),
        ("kernel k(x: f32) -> (y: i32) { y = i32(x); }", ["x"], "no float output"),
        ("kernel k(inout x: f32) -> () { x = x + 1; }", ["x"], "1:16: .* changes 'x' in place"),
        (
            elementwise("b[i < N] = bitcast(x[i], u32) & 255; y[i] = bitcast(b[i], f32);"),
            ["x"],
            "'y' makes a float from the bits of another",
        ),
    ],
)
def test_what_has_no_gradient(text, wrt, message):
    with pytest.raises(tw.Error, match=message):
        tw.grad(text, wrt)


def test_the_command(command):
    path = Path(ROOT, "workloads/matmul.tw")
    expected = tw.grad(path, ["a", "b"])
    assert command("grad", path, "--wrt", "a", "--wrt", "b").stdout == expected
    assert json.loads(command("grad", path, "--wrt", "a,b", "--json").stdout)["text"] == expected
    assert "no input named 'q'" in command("grad", path, "--wrt", "q", status=1).stderr


@pytest.mark.parametrize("head", ["k(x: f64) -> (y: f64)", "k[T: float](x: T) -> (y: T)"])
def test_gradients_of_gradients_get_names_of_their_own(head):
    text = f"kernel {head} {{ y = x ** 5; }}"
    for order, slope in enumerate([80, 160, 240, 240], 1):
        text = tw.grad(text, wrt=["x"])
        kernel = tw.compile(text)
        assert kernel(np.float64(2), *[np.float64(1)] * order) == slope
    assert kernel.inputs[:4] == ("x", "d_y", "d_d_x", "d_d_x_")
