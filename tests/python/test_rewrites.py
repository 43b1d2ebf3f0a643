"""Each rewrite keeps the results and the checks, and saves the work that it is there to save."""

import collections
import math
import os
import random
import re

import numpy as np
import pytest
from samples import ROOT, check_schedule, decisions, whole

import tilewright as tw


def kernel(inputs, outputs, body):
    return f"kernel k({inputs}) -> ({outputs}) {{ {body} }}"


def over_x(output, body, inputs=""):
    return kernel("x: f32[N]" + inputs, f"y: f32[{output}]", body)


MATRICES = "a: f32[M, K], b: f32[K, N]"
CHAIN = "x: f32[T, I], a: f32[I, R], b: f32[R, O]"
EXPERTS = "x: f32[T, D], pick: i32[T, S], w: f32[E, F, D]"
SIZES = {"M": 19, "N": 67, "K": 50, "T": 31, "I": 29, "R": 3, "O": 23, "D": 35, "S": 2, "E": 3}
SIZES |= {"F": 33}

CASES = {
    "gather_scatters": [
        kernel(MATRICES, "c: f32[M, N]", "c[i, j] += a[i, k] * b[k, j] for k < K, i < M, j < N;"),
        kernel(
            MATRICES + ", inout c: f32[M, N]",
            "",
            "c[i, j] max= a[i, k] - b[k, j] for i < M, j < N, k < K;",
        ),
        over_x("N + R - 1", "y[i + r] += x[i] * w[r] for i < N, r < R;", ", w: f32[R]"),
        over_x("2 * N + R", "y[2 * i + r] += x[i] * w[r] for i < N, r < R;", ", w: f32[R]"),
        over_x("10 * N + K", "y[10 * i + r] += x[i] * w[r] for i < N, r < K;", ", w: f32[K]"),
        over_x("N + R", "y[N - i + r] += x[i] * w[r] for 2 <= i < N, r < R;", ", w: f32[R]"),
        over_x("N // 4 + 1", "y[i // 4] max= x[i] for i < N;"),
        over_x("11", "y[i % 11] += x[i] for i < N;"),
        over_x("3 * N + 2", "y[3 * i + r] = x[i] if r < 1 else 0 for i < N, r < 2;"),
        kernel("a: f32[K, K]", "y: f32[K]", "y[j] += a[i, j] for i < K, j < i + 1;"),
    ],
    "open_conditions": [
        over_x("N", "y[i] = sum(x[j] for max(0, i - 5) <= j < min(N, i + 3));"),
        over_x("N", "y[i] = max(x[j] if abs(i - j) <= 4 else -inf for j < N);"),
        over_x("N", "y[i] = sum(0 if j > i or j < i - 9 else x[j] for j < N);"),
        over_x("N", "y[i] = sum(0 if j > i or x[j] < 0 else x[j] for j < N);"),
    ],
    "reduce_over_windows": [
        over_x("N", "y[i] = sum(x[j] if i - 5 <= j <= i + 2 else 0 for j < N);"),
        over_x("N", "y[i] = sum(x[j] if j // 8 == i // 8 else 0 for j < N);"),
        over_x("N", "y[i] = sum(x[j] if j == N - 2 * i else 0 for j < N);"),
        over_x("N", "y[i] = sum(x[j] if (i - j) % 13 == 2 else 0 for j < N);"),
        over_x("N", "y[i] = min(x[j] if i - 7 < 3 * j <= i + 4 else inf for j < N);"),
    ],
    "scan_running_sums": [
        over_x("N", "y[i] = sum(x[j] for j < i + 1);"),
        over_x("N + 3", "y[i] = 2 * sum(x[j] if j < i - 1 else 0 for j < N);"),
        over_x("N", "y[i] = max(x[j] for i <= j < N);"),
        over_x("N", "y[i] = f32(min(x[j] < 4 for 1 <= j < i));"),
        over_x("N", "y[i] = f32(sum(f64(x[j % N]) for j < 300 * i));"),
        kernel("b: f32[K, N]", "y: f32[K, N]", "y[i, j] = sum(b[p, q] for p < i, q < j + 1);"),
        over_x("N, 2 * N", "y[i, j] = f32(sum(f64(x[(p + q) % N]) for p < 2 * i, q < j));"),
    ],
    "use_symmetry": [
        kernel("b: f32[K, N]", "g: f32[N, N]", "g[i, j] = sum(b[k, i] * b[k, j] for k < K);"),
        kernel(
            "b: f32[N, K], w: f32[K]",
            "g: f32[N, N]",
            "g[i, j] = i + sum(w[k] * (b[i, k] - b[j, k]) ** 2 for k < K);",
        ),
    ],
    "group_rows": [
        kernel(
            EXPERTS,
            "y: f32[T, S, F]",
            "y[t, s, f] = sum(x[t, d] * w[pick[t, s], f, d] for d < D);",
        ),
        kernel(
            EXPERTS + ", scale: f32[E, F]",
            "y: f32[T, F]",
            """y[t, f] = sum(w[pick[t, s], f, d] * (x[t, d] + s) * scale[pick[t, s], f]
                 if pick[t, s] > 0 else 0 for s < S, d < D);""",
        ),
    ],
    "order_contractions": [
        kernel(
            CHAIN, "y: f32[T, O]", "y[t, o] = sum(b[r, o] * x[t, i] * a[i, r] for i < I, r < R);"
        ),
        kernel(MATRICES, "y: f32[N]", "y[j] = sum(a[i, k] * b[k, j] for i < M, k < K);"),
        kernel(
            "b: f32[K, N], w: f32[9]",
            "y: f32[K - 8, N - 8]",
            "y[i, j] = sum(w[r] * w[s] * b[i + r, j + s] for r < 9, s < 9);",
        ),
        kernel(
            "b: f32[K, N]",
            "y: f32[K, N]",
            "y[i, j] = max(b[clamp(i + r - 4, 0, K - 1), min(j + s, N - 1)] for r < 9, s < 9);",
        ),
    ],
    "strassen": [
        kernel(MATRICES, "c: f32[M, N]", "c[i, j] = sum(a[i, k] * b[k, j] for k < K);"),
        kernel(
            "x: f32[S, T, I], w: f32[S, O, I], bias: f32[O]",
            "y: f32[T, S, O]",
            "y[t, s, o] = relu(bias[o] + sum(w[s, o, i] * (x[s, t, i] + 1) for i < I));",
        ),
    ],
    "rebracket_products": [
        kernel(
            CHAIN + ", m: f32[T]",
            "y: f32[T, O]",
            """ab[i < I, o < O] = sum(a[i, r] * b[r, o] for r < R);
               y[t, o] = sum(x[t, i] * ab[i, o] * m[t] for i < I);""",
        ),
    ],
    "read_picked_terms": [
        kernel(
            EXPERTS,
            "y: f32[T, F]",
            "y[t, f] = sum(x[t, d] * w[e, f, d] if pick[t, 0] == e else 0 for e < E, d < D);",
        ),
        kernel(
            EXPERTS,
            "y: f32[T, F]",
            """y[t, f] = max(sum(x[t, d] * w[e, f, d] for d < D)
                 if e == 3 * pick[t, 1] - 1 else -inf for e < E);""",
        ),
    ],
    "skip_unread_elements": [
        kernel(
            EXPERTS,
            "y: f32[T, F]",
            """each[e < E, t < T, f < F] = sum(x[t, d] * w[e, f, d] for d < D);
               y[t, f] = each[pick[t, 0], t, f];""",
        ),
        kernel(
            "b: f32[N, K]",
            "y: f32[N]",
            "g[i < N, j < N] = relu(sum(b[i, k] * b[j, k] for k < K)); y[i] = g[i, N - 1 - i];",
        ),
    ],
    "write_out_ranks": [
        over_x("N", "y[i] = f32(argsort_descending(x[max(i - k, 0)] for k < 5)[1]);"),
        kernel("b: f32[N, 9]", "y: f32[N]", "y[i] = b[i, argsort(b[i, k] for k < 9)[4]];"),
        over_x(
            "N",
            """at[i < N] = argsort(x[clamp(i + k - 3, 0, N - 1)] for k < 7)[3];
               y[i] = x[clamp(i + at[i] - 3, 0, N - 1)];""",
        ),
    ],
    "put_channels_last": [
        kernel(
            "a: f32[D, T], pick: i32[T], e: f32[E]",
            "y: f32[D, E]",
            "y[d, pick[t]] += a[d, t] for d < D, t < T;",
        ),
        kernel(
            "a: f32[S, D, T], pick: i32[S, T], e: f32[E]",
            "y: f32[S, D, E + 1]",
            """y[s, d, pick[s, t] + r if t > 2 else 0] = a[s, d, t] * r
                   for s < S, d < D, t < T, r < 2;""",
        ),
        kernel(
            "a: f32[D, T], w: f32[D, E], pick: i32[T]",
            "y: f32[T]",
            "y[t] = sum(a[d, t] * w[d, pick[t]] for d < D);",
        ),
    ],
    "put_points_last": [
        over_x(
            "9 * N, 3",
            """p[i < 9 * N, c < 3] = x[(i + c) % N];
               y[i, c] = p[i, c] * sum(p[i, k] * p[i, (c + k) % 3] for k < 3);""",
        ),
    ],
    "count_ranks": [
        over_x("N", "y[i] = f32(argsort(x[clamp(i + k - 3, 0, N - 1)] for k < 7)[3]);"),
        kernel(
            "b: f32[N, 9]",
            "y: f32[N, 9]",
            "y[i, r] = b[i, argsort_descending(b[i, k] for k < 9)[r]];",
        ),
    ],
    "split_long_windows": [
        over_x("N", "y[i] = sum(x[i - k] if k <= i else 0 for k < 31);"),
        over_x("N", "y[i] = max(x[clamp(j, 0, N - 1)] for i - 12 <= j < i + 12);"),
    ],
    "share_reductions": [
        kernel(
            MATRICES,
            "c: f32[M, N]",
            """top[i < M] = max(sum(a[i, k] * b[k, j] for k < K) for j < N);
               c[p, q] = sum(a[p, r] * b[r, q] for r < K) - top[p];""",
        ),
    ],
    **dict.fromkeys(
        ["follow_operands", "follow_readers"],
        (
            kernel(
                "b: f32[K, N]",
                "y: f32[K, N]",
                """t[j < N, i < K] = b[i, j] + (t[j, i - 1] if i > 0 else 0);
                   u[j < N, i < K] = t[j, i] - t[0, i];
                   y[i, j] = u[j, i] + u[N - 1 - j, i];""",
            ),
        ),
    ),
    "hoist_invariants": [
        kernel(MATRICES, "c: f32[M, N]", "c[i, j] = sum(a[i, k] * (b[k, j] / 2) for k < K);"),
        kernel(
            "b: f32[K, N]",
            "y: f32[K, N - 8]",
            "y[i, j] = sum(sqrt(b[i, j + r] ** 2) * r for r < 9);",
        ),
        kernel(
            "b: f32[K, N], x: f32[K]",
            "y: f32[K, N]",
            "y[i, j] = sum(sqrt((x[i - r] - x[i]) ** 2) * b[i - r, j] if r <= i else 0 for r < 9);",
        ),
    ],
}
EACH = [(name, text) for name, texts in CASES.items() for text in texts]
IDS = [f"{name}-{n}" for name, texts in CASES.items() for n in range(len(texts))]


