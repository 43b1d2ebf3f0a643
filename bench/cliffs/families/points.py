"""Pairs of points, and tensors whose last axis is short."""

from bench.cliffs.drawer import Drawer, Sketch


def forces(d: Drawer) -> Sketch:
    rank = d.pick(2, 3, 3)
    n = d.rest(operations=60, power=2)
    d.uniform("at", n, rank, low=0, high=10)
    d.uniform("mass", n, low=1, high=2)
    law = d.pick("rsqrt({0} + 0.1) ** 3", "exp(-{0})", "relu(1 - {0} / 9) ** 2").format("r2[i, j]")
    pairs = f"i < {n}, j < {n}"
    start = f"gap[{pairs}, c < {rank}] = at[j, c] - at[i, c]; r2[{pairs}] ="
    end = f"""pull[{pairs}] = mass[j] * {law};
        y[i < {n}, c < {rank}] = sum(pull[i, j] * gap[i, j, c] for j < {n});"""
    squares = " + ".join(f"gap[i, j, {c}] ** 2" for c in range(rank))
    bodies = {
        "summed": f"{start} sum(gap[i, j, c] ** 2 for c < {rank}); {end}",
        "written out": f"{start} {squares}; {end}",
    }
    return Sketch(bodies, {"y": (n, rank)}, (5 * rank + 6) * n * n)


def neighbours(d: Drawer) -> Sketch:
    """The distance to the nearest of some centres, or a density from all of them."""
    width, centres = d.pick(2, 3, d.size(4, 128)), d.size(4, 1000)
    n = d.rest(operations=centres * (4 * width + 10), elements=width + 1)
    d.floats("x", n, width)
    d.weights("centre", centres, width)
    term = d.pick("({}) ** 2", "abs({})").format("x[i, k] - centre[j, k]")
    value = d.pick("min(far[i, j]", f"sum(exp(-far[i, j] / {width})")
    body = f"""far[i < {n}, j < {centres}] = sum({term} for k < {width});
        y[i < {n}] = {value} for j < {centres});"""
    return Sketch({"staged": body}, {"y": (n,)}, 3 * n * centres * width, data="x")


def transforms(d: Drawer) -> Sketch:
    """One small matrix for all the points or the pixels."""
    rank = d.pick(2, 3, 3, 4)
    n = d.rest(elements=2 * rank)
    d.floats("x", n, rank)
    d.weights("m", rank, rank)
    terms = " + ".join(f"m[c, {k}] * x[i, {k}]" for k in range(rank))
    bodies = {
        "summed": f"y[i < {n}, c < {rank}] = sum(m[c, k] * x[i, k] for k < {rank});",
        "written out": f"y[i < {n}, c < {rank}] = {terms};",
    }
    return Sketch(bodies, {"y": (n, rank)}, 2 * n * rank * rank, data="x")


def vector_products(d: Drawer) -> Sketch:
    """Of complex numbers, or the cross product."""
    rank = d.pick(2, 3)
    n = d.rest(elements=3 * rank)
    d.floats("a", n, rank)
    d.floats("b", n, rank)

    def term(left: object, right: object) -> str:
        return f"a[i, {left}] * b[i, {right}]"

    if rank == 2:
        chosen = f"{term(0, 0)} - {term(1, 1)} if c == 0 else {term(0, 1)} + {term(1, 0)}"
        rotated = f"{term(0, 'c')} + (2 * c - 1) * {term(1, '1 - c')}"
    else:
        x, y, z = (f"{term(p, q)} - {term(q, p)}" for p, q in ((1, 2), (2, 0), (0, 1)))
        chosen = f"{x} if c == 0 else {y} if c == 1 else {z}"
        rotated = f"{term('(c + 1) % 3', '(c + 2) % 3')} - {term('(c + 2) % 3', '(c + 1) % 3')}"
    result = f"y[i < {n}, c < {rank}]"
    bodies = {"choices": f"{result} = {chosen};", "subscripts": f"{result} = {rotated};"}
    return Sketch(bodies, {"y": (n, rank)}, 3 * n * rank)


def permutation(d: Drawer) -> Sketch:
    extents = d.shuffled([d.pick(2, 3, 4, d.size(5, 64)), d.size(8, 512)])
    extents.insert(d.pick(0, 1, 2), d.rest(elements=2 * extents[0] * extents[1]))
    d.floats("x", *extents)
    order = d.pick("ikj", "jik", "jki", "kij", "kji")
    sizes = dict(zip("ijk", extents, strict=True))
    over = ", ".join(f"{index} < {sizes[index]}" for index in order)
    bodies = {
        "gather": f"y[{over}] = x[i, j, k];",
        "scatter": f"y[{', '.join(order)}] = x[i, j, k] for {', '.join(sorted(over.split(', ')))};",
    }
    return Sketch(bodies, {"y": tuple(sizes[index] for index in order)}, 0, data="x")


FAMILIES = [forces, neighbours, transforms, vector_products, permutation]
