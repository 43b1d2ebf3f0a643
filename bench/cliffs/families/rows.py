"""Norms, softmaxes, their gradients, and attention."""

from collections.abc import Callable

from bench.cliffs.drawer import Drawer, Sketch


def norm(d: Drawer) -> Sketch:
    """Along the middle of three axes, of which the last may have one element."""
    n, inner = d.size(3, 2048), d.pick(1, 1, d.size(2, 128))
    m = d.rest(elements=3 * n * inner)
    d.floats("x", m, n, inner)
    rows, over = f"i < {m}, k < {inner}", f"i < {m}, j < {n}, k < {inner}"
    if d.chance(0.5):
        top = f"top[{rows}] = max(x[i, j, k] for j < {n});"
        shifted = f"{top} e[{over}] = exp(x[i, j, k] - top[i, k]);"
        total = f"{shifted} total[{rows}] = sum(e[i, j, k] for j < {n});"
        value = d.pick("e[i, j, k] / total[i, k]", "x[i, j, k] - top[i, k] - log(total[i, k])")
        bodies = {"softmax": f"{total} y[{over}] = {value};"}
    else:
        d.weights("gamma", n)
        body = f"""mean[{rows}] = sum(x[i, j, k] for j < {n}) / {n};
            centred[{over}] = x[i, j, k] - mean[i, k];
            spread[{rows}] = sum(centred[i, j, k] ** 2 for j < {n}) / {n};
            y[{over}] = centred[i, j, k] * rsqrt(spread[i, k] + 0.01) * gamma[j];"""
        bodies = {"centred": body}
    return Sketch(bodies, {"y": (m, n, inner)}, 6 * m * n * inner, data="x")


def norm_gradient(d: Drawer) -> Sketch:
    """Sums along the rows and along the columns, of the same inputs."""
    n = d.size(16, 2048)
    m = d.rest(elements=3 * n)
    d.floats("x", m, n)
    d.floats("dy", m, n)
    d.weights("gamma", n)
    over, centring = f"i < {m}, j < {n}", d.pick("", f" - sum(g[i, k] for k < {n}) / {n}")
    body = f"""scale[i < {m}] = rsqrt(sum(x[i, j] ** 2 for j < {n}) / {n} + 0.01);
        unit[{over}] = x[i, j] * scale[i];
        g[{over}] = dy[i, j] * gamma[j];
        along[i < {m}] = sum(g[i, j] * unit[i, j] for j < {n}) / {n};
        dx[{over}] = scale[i] * (g[i, j] - unit[i, j] * along[i]{centring});
        dgamma[j < {n}] = sum(dy[i, j] * unit[i, j] for i < {m});
        dbeta[j < {n}] = sum(dy[i, j] for i < {m});"""
    return Sketch({"staged": body}, {"dx": (m, n), "dgamma": (n,), "dbeta": (n,)}, 12 * m * n)


def cross_entropy(d: Drawer) -> Sketch:
    """The loss of each row, and its gradient."""
    n = d.size(4, 20_000)
    m = d.rest(elements=4 * n)
    d.floats("x", m, n)
    d.indices("label", m, high=n)
    start = f"""top[i < {m}] = max(x[i, j] for j < {n});
        lse[i < {m}] = top[i] + log(sum(exp(x[i, j] - top[i]) for j < {n}));
        dx[i < {m}, j < {n}] = exp(x[i, j] - lse[i]) - (1 if j == label[i] else 0);
        loss[i < {m}] = lse[i] -"""
    bodies = {
        "gathered": f"{start} x[i, label[i]];",
        "conditions": f"{start} sum(x[i, j] if j == label[i] else 0 for j < {n});",
    }
    return Sketch(bodies, {"dx": (m, n), "loss": (m,)}, 6 * m * n, data="x")


def margins(d: Drawer) -> Sketch:
    """Statistics of the rows and of the columns of one matrix."""
    n = d.size(4, 4096)
    m = d.rest(elements=n)
    d.floats("x", m, n)
    body = f"""squares[i < {m}, j < {n}] = x[i, j] ** 2;
        rows[i < {m}] = {d.pick("sum", "max")}(squares[i, j] for j < {n});
        sums[j < {n}] = sum(x[i, j] for i < {m});
        powers[j < {n}] = sum(squares[i, j] for i < {m});"""
    return Sketch({"staged": body}, {"rows": (m,), "sums": (n,), "powers": (n,)}, 4 * m * n)


def attention(d: Drawer) -> Sketch:
    heads, width = d.size(1, 8), d.pick(16, 32, 64, 64, 80, 128)
    length = d.rest(operations=heads * (2 * width + 20), power=2)
    heads_first = d.chance(0.5)

    def at(step: str, feature: str = "c", head: str = "h") -> str:
        return f"{head}, {step}, {feature}" if heads_first else f"{step}, {head}, {feature}"

    shape = (heads, length, width) if heads_first else (length, heads, width)
    for name in "qkv":
        d.floats(name, *shape, scale=width**-0.25)
    score = f"sum(q[{at('i')}] * k[{at('j')}] for c < {width})"
    score = d.pick(score, score, f"{score} - 0.01 * abs(i - j)", f"5 * tanh({score} / 5)")
    rows = f"h < {heads}, i < {length}"

    def body(over: Callable[[str, str], str]) -> str:
        return f"""s[{rows}, j < {length}] = {score};
            top[{rows}] = {over("max", "s[h, i, j]")};
            e[{rows}, j < {length}] = exp(s[h, i, j] - top[h, i]);
            total[{rows}] = {over("sum", "e[h, i, j]")};
            y[{at(f"i < {length}", f"c < {width}", f"h < {heads}")}] =
                {over("sum", f"e[h, i, j] * v[{at('j')}]")} / total[h, i];"""

    if d.chance(0.25):
        terms: float = length
        bodies = {"unmasked": body(lambda reducer, term: f"{reducer}({term} for j < {length})")}
    else:
        band, terms = d.causal_band("i", "j", length)
        bodies = band.spellings(body)
        bodies["masked scores"] = body(
            lambda reducer, term: f"{reducer}({term} for j < {length})"
        ).replace(f"= {score};", f"= {score} if {band.condition} else -inf;")
    return Sketch(bodies, {"y": shape}, 4 * heads * length * terms * width)


FAMILIES = [norm, norm_gradient, cross_entropy, margins, attention]
