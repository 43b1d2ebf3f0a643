"""Running totals and recurrences."""

from bench.cliffs.drawer import IDENTITIES, Drawer, Sketch


def running_total(d: Drawer) -> Sketch:
    steps, is_last = d.size(16, 1024), d.chance(0.5)
    rows = d.rest(elements=4 * steps)
    shape = (rows, steps) if is_last else (steps, rows)
    d.floats("x", *shape)

    def at(step: str, row: str = "b") -> str:
        return f"{row}, {step}" if is_last else f"{step}, {row}"

    reducer, step = d.pick(("sum", "{} + {}"), ("sum", "{} + {}"), ("max", "max({}, {})"))
    y, empty = f"y[{at(f't < {steps}', f'b < {rows}')}]", IDENTITIES[reducer]
    now, before = f"x[{at('t')}]", f"(y[{at('t - 1')}] if t > 0 else {empty})"
    bodies = {
        "scan": f"{y} = {step.format(now, before)};",
        "bounds": f"{y} = {reducer}(x[{at('s')}] for s < t + 1);",
        "conditions": f"{y} = {reducer}(x[{at('s')}] if s <= t else {empty} for s < {steps});",
    }
    return Sketch(bodies, {"y": shape}, rows * steps, data="x")


def gated_recurrence(d: Drawer) -> Sketch:
    steps, width = d.size(16, 1024), d.pick(1, d.size(4, 512))
    batch = d.rest(elements=6 * steps * width)
    d.floats("x", batch, steps, width)
    d.floats("z", batch, steps, width)
    over = f"b < {batch}, t < {steps}, j < {width}"
    new = "(1 - gate[b, t, j]) * x[b, t, j]"
    gate, y = f"gate[{over}] = sigmoid(z[b, t, j]);", f"y[{over}] = 2 * h[b, t, j];"
    old = "gate[b, t, j] * h[b, t - 1, j]"
    bodies = {
        "guarded term": f"{gate} h[{over}] = {new} + ({old} if t > 0 else 0); {y}",
        "first step apart": f"{gate} h[{over}] = {new} if t == 0 else {new} + {old}; {y}",
    }
    return Sketch(bodies, {"y": (batch, steps, width)}, 4 * batch * steps * width, data="x")


def state_space(d: Drawer) -> Sketch:
    """A few states for each channel, which each step reads out."""
    states, width = d.pick(2, 4, 8, 16), d.size(16, 512)
    steps = d.rest(operations=20 * states * width, elements=2 * width)
    d.floats("x", steps, width)
    d.uniform("decay", width, states, low=0.5, high=0.99)
    d.floats("into", steps, states)
    d.floats("out", steps, states)
    body = f"""h[t < {steps}, j < {width}, n < {states}] =
            x[t, j] * into[t, n] + (decay[j, n] * h[t - 1, j, n] if t > 0 else 0);
        y[t < {steps}, j < {width}] = sum(h[t, j, n] * out[t, n] for n < {states});"""
    return Sketch({"plain": body}, {"y": (steps, width)}, 5 * steps * width * states, data="x")


def dense_recurrence(d: Drawer) -> Sketch:
    """Each step mixes all the states of the last, as in a recurrent net or Viterbi's algorithm."""
    batch, n = d.pick(1, d.size(2, 32)), d.size(8, 192)
    steps = d.rest(operations=6 * batch * n * (n + 20))
    d.floats("x", steps, batch, n)
    d.weights("w", n, n, terms=4 * n)
    w = d.pick("w[k, j]", "w[j, k]")
    mixed = d.pick(
        f"tanh(sum(y[t - 1, b, k] * {w} for k < {n}))", f"max(y[t - 1, b, k] + {w} for k < {n})"
    )
    body = f"y[t < {steps}, b < {batch}, j < {n}] = x[t, b, j] + ({mixed} if t > 0 else 0);"
    return Sketch({"plain": body}, {"y": (steps, batch, n)}, 2 * steps * batch * n * n)


def summed_area(d: Drawer) -> Sketch:
    side = d.rest(elements=6, power=2)
    d.floats("x", side, side)
    over = f"i < {side}, j < {side}"
    bodies = {
        "scans": f"""t[{over}] = x[i, j] + (t[i, j - 1] if j > 0 else 0);
            y[{over}] = t[i, j] + (y[i - 1, j] if i > 0 else 0);""",
        "sums": f"""t[{over}] = sum(x[i, s] for s < j + 1);
            y[{over}] = sum(t[r, j] for r < i + 1);""",
    }
    return Sketch(bodies, {"y": (side, side)}, 2 * side * side, data="x")


FAMILIES = [running_total, gated_recurrence, state_space, dense_recurrence, summed_area]
