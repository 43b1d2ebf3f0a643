"""For each element of a model's tensors, an interval that holds every result the rules allow.

It is a point where the plain order of operations is exact, NaN where the element reads a NaN, and
the whole line where an overflow on the way leaves anything possible.
"""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto, helper, numpy_helper

UNIT = 2.0**-24  # The relative error of one rounding.
TINY = 2.0**-126  # A smaller result may be flushed to 0.
LARGEST = float(np.finfo(np.float32).max)
# However long a sum is, it may err only as much as one of so many terms.
LONGEST_RUN = 512
# Reordering may make a partial sum this much larger than the sum of its terms' magnitudes: by
# Winograd's transforms, or by a softmax's late division.
HEADROOM = 2.0**12


class Enclosure(NamedTuple):
    low: np.ndarray
    high: np.ndarray

    def moved(self, move):
        return Enclosure(move(self.low), move(self.high))

    def is_finite(self):
        return np.isfinite(self.low) & np.isfinite(self.high)

    def magnitude(self):
        return np.maximum(abs(self.low), abs(self.high))

    def holds(self, actual):
        is_open = (self.low == -np.inf) & (self.high == np.inf)
        is_inside = (self.low <= actual) & (actual <= self.high)
        return np.where(np.isnan(self.low), np.isnan(actual), is_inside | is_open)


def point(values):
    values = np.asarray(values, np.float64)
    return Enclosure(values, values)


def settled(low, high, is_open, is_nan):
    return Enclosure(
        np.where(is_nan, np.nan, np.where(is_open, -np.inf, low)),
        np.where(is_nan, np.nan, np.where(is_open, np.inf, high)),
    )


def elementwise(function, *operands, roundings=2):
    """`function` is monotonic in each operand."""
    corners = np.broadcast_arrays(*(function(*corner) for corner in itertools.product(*operands)))
    low, high = np.min(corners, axis=0), np.max(corners, axis=0)
    is_exact = (low == high) & (low.astype(np.float32) == low)
    if roundings > 2:  # A polynomial is exact only at 0.
        is_exact &= low == 0
    if roundings:
        slack = np.where(is_exact, 0, roundings * UNIT * np.maximum(abs(low), abs(high)) + TINY)
        low, high = low - slack, high + slack
    is_open, is_nan = ~is_exact & ~(np.maximum(abs(low), abs(high)) <= LARGEST), False
    for operand in operands:
        is_open, is_nan = is_open | ~operand.is_finite(), is_nan | np.isnan(operand.low)
    return settled(low, high, is_open, is_nan)


def absolute(x):
    return Enclosure(np.maximum(np.maximum(x.low, -x.high), 0), x.magnitude())


def quotient(x, y):
    low, high = elementwise(np.divide, x, y)
    return settled(low, high, (y.low <= 0) & (y.high >= 0) & (y.low != y.high), np.isnan(low))


def products(combine, a, b, terms, reach=None):
    """`combine` sums products. `reach` gives what its rounding errors are relative to."""

    def middle(x):
        return np.where(x.is_finite() | np.isnan(x.low), (x.low + x.high) / 2, 0)

    def fractions(x):
        return np.where((x.low == x.high) & (x.low == np.floor(x.low)), 0, np.nan)

    value = combine(middle(a), middle(b))
    size = combine(a.magnitude(), b.magnitude())
    error = abs(size - combine(abs(middle(a)), abs(middle(b))))
    if reach:
        size = reach(a.magnitude(), b.magnitude())
    is_whole = (combine(fractions(a), fractions(b)) == 0) & (size < 2**22)
    rounding = (min(terms, LONGEST_RUN) + 8) * (UNIT * size + TINY)
    error = np.where(is_whole | (size == 0), 0, error + rounding)
    return settled(value - error, value + error, ~(size * HEADROOM < LARGEST), np.isnan(value))


def total(x, axes):
    (axis,) = axes
    return products(lambda a, b: (a * b).sum(axis, keepdims=True), x, point(1), x.low.shape[axis])


def mean(x, axes):
    return quotient(total(x, axes), point(x.low.shape[axes[0]]))


def peak(x, axes):
    low, high = x.moved(lambda bound: bound.max(tuple(axes), keepdims=True))
    return settled(low, high, (~x.is_finite()).any(tuple(axes), keepdims=True), np.isnan(low))