def sizes_of(text, sizes=SIZES):
    return {name: n for name, n in sizes.items() if re.search(rf"\b{name}\b", text)}


def inputs_of(text, sizes):
    declared = re.findall(r"(\w+): (f32|i32)\[([^]]*)\]", text.partition("->")[0])
    arrays = {name: whole(*eval(f"[{shape}]", dict(sizes))) for name, _, shape in declared}
    if "pick" in arrays:
        arrays["pick"] = abs(arrays["pick"]).astype(np.int32) % sizes["E"]
    return arrays


def results(compiled, inputs):
    copies = {name: array.copy() for name, array in inputs.items()}
    returned = compiled(*copies.values())
    return copies.get("c", returned)


@pytest.mark.parametrize(("name", "text"), EACH, ids=IDS)
def test_a_rewrite_keeps_the_results(name, text):
    sizes = sizes_of(text)
    inputs = inputs_of(text, sizes)
    plain = tw.Schedule(text, sizes=sizes)
    expected = results(tw.compile(plain), inputs)
    s = plain.copy()
    s.rewrite(name)
    assert str(s) != str(plain)
    if "inout" in text:
        np.testing.assert_array_equal(results(tw.compile(s), inputs), expected)
    else:
        check_schedule(s, inputs.values(), [expected])
    np.testing.assert_array_equal(results(tw.compile(text, sizes=sizes), inputs), expected)


