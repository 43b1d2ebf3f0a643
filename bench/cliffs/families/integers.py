"""Work on bytes, bits and counts. Their operations are counted as those of floats."""

from bench.cliffs.drawer import Drawer, Sketch


def quantized_product(d: Drawer) -> Sketch:
    k, n = d.size(16, 1024), d.size(8, 1024)
    m = d.rest(operations=k * n, elements=n)
    d.integers("x", m, k, dtype="u8", high=256)
    is_transposed = d.chance(0.5)
    d.integers("w", *((n, k) if is_transposed else (k, n)), dtype="i8", low=-128, high=128)
    w, y = "i32(w[j, k])" if is_transposed else "i32(w[k, j])", f"y[i < {m}, j < {n}]"
    bodies = {
        "in the term": f"{y} = sum((i32(x[i, k]) - 100) * {w} for k < {k});",
        "widened first": f"""wide[i < {m}, k < {k}] = i32(x[i, k]) - 100;
            {y} = sum(wide[i, k] * {w} for k < {k});""",
        "corrected after": f"""
            {y} = sum(i32(x[i, k]) * {w} for k < {k}) - 100 * sum({w} for k < {k});""",
    }
    return Sketch(bodies, {"y": (m, n)}, m * k * n, "i32")


def mismatches(d: Drawer) -> Sketch:
    """Between each query and each code: of their bits, or of their letters."""
    dtype, length = d.pick(("u64", d.size(1, 8)), ("u32", d.size(1, 16)), ("u8", d.size(16, 150)))
    m = d.size(4, 256)
    n = d.rest(operations=(3 if dtype == "u8" else 20) * m * length, elements=m)
    d.integers("a", m, length, dtype=dtype, high=4 if dtype == "u8" else 1 << 32)
    d.integers("b", n, length, dtype=dtype, high=4 if dtype == "u8" else 1 << 32)
    term = "a[i, k] != b[j, k]" if dtype == "u8" else "popcount(a[i, k] ^ b[j, k])"
    body = f"""differ[i < {m}, j < {n}, k < {length}] = i32({term});
        y[i < {m}, j < {n}] = sum(differ[i, j, k] for k < {length});"""
    return Sketch({"staged": body}, {"y": (m, n)}, 2 * m * n * length, "i32")


def block_matching(d: Drawer) -> Sketch:
    """The least sum of absolute differences of each block, over some shifts."""
    block, shifts = d.pick(4, 8, 16), d.size(4, 32)
    side = d.rest(operations=6 * block * block * shifts, power=2)
    d.integers("a", side * block, side * block, dtype="u8", high=256)
    d.integers("b", side * block, side * block + shifts, dtype="u8", high=256)
    at = f"i * {block} + r, j * {block} + s"
    blocks, window = f"i < {side}, j < {side}, t < {shifts}", f"r < {block}, s < {block}"
    y = f"y[i < {side}, j < {side}] = min(cost[i, j, t] for t < {shifts});"
    bodies = {
        "direct": f"cost[{blocks}] = sum(abs(i32(a[{at}]) - i32(b[{at} + t])) for {window}); {y}",
        "differences first": f"""gap[p < {side * block}, q < {side * block}, t < {shifts}] =
                abs(i32(a[p, q]) - i32(b[p, q + t]));
            cost[{blocks}] = sum(gap[{at}, t] for {window}); {y}""",
    }
    return Sketch(bodies, {"y": (side, side)}, 2 * (side * block) ** 2 * shifts, "i32")


def histogram(d: Drawer) -> Sketch:
    channels, shift = d.pick(1, 3, d.size(4, 32)), d.pick(0, 2, 5)
    n, bins = d.rest(elements=2 * channels), 256 >> shift
    d.integers("x", n, channels, dtype="u8", high=256)
    over = f"i < {n}, c < {channels}"
    bodies = {
        "scatter": f"y[c, x[i, c] >> {shift}] += 1 for {over};",
        "bins first": f"""bin[{over}] = i32(x[i, c]) // {1 << shift};
            y[c, bin[i, c]] += 1 for {over};""",
    }
    if bins <= 8:
        bodies["conditions"] = f"""y[c < {channels}, b < {bins}] =
            sum(i32(i32(x[i, c] >> {shift}) == b) for i < {n});"""
    return Sketch(bodies, {"y": (channels, bins)}, n * channels, "i32")


def hashes(d: Drawer) -> Sketch:
    """The least hash of each set, under each of several seeds."""
    seeds, length = d.size(4, 128), d.size(8, 256)
    n = d.rest(operations=20 * seeds * length)
    d.integers("x", n, length, dtype="u32", high=1 << 32)
    d.integers("seed", seeds, dtype="u32", high=1 << 32)
    over = f"i < {n}, s < {seeds}, k < {length}"
    body = f"""first[{over}] = (x[i, k] ^ seed[s]) * 2654435761;
        mixed[{over}] = first[i, s, k] ^ (first[i, s, k] >> 15);
        y[i < {n}, s < {seeds}] = min(mixed[i, s, k] for k < {length});"""
    return Sketch({"staged": body}, {"y": (n, seeds)}, 5 * n * seeds * length, "u32")


def automaton(d: Drawer) -> Sketch:
    """A step of the game of life, on a torus."""
    side = d.rest(elements=1, power=2)
    d.integers("x", side, side, dtype="u8", high=2)
    over = f"i < {side}, j < {side}"
    y = f"y[{over}] = u8(near[i, j] == 3 or (near[i, j] == 4 and x[i, j] == 1));"

    def cell(down: object, across: object) -> str:
        return f"x[(i + {down} - 1) % {side}, (j + {across} - 1) % {side}]"

    cells = " + ".join(cell(down, across) for down in range(3) for across in range(3))
    bodies = {
        "summed": f"near[{over}] = sum(i32({cell('r', 's')}) for r < 3, s < 3); {y}",
        "written out": f"near[{over}] = {cells}; {y}",
    }
    return Sketch(bodies, {"y": (side, side)}, 3 * side * side, "u8")


FAMILIES = [quantized_product, mismatches, block_matching, histogram, hashes, automaton]
