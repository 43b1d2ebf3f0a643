"""Random ONNX graphs with shapes from data, branches and loops, and NumPy's results for them.

Each value is a matrix of small whole numbers, so results are exact. Its rows may depend on data.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper, numpy_helper, printer

import tilewright as tw

COLUMNS = 3
MOST_DEPTH = 2


@dataclass
class Value:
    name: str
    of: Callable  # From the values of the inputs, by name.
    rows: object = None  # Values that have the same have equally many.


def remembered(name, compute):
    def of(known):
        if name not in known:
            known[name] = compute(known)
        return known[name]

    return of


def inputs_only(known):
    return {name: value for name, value in known.items() if name.startswith("in")}


class RandomFlow:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.numbers = itertools.count()
        self.nodes, self.depth = [], 0
        self.values = [self.given("rows")]
        self.input = self.values[0].name
        self.grow(self.pick([2, 4, 7]))
        self.outputs = [self.same(value) for value in (self.values[-1], self.pick(self.values))]
        port = helper.make_tensor_value_info(self.input, TensorProto.FLOAT, ["rows", COLUMNS])
        graph = self.graph([port], [value.name for value in self.outputs])
        self.model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 19)])

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def given(self, rows=None):
        name = f"in{next(self.numbers)}"
        return Value(name, lambda known: known[name], rows or name)

    def graph(self, inputs, outputs):
        ports = list(map(helper.make_empty_tensor_value_info, outputs))
        return helper.make_graph(self.nodes, "net", inputs, ports)

    def node(self, operator, *operands, results=1, **attributes):
        names = [self.name_of(operand) for operand in operands]
        outputs = [f"v{next(self.numbers)}" for _ in range(results)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[0] if results == 1 else outputs

    def name_of(self, operand):
        if isinstance(operand, Value | str):
            return getattr(operand, "name", operand)
        array = np.asarray(operand, np.float32 if isinstance(operand, float) else None)
        return self.node("Constant", value=numpy_helper.from_array(array))

    def value(self, name, compute, *operands, rows=None):
        of = remembered(name, lambda known: compute(*(x.of(known) for x in operands)))
        return Value(name, of, rows or name)

    def same(self, x):
        return self.value(self.node("Identity", x), lambda a: a, x, rows=x.rows)

    def grow(self, count):
        steps = [self.map, self.join, self.dense, self.total, self.table, self.stack, self.compress]
        steps += [self.gather_found, self.head, self.top, self.distinct, self.assign]
        steps += [self.branch, self.loop] * 2 * (self.depth < MOST_DEPTH)
        for _ in range(count):
            x = self.values[-1] if self.rng.random() < 0.6 else self.pick(self.values)
            self.values.append(self.pick(steps)(x))

    # Steps.

    def small(self, name):
        return self.node("Sub", self.node("Mod", self.node("Abs", name), 7.0, fmod=1), 3.0)

    def map(self, x):
        return self.value(
            self.small(self.node("Add", x, 2.0)), lambda a: abs(a + 2) % 7 - 3, x, rows=x.rows
        )

    def join(self, x):
        other = self.pick([value for value in self.values if value.rows == x.rows])
        name = self.small(self.node("Add", x, other))
        return self.value(name, lambda a, b: abs(a + b) % 7 - 3, x, other, rows=x.rows)

    def dense(self, x):
        w = self.rng.integers(-2, 3, (COLUMNS, COLUMNS)).astype(np.float32)
        return self.value(
            self.small(self.node("MatMul", x, w)), lambda a: abs(a @ w) % 7 - 3, x, rows=x.rows
        )

    def total(self, x):
        name = self.small(self.node("ReduceSum", x, [0]))
        return self.value(name, lambda a: abs(a.sum(0, keepdims=True)) % 7 - 3, x, rows="one")

    def table(self, _):
        table = self.rng.integers(-3, 4, (self.pick([0, 1, 5]), COLUMNS)).astype(np.float32)
        return self.value(self.name_of(table), lambda: table)

    def stack(self, x):
        parts = [x, *(self.pick(self.values) for _ in range(self.pick([1, 1, 4])))]
        name = self.node("Slice", self.node("Concat", *parts, axis=0), [0], [40], [0])
        return self.value(name, lambda *all: np.concatenate(all)[:40], *parts)

    def mask(self, x):
        column, least = self.pick(range(COLUMNS)), float(self.pick([-2, 0, 2]))
        name = self.node("Greater", self.node("Gather", x, column, axis=1), least)
        return self.value(name, lambda a: a[:, column] > least, x)

    def compress(self, x):
        mask = self.mask(x)
        return self.value(self.node("Compress", x, mask, axis=0), lambda a, m: a[m], x, mask)

    def gather_found(self, x):
        mask = self.mask(x)
        places = self.node("Transpose", self.node("NonZero", mask))
        return self.value(self.node("GatherND", x, places), lambda a, m: a[m], x, mask)

    def assign(self, x):
        mask = self.mask(x)
        places = self.node("Transpose", self.node("NonZero", mask))
        name = self.node("ScatterND", x, places, self.node("Neg", self.node("GatherND", x, places)))
        return self.value(name, lambda a, m: np.where(m[:, None], -a, a), x, mask, rows=x.rows)

    def number(self, most):
        """A list of one integer from 0 to `most`, from data or from a shape."""
        x = self.pick(self.values)
        if self.rng.random() < 0.3:
            return self.value(
                self.node("Mod", self.node("Shape", x, end=1), most + 1),
                lambda a: len(a) % (most + 1),
                x,
            )
        total = self.node("Cast", self.node("ReduceSum", x), to=TensorProto.INT64)
        name = self.node("Reshape", self.node("Mod", total, most + 1), [1])
        return self.value(name, lambda a: int(a.sum()) % (most + 1), x)

    def head(self, x):
        start, end = self.number(2), self.number(8)
        name = self.node("Slice", x, start, self.node("Sub", end, 2), [0])
        return self.value(name, lambda a, s, e: a[s : e - 2], x, start, end)

    def top(self, x):
        k = self.number(4)
        name, _ = self.node(
            "TopK", x, self.node("Min", k, self.node("Shape", x, end=1)), axis=0, results=2
        )
        return self.value(name, lambda a, n: -np.sort(-a, 0)[:n], x, k)

    def distinct(self, x):
        return self.value(self.node("Unique", x, axis=0), lambda a: np.unique(a, axis=0), x)

    def truth(self):
        number = self.number(2)
        return self.value(self.node("Cast", number, to=TensorProto.BOOL), bool, number)

    def block(self, inputs, finish):
        """A graph that reads `inputs` and the values around it, and the values that it gives."""
        outer = self.nodes, self.values
        self.nodes, self.values = [], self.values + inputs[2:]
        self.depth += 1
        self.grow(self.pick([0, 1, 3]))
        outputs = finish()
        ports = [helper.make_empty_tensor_value_info(value.name) for value in inputs]
        graph = self.graph(ports, [value.name for value in outputs])
        self.nodes, self.values = outer
        self.depth -= 1
        return graph, outputs

    def two_values(self):
        return [self.same(self.values[-1]), self.same(self.pick(self.values))]

    def branch(self, _):
        truth = self.truth()
        (first, ones), (second, others) = (self.block([], self.two_values) for _ in range(2))
        names = self.node("If", truth, then_branch=first, else_branch=second, results=2)
        results = [
            Value(name, remembered(name, lambda k, a=a, b=b: (a if truth.of(k) else b).of(k)), name)
            for name, a, b in zip(names, ones, others, strict=True)
        ]
        self.values.append(results[1])
        return results[0]

    def loop(self, x):
        trips, starts = self.number(3), [x, self.pick(self.values), self.pick(self.values)]
        inputs = [self.given() for _ in range(5)]
        has_condition = self.rng.random() < 0.5

        def finish():
            goes_on = (
                self.truth() if has_condition else self.value(self.name_of(True), lambda: True)
            )
            carried = self.two_values()
            added = self.pick(self.values[:-1] if self.values[-1] is inputs[4] else self.values)
            joined = self.value(
                self.node("Concat", inputs[4], added, axis=0),
                lambda a, b: np.concatenate([a, b]),
                inputs[4],
                added,
            )
            row = self.total(self.values[-1])
            return [
                goes_on,
                *carried,
                joined,
                self.value(self.node("Squeeze", row, [0]), lambda a: a, row),
            ]

        body, (goes_on, *carried, row) = self.block(inputs, finish)
        names = self.node("Loop", trips, True, *starts, body=body, results=4)

        def run(known):
            now, rows = [start.of(known) for start in starts], [np.zeros((0, COLUMNS), np.float32)]
            for _ in range(trips.of(known)):
                inner = inputs_only(known) | {
                    port.name: a for port, a in zip(inputs[2:], now, strict=True)
                }
                now = [value.of(inner) for value in carried]
                rows.append(row.of(inner))
                if not goes_on.of(inner):
                    break
            return [*now, np.concatenate(rows)]

        ran = Value("", remembered(f"all of {names[0]}", run))
        results = [self.value(name, lambda all, i=i: all[i], ran) for i, name in enumerate(names)]
        self.values += results[1:]
        return results[0]


def faults_of(seed, target="cpu", show=False):
    flow = RandomFlow(seed)
    if show:
        print(printer.to_text(flow.model))
    counts = flow.pick([[6] * 4, [0, 1, 4, 9]])
    model = tw.compile(flow.model, sizes={"rows": (min(counts), max(counts))}, target=target)
    faults = []
    for count in counts:
        x = flow.rng.integers(-3, 4, (count, COLUMNS)).astype(np.float32)
        for actual, output in zip(model(x), flow.outputs, strict=True):
            expected = output.of({flow.input: x})
            if not np.array_equal(actual, expected):
                faults.append(f"{output.name} is {actual.tolist()}, not {expected.tolist()}")
    return faults