@pytest.mark.parametrize("text", [text for _, text in EACH], ids=IDS)
def test_the_default_is_right_over_a_range(text):
    sizes = sizes_of(text)
    size = next(name for name in "TNK" if name in sizes)
    least = 8 if f"{size} - 8" in text else 0
    ranged = sizes | {size: (least, 2 * sizes[size])}
    compiled = tw.compile(text, sizes=ranged)
    plain = tw.compile(tw.Schedule(text, sizes=ranged))
    for value in (least, least + 1, least + 9, sizes[size], 2 * sizes[size]):
        inputs = inputs_of(text, sizes | {size: value})
        np.testing.assert_array_equal(results(compiled, inputs), results(plain, inputs))


@pytest.mark.parametrize("name", ["gather_scatters", "open_conditions", "order_contractions"])
def test_a_gpu_takes_the_rewrites_that_only_save_work(name, device):
    text = CASES[name][0]
    sizes = sizes_of(text)
    inputs = inputs_of(text, sizes)
    compiled = tw.compile(text, sizes=sizes, target=device)
    assert name in compiled.source("schedule")
    np.testing.assert_array_equal(
        results(compiled, inputs), results(tw.compile(text, sizes=sizes, target="interp"), inputs)
    )


def cycles_of(text, sizes):
    price = tw.compile(text, sizes=sizes, target="cpu:x86-64-v3", threads=2).source("price")
    return float(re.search(r"cycles (\d+)", price)[1])


