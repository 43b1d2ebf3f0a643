"""`def` and `where`."""

import itertools
import random
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tilewright as tw

X = np.random.default_rng(0).standard_normal((5, 37)).astype(np.float32)
ROW = X[0]


def rows(body, before=""):
    return f"{before}\nkernel k(x: f32[M, N]) -> (y: f32[M, N]) {{\n  {body}\n}}"


def row(body, before=""):
    return f"{before}\nkernel k(x: f32[N]) -> (y: f32[N]) {{\n  {body}\n}}"


def definitions(text):
    return [line.strip() for line in tw.specialize(text).splitlines()[2:-1]]


def test_a_def_and_a_where(target):
    text = rows(
        "y[i, j] = z * softplus(z) where z = x[i, j] * 3;",
        "def softplus(v) = max(v, 0) + log1p(exp(-abs(v)));",
    )
    expected = 3 * X * np.logaddexp(0, 3 * X)
    assert_allclose(tw.compile(text, target=target)(X), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    ("before", "body", "expanded"),
    [
        ("def f(a, b) = a * b;", "y[i] = f(x[i] + 1, -2);", "y[i] = (x[i] + 1) * -2;"),
        ("def f(a, b) = a - b;", "y[i] = f(b, a) where a = x[i], b = 2;", "y[i] = 2 - x[i];"),
        ("def f() = g(1); def g(v) = v + 2;", "y[i] = f();", "y[i] = 1 + 2;"),
        ("def relu(v) = v;", "y[i] = relu(x[i]);", "y[i] = x[i];"),
        ("def p(v, n) = v ** n;", "y[i] = p(i, 2);", "y[i] = i ** 2;"),
        ("def both(f, v) = f(f(v));", "y[i] = both(exp, x[i]);", "y[i] = exp(exp(x[i]));"),
        ("def to(t, v) = t(v);", "y[i] = to(f16, x[i]);", "y[i] = f16(x[i]);"),
        ("def f(v) = w + 1 where w = v * 2;", "y[i] = f(x[i]);", "y[i] = x[i] * 2 + 1;"),
        ("", "def at(p) = x[p % N]; y[i] = at(i + 1);", "y[i] = x[(i + 1) % N];"),
        ("", "y[i] = a where a = -b, b = x[i];", "y[i] = -x[i];"),
        ("", "y[i] = a where a = -b where b = x[i];", "y[i] = -x[i];"),
        ("", "y[i] = max(a where a = x[i], 0);", "y[i] = max(x[i], 0);"),
        ("", "y[i] = 2 * (a + 1 where a = x[i]);", "y[i] = 2 * (x[i] + 1);"),
        ("", "y[i] = sum(-a for k < N where a = x[k]);", "y[i] = sum(-x[k] for k < N);"),
        ("", "y[i] = sum(-a where a = x[k] for k < N);", "y[i] = sum(-x[k] for k < N);"),
        ("", "y[p] += x[i] for i < n where p = i // 2, n = N - 1;",
         "y[i // 2] += x[i] for i < N - 1;"),
        # No name is captured.
        ("def s(t, v, n) = sum(t[i] * v for i < n);", "y[i] = s(x, x[i], N);",
         "y[i] = sum(x[i_1] * x[i] for i_1 < N);"),
        ("def s(v) = sum(v for x < 3);", "y[i] = s(s(x[i]));",
         "y[i] = sum(sum(x[i] for x_2 < 3) for x_1 < 3);"),
        ("def f(x, N) = x * N;", "y[i] = f(x[i], 2) + N;", "y[i] = x[i] * 2 + N;"),
        ("", "y[i] = sum(m * x[k] for k < N) where m = max(x[k] for k < i);",
         "y[i] = sum(max(x[k_1] for k_1 < i) * x[k] for k < N);"),
    ],
)  # fmt: skip
def test_the_canonical_text_is_the_expansion(before, body, expanded):
    assert tw.specialize(row(body, before)) == tw.specialize(row(expanded))


def test_pi_in_a_def_is_not_the_kernels():
    text = "def f(v) = v * pi; kernel k(pi: f64) -> (y: f64) { y = f(pi); }"
    assert tw.compile(text)(2.0) == 2 * np.pi


def test_a_def_gives_extents():
    text = """
        def windows(n, r) = n - r + 1;
        kernel k(x: f32[N]) -> (y: f32[windows(N - 1, 2)]) {
          t[i < windows(N + 0, 2)] = x[i] + x[i + 1];
          y[i] = sum(t[i + k] for k < windows(1 + 2, 2));
        }"""
    assert_allclose(tw.compile(text)(ROW), np.convolve(ROW, [1, 2, 1], "valid"), atol=1e-5)


