"""Compares the gradients of random f64 kernels with finite differences, and prints what fails."""

import argparse
import collections
import random
import re
import sys

import numpy as np

import tilewright as tw

SIZES = ["N", "M", "K"]
# Each is smooth, or has kinks that random data misses, and none grows fast.
FUNCTIONS = [
    *("-{0}", "abs({0})", "relu({0})", "clamp({0}, -0.6, 0.7)", "sin({0})", "cos({0})"),
    *("tanh({0})", "sigmoid({0})", "gelu({0})", "erf({0})", "erfc({0})", "exp(sin({0}))"),
    *("expm1(cos({0}))", "sqrt(1 + {0} ** 2)", "rsqrt(2 + sin({0}))", "log(2 + cos({0}))"),
    *("log1p({0} ** 2)", "tanh({0}) ** 3", "(2 + sin({0})) ** -1.5", "1.5 ** tanh({0})"),
    *("floor({0} + 0.37)", "({0} + 0.37) % 0.83"),
    # The branch that is not taken would give NaN.
    *("sqrt({0}) if {0} > 0.1 else 0.5", "0.5 if {0} <= 0.1 else log({0})"),
]
OPERATORS = [
    *["{0} + {1}", "{0} - {1}", "{0} * {1}"] * 4,
    *("{0} / (2 + sin({1}))", "max({0}, {1})", "min({0}, {1})", "atan2({0}, 2 + cos({1}))"),
    *("(2 + sin({0})) ** tanh({1})", "({0} + 0.37) % (2 + sin({1}))"),
]
FEATURES = {
    "sum": r"\bsum\(",
    "prod": r"\bprod\(",
    "max or min": r"\b(max|min)\(\(.* for ",
    "ragged": r"<= k\d+|k\d+ < (\w+\[|[ik]\d)",
    "condition": r" if ",
    "gather": r"\bat\d+\[|arg(max|sort)",
    "scatter": r"\] \S*= .* for i\d+ < ",
    "scan": r"\bh\d+",
}


