"""Holds random ONNX graphs to the four rules of arithmetic, and prints the seeds that break one."""

import argparse
import sys

import numpy as np
import onnx
import random_flows
from enclosures import LARGEST, enclose
from model_builder import Builder

import tilewright as tw

FAMILIES = ["small"] * 15 + ["image"] * 4 + ["long"]


def family_of(seed):
    return FAMILIES[seed % len(FAMILIES)]


class RandomGraph:
    """A step takes a value and its shape, and gives another, or nothing if it does not suit."""

    def __init__(self, seed):
        self.b = Builder(seed)
        self.rng = self.b.rng
        self.is_whole = self.rng.random() < 0.5  # Of its constants.
        self.shape, steps, count = getattr(self, family_of(seed))()
        self.values = [(self.b.input("x", self.shape), self.shape)]
        self.grow(steps, count)
        names = [name for name, _ in self.values[1:]]
        outputs = dict.fromkeys([names[-1], names[0], self.pick(names)][:: self.pick([1, 2])])
        self.gaps = [self.gap(*self.pick(self.values))] if family_of(seed) != "long" else []
        self.model = self.b.model(*outputs, *(name for name, _ in self.gaps))

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def small(self):
        shape = tuple(self.pick([1, 2, 3, 4, 6, 9]) for _ in range(self.pick([2, 3, 4, 4])))
        return shape, self.steps(), self.pick([1, 2, 4, 6, 10])

    def image(self):
        shape = (1, self.pick([16, 24, 32]), self.pick([9, 12, 16]), self.pick([11, 16]))
        return shape, [self.convolution] * 4 + [self.pool, self.mask, self.join], self.pick([1, 3])

    def long(self):
        others = self.pick([1, 1, 3, 8])
        shape = (int(self.rng.integers(200_000, 400_000)) // others, others)
        return shape[:: self.pick([1, -1])], [self.long_sum], 1

    def steps(self):
        moves = [self.transpose, self.reshape, self.reshape, self.slice, self.concat]
        maps = [self.join, self.scale, self.activation, self.mask, self.half]
        rows = [self.reduce, self.softmax, self.normalize, self.layer_norm]
        products = [self.dense, self.dense, self.gram, self.attention, self.convolution, self.pool]
        return moves + maps + rows + products

    def grow(self, steps, count):
        """Going back to an earlier value gives it several readers."""
        goal = len(self.values) + count
        while len(self.values) < goal:
            x, shape = self.values[-1] if self.rng.random() < 0.7 else self.pick(self.values)
            if made := self.pick(steps)(x, shape):
                self.values.append(made)

    def weights(self, *shape, terms=1):
        if self.is_whole:
            return self.rng.integers(-3, 4, shape).astype(np.float32)
        return self.b.random(*shape, scale=terms**-0.5)

    def axis(self, shape):
        return int(self.rng.integers(len(shape)))

    def along(self, shape, axis):
        return [extent if i == axis else 1 for i, extent in enumerate(shape)]

    def gap(self, x, shape):
        """Rule 1: an output that is never above 0, and reaches it along the axes."""
        if self.rng.random() < 0.7:
            x = self.b("Mul", x, 0.3)
        if self.rng.random() < 0.3:
            magnitude = self.b("Mul", self.b("Abs", x), 0.7)
            return self.b("Sub", magnitude, self.b("Relu", magnitude)), ()
        axis = self.axis(shape)
        return self.b("Sub", x, self.b("ReduceMax", x, [axis])), (axis,)

    def transpose(self, x, shape):
        order = self.rng.permutation(len(shape)).tolist()
        return self.b("Transpose", x, perm=order), tuple(shape[i] for i in order)

    def reshape(self, x, shape):
        new, size = [], int(np.prod(shape))
        for _ in range(self.rng.integers(1, 4)):
            new.append(self.pick([d for d in range(1, size + 1) if size % d == 0]))
            size //= new[-1]
        return self.b("Reshape", x, [*new, size]), (*new, size)

    def slice(self, x, shape):
        axis, step = self.axis(shape), self.pick([1, 2, -1])
        start = int(self.rng.integers(shape[axis]))
        kept = len(range(shape[axis])[start::step])
        return self.b("Slice", x, [start], [10**6 * step], [axis], [step]), at(shape, axis, kept)

    def concat(self, x, shape):
        if np.prod(shape) > 300:
            return None
        axis = self.axis(shape)
        return self.b("Concat", x, self.b("Neg", x), axis=axis), at(shape, axis, 2 * shape[axis])

    def join(self, x, shape):
        other = self.pick([name for name, its in self.values if its == shape])
        return self.b(self.pick(["Add", "Sub", "Mul", "Max"]), x, other), shape

    def activation(self, x, shape):
        name = self.pick(["Relu", "Tanh", "Sqrt"])
        return self.b(name, self.b("Abs", x) if name == "Sqrt" else x), shape

    def scale(self, x, shape, axis=None):
        extents = self.along(shape, self.axis(shape) if axis is None else axis)
        factors = [3, 7, 9, 41] if self.is_whole else [0.1, 0.3, -1.7, 255]
        if self.rng.random() < 0.2 and self.b.floats == np.float32:
            factors = [0, 1e-30, 1e30, 3]
        operand = self.rng.choice(factors, self.pick([extents, extents, []])).astype(np.float32)
        return self.b(self.pick(["Div", "Div", "Mul", "Sub"]), x, operand), shape

    def mask(self, x, shape):
        keep = self.rng.random(self.along(shape, self.axis(shape))) < 0.5
        if self.rng.random() < 0.3:
            return self.b("Where", keep, x, 0.0), shape
        return self.maybe_product(self.b("Mul", x, keep.astype(np.float32)), shape)

    def normalize(self, x, shape):
        peak = self.b("ReduceMax", self.b("Abs", x), [self.pick([-1, self.axis(shape)])])
        return self.maybe_product(self.b("Div", x, peak), shape)

    def maybe_product(self, x, shape):
        return self.pick([self.dense, self.gram, lambda *_: None])(x, shape) or (x, shape)

    def reduce(self, x, shape, axis=None):
        axis = self.axis(shape) if axis is None else axis
        return self.b(self.pick(["ReduceMean", "ReduceSum"]), x, [axis]), at(shape, axis, 1)

    def long_sum(self, x, shape):
        axis = int(np.argmax(shape))
        if self.rng.random() < 0.6:
            return self.reduce(x, shape, axis)
        if axis == 1:
            return self.b("MatMul", x, np.ones((shape[1], 1), np.float32)), (shape[0], 1)
        return self.b("MatMul", self.b("Transpose", x, perm=[1, 0]), x), (shape[1], shape[1])

    def softmax(self, x, shape):
        return self.b("Softmax", self.b("Mul", x, 0.3), axis=self.axis(shape)), shape

    def layer_norm(self, x, shape):
        scale, bias = self.weights(2, shape[-1])
        return self.b("LayerNormalization", x, scale, bias, epsilon=self.pick([0.0, 1e-5])), shape

    def dense(self, x, shape):
        features = self.pick([5, 8, 16])
        y = self.b("MatMul", x, self.weights(shape[-1], features, terms=shape[-1]))
        if self.rng.random() < 0.4:
            y = self.b("Add", self.weights(features), y)
        return self.epilogue(y, at(shape, len(shape) - 1, features), len(shape) - 1)

    def gram(self, x, shape):
        if shape[-2] > 32:
            return None
        rank = len(shape)
        turned = self.b("Transpose", x, perm=[*range(rank - 2), rank - 1, rank - 2])
        return self.b("MatMul", x, turned), (*shape[:-1], shape[-2])

    def attention(self, x, shape):
        if not (scores := self.gram(self.b("Mul", x, 0.3), shape)):
            return None
        return self.b(
            "MatMul", self.b("Softmax", scores[0], axis=self.pick([-1, -1, -2])), x
        ), shape

    def convolution(self, x, shape):
        if len(shape) != 4 or shape[1] > 32:
            return None
        group = shape[1] if self.rng.random() < 0.2 else 1
        filters = shape[1] if group > 1 or shape[1] > 9 else 8
        size, channels = self.pick([1, 3, 3, 3]), shape[1] // group
        operands = [self.weights(filters, channels, size, size, terms=channels * size**2)]
        operands += self.pick([[], [self.weights(filters)]])
        y = self.b("Conv", x, *operands, pads=[size // 2] * 4, group=group)
        return self.epilogue(y, at(shape, 1, filters), 1)

    def epilogue(self, x, shape, axis):
        kind = self.pick(["scale", "scale", "norm", "none", "none"])
        if kind == "norm" and axis == 1:
            scale, bias, centre, root = self.weights(4, shape[1])
            parameters = scale, bias, centre, (abs(root) + 1) ** 2
            return self.b("BatchNormalization", x, *parameters, epsilon=0.0), shape
        return self.scale(x, shape, axis) if kind == "scale" else (x, shape)

    def pool(self, x, shape):
        if len(shape) != 4 or min(shape[2:]) < 3:
            return None
        return self.b("AveragePool", x, kernel_shape=[3, 3]), (
            *shape[:2],
            shape[2] - 2,
            shape[3] - 2,
        )

    def half(self, x, shape):
        """A few steps between a cast to f16 and one back."""
        if self.b.floats == np.float16:
            return None
        outside, self.b.floats = self.values, np.float16
        self.values = [(self.b("Cast", x, to=onnx.TensorProto.FLOAT16), shape)]
        self.grow(self.steps(), self.pick([1, 2, 3]))
        y, shape = self.values[-1]
        self.values, self.b.floats = outside, np.float32
        return self.b("Cast", y, to=onnx.TensorProto.FLOAT), shape

    def samples(self):
        """Inputs, by the kind of their values."""
        normal = self.b.random(*self.shape)
        samples = {"ordinary": normal, "flat": np.full_like(normal, self.pick([0.1, 1000.3]))}
        if normal.size > 100_000:
            return samples
        corner = tuple(slice(self.pick([extent, (extent + 1) // 2])) for extent in self.shape)
        holed, missing = normal.copy(), normal.copy()
        holed[corner], missing[corner] = 0, -LARGEST
        scaled = {f"{factor:g}": normal * np.float32(factor) for factor in (1e-24, 1e10, 1e24)}
        whole = np.round(normal * self.pick([2, 50]))
        return samples | scaled | {"whole": whole, "holed": holed, "no-data": missing}


def at(shape, axis, extent):
    return (*shape[:axis], extent, *shape[axis + 1 :])


def first_of(wrong):
    return tuple(np.argwhere(wrong)[0].tolist())


def wrong_values(results, bounds):
    """Rules 3 and 4, and the accuracy of all else."""
    for name, actual in results.items():
        if (wrong := ~bounds[name].holds(actual)).any():
            where = first_of(wrong)
            low, high = (bound[where] for bound in bounds[name])
            allowed = f"exactly {low:.9g}" if low == high else f"in [{low:.9g}, {high:.9g}]"
            yield f"{name}{list(where)} is {actual[where]:.9g}, not {allowed}"


def second_values(graph, results, bounds):
    """Rule 1."""
    for name, axes in graph.gaps:
        tops = results[name].max(axes)
        if (wrong := bounds[name].is_finite().all(axes) & (tops != 0)).any():
            yield f"a tensor has two values: {name} reaches {tops[first_of(wrong)]:.9g}, not 0"


def leaks(graph, compiled, x):
    """Rule 2. The results that read an element are those that a NaN there reaches."""
    clean = compiled.run({"x": x})
    where = tuple(graph.rng.integers(x.shape))
    x = x.copy()
    x[where] = np.nan
    bounds = enclose(graph.model, {"x": x})
    yield from wrong_values(compiled.run({"x": x}), bounds)
    for poison in (np.nan, np.inf, -LARGEST, 1e6):
        x[where] = poison
        for name, actual in compiled.run({"x": x}).items():
            if (wrong := bounds[name].is_finite() & (actual != clean[name])).any():
                yield f"{poison:g} changes {name}{list(first_of(wrong))}, which does not read it"


def faults_of(seed, target="cpu", show=False):
    graph = RandomGraph(seed)
    if show:
        print(onnx.printer.to_text(graph.model))
    compiled = tw.compile(graph.model, target=target, strict=seed % 7 == 6)
    if show:
        print(compiled.source("fused"))
    samples = graph.samples()
    faults = []
    for kind, x in samples.items():
        results, bounds = compiled.run({"x": x}), enclose(graph.model, {"x": x})
        found = [*wrong_values(results, bounds), *second_values(graph, results, bounds)]
        faults += [f"{kind} input: {fault}" for fault in found]
    return faults + [f"poison: {fault}" for fault in leaks(graph, compiled, samples["ordinary"])]


def main():
    parser = argparse.ArgumentParser(prog="./dev fuzz-models", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200, help="how many graphs")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--show", action="store_true", help="print each graph and its kernels")
    parser.add_argument("--flows", action="store_true", help="with shapes from data, and loops")
    options = parser.parse_args()
    check = random_flows.faults_of if options.flows else faults_of
    failed = 0
    for seed in range(options.seed, options.seed + options.count):
        try:
            faults = check(seed, options.target, options.show)
        except tw.Error as error:
            faults = [str(error)]
        for fault in faults:
            print(f"seed {seed}: {fault}", flush=True)
        failed += bool(faults)
    print(f"{failed} of {options.count} graphs failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