def test_def_and_where_are_still_names(target):
    text = """
        kernel def(where: f32[N]) -> (def: f32, kernel: f32[N]) {
          def max= where[i] for i < N;
          kernel[i] = v + where[i] where v = def;
        }"""
    top, shifted = tw.compile(text, target=target)(ROW)
    assert top == ROW.max()
    assert_array_equal(shifted, ROW + top)
    text = row("def = 2.0; y[where] = def * sum(x[where] for def_ < 1);")
    assert_array_equal(tw.compile(text, target=target)(ROW), 2 * ROW)


def test_a_reduction_that_is_used_twice_is_computed_once(target):
    text = rows(
        "y[i, j] = exp(x[i, j] - m) / sum(exp(x[i, k] - m) for k < N)"
        "  where m = max(x[i, k] for k < N);"
    )
    assert definitions(text)[0] == "m[i < M] = max(x[i, k] for k < N);"
    assert len(definitions(text)) == 2
    expected = np.exp(X) / np.exp(X).sum(1, keepdims=True)
    assert_allclose(tw.compile(text, target=target)(X), expected, rtol=1e-5)


def test_a_short_value_that_is_used_twice_is_computed_once():
    def roots(body):
        return tw.compile(row(body), sizes={"N": 1}).source("asm").count("sqrt")

    assert roots("y[i] = z * z + z where z = sqrt(x[i]);") == roots("y[i] = sqrt(x[i]);") > 0


@pytest.mark.parametrize("spelling", ["where", "def"])
def test_a_chain_of_doubled_values_stays_short(spelling):
    steps = 40
    if spelling == "where":
        values = ", ".join(f"v{n + 1} = sin(v{n}) + v{n} / 2" for n in range(steps))
        text = row(f"y[i] = v{steps} where v0 = x[i], {values};")
    else:
        text = row(f"y[i] = {'f(' * steps}x[i]{')' * steps};", "def f(v) = sin(v) + v / 2;")
    assert len(tw.specialize(text)) < 200 * steps
    expected = ROW.astype(np.float64)
    for _ in range(steps):
        expected = np.sin(expected) + expected / 2
    assert_allclose(tw.compile(text)(ROW), expected, rtol=1e-5)


def test_a_long_chain_passes_no_limit_of_depth():
    values = ", ".join(f"v{n + 1} = 1 + abs(v{n})" for n in range(200))
    kernel = tw.compile(row(f"y[i] = v200 where v0 = x[i], {values};"))
    assert_allclose(kernel(ROW), np.abs(ROW) + 200, rtol=1e-5)


def test_a_value_is_evaluated_only_where_it_is_used(target):
    text = rows("y[i, j] = s * s if i > 0 else 0 where s = sum(x[i - 1, k] for k < N);")
    assert tw.specialize(text).count("sum(") == 1
    expected = np.r_[0, X.sum(1)[:-1] ** 2][:, None].repeat(37, 1)
    assert_allclose(tw.compile(text, target=target)(X), expected, rtol=1e-4)

    gather = """kernel k(x: f32[M, N], at: i32[P]) -> (y: f32[P]) {
      y[p] = s * s if at[p] >= 0 else 0 where s = max(x[at[p], k] for k < N);
    }"""
    kernel = tw.compile(gather, target=target)
    assert_array_equal(kernel(X, np.int32([-1, 2])), [0, X[2].max() ** 2])
    with pytest.raises(tw.Error, match="'at\\[p\\]' is out of range for dimension 0 of 'x'"):
        kernel(X, np.int32([-1, 5]))


def test_a_value_keeps_its_type_in_a_subscript(target):
    text = """kernel k(u: u8[N], table: i32[256]) -> (y: i32[N]) {
      y[i] = table[h] + i32(h) where h = u[i] * 7 + 200;
    }"""
    u = np.arange(100, dtype=np.uint8)
    wrapped = (u * 7 + 200).astype(np.int32)
    assert_array_equal(tw.compile(text, target=target)(u, np.arange(256, dtype="i4")), 2 * wrapped)


def test_a_value_of_indices_adapts_at_each_use():
    text = """kernel k(u: u8[N], x: f64[N]) -> (y: f64[N]) {
      y[i] = f64(u[i] + n) + x[i] * n * c where n = sum(1 for k < 3), c = 0.1;
    }"""
    assert_array_equal(tw.compile(text)(np.uint8([254]), np.float64([1])), [1 + 3 * 0.1])


