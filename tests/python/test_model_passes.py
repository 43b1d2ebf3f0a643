"""What the passes over a model's graph achieve, and that they keep its values."""

import re

import numpy as np
import pytest
from model_builder import Builder, assert_agrees, image, sentences, text_model, vision_model

import tilewright as tw


def kernels_of(compiled):
    """The text of each distinct kernel, and how many times a call runs it."""
    parts = re.split(r"^# .*, run (\d+) times?\n", compiled.source("fused"), flags=re.MULTILINE)
    return list(zip(parts[2::2], map(int, parts[1::2]), strict=True))


def checked(model, inputs, **options):
    compiled = tw.compile(model, inputs=inputs, **options)
    assert_agrees(compiled.run(inputs), model, inputs)
    return kernels_of(compiled)


def test_a_convolution_takes_its_norm_activation_and_residual_sum():
    kernels = checked(vision_model(), image(), target="interp")
    assert sum(runs for _, runs in kernels) == 9  # Six convolutions, two pools and a classifier.
    assert not any("sqrt" in text for text, _ in kernels)


def test_strict_keeps_a_norm_out_of_the_weights():
    folded, kept = (
        checked(vision_model(), image(), target="interp", strict=strict)[0][0]
        for strict in (False, True)
    )
    assert folded.count("f32[16]") == 1 < kept.count("f32[16]")


def test_channels_stay_innermost_between_convolutions():
    kernels = kernels_of(tw.compile(vision_model(), target="cpu:x86-64-v3"))
    results = [re.search(r"\(y: f32\[(.*?)\]", text)[1] for text, _ in kernels]
    in_blocks = ["2, 64, 24", "2, 8, 8, 24"]  # Around the depthwise convolution.
    assert results[:7] == ["15, 15, 16", *["8, 8, 16"] * 3, *in_blocks, "64, 16"]


@pytest.mark.parametrize("batch", [1, 3])
def test_attention_gelu_and_norms_are_fused_and_equal_layers_are_one(batch):
    kernels = checked(text_model(layers=2), sentences(batch, 7), target="interp")
    assert sum(runs for _, runs in kernels) == 2 + 2 * 9  # With the embedding and the mask.
    (attention,) = [text for text, _ in kernels if "exp(" in text]
    assert attention.count("sum(") == 3
    (gelu,) = [text for text, _ in kernels if "erf(" in text]
    assert "sum(" in gelu
    assert all(runs % 2 == 0 for _, runs in kernels[2:])


@pytest.mark.parametrize("size", [1, 3])
def test_dequantized_operands_make_an_integer_kernel(size):
    b = Builder()
    x = b("DequantizeLinear", b.input("x", [1, 8, 6, 6], np.uint8), 0.02, np.uint8(121))
    weights = b.rng.integers(-127, 128, (16, 8, size, size), np.int8)
    scales = np.abs(b.random(16, scale=0.01))
    weights = b("DequantizeLinear", weights, scales, np.zeros(16, np.int8), axis=0)
    model = b.model(b("Conv", x, weights, b.random(16), pads=[size // 2] * 4))
    ((text, _),) = checked(model, {"x": b.rng.integers(0, 256, (1, 8, 6, 6), np.uint8)})
    assert "sum((i32(" in text


@pytest.mark.parametrize("largest", [64, 65])
def test_weights_of_seven_bits_take_the_faster_instruction(largest):
    b = Builder()
    weights = b.rng.integers(-64, 65, (40, 24), np.int8)
    weights[:, 0] = largest
    product = b("MatMulInteger", b.input("x", [13, 40], np.uint8), weights, np.uint8(3))
    model = b.model(product, dtype=np.int32)
    x = b.rng.integers(0, 256, (13, 40), np.uint8)
    x[0] = 255
    checked(model, {"x": x})
    schedule = tw.compile(model, target="cpu:haswell").source("schedule")
    assert ("avx2_vpmaddubsw" in schedule) == (largest == 64)
    assert "64" not in tw.compile(model, target="cpu:cascadelake").source("fused")


def test_batch_and_length_are_one_size_where_a_kernel_sees_only_rows(target):
    model = text_model()
    compiled = tw.compile(model, sizes={"batch": (1, 5), "length": (1, 9)}, target=target)
    for text, _ in kernels_of(compiled):
        keeps_both = "exp(" in text or "f32[50, 32]" in text  # Attention, and the embedding.
        assert re.search(r"fused\[(.*?)\]", text)[1].count(",") == keeps_both, text
    for batch, length in (1, 1), (5, 1), (3, 7), (5, 9):
        assert_agrees(compiled.run(sentences(batch, length)), model, sentences(batch, length))


def test_equal_kernels_over_unequal_numbers_of_rows_stay_apart():
    b = Builder()
    x = b.input("x", ["batch", "length", 8])
    longer = b("Concat", x, b("Slice", x, [0], [1], [1]), axis=1)
    model = b.model(b("Softmax", b("Exp", x)), b("Softmax", b("Exp", longer)), b("Neg", longer))
    compiled = tw.compile(model, sizes={"batch": (1, 3), "length": (2, 40)})
    for shape in (1, 2, 8), (3, 40, 8):
        inputs = {"x": b.random(*shape)}
        assert_agrees(compiled.run(inputs), model, inputs)


def test_constants_are_folded_once_and_leave_the_call():
    b = Builder()
    large = b("Tanh", b("MatMul", b.random(96, 64), b.random(64, 96)))
    small = b("Exp", b("ReduceMax", b.random(5, 96), [0]))
    model = b.model(b("Add", b("MatMul", b.input("x", [4, 96]), large), small))
    ((text, _),) = checked(model, {"x": b.random(4, 96)})
    assert "tanh" not in text
    assert "exp" not in text


def test_any_value_can_be_an_output(target):
    b = Builder()
    x = b.input("x", [2, 3])
    y = b("Relu", x)
    twins = [b("Identity", y), b("Reshape", y, [3, 2]), b("Relu", x)]
    others = [b("Identity", x), b("Neg", b.random(2)), b("Slice", x, [1], [1])]
    checked(b.model(y, *twins, *others), {"x": b.random(2, 3)}, target=target)


def test_an_update_leaves_what_others_read_alone(target):
    b = Builder()
    rows, values = b.input("rows", [2, 1], np.int64), b.input("values", [2, 3])
    shared = b("Neg", b.input("x", [4, 3]))
    updated = [b("ScatterND", x, rows, values, reduction="add") for x in (shared, b.random(4, 3))]
    model = b.model(b("Add", updated[0], shared), b("ScatterND", updated[1], rows, values))
    inputs = {"rows": np.array([[3], [0]]), "values": b.random(2, 3), "x": b.random(4, 3)}
    compiled = tw.compile(model, target=target)
    for _ in range(2):  # The second call would see a constant that the first had changed.
        assert_agrees(compiled.run(inputs), model, inputs)


@pytest.mark.parametrize("view", ["slice", "broadcast", "one row"])
def test_an_index_is_checked_against_the_tensor_that_the_model_names(view):
    b = Builder()
    x = b.input("x", [1, 3] if view != "slice" else [9, 3])
    if view != "one row":
        x = b("Slice", x, [2], [4]) if view == "slice" else b("Expand", x, [2, 3])
    compiled = tw.compile(b.model(b("Gather", x, b.input("at", [1], np.int64))))
    with pytest.raises(tw.Error, match=r"Gather.*out of range"):
        compiled(np.ones([1, 3] if view != "slice" else [9, 3], np.float32), np.array([2]))
