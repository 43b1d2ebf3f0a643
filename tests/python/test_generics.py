"""Generic types and leading axes."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import DOUBLE, whole

import tilewright as tw

SCALE = """kernel scale[T: number](x: T[..., N], w: T[N]) -> (y: T[..., N]) {
  y[..., j] = x[..., j] * w[j];
}"""
AXPY = """kernel axpy[T: number](a: T, x: T[...], inout y: T[...]) -> () {
  y[...] = a * x[...] + y[...];
}"""
CONVERT = """kernel convert[T: number, U: float = f32](x: T[N]) -> (y: U[N]) { y[i] = U(x[i]); }"""
X, W = whole(2, 3, 5), whole(5)


def test_one_kernel_serves_each_type_and_rank(target):
    kernel = tw.compile(SCALE, target=target)
    for dtype in ("f4", "f8", "f2", ml_dtypes.bfloat16, "i1", "i8", "u2", "f4"):
        for x in (X, X[0, 0], X[:0]):
            x, w = x.astype("i4").astype(dtype), W.astype("i4").astype(dtype)
            assert_array_equal(kernel(x, w), x * w, strict=True)
    assert_array_equal(kernel.run({"x": X, "w": W})["y"], X * W)
    assert (kernel.inputs, kernel.outputs) == (("x", "w"), ("y",))
    assert "x: f32[B0, B1, N]" in kernel.source("fused")


def test_on_a_gpu(device):
    kernel = tw.compile(SCALE, target=device)
    for x, w in [(X, W), (X[0].astype("i4"), W.astype("i4"))]:
        assert_array_equal(kernel(x, w), x * w, strict=True)


def test_an_instance_is_the_kernel_that_one_would_write():
    plain = """kernel scale(x: i16[B0, B1, N], w: i16[N]) -> (y: i16[B0, B1, N]) {
      y[b0, b1, j] = x[b0, b1, j] * w[j];
    }"""
    expected = tw.specialize(plain)
    assert tw.specialize(SCALE, types={"T": "i16"}, leading_axes=2) == expected
    assert tw.specialize(SCALE, types={"T": np.int16}, leading_axes=2) == expected
    assert tw.specialize(SCALE, inputs={"x": X.astype("i2")}) == expected


@pytest.mark.parametrize("shape", [(), (4,), (2, 3)])
def test_leading_axes_in_each_kind_of_definition(shape, target):
    text = """
      def top(t, n) = max(t[..., k] for k < n);
      kernel k[T: float](x: T[..., N])
          -> (y: T[N, ...], total: T[N], count: i32[2], run: T[..., N]) {
        low[...] = min(x[..., k] for k < N);
        y[j, ...] = x[..., j] - m * m + low[...] where m = top(x, N);
        total[j] = sum(x[..., j] for ...);
        count[i32(low[...] < -3)] += 1 for ...;
        run[..., j] = x[..., j] + (run[..., j - 1] if j > 0 else 0);
      }"""
    x = whole(*shape, 5)
    y, total, count, run = tw.compile(text, target=target)(x)
    low = x.min(-1, keepdims=True)
    assert_array_equal(y, np.moveaxis(x - x.max(-1, keepdims=True) ** 2 + low, -1, 0))
    assert_array_equal(total, x.reshape(-1, 5).sum(0))
    assert_array_equal(count, np.bincount((low < -3).ravel(), minlength=2))
    assert_array_equal(run, x.cumsum(-1))


def test_leading_axes_take_no_name_of_the_kernel():
    text = "kernel k(b0: f32[..., B0]) -> (y: f32[...]) { y[...] = sum(b0[..., b1] for b1 < B0); }"
    assert_array_equal(tw.compile(text)(X), X.sum(-1))


def test_a_type_is_a_cast_and_declares_intermediates():
    text = """def root(t, v) = t(v) ** 0.5;
    kernel k[T: float, I: int](x: T[N], at: I[N]) -> (y: T[2], bits: I[N]) {
      total: T[2];
      total[at[i]] += x[i] for i < N;
      y[g] = total[g] / root(T, N);
      bits[i] = bitcast(x[i], I);
    }"""
    kernel = tw.compile(text)
    for real, integer in [("f4", "i4"), ("f8", "u8")]:
        x = np.array([1, 2, 3], real)
        y, bits = kernel(x, np.array([0, 1, 1], integer))
        assert_allclose(y, np.array([1, 5]) / 3**0.5, rtol=4 * np.finfo(real).eps)
        assert_array_equal(bits, x.view(integer), strict=True)
    with pytest.raises(tw.Error, match=r"(?s)keeps the width.*with T = f64, I = i32"):
        kernel(x, np.int32([0, 1, 1]))


def test_a_number_takes_the_type_of_the_tensors():
    kernel = tw.compile(AXPY)
    for dtype in ("f4", "i2"):
        x, y = X.astype(dtype), np.ones(X.shape, dtype)
        kernel(3, x, y)
        assert_array_equal(y, 3 * x + 1)
    with pytest.raises(tw.Error, match=r"'a' is of type i16, which cannot hold 0\.5"):
        kernel(0.5, x, y)
    alone = tw.compile("kernel half[T: float](v: T) -> (y: T) { y = v / 2; }")
    assert_array_equal(alone(0.2), np.float64(0.1), strict=True)
    assert_array_equal(alone(np.float32(1)), np.float32(0.5), strict=True)


def test_a_type_that_no_input_shows():
    assert_array_equal(tw.compile(CONVERT)(np.int8([3])), np.float32([3]), strict=True)
    kernel = tw.compile(CONVERT, types={"U": "f16"})
    assert_array_equal(kernel(np.int8([3])), np.float16([3]), strict=True)


def test_constants_decide_a_type_and_leave_the_rank_open():
    w = W.astype("f8")
    kernel = tw.compile(SCALE, constants={"w": w}, sizes={"N": 5})
    w[:] = 0
    for x in (X, X[0]):
        assert_array_equal(kernel(x.astype("f8")), x * W)
    with pytest.raises(tw.Error, match="input 'x' of 'scale' must have dtype f64, but has f32"):
        kernel(X)
    y = np.zeros_like(X)
    tw.compile(AXPY, constants={"a": 2}, inputs={"x": X})(X, y)
    assert_array_equal(y, 2 * X)


def test_threads_may_ask_for_instances_at_once():
    kernel = tw.compile(SCALE)
    cases = [(X[(0,) * (n % 3)].astype(t), W.astype(t)) for n, t in enumerate(["f4", "i4"] * 6)]
    with ThreadPoolExecutor(4) as pool:
        for (x, w), y in zip(cases, pool.map(lambda case: kernel(*case), cases), strict=True):
            assert_array_equal(y, x * w, strict=True)


def test_tuning_exporting_and_scheduling(tmp_path):
    assert tw.compile(SCALE, inputs={"x": X}, trials=2).tuning.trials > 0
    sizes = {"B0": (1, 8), "N": 5}
    tw.compile(SCALE, types={"T": "f32"}, leading_axes=1, sizes=sizes).export(tmp_path / "libs.so")
    assert_array_equal(tw.load(tmp_path / "libs.so")(X[0], W), X[0] * W)
    s = tw.Schedule(tw.specialize(SCALE, inputs={"x": X}))
    s.parallel(s.loops(s.block("y"))[0])
    assert_array_equal(tw.compile(s)(X, W), X * W)


def test_the_command(command):
    Path("scale.tw").write_text(SCALE)
    np.savez("in.npz", x=X.astype("i4"), w=W.astype("i4"))
    command("run", "scale.tw", "--in", "in.npz", "--out", "y=y.npy")
    assert_array_equal(np.load("y.npy"), (X * W).astype("i4"), strict=True)

    named = ["scale.tw", "--type", "T=f64", "--leading-axes", "1"]
    assert "x: f64[B0, N]" in command("show", *named, "--stage", "fused").stdout
    named += ["--size", "B0=3", "--size", "N=5"]
    assert json.loads(command("bench", *named, "--time", "10ms", "--json").stdout)["calls"] > 0
    command("build", *named, "-o", "libscale.so")
    assert_array_equal(tw.load("libscale.so")(X[0].astype("f8"), W.astype("f8")), X[0] * W)

    assert "--type T=TYPE" in command("show", "scale.tw", status=1).stderr
    assert "--leading-axes" in command("tune", "scale.tw", "--type", "T=f32", status=1).stderr
    assert "such as f32" in command("show", "scale.tw", "--type", "T=float", status=2).stderr


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([X], r"takes 2 inputs \(x, w\)"),
        ([X > 0, W > 0], "type T of 'scale' must be a number, but is bool from input 'x'"),
        ([X.astype("c8"), W], "'x' must have dtype T, but has complex64"),
        ([X, W.astype("f8")], "input 'w' of 'scale' must have dtype f32, but has f64"),
        ([np.float32(1), W], "input 'x' of 'scale' must have rank 1 or more"),
        ([X, X], "input 'w' of 'scale' must have rank 1"),
        ([np.ones((1,) * 13, "f4"), W], "'x' would have rank 13; the limit is 12"),
    ],
)
def test_bad_calls(inputs, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(SCALE)(*inputs)


def test_all_leading_axes_are_the_same():
    with pytest.raises(tw.Error, match="inout 'y' of 'axpy' must have rank 3"):
        tw.compile(AXPY)(1, X, X[0].copy())


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (SCALE, {"types": {"U": "f32"}}, "no open type named 'U'; it has T"),
        (DOUBLE, {"types": {"T": "f32"}}, "no open type named 'T'; it has none"),
        (DOUBLE, {"leading_axes": 1}, "no open '...'"),
        (SCALE, {"types": {"T": "real"}}, "type T must be an element type"),
        (CONVERT, {"types": {"U": "i8"}}, "must be a float, but is i8 as given"),
        (SCALE, {"leading_axes": 99}, "must be from 0 to 12"),
        (SCALE, {"sizes": {"B0": 1}}, "no size named 'B0'; leading axes have sizes once"),
        (SCALE, {"constants": {"v": W}}, "no input named 'v'"),
        (SCALE, {"target": "tpu"}, "tpu"),
        (SCALE, {"trials": 1}, "tuning needs type T of 'scale'"),
        (SCALE, {"trials": 1, "inputs": {"w": W}}, "tuning needs the number of leading axes"),
        (AXPY, {"constants": {"a": 2}}, "'a' is a number, which does not decide type T"),
        (CONVERT.replace(" = f32", ""), {}, "type U of 'convert' is missing"),
        (CONVERT.replace("f32", "i32"), {}, "1:27: the default of 'U' must be a float"),
        (CONVERT.replace("number", "real"), {}, "1:19: expected 'float', 'int' or 'number'"),
        (CONVERT.replace("U:", "T:").replace("U[", "T["), {}, "'T' has a meaning already"),
        (SCALE.replace("T", "N"), {}, "'N' has a meaning already"),
        (SCALE.replace("T", "f32"), {}, "'f32' has a meaning already"),
        (SCALE.replace("w[j]", "v[j]"), {}, "2:27: unknown name 'v'"),
        (SCALE.replace("number", "int").replace("*", "/"), {}, "'/' divides floats"),
        (SCALE.replace("x[..., j]", "x[..., ...]"), {}, "'...' may stand only once"),
        (SCALE.replace("w[j]", "sum(1 for ...)"), {}, "have their indices here already"),
        (SCALE.replace("{", "{ t = x[..., 0];"), {}, "nothing runs over '...' here"),
        (DOUBLE.replace("x[i]", "x[...]"), {}, "no input or output has them"),
        (DOUBLE.replace("y[i]", "y[...]"), {}, "no input or output has them"),
        ("kernel k() -> (y: f32[...]) { y[...] = 1; }", {}, "leading axes of 'k' is missing"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_kernels_and_options(text, options, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(text, **options)


def test_what_needs_an_instance(tmp_path):
    kernel = tw.compile(SCALE, types={"T": "f32"})
    with pytest.raises(tw.Error, match="exporting needs the number of leading axes"):
        kernel.export(tmp_path / "libs.so")
    with pytest.raises(tw.Error, match="the stage 'ir' needs"):
        kernel.source("ir")
    with pytest.raises(tw.Error, match="'scale' is generic; specialize it"):
        tw.Schedule(SCALE)


def test_the_gradient_of_a_generic_kernel_is_generic():
    other = "def twice(v) = 2 * v;\n" + DOUBLE
    text = other + SCALE.replace("x[..., j] * w[j]", "twice(z) * z where z = x[..., j] * w[j]")
    backward = tw.grad(text, wrt=["w", "x"], kernel="scale")
    kernel = tw.compile(backward)
    assert (kernel.inputs, kernel.outputs) == (("x", "w", "d_y"), ("d_w", "d_x"))
    for x, w in [(X, W), (X[0, 0].astype("f8"), W.astype("f8"))]:
        d_w, d_x = kernel(x, w, x)
        assert_array_equal(d_w, (4 * x**3 * w).reshape(-1, 5).sum(0), strict=True)
        assert_array_equal(d_x, 4 * x**2 * w**2, strict=True)

    plain = tw.specialize(text, kernel="scale", inputs={"x": X})
    assert tw.specialize(backward, inputs={"x": X}) == tw.specialize(tw.grad(plain, ["w", "x"]))
    second = tw.compile(tw.grad(backward, wrt="d_y"))
    assert_array_equal(second(X, W, X, W, X), 8 * X**2 * W**2)
    with pytest.raises(tw.Error, match="no input named 'v'"):
        tw.grad(SCALE, wrt="v")
