"""A softmax between products is one launch on a GPU, whatever its mask and its scores."""

import re

import ml_dtypes
import numpy as np
import onnx.parser
import pytest
from gpu_schedules import primitives, schedules

import tilewright as tw

TEXT = """kernel attend(q: {T}[H, M, D], k: {T}[H, N, D], v: {T}[H, N, E], live: i32)
    -> (y: f32[H, M, E], lse: f32[H, M]) {{
  dot[h < H, i < M, j < N] = sum(q[h, i, d] * k[h, j, d] for d < D);
  s[h < H, i < M, j < N] = {score};
  top[h < H, i < M] = max(s[h, i, j] for {terms});
  e[h < H, i < M, j < N] = exp(s[h, i, j] - top[h, i]);
  total[h < H, i < M] = sum(e[h, i, j] for {terms});
  y[h, i, c] = sum({weight} * v[h, j, c] for {terms}) / total[h, i];
  lse[h, i] = top[h, i] + log(total[h, i]);
}}"""
TYPES = {"f32": np.float32, "f16": np.float16, "bf16": ml_dtypes.bfloat16}
LIVE = 70
# For each: the score, the range of the terms, and the same in NumPy.
FORMS = {
    "plain": ("dot[h, i, j] / 4", "j < N", lambda dot, i, j: (dot / 4, j >= 0)),
    "causal": ("dot[h, i, j] / 4", "j < min(i + 1, N)", lambda dot, i, j: (dot / 4, j <= i)),
    "window": (
        "dot[h, i, j] / 4",
        "max(0, i - 39) <= j < min(i + 1, N)",
        lambda dot, i, j: (dot / 4, (j <= i) & (j > i - 40)),
    ),
    "live": ("dot[h, i, j] / 4", "j < live", lambda dot, i, j: (dot / 4, j < LIVE)),
    "capped and biased": (
        "3 * tanh(dot[h, i, j] / 12) - abs(f32(i - j)) / 16 if j % 5 != 3 else -inf",
        "j < N",
        lambda dot, i, j: (3 * np.tanh(dot / 12) - abs(i - j) / 16, j % 5 != 3),
    ),
}
SIZES = {"H": 1, "M": 100, "N": 139, "D": 32, "E": 16}


def text_of(form, dtype, weight="e[h, i, j]"):
    return TEXT.format(T=dtype, score=FORMS[form][0], terms=FORMS[form][1], weight=weight)


def inputs_of(sizes, dtype):
    rng = np.random.default_rng(0)
    shapes = [[sizes[name] for name in names] for names in ("HMD", "HND", "HNE")]
    return [rng.standard_normal(shape).astype(TYPES[dtype]) for shape in shapes]


def expected(form, q, k, v):
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    dot = q @ k.swapaxes(1, 2)
    scores, is_taken = FORMS[form][2](dot, *np.indices(dot.shape[1:]))
    e = np.where(is_taken, np.exp(scores), 0)
    terms = np.where(is_taken[..., None], e[..., None] * v[:, None], 0)
    return terms.sum(2) / e.sum(2)[..., None], np.log(e.sum(2))


def check(kernel, form, inputs, tolerance=4e-6, note=""):
    results = kernel(*inputs, np.int32(LIVE))
    for result, right in zip(results, expected(form, *inputs), strict=True):
        np.testing.assert_allclose(result, right, tolerance, tolerance, err_msg=str(note))


def launches(kernel):
    return kernel.source("lowered").count("launch #")


def on_tensor_cores(text, sizes, target):
    s = next(schedules(text, sizes, target, random=0))
    assert {"running_softmax", "tensorize"} <= primitives(s)
    return tw.compile(s)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_with_threads(form, device):
    text, inputs = text_of(form, "f32"), inputs_of(SIZES, "f32")
    kernel = tw.compile(text, sizes=SIZES, target=device)
    assert "running_softmax" in kernel.source("schedule")
    check(kernel, form, inputs)


@pytest.mark.parametrize(
    ("form", "dtype"), [*((form, "f16") for form in FORMS), ("causal", "bf16")]
)
def test_tensor_cores_keep_the_precision_of_the_weights(form, dtype, cuda):
    check(on_tensor_cores(text_of(form, dtype), SIZES, cuda), form, inputs_of(SIZES, dtype))


def test_weights_that_the_kernel_rounds_take_one_product(cuda):
    kernel = on_tensor_cores(text_of("plain", "f16", "f16(e[h, i, j])"), SIZES, cuda)
    assert "piece" not in kernel.source("scheduled")
    check(kernel, "plain", inputs_of(SIZES, "f16"), 5e-4)


