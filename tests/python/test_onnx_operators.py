"""Where ONNX leaves room, or exporters stray from it, operators do what other runtimes agree on."""

import re
from fractions import Fraction

import numpy as np
import pytest
from model_builder import Builder
from onnx import AttributeProto, helper

import tilewright as tw

NONE = np.zeros(0, np.int64)
NO_FLOATS = np.zeros(0, np.float32)
FLOOR = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}


def apply(operator, x, *operands, opset=21, **attributes):
    b = Builder()
    lists = [name for name, value in attributes.items() if value == []]
    stated = {name: value for name, value in attributes.items() if name not in lists}
    y = b(operator, b.input("x", x.shape), *operands, **stated)
    for name in lists:
        b.nodes[0].attribute.append(helper.make_attribute(name, [], attr_type=AttributeProto.INTS))
    return tw.compile(b.model(y, opset=opset), target="interp")(x)


@pytest.mark.parametrize("ratio", ["0.7", "0.9", "1.3", "0.35", "1.4", "1.1", "1/3", "224/333"])
def test_a_scale_is_the_fraction_that_was_meant(ratio):
    scale = Fraction(ratio)
    b = Builder()
    model = b.model(b("Resize", b.input("x", ["n"]), "", np.float32([float(scale)]), **FLOOR))
    ranged = tw.compile(model, sizes={"n": (3, 1000)})
    for length in (9, 40, 80, 100, 333, 640, 999):
        expected = [i // scale for i in range(int(length * scale))]
        x = np.arange(length, dtype=np.float32)
        np.testing.assert_array_equal(ranged(x), expected)
        np.testing.assert_array_equal(tw.compile(model, target="interp")(x), expected)


@pytest.mark.parametrize("opset", [7, 9, 10])
def test_older_operators_read_a_scale_so_too(opset):
    x = np.arange(40, dtype=np.float32)
    if opset == 7:
        y = apply("Upsample", x, opset=7, scales=[1.4])
    else:
        y = apply("Upsample" if opset == 9 else "Resize", x, np.float32([1.4]), opset=opset)
    np.testing.assert_array_equal(y, np.arange(56) * 5 // 7)


@pytest.mark.parametrize(("scale", "count"), [(0.5, 4), (0.2, 1), (1.5, 13)])
def test_aligned_corners_stay_corners_at_any_scale(scale, count):
    aligned = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    y = apply("Resize", np.arange(9, dtype=np.float32), "", np.float32([scale]), **aligned)
    np.testing.assert_allclose(y, np.linspace(0, 8, count), rtol=1e-6)


@pytest.mark.parametrize(("name", "x"), [("Softplus", -20.0), ("Elu", -1e-9)])
def test_a_recurrent_activation_keeps_a_tiny_result(name, x):
    one = np.ones((1, 1, 1), np.float32)
    y = apply("RNN", x * one, one, one, activations=[name], hidden_size=1)
    function, defaults = ACTIVATIONS[name]
    np.testing.assert_allclose(y, function(x, *defaults), rtol=1e-6)


def test_a_running_log_sum_keeps_a_tiny_term():
    y = apply("LogCumSumExp", np.float32([0, -20]), opset=29)
    np.testing.assert_allclose(y, [0, np.log1p(np.exp(-20))], rtol=1e-6)


def test_antialiasing_reads_no_further_than_its_kernel():
    x = np.ones(25, np.float32)
    x[11] = np.nan
    y = apply("Resize", x, "", "", [10], mode="linear", antialias=1)
    np.testing.assert_array_equal(np.isnan(y), abs((np.arange(10) + 0.5) * 2.5 - 0.5 - 11) < 2.5)


WEIGHTS = Builder().random(1, 1, 3, 3)
DOUBLE = np.float32([1, 1, 2, 2])
# The operator, its opset, operands and attributes, and then those that are given empty.
BLANKS = [
    ("Squeeze", 9, [], {}, [], {"axes": []}),
    ("Squeeze", 21, [], {}, [NONE], {}),
    ("Transpose", 21, [], {}, [], {"perm": []}),
    ("ReduceSum", 11, [], {}, [], {"axes": []}),
    ("Slice", 9, [], {"starts": [0, 0, 1], "ends": [1, 1, 3]}, [], {"axes": []}),
    ("Slice", 21, [[0, 0, 1], [1, 1, 3]], {}, [NONE, NONE], {}),
    ("Pad", 21, [[0, 0, 1, 1] * 2], {}, [NO_FLOATS, NONE], {"mode": ""}),
    ("Clip", 21, [], {}, [NO_FLOATS, NO_FLOATS], {}),
    ("Split", 21, [], {"num_outputs": 1}, [NONE], {}),
    ("Conv", 21, [WEIGHTS], {"pads": [1] * 4}, [NO_FLOATS], {"auto_pad": "", "strides": []}),
    ("ConvTranspose", 21, [WEIGHTS], {}, [], {"auto_pad": "", "output_padding": [], "pads": []}),
    ("MaxPool", 21, [], {"kernel_shape": [2, 2]}, [], {"auto_pad": "", "dilations": []}),
    ("AveragePool", 21, [], {"kernel_shape": [2, 2]}, [], {"auto_pad": ""}),
    ("Resize", 21, [NO_FLOATS, DOUBLE], {}, [NONE], {"axes": [], "mode": "", "nearest_mode": ""}),
    ("Gelu", 21, [], {}, [], {"approximate": ""}),
]


@pytest.mark.parametrize("case", BLANKS, ids=lambda case: f"{case[0]}{case[1]}")
def test_what_is_empty_is_left_to_its_default(case):
    operator, opset, operands, attributes, empty_operands, empty_attributes = case
    x = Builder().random(1, 1, 4, 5)
    expected = apply(operator, x, *operands, opset=opset, **attributes)
    y = apply(
        operator, x, *operands, *empty_operands, opset=opset, **attributes, **empty_attributes
    )
    np.testing.assert_array_equal(y, expected, strict=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


# Each with the defaults of the alpha and the beta that it takes.
ACTIVATIONS = {
    "Affine": (lambda x, a, b: a * x + b, [1, 0]),
    "Elu": (lambda x, a: np.where(x < 0, a * np.expm1(x), x), [1]),
    "HardSigmoid": (lambda x, a, b: np.clip(a * x + b, 0, 1), [0.2, 0.5]),
    "LeakyRelu": (lambda x, a: np.where(x < 0, a * x, x), [0.01]),
    "Relu": (lambda x: np.maximum(x, 0), []),
    "ScaledTanh": (lambda x, a, b: a * np.tanh(b * x), [1, 1]),
    "Sigmoid": (sigmoid, []),
    "Softplus": (lambda x: np.log1p(np.exp(x)), []),
    "Softsign": (lambda x: x / (1 + abs(x)), []),
    "Tanh": (np.tanh, []),
    "ThresholdedRelu": (lambda x, a: np.where(x > a, x, 0), [1]),
}


def recur(operator, x, w, r, functions, clip):
    f, g, h = (*functions, None, None)[:3]
    state = cell = np.zeros((x.shape[1], r.shape[1]))
    for step in x:
        given, recurrent = step @ w.T, state @ r.T
        gates = np.split(np.clip(given + recurrent, -clip, clip), len(r) // r.shape[1], axis=1)
        if operator == "RNN":
            state = f(gates[0])
        elif operator == "GRU":
            last = slice(2 * r.shape[1], None)
            candidate = np.clip(given[:, last] + (f(gates[1]) * state) @ r[last].T, -clip, clip)
            state = (1 - f(gates[0])) * g(candidate) + f(gates[0]) * state
        else:
            cell = f(gates[2]) * cell + f(gates[0]) * g(gates[3])
            state = f(gates[1]) * h(cell)
        yield state


@pytest.mark.parametrize(
    ("operator", "gates", "count"), [("RNN", 1, 1), ("GRU", 3, 2), ("LSTM", 4, 3)]
)
@pytest.mark.parametrize("first", range(len(ACTIVATIONS)))
def test_recurrent_layers_take_every_activation(operator, gates, count, first):
    b = Builder(first)
    names = (list(ACTIVATIONS) * 2)[first : first + 2 * count]
    attributes = {"activations": names, "direction": "bidirectional", "hidden_size": 4}
    functions = []
    for name in names:
        function, parameters = ACTIVATIONS[name]
        if first % 2:
            parameters = b.rng.uniform(0.2, 0.9, len(parameters)).tolist()
            for key, value in zip(
                ("activation_alpha", "activation_beta"), parameters, strict=False
            ):
                attributes.setdefault(key, []).append(value)
        functions.append(lambda x, function=function, rest=parameters: function(x, *rest))
    if first % 3 == 0:
        attributes |= {"clip": 1.25, "activations": [name.lower() for name in names]}
    x, w, r = b.random(3, 2, 5), *(b.random(2, 4 * gates, width, scale=0.4) for width in (5, 4))
    model = b.model(b(operator, b.input("x", x.shape), w, r, **attributes))
    y = tw.compile(model, target="interp" if first % 4 else "cpu")(x)
    clip = attributes.get("clip", np.inf)
    forward = list(recur(operator, x, w[0], r[0], functions[:count], clip))
    backward = list(recur(operator, x[::-1], w[1], r[1], functions[count:], clip))[::-1]
    np.testing.assert_allclose(y, np.stack([forward, backward], 1), rtol=1e-4, atol=1e-5)


def test_an_unknown_activation_is_named():
    ones = np.ones((1, 1, 1), np.float32)
    with pytest.raises(tw.Error, match=r"RNN.*'Swish' is not one of ONNX's activations"):
        apply("RNN", ones, ones, ones, activations=["Swish"])


def test_a_range_may_hold_the_size_that_is_resized_to_one_element():
    b = Builder()
    mode = {"mode": "linear", "coordinate_transformation_mode": "pytorch_half_pixel"}
    model = b.model(b("Resize", b.input("x", ["n"]), NO_FLOATS, np.float32([0.5]), **mode))
    compiled = tw.compile(model, sizes={"n": (2, 64)})
    for n, expected in ((3, [0]), (6, [0.5, 2.5, 4.5])):
        np.testing.assert_array_equal(compiled(np.arange(n, dtype=np.float32)), expected)


def test_einsum_multiplies_the_cheapest_pair_first():
    b = Builder()
    x, w, v = b.random(7, 30), b.random(30, 20), b.random(20)
    operands = b.input("x", ["n", 30]), b.input("w", w.shape), b.input("v", v.shape)
    model = b.model(b("Einsum", *operands, equation="ij,jk,k->i"))
    kernel = tw.compile(model, sizes={"n": (1, 100)}, target="interp")
    np.testing.assert_allclose(kernel(x, w, v), x @ w @ v, atol=1e-4)
    # The inner sum is over 20 terms, and the outer over 30.
    assert re.findall(r"sum\(.*? < (\d+)\)", kernel.source("fused")) == ["20", "30"]


def test_einsum_sums_over_the_further_axes_that_its_result_leaves_out():
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    np.testing.assert_array_equal(apply("Einsum", x, equation="...i->i"), x.sum((0, 1)))


def test_a_convolution_needs_room_for_its_kernel():
    weights = np.ones((1, 1, 3), np.float32)
    assert apply("Conv", weights, weights).tolist() == [[[3]]]
    with pytest.raises(tw.Error, match=r"kernel \[3\] is larger than the input \[1, 1, 2\]"):
        apply("Conv", weights[..., :2], weights)


def test_a_pool_may_have_no_places():
    assert apply("MaxPool", np.ones((1, 1, 2), np.float32), kernel_shape=[3]).shape == (1, 1, 0)