class RandomKernel:
    """A scope is a list of indices, each with the size that it stays below."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.sizes = {name: self.pick([1, 2, 3, 3, 4, 5, 7]) for name in SIZES}
        self.sizes["S"] = self.pick([1, 2, 3])
        self.names = 0
        self.inputs = {}  # From each name to its type, its shape, and a function that draws it.
        self.tensors = []  # Each with its shape, and a test of where it may be read.
        self.lines, self.outputs = [], []
        for _ in range(self.pick([1, 2, 3])):
            shape = self.shape()
            name = self.input("x", "f64", shape, lambda rng, shape: rng.normal(size=shape))
            self.tensors.append((name, shape, None))
        self.wrt = self.random.sample(list(self.inputs), self.random.randint(1, len(self.inputs)))
        kinds = [self.define] * 4 + [self.scatter, self.scan] * 2 + [self.partial, self.softmax]
        for _ in range(self.pick([0, 1, 1, 2, 3])):
            self.pick(kinds)(is_output=self.chance(0.2))
        self.pick(kinds[:-2])(is_output=True)
        inputs = ", ".join(declared(name, *about[:2]) for name, about in self.inputs.items())
        body = "".join(f"  {line};\n" for line in self.lines)
        self.text = f"kernel k[N, M, K, S]({inputs}) -> ({', '.join(self.outputs)}) {{\n{body}}}\n"

    def chance(self, probability):
        return self.random.random() < probability

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def shape(self, ranks=(0, 1, 1, 2, 2, 2, 3)):
        return [self.pick(SIZES) for _ in range(self.pick(ranks))]

    def axes(self, shape):
        return [(self.name("i"), size) for size in shape]

    def input(self, stem, dtype, shape, draw):
        name = self.name(stem)
        self.inputs[name] = dtype, shape, draw
        return name

    def integers(self, stem, index, low, size, above=0):
        top = self.sizes[size] + above
        name = self.input(
            stem, "i32", [index[1]], lambda rng, shape: rng.integers(low, top, shape, np.int32)
        )
        return f"{name}[{index[0]}]"

    def draw(self, rng):
        extents = {**self.sizes, **{f"{s} + 1": self.sizes[s] + 1 for s in SIZES}}
        return {
            name: np.asarray(draw(rng, [extents[size] for size in shape]))
            for name, (_, shape, draw) in self.inputs.items()
        }

    # Formulas.

    def subscript(self, scope, size, guards):
        """Adds to `guards`, unless that is None, what keeps the subscript within the size."""
        alike = [name for name, own in scope if own == size]
        if alike and self.chance(0.65):
            return self.pick(alike)
        if not scope:
            return self.pick(["0", f"{size} - 1"])
        a, (b, other) = self.pick(scope), self.pick(scope)
        i, kind = a[0], self.random.randrange(10)
        forms = [i, f"{i} + 1", f"{i} - 1", f"{size} - 1 - {i}", f"{i} + {b}", f"{i} - {b} + 1"]
        forms += [f"2 * {i} + {b} - 1", f"{i} * S + {b}", f"{i} + {b} * S", f"{i} * {other} + {b}"]
        affine = self.pick([*forms, f"{i} // 2", f"({i} + 1) // S", f"{i} * {i}", "1"])
        if kind < 2:
            return self.integers("at", a, 0, size)
        if kind == 2 and guards is not None:
            padded = self.integers("at", a, -1, size)
            guards.append(f"{padded} >= 0")
            return padded
        if kind == 3:
            k = self.name("k")
            key = f"{self.leaf([*scope, (k, size)])} + 0.01 * {k} for {k} < {size}"
            return self.pick([f"argmax({key})", f"argsort({key})[{i} % {size}]"])
        if kind < 6 or guards is None:
            return self.pick([f"({affine}) % {size}", f"clamp({affine}, 0, {size} - 1)"])
        guards.append(f"0 <= {affine} < {size}")
        return affine

    def leaf(self, scope):
        name, shape, test = self.pick(self.tensors + self.tensors[-2:])
        guards = []
        at = [self.subscript(scope, size, guards) for size in shape]
        if test is not None:
            guards.append(test.format(*at))
        read = element(name, at)
        return f"({read} if {' and '.join(guards)} else 0.25)" if guards else read

    def condition(self, scope):
        tests = [lambda: f"{self.leaf(scope)} > 0.13"] * 2
        if scope:
            a, b = self.pick(scope), self.pick(scope)
            tests += [
                lambda: self.pick([f"{a[0]} <= {b[0]}", f"{a[0]} % 2 == 0", f"{a[0]} != 1"]),
                lambda: f"{self.integers('at', a, 0, b[1])} <= {b[0]}",
            ]
        form = self.pick(["{0}"] * 3 + ["not {0}", "{0} and {1}", "{0} or {1}"])
        return form.format(*(self.pick(tests)() for _ in range(form.count("{"))))

    def range(self, scope, stem="k"):
        k, size = self.name(stem), self.pick(SIZES)
        if not scope or self.chance(0.55):
            return (k, size), self.pick([f"{k} < {size}"] * 5 + [f"1 <= {k} < {size}"])
        i, own = outer = self.pick(scope)
        kind = self.random.randrange(4)
        if kind == 0:
            return (k, size), f"{k} < {self.integers('count', outer, 0, size, 1)}"
        if kind == 1:
            top = self.sizes[size] + 1
            draw = lambda rng, shape: np.sort(rng.integers(0, top, shape, np.int32))  # noqa: E731
            start = self.input("start", "i32", [f"{own} + 1"], draw)
            return (k, size), f"{start}[{i}] <= {k} < {start}[{i} + 1]"
        forms = [f"{k} < {i}", f"{k} < {i} + 1", f"{i} <= {k} < {own}"]
        return (k, own), self.pick([*forms, f"max(0, {i} - S) <= {k} < {i} + 1"])

    def ranges(self, scope, count, stem="k"):
        scope, texts = list(scope), []
        for _ in range(count):
            index, text = self.range(scope, stem)
            scope.append(index)
            texts.append(text)
        return scope, ", ".join(texts)

    def reduction(self, scope, term):
        inner, ranges = self.ranges(scope, self.pick([1, 1, 1, 2]))
        # An extreme of no terms is infinite.
        form = self.pick(
            ["sum({0} for {1})"] * 4
            + ["prod(sin({0}) for {1})", "prod(tanh({0}) * f64({2} != 1) for {1})"]
            + ["max(-9, max(({0}) for {1}))", "min(9, min(({0}) for {1}))"]
        )
        # A range from data takes its room from a subscript.
        rooms = [
            f" + {self.input('w', 'f64', [size], lambda rng, shape: rng.normal(size=shape))}[{k}]"
            for k, size in inner[len(scope) :]
            if re.search(rf"{k} < \w+\[", ranges)
        ]
        return form.format(f"({term(inner)}{''.join(rooms)})", ranges, inner[-1][0])

    def formula(self, scope, depth=3):
        kind = self.random.randrange(12) if depth > 0 else 0

        def part(own=scope):
            return self.formula(own, depth - 1)

        if kind < 2:
            return self.leaf(scope)
        if kind < 4:
            return f"({self.pick(FUNCTIONS).format(part())})"
        if kind < 8 or len(scope) > 4:
            return f"({self.pick(OPERATORS).format(part(), part())})"
        if kind == 8:
            return f"({part()} if {self.condition(scope)} else {self.pick([part(), '0'])})"
        return self.reduction(scope, part)

    # Definitions.

    def add(self, name, axes, value, is_output=False, test=None):
        self.lines.append(f"{element(name, [f'{i} < {size}' for i, size in axes])} = {value}")
        self.finish(name, [size for _, size in axes], is_output, test)

    def finish(self, name, shape, is_output, test=None):
        self.tensors.append((name, shape, test))
        if is_output:
            self.outputs.append(declared(name, "f64", shape))

    def define(self, is_output):
        axes = self.axes(self.shape())
        self.add(self.name("t"), axes, self.formula(axes), is_output)

    def partial(self, is_output):
        """Some of its elements are NaN, or fail a check, and no reader takes those."""
        axes = self.axes(self.shape([1, 2]))
        padded = self.integers("at", axes[0], -1, "N")
        test = padded.replace(axes[0][0], "{0}") + " >= 0"
        value = self.formula(axes, 2)
        table = self.input("w", "f64", ["N"], lambda rng, shape: rng.normal(size=shape))
        value = self.pick([f"{value} * {table}[{padded}]", f"{value} * sqrt(f64({padded}) + 0.5)"])
        self.add(self.name("t"), axes, value, test=test)

    def softmax(self, is_output):
        (i, rows), (j, size) = axes = self.axes(self.shape([2]))
        s, top, k = self.name("t"), self.name("t"), self.name("k")
        self.add(s, axes, self.formula(axes, 2))
        self.lines.append(f"{top}[{i} < {rows}] = max({s}[{i}, {k}] for {k} < {size})")
        # In the last two forms the maximum does not cancel.
        forms = ["exp({0} - {1}) / {2}", "{0} - {1} - log({2})", "log({2}) + {1}"]
        form = self.pick([*forms, "exp({0} - {1}) / (1 + {2})", "{0} - log({2})"])
        total = f"sum(exp({s}[{i}, {k}] - {top}[{i}]) for {k} < {size})"
        self.add(
            self.name("t"), axes, form.format(f"{s}[{i}, {j}]", f"{top}[{i}]", total), is_output
        )

    def scatter(self, is_output):
        name, shape = self.name("t"), self.shape([1, 1, 2])
        scope, ranges = self.ranges([], self.pick([1, 2, 2]), "i")
        at = [self.subscript(scope, size, None) for size in shape]
        assignment = self.pick(["+=", "+=", "=", "*=", "max=", "min="])
        is_sparse = re.search(r"< \w+\[", ranges)
        value = self.formula(scope, 0 if is_sparse else 2)
        if is_sparse:
            table = self.input("w", "f64", [scope[-1][1]], lambda rng, s: rng.normal(size=s))
            value = f"{table}[{scope[-1][0]}] + {value}"
        has_infinities = assignment[0] == "m"
        if has_infinities or not is_output:
            self.lines.append(declared(name, "f64", shape))
        self.lines.append(f"{element(name, at)} {assignment} tanh({value}) for {ranges}")
        if has_infinities:
            axes = self.axes(shape)
            bounded = f"clamp({element(name, [i for i, _ in axes])}, -2, 2)"
            self.add(self.name("t"), axes, bounded, is_output)
        else:
            self.finish(name, shape, is_output)

    def earlier(self, name, axes, is_backward):
        """A read of earlier steps along the first axis."""
        (t, size), k = axes[0], self.name("k")

        def read(step, scope):
            return element(name, [step, *(self.subscript(scope, s, None) for _, s in axes[1:])])

        gap = self.pick([1, 1, 1, 2])
        step, test = (f"{t} + {gap}", f"{t} + {gap} < {size}")
        if not is_backward:
            step, test = f"{t} - {gap}", f"{t} >= {gap}"
        kind = self.random.randrange(5)
        if kind < 2:
            return f"({read(step, axes)} if {test} else 0.5)"
        if kind < 4:
            total = self.reduction(axes, lambda own: f"{read(step, own)} * {self.leaf(own)}")
            return f"({total} if {test} else 0.5)"
        span = f"{t} + 1 <= {k} < {size}" if is_backward else f"{k} < {t}"
        term = f"({read(k, axes)} * {self.leaf([*axes, (k, size)])})"
        return self.pick([f"sum({term} for {span})", f"max(-1.5, max({term} for {span}))"])

    def scan(self, is_output):
        axes, is_backward = self.axes(self.shape([1, 2, 2])), self.chance(0.3)
        names = [self.name("h") for _ in range(self.pick([1, 1, 2]))]
        at = [i for i, _ in axes]
        values = []
        for number, name in enumerate(names):
            past = self.earlier(names[-1], axes, is_backward)
            if number > 0:
                past = f"({past} + {element(names[0], at)})"
            if len(axes) == 2 and self.chance(0.25):
                past = f"max({past}, {name}[{at[0]}, {at[1]} - 1] * 0.9 if {at[1]} > 0 else 0.1)"
            step = self.pick(OPERATORS).format(past, self.formula(axes, 1))
            values.append(f"tanh({step} + {self.leaf(axes)})")
        for name, value in zip(names, values, strict=True):
            self.add(name, axes, value, is_output and name == names[-1])


def element(name, subscripts):
    return f"{name}[{', '.join(subscripts)}]" if subscripts else name


def declared(name, dtype, shape):
    return f"{name}: {element(dtype, shape)}"


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def check(drawn, seed, target="cpu"):
    """Compares the slope along a random direction in each input. Returns if any is not 0."""
    forward = tw.compile(drawn.text, sizes=drawn.sizes, target="interp")
    backward = tw.compile(tw.grad(drawn.text, drawn.wrt), sizes=drawn.sizes, target=target)
    rng = np.random.default_rng(seed)
    inputs = drawn.draw(rng)
    weights = [rng.normal(size=np.shape(y)) for y in as_tuple(forward(*inputs.values()))]
    gradients = as_tuple(backward(*inputs.values(), *map(np.asarray, weights)))

    def slope(name, direction, step):
        ends = [
            as_tuple(forward(*{**inputs, name: np.asarray(inputs[name] + h * direction)}.values()))
            for h in (step, -step)
        ]
        return sum(np.sum(w * (a - b)) for w, a, b in zip(weights, *ends, strict=True)) / (2 * step)

    for name, gradient in zip(drawn.wrt, gradients, strict=True):
        direction = rng.normal(size=inputs[name].shape)
        ours = np.sum(gradient * direction)
        # The longer step rounds less, and the shorter one steps over fewer kinks.
        slopes = [slope(name, direction, step) for step in (1e-6, 1e-7)]
        scale = 1 + np.sum(np.abs(gradient * direction))
        assert any(abs(ours - theirs) <= 1e-6 * scale for theirs in slopes), (
            f"by {name}: {ours}, but finite differences give {slopes}"
        )
    return any(np.any(gradient != 0) for gradient in gradients)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first")
    parser.add_argument("--count", type=int, default=2000)
    parser.add_argument("--target", default="cpu", help="where the gradients run")
    parser.add_argument("--show", action="store_true", help="print each kernel and its gradient")
    args = parser.parse_args()
    counts = collections.Counter()
    for seed in range(args.seed, args.seed + args.count):
        drawn = RandomKernel(seed)
        try:
            if args.show:
                print(drawn.sizes, drawn.text, tw.grad(drawn.text, drawn.wrt), sep="\n")
            counts["with a gradient that is not 0"] += check(drawn, seed, args.target)
            counts.update(name for name, form in FEATURES.items() if re.search(form, drawn.text))
        except (AssertionError, tw.Error, RuntimeError) as error:
            counts["failed"] += 1
            print(f"seed {seed}: {str(error)[:300].splitlines()[0]}", flush=True)
    failed = counts.pop("failed", 0)
    print(f"{args.count - failed} of {args.count} agree:", dict(counts))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
