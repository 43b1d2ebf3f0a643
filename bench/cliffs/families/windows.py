"""Convolutions, stencils, filters and pools."""

import itertools
import math

from bench.cliffs.drawer import Drawer, Sketch, listed, ranges

# Where an index that may be outside `n` elements leads.
EDGES = {
    "clamped": "clamp({i}, 0, {n} - 1)",
    "mirrored": "{n} - 1 - abs({n} - 1 - abs({i}))",
    "periodic": "({i}) % {n}",
}


def with_channel(is_last: bool, channel: object, others: list[str] | list[int]) -> str:
    return listed([*others, channel] if is_last else [channel, *others])


def shape_with_channel(is_last: bool, channels: int, others: list[int]) -> tuple[int, ...]:
    return (*others, channels) if is_last else (channels, *others)


def inside(indices: list[str], extents: list[int]) -> str:
    return " and ".join(f"0 <= {i} < {n}" for i, n in zip(indices, extents, strict=True))


def convolution(d: Drawer) -> Sketch:
    rank, is_last, is_depthwise = d.pick(1, 2, 2), d.chance(0.5), d.chance(0.25)
    taps, stride, gap = d.pick(3, 3, 5, 7), d.pick(1, 1, 2), d.pick(1, 1, 1, 2)
    channels = d.pick(3, d.size(4, 96), d.size(4, 96))
    filters = channels if is_depthwise else d.size(4, 96)
    terms = taps**rank * (1 if is_depthwise else channels)
    side = d.rest(
        operations=2 * terms * filters, elements=filters + channels * stride**rank, power=rank
    )
    pad, length = gap * (taps // 2), side * stride
    places, window = ["i", "j"][:rank], ["r", "s"][:rank]
    d.floats("x", *shape_with_channel(is_last, channels, [length] * rank))
    d.weights("w", filters, *([] if is_depthwise else [channels]), *[taps] * rank, terms=terms)
    c = "f" if is_depthwise else "c"
    w = f"w[{listed(['f', *([] if is_depthwise else ['c']), *window])}]"
    over = ("" if is_depthwise else f"c < {channels}, ") + ranges(window, [taps] * rank)
    moved = [f"{i} * {stride} + {r} * {gap}" for i, r in zip(places, window, strict=True)]
    moved = [each.replace(" * 1", "") for each in moved]

    def padded(indices: list[str], factor: str = "") -> str:
        shifted = [f"{index} - {pad}" for index in indices]
        read = f"x[{with_channel(is_last, c, shifted)}]"
        return f"{read}{factor} if {inside(shifted, [length] * rank)} else 0"

    y = f"y[{with_channel(is_last, f'f < {filters}', [f'{i} < {side}' for i in places])}]"
    wide = with_channel(is_last, f"{c} < {channels}", [f"{i} < {length + 2 * pad}" for i in places])
    bodies = {
        "padded first": f"""p[{wide}] = {padded(places)};
            {y} = sum(p[{with_channel(is_last, c, moved)}] * {w} for {over});""",
        "guarded term": f"{y} = sum({padded(moved, f' * {w}')} for {over});",
        "guarded factor": f"{y} = sum(({padded(moved)}) * {w} for {over});",
    }
    shape = shape_with_channel(is_last, filters, [side] * rank)
    return Sketch(bodies, {"y": shape}, 2 * terms * math.prod(shape), data="x")


def transposed_convolution(d: Drawer) -> Sketch:
    rank, is_last, stride = d.pick(1, 2), d.chance(0.5), d.pick(2, 2, 3)
    taps, channels, filters = stride + d.pick(0, 1, 2), d.size(4, 96), d.size(4, 64)
    work = 2 * channels * filters * taps**rank
    side = d.rest(operations=work, elements=channels + filters * stride**rank, power=rank)
    length = (side - 1) * stride + taps
    places, window = ["i", "j"][:rank], ["r", "s"][:rank]
    pairs = list(zip(places, window, strict=True))
    d.floats("x", *shape_with_channel(is_last, channels, [side] * rank))
    d.weights("w", channels, filters, *[taps] * rank, terms=channels)
    w, over = f"w[c, f, {listed(window)}]", f"c < {channels}, {ranges(window, [taps] * rank)}"
    source = with_channel(is_last, "c", [f"({i} - {r}) // {stride}" for i, r in pairs])
    meets = " and ".join(
        f"({i} - {r}) % {stride} == 0 and 0 <= {i} - {r} < {side * stride}" for i, r in pairs
    )
    y = with_channel(is_last, f"f < {filters}", [f"{i} < {length}" for i in places])
    target = with_channel(is_last, "f", [f"{i} * {stride} + {r}" for i, r in pairs])
    bodies = {
        "conditions": f"y[{y}] = sum(x[{source}] * {w} if {meets} else 0 for {over});",
        "scatter": f"""y[{target}] += x[{with_channel(is_last, "c", places)}] * {w}
            for f < {filters}, {ranges(places, [side] * rank)}, {over};""",
    }
    shape = shape_with_channel(is_last, filters, [length] * rank)
    return Sketch(bodies, {"y": shape}, work * side**rank, data="x")


def past_edges(tensor: str, edge: str, indices: list[str], extents: list[int], rest: str) -> str:
    """A read at indices that may be outside. Those that are a single name cannot."""
    loose = [(i, n) for i, n in zip(indices, extents, strict=True) if not i.isidentifier()]
    if edge == "zero":
        read = f"{tensor}[{listed(indices)}{rest}]"
        return (
            f"({read} if {inside(*map(list, zip(*loose, strict=True)))} else 0)" if loose else read
        )
    moved = {i: EDGES[edge].format(i=i, n=n) for i, n in loose}
    return f"{tensor}[{listed([moved.get(i, i) for i in indices])}{rest}]"


def grid(d: Drawer, rank: int, operations: int, least: int) -> tuple[list[int], list[int]]:
    """The extents of a new input "x", and then those of the few channels that it may have last."""
    channels = d.pick([], [], [], [d.pick(2, 3, 4)])
    count = math.prod(channels)
    side = d.rest(operations=2 * operations * count, elements=2 * count, power=rank)
    extents = [d.rounded(side * d.rng.uniform(0.7, 1.4), least) for _ in range(rank)]
    d.floats("x", *extents, *channels)
    return extents, channels


def stencil(d: Drawer) -> Sketch:
    """With a box of weights, or as a star that is written out."""
    rank, edge = d.pick(1, 2, 2, 3), d.pick("zero", *EDGES)
    radius, is_star = d.pick(1, 1, 2) if rank < 3 else 1, d.chance(0.5)
    width = 2 * radius + 1
    taps = 2 * radius * rank + 1 if is_star else width**rank
    extents, channels = grid(d, rank, 2 * taps, width)
    places, window = list("ijk"[:rank]), list("rst"[:rank])
    rest, last = (", c", f", c < {channels[0]}") if channels else ("", "")
    if not is_star:
        d.weights("w", *[width] * rank, terms=taps)

    def value(is_padded: bool) -> str:
        def read(steps: list[str]) -> str:
            if is_padded:
                shifted = [f"{i}{step} + {radius}" for i, step in zip(places, steps, strict=True)]
                return f"p[{listed(shifted)}{rest}]"
            moved = [i + step for i, step in zip(places, steps, strict=True)]
            return past_edges("x", edge, moved, extents, rest)

        if not is_star:
            term = read([f" + {r} - {radius}" for r in window])
            return f"sum(w[{listed(window)}] * {term} for {ranges(window, [width] * rank)})"
        arms = [
            read([f" {sign} {step}" if other == axis else "" for other in range(rank)])
            for axis, step, sign in itertools.product(range(rank), range(1, radius + 1), "-+")
        ]
        return f"0.5 * {read([''] * rank)} + 0.1 * ({' + '.join(arms)})"

    y = f"y[{ranges(places, extents)}{last}]"
    wide = ranges(places, [n + 2 * radius for n in extents])
    padding = past_edges("x", edge, [f"{i} - {radius}" for i in places], extents, rest)
    bodies = {
        f"{edge} reads": f"{y} = {value(is_padded=False)};",
        f"{edge} padding": f"p[{wide}{last}] = {padding}; {y} = {value(is_padded=True)};",
    }
    shape = (*extents, *channels)
    return Sketch(bodies, {"y": shape}, 2 * taps * math.prod(shape), data="x")


def separable_filter(d: Drawer) -> Sketch:
    radius, edge = d.pick(1, 2, 3, 5), d.pick("zero", *EDGES)
    width = 2 * radius + 1
    extents, channels = grid(d, 2, 4 * width, width)
    d.weights("w", width, terms=width)
    rest, last = (", c", f", c < {channels[0]}") if channels else ("", "")
    over = ranges("ij", extents) + last
    down, across = [f"i + r - {radius}", "j"], ["i", f"j + r - {radius}"]

    def passes(first: list[str], second: list[str]) -> str:
        return f"""
            t[{over}] = sum(w[r] * {past_edges("x", edge, first, extents, rest)} for r < {width});
            y[{over}] = sum(w[r] * {past_edges("t", edge, second, extents, rest)} for r < {width});
        """

    bodies = {f"{edge} across": passes(across, down), f"{edge} down": passes(down, across)}
    shape = (*extents, *channels)
    return Sketch(bodies, {"y": shape}, 4 * width * math.prod(shape), data="x")


def causal_filter(d: Drawer) -> Sketch:
    taps, rows = d.size(3, 200), d.pick(1, 2, d.size(3, 64))
    n = d.rest(operations=4 * taps * rows, elements=2 * rows)
    d.floats("x", rows, n)
    d.weights("w", taps, terms=taps)
    y = f"y[b < {rows}, i < {n}]"
    bodies = {
        "conditions": f"{y} = sum(w[k] * x[b, i - k] if k <= i else 0 for k < {taps});",
        "bounds": f"{y} = sum(w[k] * x[b, i - k] for k < min({taps}, i + 1));",
        "bounds on the signal": f"""
            {y} = sum(w[i - j] * x[b, j] for max(0, i - {taps - 1}) <= j < i + 1);""",
    }
    return Sketch(bodies, {"y": (rows, n)}, 2 * taps * rows * n, data="x")


def pool(d: Drawer) -> Sketch:
    reducer, is_last = d.pick("max", "sum"), d.chance(0.5)
    stride, channels = d.pick(1, 2, 2, 3), d.pick(1, 3, d.size(4, 96))
    taps = max(2, stride + d.pick(0, 1))
    side = d.rest(elements=channels * (1 + stride**2), power=2)
    length = (side - 1) * stride + taps
    d.floats("x", *shape_with_channel(is_last, channels, [length] * 2))
    i, j, c = f"i * {stride} + r", f"j * {stride} + s", f"c < {channels}"
    y = f"y[{with_channel(is_last, c, [f'i < {side}', f'j < {side}'])}]"
    bodies = {
        "at once": f"""
            {y} = {reducer}(x[{with_channel(is_last, "c", [i, j])}] for r < {taps}, s < {taps});""",
        "in two passes": f"""t[{with_channel(is_last, c, [f"i < {length}", f"j < {side}"])}] =
                {reducer}(x[{with_channel(is_last, "c", ["i", j])}] for s < {taps});
            {y} = {reducer}(t[{with_channel(is_last, "c", [i, "j"])}] for r < {taps});""",
    }
    shape = shape_with_channel(is_last, channels, [side] * 2)
    return Sketch(bodies, {"y": shape}, taps**2 * math.prod(shape), data="x")


FAMILIES = [convolution, transposed_convolution, stencil, separable_filter, causal_filter, pool]
