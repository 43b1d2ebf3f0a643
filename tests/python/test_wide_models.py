"""Models with more tensors or operations in one place than a kernel may have."""

import numpy as np
import pytest
from model_builder import Builder, assert_agrees

import tilewright as tw


def check(b, *outputs, **options):
    model = b.model(*outputs)
    inputs = {port.name: b.random(1, 16) for port in b.inputs}
    assert_agrees(tw.compile(model, **options).run(inputs), model, inputs)


def test_the_states_of_an_unrolled_loop_are_stacked():
    b = Builder()
    weights = b.constant(b.random(16, 16, scale=0.2))
    states = [b.input("x", [1, 16])]
    for _ in range(300):
        states.append(b("Tanh", b("MatMul", states[-1], weights)))
    check(b, b("Concat", *states, axis=0))


@pytest.mark.parametrize("operator", ["Concat", "Sum", "Max", "Mean"])
def test_many_inputs_before_a_product(operator):
    b = Builder()
    parts = [b.input(f"x{i}", [1, 16]) for i in range(600)]
    whole = b(operator, *parts, **({"axis": 0} if operator == "Concat" else {}))
    check(b, b.dense(whole, 16, 4), target="interp")


def test_many_wide_operands_of_one_sum():
    b = Builder()
    parts = [b.input(f"x{i}", [1, 16]) for i in range(400)]
    stacks = [b("Concat", *parts[i : i + 50], axis=0) for i in range(0, 400, 50)]
    product = b("MatMul", stacks[0], b.random(16, 16))
    check(b, b("Softmax", b("Sum", product, *stacks[1:])), target="interp")


def test_many_outputs_are_checked_for_overlap(tmp_path):
    b = Builder()
    x = b.input("x", [1, 16])
    model = b.model(*(b("Add", x, b.random(1, 16)) for _ in range(300)))
    inputs = {"x": b.random(1, 16)}
    compiled = tw.compile(model)
    compiled.export(tmp_path / "libnet.so")
    for kernel in (compiled, tw.load(tmp_path / "libnet.so")):
        assert_agrees(kernel.run(inputs), model, inputs)
        memory = np.zeros(300 * 16, np.float32)
        outputs = [memory[16 * i :][:16].reshape(1, 16) for i in reversed(range(300))]
        kernel(inputs["x"], out=outputs)
        outputs[7] = memory[1:17].reshape(1, 16)
        with pytest.raises(tw.Error, match=r"'n299_0' of 'net' overlaps output 'n7_0'"):
            kernel(inputs["x"], out=outputs)


def test_a_split_into_many_and_back():
    b = Builder()
    rows = b("Tile", b.input("x", [1, 16]), [300, 1])
    parts = b("Split", b("Mul", rows, b.random(300, 1)), results=300, num_outputs=300)
    check(b, b("Concat", *reversed(parts), axis=1), target="interp")


@pytest.mark.parametrize(
    "link",
    [
        lambda b, x: b("HardSigmoid", x),
        lambda b, x: b("Cast", b("Neg", b("Cast", x, to=10)), to=1),
        lambda b, x: b("Slice", b("Pad", x, [0, 1, 0, 0]), [1], [17], [1]),
        lambda b, x: b("Gather", x, np.arange(16)[::-1].copy(), axis=1),
        lambda b, x: b("Slice", b("Concat", x, x, axis=1), [3], [19], [1]),
    ],
    ids=["maps", "casts", "views", "gathers", "rolls"],
)
def test_a_long_chain(link):
    b = Builder()
    x = b.input("x", [1, 16])
    for _ in range(300):
        x = link(b, x)
    check(b, x)