def test_a_scan_shares_a_value_within_a_step(target):
    text = """kernel k(x: f32[T, D], w: f32[D, D]) -> (h: f32[T, D]) {
      h[t, d] = (1 - z) * h[t - 1, d] + z * x[t, d] if t > 0 else 0
          where z = sigmoid(sum(w[d, k] * h[t - 1, k] for k < D));
    }"""
    assert tw.specialize(text).count("sum(") == 1
    x, w = X[:, :5], X[:, 5:10]
    h = np.zeros((5, 5))
    for t in range(1, 5):
        z = 1 / (1 + np.exp(-w @ h[t - 1]))
        h[t] = (1 - z) * h[t - 1] + z * x[t]
    assert_allclose(tw.compile(text, target=target)(x, w), h, atol=1e-5)


def test_values_in_updates(target):
    text = """kernel k(inout c: f32[4], inout last: f32[4], at: i32[N]) -> () {
      c[p] = old * old + 1 for i < N where p = at[i] % 4, old = c[p];
      last[p] = 7 where p = at[0] + 1;
    }"""
    c, last = np.zeros(4, np.float32), np.zeros(4, np.float32)
    tw.compile(text, target=target)(c, last, np.int32([1, 5, 2, 9]))
    assert_array_equal([c, last], [[0, 5, 1, 0], [0, 0, 7, 0]])


class Values:
    """Draws a definition with named values, and the same with each written out in parentheses."""

    def __init__(self, seed):
        self.draw = random.Random(seed)
        self.count = itertools.count()
        self.is_scan = self.draw.random() < 0.3

    def expression(self, depth, indices, values):
        """`values` has the written-out form of each name."""

        def part(indices=indices):
            return self.expression(depth - 1, indices, values)

        def both(form, *parts):
            return tuple(form.format(*(own[side] for own in parts)) for side in (0, 1))

        if depth <= 0:
            if values and self.draw.random() < 0.7:
                name = self.draw.choice(list(values))
                return name, values[name]
            j = self.draw.choice(indices)
            reads = [f"x[i, {j}]", f"x[i, {j}]", f"x[i - 1, {j}]", f"x[at[i], {j}]", f"f32({j})"]
            return both(self.draw.choice(reads + [f"y[i - 1, {j}]"] * 3 * self.is_scan))
        kind = self.draw.randrange(7)
        if kind < 2:
            k = f"k{next(self.count)}"
            end = self.draw.choice(["N", "N", self.draw.choice(indices) + " + 1"])
            return both(f"max({{}} for {k} < {end})", part([*indices, k]))
        if kind == 2:
            return both("({} if {} > 0 and j < 3 else {})", part(), part(), part())
        if kind == 3:
            name, value = f"v{next(self.count)}", part()
            body = self.expression(depth - 1, indices, values | {name: value[1]})
            return f"({body[0]} where {name} = {value[0]})", body[1]
        return both(self.draw.choice(["({} - {})", "min({}, {})"]), part(), part())

    def kernels(self):
        values, written = {}, []
        for name in "ab":
            text, values[name] = self.expression(2, ["j"], dict(values))
            written.append(f"{name} = {text}")
        named, plain = self.expression(2, ["j"], values)
        head = "kernel k(x: f32[M, N], at: i32[M]) -> (y: f32[M, N]) { y[i, j] = "
        guard = " if i > 0 and at[i] >= 0 else 1"
        return f"{head}{named}{guard} where {', '.join(written)}; }}", f"{head}{plain}{guard}; }}"


@pytest.mark.parametrize("seed", range(40))
def test_random_values_mean_what_their_copies_do(seed):
    named, copied = Values(seed).kernels()
    inputs = X[:4, :5].copy(), np.int32([9, 3, -1, 0])
    expected = tw.compile(copied, target="interp")(*inputs)
    assert_array_equal(
        tw.compile(named, target="cpu" if seed % 4 == 0 else "interp")(*inputs), expected
    )


def doubling(levels, body):
    return "def h0(v) = v + 1;" + "".join(
        f"def h{n + 1}(v) = {body.replace('f', f'h{n}')};" for n in range(levels)
    )