LARGE = {"M": 256, "N": 4096, "K": 256, "T": 256, "I": 768, "R": 16, "O": 768}


@pytest.mark.parametrize(
    ("spelling", "best"),
    [
        (
            CASES["gather_scatters"][0],
            kernel(MATRICES, "c: f32[M, N]", "c[i, j] = sum(a[i, k] * b[k, j] for k < K);"),
        ),
        (
            CASES["open_conditions"][0],
            over_x("N", "y[i] = sum(x[i + w - 5] if 5 <= i + w < N + 5 else 0 for w < 8);"),
        ),
        (
            over_x("N", "y[i] = prod(x[j] for j < i + 1);"),
            over_x("N", "y[i] = x[i] * (y[i - 1] if i > 0 else 1);"),
        ),
        (
            CASES["order_contractions"][0],
            kernel(
                CHAIN,
                "y: f32[T, O]",
                "y[t, o] = sum(sum(x[t, i] * a[i, r] for i < I) * b[r, o] for r < R);",
            ),
        ),
    ],
)
def test_a_spelling_costs_about_what_the_best_one_does(spelling, best):
    sizes = sizes_of(best, LARGE)
    assert cycles_of(spelling, sizes) < 1.5 * cycles_of(best, sizes)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_a_running_sum_is_as_accurate_as_any_long_sum(dtype):
    text = kernel(f"x: {dtype}[N]", f"y: {dtype}[N]", "y[i] = sum(x[j] for j < i + 1);")
    x = np.full(1_000_000, 0.1, dtype.replace("f", "float"))
    compiled = tw.compile(text, sizes={"N": len(x)})
    assert "scan_running_sums" in compiled.source("schedule")
    y = compiled(x)
    for last in (999, 500_000, len(x) - 1):
        right = math.fsum(x[: last + 1].tolist())
        assert abs(float(y[last]) - right) < 32 * np.finfo(x.dtype).eps * right


