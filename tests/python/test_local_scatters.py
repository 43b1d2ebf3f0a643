"""Scatters into intermediates."""

import numpy as np
import pytest
from samples import guarded, whole

import tilewright as tw

GROUP_MEAN = """kernel f[G](group: i32[N], x: f32[N, D]) -> (mean: f32[G, D]) {
  total: f32[G, D];
  count: i32[G];
  total[group[i], d] += x[i, d] for i < N, d < D;
  count[group[i]] += 1 for i < N;
  mean[g, d] = total[g, d] / f32(max(count[g], 1));
}"""


@pytest.mark.parametrize("points", [0, 37, 9000])
def test_later_definitions_read_the_result(anywhere, points):
    group, x = np.arange(points, dtype=np.int32) * 5 % 7, whole(points, 19)
    total = np.zeros((9, 19), np.float32)
    np.add.at(total, group, x)
    count = np.maximum(np.bincount(group, minlength=9), 1).astype(np.float32)
    kernel = tw.compile(GROUP_MEAN, sizes={"G": 9}, target=anywhere)
    np.testing.assert_allclose(kernel(guarded(group), guarded(x)), total / count[:, None], 1e-6)


COMBINERS = {
    "=": (0, lambda old, new: new),
    "+=": (0, np.add),
    "*=": (1, np.multiply),
    "max=": (-np.inf, np.maximum),
    "min=": (np.inf, np.minimum),
}
READERS = {
    "y[i] = t[i, 3]": lambda t: t[:6, 3],
    "y[i] = t[2 * i, i]": lambda t: t[::2].diagonal(),
    "y[i] = t[k[i], 0]": lambda t: t[np.arange(6) * 5 % 9, 0],
    "y[i] = max(t[g, i] for g < 12)": lambda t: t.max(0)[:6],
    "y[i] = max(t[i, 1], y[i - 1]) if i > 0 else 0": lambda t: np.maximum.accumulate(
        np.append(0, t[1:6, 1])
    ),
}


@pytest.mark.parametrize("assignment", COMBINERS)
@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(("row", "dtype"), [("k[p]", "f32"), ("p % 9", "f32"), ("k[p]", "f16")])
def test_a_part_of_it_is_read(target, assignment, reader, row, dtype):
    text = f"""kernel f(k: i32[P], x: f32[P, D]) -> (y: f32[6]) {{
      t: {dtype}[12, D];
      t[{row}, d] {assignment} x[p, d] for p < P, d < D;
      {reader};
    }}"""
    k, x = np.arange(30, dtype=np.int32) * 5 % 9, whole(30, 11)
    start, combine = COMBINERS[assignment]
    t = np.full((12, 11), start, np.float32)
    for p in range(30):
        at = k[p] if row == "k[p]" else p % 9
        t[at] = combine(t[at], x[p])
    np.testing.assert_array_equal(tw.compile(text, target=target)(k, x), READERS[reader](t))


@pytest.mark.parametrize(
    "scatter",
    [
        "t[k[i]] += x[i] for i < N",
        "t[k[i]] = x[i] for i < N",
        "t[i] = x[k[i]] for i < N",
        "t[i // 2] += x[k[i]] for i < N",
        "t[i // 2] += s[i] for i < N",
        "t[i] += sum(x[k[i]] * x[j] for j < N) for i < N",
    ],
)
@pytest.mark.parametrize("reader", ["t[0]", "sum(t[i] for i < N)"])
def test_every_point_is_checked(target, scatter, reader):
    text = f"""kernel f(k: i32[N], x: f32[N]) -> (y: f32) {{
      s[i < N] = x[k[i]];
      t: f32[N];
      {scatter};
      y = {reader};
    }}"""
    kernel = tw.compile(text, target=target)
    k, x = np.arange(40, dtype=np.int32), np.ones(40, np.float32)
    assert kernel(k, x) >= 1
    k[-1] = 40
    with pytest.raises(tw.Error, match=r"'k\[i\]' is out of range"):
        kernel(k, x)


def test_one_code_serves_a_range_and_a_constant():
    text = """kernel f(k: i32[P], x: f32[N]) -> (y: f32[N]) {
      count: f32[8];
      count[k[p]] += 1 for p < P;
      shifted: f32[N - 2];
      shifted[i] = x[i + 2] for i < N - 2;
      y[i] = count[i % 8] + (shifted[i] if i < N - 2 else 0);
    }"""
    k = np.array([1, 1, 7, 0], np.int32)
    kernel = tw.compile(text, sizes={"N": (1, 100)}, constants={"k": k})
    for n in (1, 2, 3, 77, 77):
        x = whole(n)
        expected = np.bincount(k)[np.arange(n) % 8] + np.append(x, [0, 0])[2:]
        np.testing.assert_array_equal(kernel(x), expected)


def test_one_element_needs_no_range(target):
    text = "kernel f(at: i32) -> (y: f32[4]) { t: f32[4]; t[at] += 2; y[i] = t[i] + 1; }"
    assert tw.compile(text, target=target)(2).tolist() == [1, 1, 3, 1]


def test_one_that_nothing_reads_does_no_harm():
    text = """kernel f(x: f32[N]) -> (y: f32[N]) {
      s[i < N] = exp(x[i]);
      t: f32[1];
      t[i % 1] max= s[i] for i < N;
      y[i] = sum(x[j] for j < i + 1);
    }"""
    np.testing.assert_array_equal(tw.compile(text)(whole(300)), whole(300).cumsum())


def test_the_canonical_text_declares_each_just_before_its_scatter():
    text = tw.compile(GROUP_MEAN, sizes={"G": 9}).source("fused")
    assert "  count: i32[G];\n  count[group[i]] += 1" in text
    assert tw.compile(text, sizes={"G": 9}).source("fused") == text


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("t[k[i]] += 1 for i < N;", r"1:38: .* declared first, as in 't: f32\[N\];'"),
        ("t: f32[N];", "1:38: 't' is declared, but no scatter defines it"),
        ("t: f32[N] = 0;", "to end the declaration"),
        ("t: f32[Q]; t[0] += 1;", "unknown size 'Q'"),
        ("k: f32[N];", "'k' is already an input"),
        ("t[k[i]] += 1 for i < N; t: f32[N];", "'t' is declared after its definition"),
        ("t: f32[N]; u = t[0]; t[0] += 1;", "'t' is read before it is defined"),
        ("t: f32[N]; t[0] += 1; t[1] += 1;", "'t' is already defined"),
        ("t: f32[N]; t[0, 0] += 1;", "'t' has rank 1"),
        ("t: f32[N]; t[i] = 1;", "an index is named after a scatter's value"),
        ("t: i32[N]; t[0] += 0.5;", "'t' is i32, but this is a float"),
        ("t: f32[N]; t[i] = t[0] for i < N;", "a scatter cannot read"),
    ],
)
def test_messages(body, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(f"kernel f(k: i32[N]) -> (y: f32[N]) {{ {body} y[i] = 0; }}")