@pytest.mark.parametrize("form", ["causal", "live"])
def test_a_value_that_is_not_finite_reaches_only_the_rows_that_take_it(form, cuda):
    q, k, v = inputs_of(SIZES, "f16")
    v[0, 75, 3], v[0, 90:, 5], k[0, 95:] = np.nan, np.nan, np.nan
    with np.errstate(invalid="ignore"):
        assert np.isfinite(expected(form, q, k, v)[0][0, :75]).all()
        check(on_tensor_cores(text_of(form, "f16"), SIZES, cuda), form, [q, k, v])


def test_many_small_weights_still_count(target):
    sizes = {"H": 1, "M": 1, "N": 20000, "D": 1, "E": 2}
    s = tw.Schedule(text_of("plain", "f16"), sizes=sizes)
    s.running_softmax(s.block("top"), 64, 1, "split")
    q, k, v = (np.ones_like(x) for x in inputs_of(sizes, "f16"))
    k[0, 0], v[0, 0] = 71, 0
    y, _ = tw.compile(s, target=target)(q, k, v, np.int32(0))
    np.testing.assert_allclose(y, expected("plain", q, k, v)[0], 1e-3)


@pytest.mark.parametrize("exponent", ["(x[i, j] - top[i]) * t", "top[i] - x[i, j]"])
def test_exponents_may_be_positive(exponent, device):
    text = f"""kernel f(x: f32[64, 200], t: f32, v: f16[200, 16]) -> (y: f32[64, 16]) {{
      top[i < 64] = max(x[i, j] for j < 200);
      y[i, d] = sum(exp({exponent}) * v[j, d] for j < 200);
    }}"""
    x = np.random.default_rng(0).random((64, 200), np.float32) * 15
    v = np.ones((200, 16), np.float16)
    right = np.exp(x.max(1, keepdims=True) - x.astype(np.float64)) @ v
    kernel = tw.compile(text, target=device)
    assert "running_softmax" in kernel.source("schedule")
    np.testing.assert_allclose(kernel(x, -1, v), right, 1e-5)
    s = tw.Schedule(text)
    with pytest.raises(tw.ScheduleError, match="too large for f16"):
        s.running_softmax(s.block("top"), 16, 1, "split")


def test_warpgroups_that_take_turns(cuda):
    sizes = {"H": 32, "M": 4096, "N": 4096, "D": 128, "E": 128}
    text = text_of("causal", "f16", "f16(e[h, i, j])")
    trace = tw.compile(text, sizes=sizes, target="cuda:sm_90").source("schedule")
    sizes |= {"H": 1, "M": 256, "N": 256}
    s = tw.Schedule(text, sizes=sizes, target="cuda:sm_90")
    exec(trace, {"s": s})
    kernel = tw.compile(s)
    assert "if 1 <= ty" in kernel.source("lowered")
    check(kernel, "causal", inputs_of(sizes, "f16"), 5e-4)


def test_a_mask_from_data_is_read_only_within_its_bounds(device):
    text = """kernel f(x: f32[M, N], v: f32[N, D], keep: i32[N]) -> (y: f32[M, D]) {
      top[i < M] = max(x[i, j] if keep[j] > 0 else -inf for j < N);
      y[i, d] = sum(exp(x[i, j] - top[i]) * v[j, d] if keep[j] > 0 else 0 for j < N);
    }"""
    kernel = tw.compile(text, sizes={"M": 1, "N": 5, "D": 2}, target=device)
    inputs = np.zeros((1, 5), np.float32), np.ones((5, 2), np.float32), np.int32([1, 0, 1, 1, 0])
    np.testing.assert_array_equal(kernel(*inputs), [[3, 3]])


def test_a_row_with_no_terms_gives_what_the_plain_form_does(device):
    text, inputs = text_of("live", "f32"), [*inputs_of(SIZES, "f32"), np.int32(0)]
    plain = tw.compile(text, sizes=SIZES, target="interp")(*inputs)
    np.testing.assert_array_equal(
        tw.compile(text, sizes=SIZES, target=device)(*inputs)[1], plain[1]
    )


def test_a_bound_past_the_end_fails_the_call(device):
    kernel = tw.compile(text_of("live", "f32"), sizes=SIZES, target=device)
    with pytest.raises(tw.Error, match=r"live|out of range"):
        kernel(*inputs_of(SIZES, "f32"), np.int32(140))