@pytest.mark.parametrize("wrong", [-1, 3])
def test_grouped_rows_fail_as_the_plain_ones_do(wrong):
    text = CASES["group_rows"][0]
    sizes = sizes_of(text)
    inputs = inputs_of(text, sizes)
    inputs["pick"][17, 1] = wrong
    grouped = tw.compile(text, sizes=sizes)
    assert "group_rows" in grouped.source("schedule")
    messages = set()
    for compiled in (grouped, tw.compile(tw.Schedule(text, sizes=sizes))):
        with pytest.raises(tw.Error, match=r"'pick\[t, s\]' .* dimension 0 of 'w'") as error:
            compiled(*inputs.values())
        messages.add(str(error.value))
    assert len(messages) == 1


def test_a_masked_row_may_pick_anything():
    text = CASES["group_rows"][1]
    sizes = sizes_of(text)
    inputs = inputs_of(text, sizes)
    compiled = tw.compile(text, sizes=sizes)
    expected = results(compiled, inputs)
    inputs["pick"][inputs["pick"] == 0] = -7
    np.testing.assert_array_equal(results(compiled, inputs), expected)


def test_an_empty_sum_leaves_out_an_infinite_factor():
    text = CASES["order_contractions"][0]
    sizes = sizes_of(text)
    compiled = tw.compile(text, sizes=sizes | {"I": (0, 64)})
    assert "order_contractions" in compiled.source("schedule")
    inputs = inputs_of(text, sizes | {"I": 0})
    inputs["b"][...] = np.inf
    assert not results(compiled, inputs).any()


def test_strict_keeps_the_order_of_a_contraction():
    text = CASES["order_contractions"][0]
    sizes = sizes_of(text)
    assert "order_contractions" not in tw.compile(text, sizes=sizes, strict=True).source("schedule")
    with pytest.raises(tw.ScheduleError, match="without strict"):
        tw.Schedule(text, sizes=sizes, strict=True).rewrite("order_contractions")


def test_written_brackets_keep_what_cancels_or_is_masked_inside_them():
    text = kernel(
        CHAIN,
        "y: f32[T, O]",
        """h[t < T, r < R] = sum(x[t, i] * a[i, r] for i < I);
           y[t, o] = sum(h[t, r] * b[r, o] for r < R);""",
    )
    x, a, b = whole(32, 64), whole(64, 64, seed=1), 11 * whole(64, 2)
    x[:, 1], x[:, 2] = -x[:, 0], 0
    a[:2], a[2] = 1_000_001, 1e37
    compiled = tw.compile(text, inputs={"x": x, "a": a, "b": b})
    np.testing.assert_array_equal(compiled(x, a, b), x[:, 3:] @ a[3:] @ b)
    loose = tw.compile(text, inputs={"x": x, "a": a, "b": b}, approximate=True)
    assert "rebracket_products" in loose.source("schedule")