@pytest.mark.parametrize(
    ("before", "body", "message"),
    [
        ("def f(v) = f(v);", "y[i] = f(1);", "1:12: 'f' calls itself"),
        ("def f(v) = g(v); def g(v) = f(v);", "y[i] = f(1);", "1:29: 'f' calls itself"),
        ("def f(g) = g(g);", "y[i] = f(f);", "'f' calls itself"),
        (doubling(60, "f(v) + f(v)"), "y[i] = h60(x[i]);", "3:3: 'y' is too large once"),
        (doubling(60, "f(f(v))"), "y[i] = h60(x[i]);", "once each 'def' and 'where' is expanded"),
        (doubling(5000, "f(v)"), "y[i] = h5000(x[i]);", "operations deep once"),
        (doubling(11, "f(v) + f(v)"), "".join(f"t{n} = h11(1);" for n in range(4000)),
         "the kernel is too large"),
        ("", "y[i] = a39 where a0 = i"
         + "".join(f", a{n + 1} = a{n} ^ a{n}" for n in range(39)) + ";",
         "'y' is too large once"),
        ("def f(v) = v;", "y[i] = f(1, 2);", "3:10: 'f' takes 1 argument, not 2"),
        ("def f(v) = v + i;", "y[i] = f(1);", "1:16: unknown name 'i'; 'f' sees only its param"),
        ("def f(v) = x[v];", "y[i] = f(1);", "1:12: unknown name 'x'"),
        ("", "def f() = i; y[i] = f();", "unknown name 'i'; 'f' sees only .* tensors and sizes"),
        ("def f(t) = t[0];", "y[i] = f(x[i] + 1);", "its argument must be a tensor's name"),
        ("def f(v, v) = v;", "y[i] = f(1, 2);", "1:10: 'v' is already a parameter"),
        ("def f() = 1; def f() = 2;", "y[i] = 1;", "1:18: there is already a 'def' named 'f'"),
        ("def f32(v) = v;", "y[i] = 1;", "1:5: 'f32' is a type"),
        ("def f(v) = v", "y[i] = 1;", "1:13: expected ';' to end the 'def'"),
        ("def f = 1;", "y[i] = 1;", "expected '\\(' before the parameters"),
        ("", "y[i] = a where a = b, b = a + 1;", "the value of 'a' depends on itself"),
        ("", "y[i] = a where a = 1, a = 2;", "'a' is already a named value"),
        ("", "y[i] = i where i = 1;", "'i' is already an index"),
        ("", "y[i] = x where x = 1;", "'x' is already a tensor or a size"),
        ("", "y[i] = a[i] where a = x[i];", "'a' is a named value, not a tensor"),
        ("", "y[i] = a[i] where a[k] = x[k];", "which has no subscripts"),
        ("", "y[i] = 1 where a = x[i] & 1;", "'&' takes integers"),
        ("", "y[i] = a + x[i] where a = i32(i);", "mixes i32 and f32; write f32\\(a\\)"),
        ("", "t = a where a = 1.0; y[i] = a;", "unknown name 'a'"),
        ("", "y[i] = sum(a for k < N) where a = x[k];", "'k'.* stands inside that reduction"),
    ],
    ids=lambda text: text[:30],
)  # fmt: skip
def test_errors(before, body, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(row(body, before))


def test_a_message_shows_the_def_and_its_calls():
    text = row("y[i] = g(i32(i));", "def f(v) = exp(v); def g(w) = 1 + f(w + 1);")
    with pytest.raises(tw.Error) as caught:
        tw.compile(text)
    assert re.findall(r"<kernel>:(.*)", str(caught.value)) == [
        "1:12: 'exp' takes a float, not i32; write f32(v)",
        "1:35: in this call of 'f'",
        "3:10: in this call of 'g'",
    ]


def test_a_failed_check_shows_the_call():
    text = """def pick(t, p) = t[p + 1];
        kernel k(x: f32[N], a: i64) -> (y: f32) {
          y = pick(x, 0) + pick(x, a);
        }"""
    with pytest.raises(tw.Error, match=r"(?s)1:22: the index 'a \+ 1' is out.*3:28: in this call"):
        tw.compile(text)(ROW, 99)


def test_a_search_takes_the_expanded_text():
    text = rows(
        "y[i, j] = x[i, j] * m + m where m = top(x, i, N);",
        "def top(t, r, n) = max(t[r, k] for k < n);",
    )
    kernel = tw.compile(text, inputs={"x": X}, trials=2)
    assert kernel.tuning.trials > 0
    top = X.max(1, keepdims=True)
    assert_allclose(kernel(X), X * top + top, rtol=1e-6)