def test_blocks_share_the_long_rows_of_decoding(cuda):
    sizes = {"H": 2, "M": 1, "N": 3000, "D": 16, "E": 16}
    kernel = tw.compile(text_of("plain", "f16"), sizes=sizes, target=cuda)
    assert "_running_parts" in kernel.source("scheduled")
    check(kernel, "plain", inputs_of(sizes, "f16"))


def test_one_piece_of_code_for_a_range_of_lengths(device):
    sizes = SIZES | {"M": (1, 300), "N": (1, 300)}
    kernel = tw.compile(text_of("causal", "f16"), sizes=sizes, target=device)
    for rows, terms in [(1, 1), (70, 33), (129, 257)]:
        check(kernel, "causal", inputs_of(SIZES | {"M": rows, "N": terms}, "f16"))


def test_one_step_may_cover_a_range_on_tensor_cores(cuda):
    sizes = {"H": 12, "M": (1, 128), "N": (1, 128), "D": 64, "E": 64}
    trace = tw.compile(text_of("causal", "f16"), sizes=sizes, target="cuda:sm_90").source(
        "schedule"
    )
    s = tw.Schedule(text_of("causal", "f16"), sizes=sizes, target="cuda:sm_90")
    exec(trace[trace.rindex("# Else") :], {"s": s})
    assert {"running_softmax", "tensorize"} <= primitives(s)
    check(tw.compile(s), "causal", inputs_of(sizes | {"M": 70, "N": 45}, "f16"))


def test_heads_whose_tiles_do_not_divide_among_the_threads():
    sizes = {"H": 2, "M": 64, "N": 100000, "D": 80, "E": 80}
    kernel = tw.compile(text_of("plain", "f16"), sizes=sizes, target="cuda:sm_90")
    assert "wgmma" in kernel.source("cuda")


def test_onnx_attention_in_half_precision_takes_tensor_cores():
    port = "float16[2, 16, 2048, 64]"
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 23]>
        net ({port} q, {port} k, {port} v) => ({port} y) {{ y = Attention(q, k, v) }}""")
    kernel = tw.compile(model, target="cuda:sm_90")
    assert launches(kernel) == 1
    assert "wgmma" in kernel.source("cuda")


def test_queries_keys_and_values_in_one_tensor(device):
    text = """kernel f(x: f32[L, 3, D]) -> (y: f32[L, D]) {
      s[i < L, j < L] = sum(x[i, 0, d] * x[j, 1, d] for d < D) / 4;
      top[i < L] = max(s[i, j] for j < L);
      e[i < L, j < L] = exp(s[i, j] - top[i]);
      y[i, d] = sum(e[i, j] * x[j, 2, d] for j < L) / sum(e[i, j] for j < L);
    }"""
    assert launches(tw.compile(text, sizes={"L": 65536, "D": 64}, target="cuda:sm_90")) == 1
    x = np.random.default_rng(0).standard_normal((150, 3, 16), np.float32)
    right = expected("plain", *x.swapaxes(0, 1)[:, None])[0][0]
    np.testing.assert_allclose(tw.compile(text, target=device)(x), right, atol=4e-6)


@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_90", "opencl:99"])
@pytest.mark.parametrize("dtype", ["f32", "f16"])
@pytest.mark.parametrize("form", ["plain", "causal", "capped and biased"])
def test_it_is_one_launch_with_no_scratch_memory(form, dtype, target):
    sizes = {"H": 48, "M": 2048, "N": 2048, "D": 64, "E": 64}
    kernel = tw.compile(text_of(form, dtype), sizes=sizes, target=target)
    assert launches(kernel) == 1
    assert not re.search("arena", kernel.source("lowered"))


def test_random_schedules(device):
    text, inputs = text_of("window", "f16"), inputs_of(SIZES, "f16")
    for s in list(schedules(text, SIZES, device))[1:]:
        check(tw.compile(s), "window", inputs, note=s.trace)


@pytest.mark.parametrize("parts", [1, 3])
@pytest.mark.parametrize("form", FORMS)
def test_the_running_form_in_plain_loops(form, parts, target):
    sizes = SIZES | {"M": 9, "D": 4, "E": 3}
    s = tw.Schedule(text_of(form, "f16"), sizes=sizes)
    s.running_softmax(s.block("top"), 16, parts, "split")
    check(tw.compile(s, target=target), form, inputs_of(sizes, "f16"))
