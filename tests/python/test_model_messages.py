"""What is said of a model is said in its own names, and once."""

import re

import numpy as np
import pytest
from model_builder import Builder
from onnx import helper

import tilewright as tw

GENERATED = re.compile(r"\bfused|\b[sxkS]\d+\b|\bi[0-7]\b|\n.*\^")


def message_of(action):
    with pytest.raises(tw.Error) as raised:
        action()
    assert not GENERATED.search(str(raised.value))
    return str(raised.value)


def test_a_missing_operator_is_named_once_with_its_count():
    b = Builder()
    x = b.input("x", [4])
    for _ in range(50):
        x = b("Det", b("Relu", x, slope=2))
    assert message_of(lambda: tw.compile(b.model(b("StringSplit", x)))).splitlines()[1:] == [
        "  Relu: the attribute 'slope' is not supported in opset 21 (50 nodes, such as 'n0')",
        "  Det: the operator is not supported (50 nodes, such as 'n1')",
        "  StringSplit: the operator is not supported (1 node: 'n100')",
    ]


def test_what_a_refused_loop_holds_is_listed_too():
    b = Builder()
    body = helper.make_graph([helper.make_node("Det", ["x"], ["inner"])], "body", [], [])
    model = b.model(b("SequenceMap", b.input("x", [4]), body=body))
    assert "Det: the operator is not supported (1 node: 'inner')" in message_of(
        lambda: tw.compile(model)
    )


def test_axes_from_data_are_refused():
    b = Builder()
    x = b.input("x", [100, 2])
    axes = b("ArgMax", b("ReduceMax", x, [0], keepdims=0))
    assert "ReduceSum: axes, steps or scales that depend on the data of 'x'" in message_of(
        lambda: tw.compile(b.model(b("ReduceSum", x, axes)))
    )


def embeddings():
    b = Builder()
    words = b("Gather", b.random(50, 4), b.input("ids", ["length"], np.int64))
    kinds = b("Gather", b.input("table", ["kinds", 4]), b.input("types", ["length"], np.int64))
    return b.model(b("Relu", b("Add", words, kinds)))


@pytest.fixture(params=["cpu", "interp", "export", "opencl"])
def embed(request, tmp_path):
    kind = request.getfixturevalue("opencl") if request.param == "opencl" else request.param
    sizes = {"length": (1, 8), "kinds": (2, 3)}
    compiled = tw.compile(embeddings(), sizes=sizes, target="cpu" if kind == "export" else kind)
    if kind == "export":
        compiled.export(tmp_path / "libnet.so")
        compiled = tw.load(tmp_path / "libnet.so")
    return lambda ids, types: compiled(np.array(ids), np.ones((2, 4), np.float32), np.array(types))


def test_a_failed_index_names_its_node_and_tensors(embed):
    assert message_of(lambda: embed([1, 50], [0, 0])) == (
        "Gather 'n0': an index from the input 'ids' is out of range "
        "for an axis of 'constant0' whose extent is 50"
    )
    assert message_of(lambda: embed([1], [-3])) == (
        "Gather 'n1': an index from the input 'types' is out of range "
        "for an axis of the input 'table' whose extent is kinds"
    )


def test_layers_that_share_a_kernel_keep_their_own_names():
    b = Builder()
    rows = [b("Gather", b.random(5, 4), b.input(name, [2], np.int64)) for name in ("a", "b")]
    compiled = tw.compile(b.model(*rows))
    assert "run 2 times" in compiled.source("fused")
    good, bad = np.array([0, 1]), np.array([0, 5])
    assert "'n0': an index from the input 'a'" in message_of(lambda: compiled(bad, good))
    assert "'n1': an index from the input 'b'" in message_of(lambda: compiled(good, bad))


def test_a_failed_scatter(target):
    b = Builder()
    x, at = b.input("x", [4]), b.input("at", [1], np.int64)
    compiled = tw.compile(b.model(b("ScatterElements", x, at, b.random(1))), target=target)
    message = message_of(lambda: compiled(b.random(4), np.array([4])))
    assert message.startswith("ScatterElements 'n0': an index from the input 'at' is out of range")


def test_an_index_that_fails_while_constants_are_folded():
    b = Builder()
    model = b.model(b("Add", b.input("x", [2]), b("Gather", b.random(3), [0, 7])))
    assert message_of(lambda: tw.compile(model)).startswith(
        "Gather 'n0': an index from 'constant1'"
    )


@pytest.mark.parametrize("sizes", [{"n": 0}, {"n": (0, 4)}])
def test_the_greatest_of_nothing(sizes, target):
    b = Builder()
    model = b.model(b("ArgMax", b("Neg", b.input("x", ["n"]))), dtype=np.int64)
    message = message_of(lambda: tw.compile(model, sizes=sizes, target=target)(b.random(0)))
    assert "ArgMax 'n1'" in message
