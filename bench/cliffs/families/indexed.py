"""Gathers, scatters and ragged ranges."""

import numpy as np

from bench.cliffs.drawer import Drawer, Input, Sketch


def bag(d: Drawer) -> Sketch:
    """Rows of a table, combined for each list of indices."""
    width, length = d.size(4, 256), d.size(2, 48)
    rows, batch = d.size(100, 4_000_000 // width), d.rest(elements=length * (width + 8))
    d.floats("table", rows, width)
    kind = d.pick("plain", "weighted", "padded")
    d.indices("ids", batch, length, low=-rows // 8 if kind == "padded" else 0, high=rows)
    term = "table[ids[b, l], j]"
    if kind == "weighted":
        d.floats("w", batch, length)
        term = f"w[b, l] * {term}"
    if kind == "padded":
        term += " if ids[b, l] >= 0 else 0"
    reducer, y = d.pick("sum", "sum", "max"), f"y[b < {batch}, j < {width}]"
    bodies = {
        "direct": f"{y} = {reducer}({term} for l < {length});",
        "gathered first": f"""g[b < {batch}, l < {length}, j < {width}] = {term};
            {y} = {reducer}(g[b, l, j] for l < {length});""",
    }
    terms = batch * length * width
    return Sketch(bodies, {"y": (batch, width)}, terms, elements_read=terms)


def edge_scores(d: Drawer) -> Sketch:
    """A product or a distance for each edge of a graph."""
    width = d.pick(3, d.size(4, 128), d.size(4, 128))
    nodes, edges = d.size(100, 1_000_000 // width), d.rest(elements=2 * width + 8)
    d.floats("x", nodes, width)
    d.indices("ends", edges, 2, high=nodes)
    term = d.pick("{0} * {1}", "({0} - {1}) ** 2").format
    y, over = f"y[e < {edges}]", f"e < {edges}, k < {width}"
    bodies = {
        "direct": f"""
            {y} = sum({term("x[ends[e, 0], k]", "x[ends[e, 1], k]")} for k < {width});""",
        "gathered first": f"""a[{over}] = x[ends[e, 0], k]; b[{over}] = x[ends[e, 1], k];
            {y} = sum({term("a[e, k]", "b[e, k]")} for k < {width});""",
    }
    return Sketch(bodies, {"y": (edges,)}, 2 * edges * width, elements_read=2 * edges * width)


def interpolation(d: Drawer) -> Sketch:
    """Bilinear samples of an image, at places that are given."""
    height, width, channels = d.size(16, 600), d.size(16, 600), d.pick(1, 3, 4, d.size(5, 32))
    n = d.rest(elements=8 + 5 * channels)
    d.floats("x", height, width, channels)
    d.uniform("at", n, 2, low=0, high=min(height, width) - 1.5)
    places = f"""cell[p < {n}, a < 2] = i32(at[p, a]);
        part[p < {n}, a < 2] = at[p, a] - floor(at[p, a]);
        y[p < {n}, c < {channels}] ="""

    def across(row: str) -> str:
        return f"""((1 - part[p, 1]) * x[{row}, cell[p, 1], c]
            + part[p, 1] * x[{row}, cell[p, 1] + 1, c])"""

    bodies = {
        "written out": f"""{places}
            (1 - part[p, 0]) * {across("cell[p, 0]")} + part[p, 0] * {across("cell[p, 0] + 1")};""",
        "as a sum": f"""{places} sum(abs(1 - r - part[p, 0]) * abs(1 - s - part[p, 1])
            * x[cell[p, 0] + r, cell[p, 1] + s, c] for r < 2, s < 2);""",
    }
    return Sketch(bodies, {"y": (n, channels)}, 8 * n * channels, elements_read=4 * n * channels)


def segments(d: Drawer) -> Sketch:
    """A sparse matrix by a dense one, or plain sums of runs of rows."""
    width, mean = d.pick(1, d.size(4, 128)), d.size(2, 100)
    rows = d.rest(elements=mean * (width + 4))
    shares = np.random.default_rng(rows).lognormal(size=rows)
    entries = rows * mean
    start = np.round(np.cumsum([0, *shares]) / shares.sum() * entries).astype(np.int64)
    d.inputs["start"] = Input("i32", (rows + 1,), lambda _: start)
    d.inputs["row"] = Input("i32", (entries,), lambda _: np.repeat(np.arange(rows), np.diff(start)))
    if d.chance(0.5):
        d.floats("x", entries, width)
        term = "x[p, j]"
    else:
        d.floats("x", rows, width)
        d.floats("v", entries)
        d.indices("column", entries, high=rows)
        term = "v[p] * x[column[p], j]"
    y = f"y[i < {rows}, j < {width}]"
    bodies = {
        "bounds": f"{y} = sum({term} for start[i] <= p < start[i + 1]);",
        "counts": f"""
            {y} = sum({term.replace("[p", "[start[i] + q")} for q < start[i + 1] - start[i]);""",
        "scatter": f"y[row[p], j] += {term} for p < {entries}, j < {width};",
    }
    return Sketch(bodies, {"y": (rows, width)}, 2 * entries * width)


def group_totals(d: Drawer) -> Sketch:
    """The sum or the maximum of the rows that have each key."""
    width, groups = d.pick(1, d.size(2, 128)), d.pick(d.size(2, 12), d.size(13, 5000))
    n = d.rest(elements=width + 4)
    d.floats("x", n, width)
    d.indices("key", n, high=groups)
    reducer, assignment = d.pick(("sum", "+="), ("sum", "+="), ("max", "max="))
    bodies = {"scatter": f"y[key[i], j] {assignment} abs(x[i, j]) for i < {n}, j < {width};"}
    if groups <= 12 and reducer == "sum":
        bodies["conditions"] = f"""y[g < {groups}, j < {width}] =
            sum(abs(x[i, j]) if key[i] == g else 0 for i < {n});"""
    return Sketch(bodies, {"y": (groups, width)}, n * width)


def padded_sequences(d: Drawer) -> Sketch:
    """A mean over as many steps as each sequence has."""
    steps, width = d.size(16, 512), d.pick(1, d.size(4, 384))
    batch = d.rest(elements=steps * width / 2)
    d.floats("x", batch, steps, width)
    d.indices("length", batch, low=1, high=steps + 1)
    y, count = f"y[b < {batch}, j < {width}]", f"{d.real}(length[b])"
    bodies = {
        "bounds": f"{y} = sum(x[b, t, j] for t < length[b]) / {count};",
        "conditions": f"{y} = sum(x[b, t, j] if t < length[b] else 0 for t < {steps}) / {count};",
    }
    terms = batch * steps * width / 2
    return Sketch(bodies, {"y": (batch, width)}, terms, data="x", elements_read=terms)


FAMILIES = [bag, edge_scores, interpolation, segments, group_totals, padded_sequences]
