"""Matrix products, and chains of them."""

import math

from bench.cliffs.drawer import Drawer, Sketch, listed, ranges


def matrix(d: Drawer, name: str, extents: dict[str, int], terms: int = 0) -> str:
    """A read of a new input whose axes lie in any order. With `terms`, it holds weights."""
    indices = d.shuffled(list(extents))
    shape = [extents[index] for index in indices]
    if terms:
        d.weights(name, *shape, terms=terms)
    else:
        d.floats(name, *shape)
    return f"{name}[{listed(indices)}]"


def dense(d: Drawer) -> Sketch:
    k, n, length = d.size(8, 1024), d.size(4, 1024), d.pick(1, d.size(2, 64))
    batch = d.rest(operations=2 * length * k * n, elements=length * (k + n))
    d.floats("x", batch, length, k)
    w = matrix(d, "w", {"k": k, "n": n}, terms=k)
    body = f"y[b < {batch}, l < {length}, n < {n}] = sum(x[b, l, k] * {w} for k < {k});"
    return Sketch({"plain": body}, {"y": (batch, length, n)}, 2 * batch * length * n * k, data="x")


def contraction(d: Drawer) -> Sketch:
    """Of two tensors, as in an einsum."""
    own = d.pick("i", "ip"), d.pick("j", "j", "jq")
    shared, summed = d.pick("", "h"), d.pick("k", "kl")
    sizes = {index: d.size(3, 40) for index in (own[0] + own[1] + shared + summed)[1:]}
    kept = shared + own[0] + own[1]
    beside = sum(
        math.prod(sizes.get(index, 1) for index in indices)
        for indices in (kept, shared + own[0] + summed)
    )
    sizes["i"] = d.rest(operations=2 * math.prod(sizes.values()), elements=beside)
    a, b = (
        matrix(d, name, {index: sizes[index] for index in shared + indices + summed})
        for name, indices in zip("ab", own, strict=True)
    )
    order = d.shuffled(kept)
    shape = tuple(sizes[index] for index in order)
    over = ranges(summed, [sizes[index] for index in summed])
    body = f"y[{ranges(order, shape)}] = sum({a} * {b} for {over});"
    return Sketch({"plain": body}, {"y": shape}, 2 * math.prod(sizes.values()))


def chain(d: Drawer) -> Sketch:
    """Three matrices, of which the middle one makes the product narrow."""
    k, rank, n = d.size(32, 768), d.size(2, 48), d.size(32, 768)
    m = d.rest(operations=2 * rank * (k + n), elements=k + n)
    d.floats("x", m, k)
    a = matrix(d, "a", {"k": k, "r": rank}, terms=k)
    b = matrix(d, "b", {"r": rank, "j": n}, terms=rank)
    y = f"y[i < {m}, j < {n}]"
    bodies = {
        "one sum": f"{y} = sum(x[i, k] * {a} * {b} for k < {k}, r < {rank});",
        "staged": f"""t[i < {m}, r < {rank}] = sum(x[i, k] * {a} for k < {k});
            {y} = sum(t[i, r] * {b} for r < {rank});""",
    }
    return Sketch(bodies, {"y": (m, n)}, 2 * m * rank * (k + n), data="x")


def quadratic_form(d: Drawer) -> Sketch:
    k = d.size(3, 200)
    m = d.rest(operations=2 * k * k, elements=k)
    d.floats("x", m, k)
    d.weights("a", k, k, terms=k)
    bodies = {
        "one sum": f"y[i < {m}] = sum(x[i, j] * a[j, k] * x[i, k] for j < {k}, k < {k});",
        "staged": f"""t[i < {m}, k < {k}] = sum(x[i, j] * a[j, k] for j < {k});
            y[i < {m}] = sum(t[i, k] * x[i, k] for k < {k});""",
    }
    return Sketch(bodies, {"y": (m,)}, 2 * m * k * k, data="x")


def gram(d: Drawer) -> Sketch:
    n = d.size(8, 400)
    m = d.rest(operations=n * n, elements=n)
    left = matrix(d, "x", {"m": m, "i": n})
    value = f"sum({left} * {left.replace('i', 'j')} for m < {m})"
    bodies = {
        "whole": f"y[i < {n}, j < {n}] = {value};",
        "triangle": f"""half[i < {n}, j < {n}] = {value};
            y[i < {n}, j < {n}] = half[i, j] if j <= i else half[j, i];""",
    }
    return Sketch(bodies, {"y": (n, n)}, m * n * n, data="x")


def small_products(d: Drawer) -> Sketch:
    n = d.size(2, 16)
    columns = d.pick(1, n, n)
    batch = d.rest(operations=4 * n * n * columns, elements=n * (n + 2 * columns))
    d.floats("a", batch, n, n)
    d.floats("b", batch, n, columns)
    a = d.pick("a[p, i, k]", "a[p, k, i]")
    body = f"y[p < {batch}, i < {n}, j < {columns}] = sum({a} * b[p, k, j] for k < {n});"
    return Sketch({"plain": body}, {"y": (batch, n, columns)}, 2 * batch * n * n * columns)


def two_layers(d: Drawer) -> Sketch:
    k, hidden, n = d.size(4, 384), d.size(16, 768), d.size(2, 384)
    m = d.rest(operations=2 * hidden * (k + n + 20), elements=k + n)
    d.floats("x", m, k)
    up = matrix(d, "up", {"k": k, "f": hidden}, terms=k)
    down = matrix(d, "down", {"f": hidden, "j": n}, terms=hidden)
    body = f"""t[i < {m}, f < {hidden}] = sum(x[i, k] * {up} for k < {k});
        h[i < {m}, f < {hidden}] = {d.activation("t[i, f]")};
        y[i < {m}, j < {n}] = sum(h[i, f] * {down} for f < {hidden});"""
    return Sketch({"staged": body}, {"y": (m, n)}, 2 * m * hidden * (k + n))


def picked_weights(d: Drawer) -> Sketch:
    """Each row is multiplied by the matrix that an index picks."""
    experts, k, n = d.size(2, 8), d.size(32, 384), d.size(32, 384)
    m = d.rest(operations=2 * k * n)
    d.floats("x", m, k)
    d.indices("pick", m, high=experts)
    is_transposed = d.chance(0.5)
    d.weights("w", experts, *((n, k) if is_transposed else (k, n)), terms=k)
    place, y = "j, k" if is_transposed else "k, j", f"y[i < {m}, j < {n}]"
    bodies = {
        "gathered": f"{y} = sum(x[i, k] * w[pick[i], {place}] for k < {k});",
        "all, then one": f"""
            t[e < {experts}, i < {m}, j < {n}] = sum(x[i, k] * w[e, {place}] for k < {k});
            {y} = t[pick[i], i, j];""",
    }
    return Sketch(bodies, {"y": (m, n)}, 2 * m * k * n)


def banded_product(d: Drawer) -> Sketch:
    """A triangular or a banded matrix, stored whole."""
    n = d.pick(1, d.size(8, 256), d.size(8, 256))
    m = d.rest(operations=n, elements=0.5, power=2)
    band, terms = d.causal_band("i", "k", m)
    d.floats("a", m, m)
    d.floats("x", m, n)
    bodies = band.spellings(
        lambda over: f"y[i < {m}, j < {n}] = {over('sum', 'a[i, k] * x[k, j]')};"
    )
    return Sketch(bodies, {"y": (m, n)}, 2 * m * n * terms, elements_read=m * (terms + n))


FAMILIES = [
    dense,
    contraction,
    chain,
    quadratic_form,
    gram,
    small_products,
    two_layers,
    picked_weights,
    banded_product,
]