def convolution(x, w, bias=None, *, pads, group):
    """With strides of 1."""
    filters, channels, rows, columns = w.low.shape

    def combine(image, weights):
        padded = np.pad(image, [(0, 0), (0, 0), pads[::2], pads[1::2]])
        windows = sliding_window_view(padded, (rows, columns), (2, 3))
        batch, _, height, width = windows.shape[:4]
        table = windows.transpose(0, 1, 4, 5, 2, 3).reshape(batch, group, -1, height * width)
        result = weights.reshape(group, filters // group, -1) @ table
        return result.reshape(batch, filters, height, width)

    def mixed(image, weights):
        """Winograd's tiles of 2 x 2 multiply each element of a window with each weight."""
        return combine(image, np.broadcast_to(weights.sum((2, 3), keepdims=True), weights.shape))

    result = products(combine, x, w, channels * rows * columns, mixed if rows == 3 else None)
    return elementwise(np.add, result, by_channel(bias, x)) if bias else result


def average_pool(x, kernel_shape):
    channels = x.low.shape[1]
    ones = point(np.ones((channels, 1, *kernel_shape)))
    sums = convolution(x, ones, pads=[0] * 4, group=channels)
    return quotient(sums, point(np.prod(kernel_shape)))


def softmax(x, axis):
    def share(own, others):
        top = others.max(axis, keepdims=True)
        return np.exp(own - top) / np.exp(others - top).sum(axis, keepdims=True)

    # The difference from the maximum is rounded, and beyond 128 its exponential is 0.
    distance = np.minimum(x.high.max(axis, keepdims=True) - x.low, 128)
    slack = (2 * distance + x.low.shape[axis] + 32) * UNIT
    low = share(x.low, x.high) * (1 - slack) - 2 * TINY
    high = np.minimum(share(x.high, x.low), 1) * (1 + slack) + 2 * TINY
    is_open = (~x.is_finite()).any(axis, keepdims=True)
    return settled(low, high, is_open, np.isnan(x.low).any(axis, keepdims=True))


def by_channel(parameter, x):
    return parameter.moved(lambda bound: bound.reshape(-1, *[1] * (x.low.ndim - 2)))


def normalized(centred, variance, epsilon, scale, bias):
    deviation = elementwise(np.sqrt, elementwise(np.add, variance, point(epsilon)))
    return elementwise(np.add, elementwise(np.multiply, quotient(centred, deviation), scale), bias)


def batch_norm(x, *parameters, epsilon):
    scale, bias, centre, variance = (by_channel(parameter, x) for parameter in parameters)
    # Folded into weights, it scales the sum and the centre before it subtracts them.
    slack = np.where(x.low == x.high, 0, 8 * UNIT * x.magnitude()) + 8 * UNIT * abs(centre.low)
    centred = elementwise(np.subtract, Enclosure(x.low - slack, x.high + slack), centre)
    return normalized(centred, variance, epsilon, scale, bias)


def layer_norm(x, scale, bias, epsilon):
    centred = elementwise(np.subtract, x, mean(x, [-1]))
    squares = elementwise(np.square, absolute(centred))
    return normalized(centred, mean(squares, [-1]), epsilon, scale, bias)


def cast(x, to):
    if to == TensorProto.FLOAT:  # Only a cast to f16 rounds.
        return x
    return x.moved(lambda bound: bound.astype(np.float16).astype(np.float64))


def sliced(x, starts, ends, axes, steps):
    at = (*[slice(None)] * axes[0], slice(starts[0], ends[0], steps[0]))
    return x.moved(lambda bound: bound[at])


OPERATORS = {
    "Abs": lambda x: elementwise(np.positive, absolute(x), roundings=0),
    "Add": lambda a, b: elementwise(np.add, a, b),
    "AveragePool": average_pool,
    "BatchNormalization": batch_norm,
    "Cast": cast,
    "Concat": lambda *parts, axis: Enclosure(
        *(np.concatenate(bounds, axis) for bounds in zip(*parts, strict=True))
    ),
    "Conv": convolution,
    "Div": quotient,
    "LayerNormalization": layer_norm,
    "MatMul": lambda a, b: products(np.matmul, a, b, a.low.shape[-1]),
    "Max": lambda a, b: elementwise(np.maximum, a, b, roundings=0),
    "Mul": lambda a, b: elementwise(np.multiply, a, b),
    "Neg": lambda x: Enclosure(-x.high, -x.low),
    "ReduceMax": peak,
    "ReduceMean": mean,
    "ReduceSum": total,
    "Relu": lambda x: elementwise(np.maximum, x, point(0), roundings=0),
    "Reshape": lambda x, shape: x.moved(lambda bound: bound.reshape(shape)),
    "Slice": sliced,
    "Softmax": softmax,
    "Sqrt": lambda x: elementwise(np.sqrt, x),
    "Sub": lambda a, b: elementwise(np.subtract, a, b),
    "Tanh": lambda x: elementwise(np.tanh, x, roundings=16),
    "Transpose": lambda x, perm: x.moved(lambda bound: bound.transpose(perm)),
    "Where": lambda keep, a, b: Enclosure(
        np.where(keep, a.low, b.low), np.where(keep, a.high, b.high)
    ),
}


def enclose(model, inputs):
    """Every tensor's enclosure, by its name. Integers and conditions stay as they are."""
    given = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values = {name: point(x) if x.dtype.kind == "f" else x for name, x in (given | inputs).items()}
    with np.errstate(all="ignore"):
        for node in model.graph.node:
            attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
            operands = (values[name] for name in node.input)
            values[node.output[0]] = OPERATORS[node.op_type](*operands, **attributes)
    return values