@pytest.mark.parametrize("sort", ["argsort", "argsort_descending"])
@pytest.mark.parametrize("dtype", ["f32", "f64", "f16", "u8", "i64", "bool"])
def test_counted_ranks_keep_the_order_of_ties_zeros_and_nans(sort, dtype):
    text = kernel(f"x: {dtype}[N, 6]", "y: i64[N, 6]", f"y[i, r] = {sort}(x[i, k] for k < 6)[r];")
    values = [0, 1, 200, 3]
    if dtype[0] == "f":
        values += [-0.0, -2, np.inf, -np.inf, np.nan, -np.nan]
    kind = np.dtype(bool if dtype == "bool" else f"{dtype[0]}{int(dtype[1:]) // 8}")
    x = np.random.default_rng(0).choice(values, (300, 6)).astype(kind)
    compiled = tw.compile(text, inputs={"x": x})
    assert 'rewrite("count_ranks"' in compiled.source("schedule")
    np.testing.assert_array_equal(compiled(x), tw.compile(text, target="interp")(x))


@pytest.mark.parametrize("sort", ["argsort", "argsort_descending"])
@pytest.mark.parametrize("dtype", ["f32", "f64", "f16", "u8", "i64"])
def test_a_median_keeps_the_order_of_ties_zeros_and_nans(sort, dtype):
    position = f"{sort}(x[i + k] for k < 7)[3]"
    outputs = f"at: i64[N - 6], y: {dtype}[N - 6]"
    text = kernel(f"x: {dtype}[N]", outputs, f"at[i] = {position}; y[i] = x[i + {position}];")
    values = [0, 1, 200, 3] + [-0.0, -2, np.inf, -np.inf, np.nan] * (dtype[0] == "f")
    x = np.random.default_rng(0).choice(values, 999).astype(f"{dtype[0]}{int(dtype[1:]) // 8}")
    compiled = tw.compile(text, inputs={"x": x})
    assert 'rewrite("write_out_ranks"' in compiled.source("schedule")
    for actual, right in zip(compiled(x), tw.compile(text, target="interp")(x), strict=True):
        np.testing.assert_array_equal(actual, right)
        np.testing.assert_array_equal(np.signbit(actual), np.signbit(right))


def test_an_element_that_is_not_computed_is_still_checked():
    text = CASES["skip_unread_elements"][0]
    sizes = sizes_of(text)
    inputs = inputs_of(text, sizes)
    inputs["pick"][17, 0] = sizes["E"]
    s = tw.Schedule(text, sizes=sizes)
    s.rewrite("skip_unread_elements")
    with pytest.raises(tw.Error, match=r"'pick\[t, 0\]' .* dimension 0 of 'each'"):
        tw.compile(s)(*inputs.values())


def test_a_picked_sum_of_minus_zero_is_zero():
    body = "y[i] = 1 / sum(x[i] * w[e] if pick[i] == e else 0 for e < E);"
    compiled = tw.compile(over_x("N", body, ", w: f32[E], pick: i32[N]"))
    y = compiled(np.zeros(9, np.float32), -np.ones(3, np.float32), np.ones(9, np.int32))
    assert (y == np.inf).all()


def test_weights_that_a_condition_picks_are_grouped():
    text = CASES["read_picked_terms"][0]
    assert 'rewrite("group_rows"' in tw.compile(text, sizes=sizes_of(text)).source("schedule")


