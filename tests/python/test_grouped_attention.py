"""Query heads that share their keys are rows of one product, which reads a long cache once."""

import numpy as np
import pytest
from ort_reference import Fed, assert_close

import tilewright as tw

ATTENTION = """
kernel attend(q: f32[H, S, D], key: f32[G, T, D], value: f32[G, T, D], n: i32)
    -> (y: f32[S, H, D]) {
  s[h < H, i < S, t < T] = sum(q[h, i, d] * key[h // (H // G), t, d] for d < D) if t < n else -inf;
  top[h < H, i < S] = max(s[h, i, t] for t < T);
  e[h < H, i < S, t < T] = exp(s[h, i, t] - top[h, i]);
  total[h < H, i < S] = sum(e[h, i, t] for t < T);
  y[i, h, d] = sum(e[h, i, t] * value[h // (H // G), t, d] if t < n else 0 for t < T) / total[h, i];
}"""
RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize(
    ("groups", "members", "queries", "size"), [(3, 3, 1, 64), (1, 7, 2, 128), (2, 8, 1, 40)]
)
def test_groups_are_stacked_at_every_length(groups, members, queries, size, threads):
    sizes = {"H": groups * members, "G": groups, "S": queries, "D": size, "T": (1, 2000)}
    kernel = tw.compile(ATTENTION, sizes=sizes, threads=threads)
    assert 's.rewrite("stack_groups"' in kernel.source("schedule")
    for length, used in ((1, 1), (130, 129), (777, 300), (2000, 2000)):
        q = normal(groups * members, queries, size) / 4
        key, value = normal(2, groups, length, size)
        scores = np.einsum("hid,htd->hit", q, key[:, :used].repeat(members, 0), dtype=np.float64)
        weights = np.exp(scores - np.logaddexp.reduce(scores, 2, keepdims=True))
        expected = np.einsum("hit,htd->ihd", weights, value[:, :used].repeat(members, 0))
        key[:, used:] = value[:, used:] = np.nan
        np.testing.assert_allclose(kernel(q, key, value, used), expected, atol=2e-5)


@pytest.mark.parametrize(
    "text",
    [
        "(a: f32[5, 64], b: f32[T, 64]) -> (y: f32[5, T]) { y[i, j] = relu(sum(a[i, k] * b[j, k] "
        "for k < 64)); }",
        "(a: f32[13, T], b: f32[T, 96]) -> (y: f32[13, 96]) { y[i, j] = relu(sum(a[i, k] * b[k, j] "
        "for k < T)); }",
    ],
)
def test_thin_products_are_exact_on_whole_numbers(text):
    kernel = tw.compile("kernel f" + text, sizes={"T": (0, 3000)}, threads=2)
    assert "s.prefetch(" in kernel.source("schedule")
    for length in (0, 1, 255, 1025):
        shapes = [(5, 64), (length, 64)] if "5, 64" in text else [(13, length), (length, 96)]
        a, b = (np.round(normal(*shape) * 3) for shape in shapes)
        np.testing.assert_array_equal(kernel(a, b), np.maximum(a @ (b.T if len(a) == 5 else b), 0))


def test_heads_that_an_exporter_repeats_are_not_copied():
    b = Fed()
    keys = b("Unsqueeze", b.floats_in(2, 50, 16), np.array([1]))
    repeated = b("Reshape", b("Expand", keys, np.array([2, 3, 50, 16])), np.array([6, 50, 16]))
    model = b.untyped_model(b("MatMul", b.floats_in(6, 1, 50), repeated))
    compiled = tw.compile(model)
    assert compiled.source("fused").count("kernel fused") == 1
    cache, weights = b.values.values()
    assert_close(compiled(cache, weights), weights @ cache.repeat(3, 0), 1e-5)


def test_a_product_inside_another_reduction():
    kernel = tw.compile("""kernel f(q: f32[8, 3, 16], key: f32[2, 3, 9, 16]) -> (y: f32[8, 9]) {
      y[h, j] = sum(relu(sum(q[h, g, k] * key[h // 4, g, j, k] for k < 16)) for g < 3);
    }""")
    q, key = normal(8, 3, 16), normal(2, 3, 9, 16)
    scores = np.einsum("hgk,hgjk->hgj", q, key.repeat(4, 0))
    assert_close(kernel(q, key), np.maximum(scores, 0).sum(1), 1e-5)