def test_a_resampler_has_a_phase_for_each_bank_of_taps():
    body = "y[n] = sum(w[n * 37 % 40 + k * 40] * x[n * 37 // 40 + k] for k < 8);"
    compiled = tw.compile(over_x("(N - 8) * 40 // 37", body, ", w: f32[320]"), sizes={"N": 2000})
    assert 'rewrite("split_phases"' in compiled.source("schedule")
    x, w, n, k = whole(2000), whole(320), np.arange(1992 * 40 // 37)[:, None], np.arange(8)
    right = (w[n * 37 % 40 + k * 40] * x[n * 37 // 40 + k]).sum(1)
    np.testing.assert_array_equal(compiled(x, w), right)


def test_a_deep_gram_matrix_shares_out_its_terms_and_still_takes_one_triangle():
    text = CASES["use_symmetry"][0]
    sizes = {"K": 4099, "N": 301}
    compiled = tw.compile(text, sizes=sizes, threads=2)
    assert decisions(compiled, "split_terms") == [1]
    b = whole(4099, 301)
    np.testing.assert_array_equal(compiled(b), b.T @ b)
    general = kernel(
        "a: f32[K, N], b: f32[K, N]", "g: f32[N, N]", "g[i, j] = sum(a[k, i] * b[k, j] for k < K);"
    )
    assert cycles_of(text, sizes) < 0.75 * cycles_of(general, sizes)


def test_a_difference_of_unsigned_integers_is_not_symmetric():
    body = "y[i, j] = sum(f32(abs(a[i, d] - a[j, d])) for d < D);"
    a = np.random.default_rng(0).integers(0, 256, (128, 128), np.uint8)
    y = tw.compile(kernel("a: u8[N, D]", "y: f32[N, N]", body))(a)
    np.testing.assert_array_equal(y, (a[:, None] - a).sum(2))


def test_rows_that_a_condition_leaves_out_need_not_exist():
    body = "y[t, f] = sum(x[t, d] * w[pick[t], f, d] for d < D) if t < M else 0;"
    text = kernel("x: f32[M, D], pick: i32[T], w: f32[E, F, D]", "y: f32[T, F]", body)
    x, pick, w = whole(190, 64), np.arange(200, dtype=np.int32) % 4, whole(4, 32, 64)
    expected = np.pad(np.einsum("td,tfd->tf", x, w[pick[:190]]), ((0, 10), (0, 0)))
    np.testing.assert_array_equal(tw.compile(text)(x, pick, w), expected)


def test_a_scatter_of_no_points_keeps_its_part_of_a_range():
    text = kernel("x: f32[N], inout y: f32[N + 2]", "", "y[i + r] += x[i] for 1 <= i < N, r < 3;")
    compiled = tw.compile(text, sizes={"N": (1, 300)})
    for n in (1, 40):
        y = np.ones(n + 2, np.float32)
        compiled(np.arange(n, dtype=np.float32), y)
        np.testing.assert_array_equal(y, 1 + np.convolve(np.arange(n), [1, 1, 1]))


def test_a_rewrite_comes_first_and_has_a_known_name():
    s = tw.Schedule(CASES["scan_running_sums"][0], sizes={"N": 100})
    with pytest.raises(tw.ScheduleError, match="did you mean 'use_symmetry'") as error:
        s.rewrite("use_symetry")
    manual = (ROOT / "docs/scheduling.md").read_text()
    names = re.search(r"there are ([\w, ]+)", str(error.value))[1].split(", ")
    assert [name for name in names if f"`{name}`" not in manual] == []
    s.split(s.loops(s.block("y"))[0], [None, 4])
    with pytest.raises(tw.ScheduleError, match="call rewrite first"):
        s.rewrite("scan_running_sums")


def test_a_rewrite_that_would_drop_a_check_is_refused():
    text = kernel("x: f32[N], z: f32[M]", "y: f32[M]", "y[i + r] += x[i] for i < N, r < 3;")
    with pytest.raises(tw.ScheduleError, match="which subscripts are checked"):
        tw.Schedule(text).rewrite("gather_scatters")


def random_spelling(rng):
    """A reduction or a scatter of whole numbers, with random bounds, conditions and subscripts."""

    def affine(*names):
        parts = [f"{rng.choice([1, 1, 1, -1, 2, -2, 3, 9, 12])} * {name}" for name in names]
        return f"({' + '.join(parts)} + {rng.randint(-6, 6)})"

    def condition(depth=0):
        n, either = rng.randint(2, 12), rng.choice(["j", "j", "r", "j + r"])
        return rng.choice(
            [
                lambda: (
                    f"{affine(either)} {rng.choice(['<', '<=', '>', '==', '!='])} {affine('i')}"
                ),
                lambda: f"i - {n} <= j <= i + {rng.randint(-3, 3)}",
                lambda: f"abs({affine('i', 'j')}) < {n}",
                lambda: f"{affine(either, 'i')} % {n} == {rng.randint(0, 3)}",
                lambda: f"{affine('j')} // {n} == i // {rng.randint(1, n)}",
                lambda: f"max(i - {n}, r) <= j",
                lambda: "x[j] > 0",
                lambda: f"not ({condition(depth + 1)})",
                lambda: f"({condition(depth + 1)}) {rng.choice(['and', 'or'])} ({condition(1)})",
            ][: 9 if depth == 0 else 7]
        )()

    reducer, neutral = rng.choice([("sum", "0"), ("sum", "0"), ("max", "-inf"), ("min", "inf")])
    term = rng.choice(["x[j]", "x[j] * w[r]", "x[j] + r"])
    if rng.random() < 0.35:
        a, b = rng.choice([1, -1, 2, 3, 9, 12]), rng.choice([0, 1, 1, -1, 2, 45])
        subscript = f"({a} * j + {b} * r + {max(-a, 0)} * N + {max(-b, 0)} * R)"
        extent = f"({abs(a)} * N + {abs(b)} * R + 1)"
        subscript, extent = rng.choice(
            [
                (subscript, extent),
                (f"{subscript} // 5", f"{extent} // 5 + 1"),
                (f"{subscript} % 10", "10"),
            ]
        )
        sign = rng.choice(["=", "+=" if reducer == "sum" else f"{reducer}="])
        body = f"y[{subscript}] {sign} {term} for {rng.randint(0, 2)} <= j < N, r < R;"
        return over_x(extent, body, ", w: f32[R]")
    start = rng.choice(["", "", f"max(0, {affine('i')}) <= ", "i <= ", "2 <= "])
    end = rng.choice(["N", "N", f"min(N, {affine('i')})", "i + 1"])
    term = rng.choice(
        [term, f"{term} if {condition()} else {neutral}", f"{neutral} if {condition()} else {term}"]
    )
    body = f"y[i] = {reducer}({term} for {start}j < {end}, r < R);"
    return over_x("N", body, ", w: f32[R]")


def test_random_spellings_keep_their_results():
    applied = collections.Counter()
    for seed in range(int(os.environ.get("TILEWRIGHT_SPELLINGS", "150"))):
        rng = random.Random(seed)
        text = random_spelling(rng)
        sizes = {"N": rng.randint(25, 45), "R": rng.choice([1, 3, 9, 12])}
        inputs = inputs_of(text, sizes)
        s = tw.Schedule(text, sizes=sizes | ({"N": (12, 90)} if rng.random() < 0.3 else {}))
        expected = results(tw.compile(s, target="interp"), inputs)
        for name in [name for name in CASES if rng.random() < 0.8]:
            try:
                s.rewrite(name)
            except tw.ScheduleError:
                continue
            applied[name] += 1
            actual = results(tw.compile(s, target="interp"), inputs)
            np.testing.assert_array_equal(actual, expected, f"seed {seed}, {name}: {text}")
    assert all(applied[name] > 0 for name in list(CASES)[:4]), applied


@pytest.mark.parametrize("rows", [301, (200, 600)])
def test_a_large_product_takes_strassens_form_only_under_approximate(rows):
    rng = np.random.default_rng(0)
    a, b = (rng.standard_normal(shape, np.float32) for shape in [(301, 769), (769, 803)])
    text = CASES["strassen"][0]
    options = {"sizes": {"M": rows}, "constants": {"b": b}}
    assert "strassen" not in tw.compile(text, **options).source("schedule")
    loose = tw.compile(text, approximate=True, **options)
    assert 's.rewrite("strassen"' in loose.source("schedule")
    from_one_row = tw.compile(text, approximate=True, **options | {"sizes": {"M": (1, 600)}})
    assert "strassen" not in from_one_row.source("schedule")
    expected = a.astype(np.float64) @ b
    for count in (301,) if rows == 301 else (200, 201, 301):
        limit = 1e-5 * np.abs(expected).max()
        np.testing.assert_allclose(loose(a[:count]), expected[:count], rtol=0, atol=limit)
