"""Every layout and every join gives a model's results, and a search's choices are found again."""

import json
import random
import re

import numpy as np
import onnx
import pytest
from model_builder import Builder, assert_agrees, image, sentences, text_model, vision_model

import tilewright as tw


def inverted_residuals(batch=1):
    """With a gate from the channels' means, a stride, and a pool that leaves the region."""
    b = Builder()
    x = b.conv(b.input("x", [batch, 5, 13, 11]), 5, 16, 3)
    wide = b("HardSwish", b.conv(x, 16, 96, 1))
    wide = b("Relu", b.conv(wide, 96, 96, 5, group=96))
    gate = b("Sigmoid", b.conv(b.conv(b("GlobalAveragePool", wide), 96, 8, 1), 8, 96, 1))
    x = b("Add", b.conv(b("Mul", wide, gate), 96, 16, 1), x)
    wide = b.conv(b("Relu", b.conv(x, 16, 96, 1)), 96, 96, 3, stride=2, group=96)
    pooled = b("MaxPool", wide, kernel_shape=[2, 2])
    return b.model(b.conv(pooled, 96, 24, 3), x)


def pictures(batch=1):
    return {"x": Builder(2).random(batch, 5, 13, 11)}


def decisions_of(compiled):
    """From each label to its value and its options."""
    lines = re.findall(r"^(\w+ \w+) = (\d+) of (\[.*?\])", compiled.source("graph"), re.MULTILINE)
    return {label: (int(value), json.loads(options)) for label, value, options in lines}


@pytest.fixture
def pin(command, database):
    """Stores decisions as a profile from another machine would."""
    target = json.loads(command("doctor", "--json").stdout)["targets"]["cpu"]

    decisions = {}

    def store(more):
        decisions.update(more)
        line = {"format": "tilewright-profile", "version": 1, "name": "any", "sizes": {}}
        line |= {"target": target["identity"], "threads": target["threads"], "kernels": []}
        line |= {"default_us": 1, "best_us": 1, "decisions": decisions}
        file = database.with_name("profile.jsonl")
        file.write_text(json.dumps(line))
        command("db", "import", file)

    return store


def test_every_decision_keeps_the_results(pin):
    rng = random.Random(0)
    changed = set()
    for model, inputs, sizes in [
        (inverted_residuals(), pictures(), {}),
        (inverted_residuals("batch"), pictures(3), {"batch": (1, 4)}),
        (vision_model(), image(), {}),
        (text_model(), sentences(2, 9), {"batch": 2, "length": (1, 12)}),
    ]:
        # The kernels, and so the labels of the joins, follow from the layouts.
        for kinds in [("blocks", "join"), ("join",), ("layout",), ("join",)]:
            pins = {
                label: rng.choice([*options, *(other for other in options if other != value)])
                for label, (value, options) in decisions_of(tw.compile(model, sizes=sizes)).items()
                if label.startswith(kinds)
            }
            pin(pins)
            compiled = tw.compile(model, sizes=sizes)
            assert_agrees(compiled.run(inputs), model, inputs)
            for label, (value, options) in decisions_of(compiled).items():
                assert value == pins.get(label, value)
                changed |= {label.split()[0]} if value != options[0] else set()
    assert changed == {"blocks", "join", "layout"}


def test_joined_layers_are_one_kernel(pin):
    b = Builder()
    model = b.model(b.dense(b.gelu(b.dense(b.input("x", [40, 24]), 24, 96)), 96, 24))
    apart = tw.compile(model)
    assert apart.source("fused").count("kernel fused") == 2
    pin(dict.fromkeys(decisions_of(apart), 1))
    assert tw.compile(model).source("fused").count("kernel fused") == 1


def test_a_join_with_an_empty_result_still_computes_the_other(pin):
    b = Builder()
    product = b.dense(b.input("x", [8, 16]), 16, 16)
    model = b.model(b("Neg", b("Slice", product, [0], [0])), b.dense(product, 16, 16))
    pin(dict.fromkeys(decisions_of(tw.compile(model)), 1))
    inputs = {"x": b.random(8, 16)}
    assert_agrees(tw.compile(model).run(inputs), model, inputs)


def test_other_models_and_other_levels_have_decisions_of_their_own():
    def layers(count, **options):
        b = Builder(count)
        x = b.input("x", [8, 16])
        for _ in range(count):
            x = b("Relu", b.dense(x, 16, 16))
        return set(decisions_of(tw.compile(b.model(x), **options)))

    assert len(layers(3)) == 1
    assert not layers(3) & (layers(4) | layers(3, strict=True))


def test_a_value_that_is_no_option_is_passed_over(pin):
    before = decisions_of(tw.compile(inverted_residuals()))
    pin(dict.fromkeys(before, 7))
    assert decisions_of(tw.compile(inverted_residuals())) == before


def test_only_depthwise_convolutions_get_blocks_by_default():
    compiled = tw.compile(inverted_residuals(), target="cpu:x86-64-v3")
    blocks = [own for label, own in decisions_of(compiled).items() if label.startswith("blocks")]
    assert blocks == [(24, [24, 16, 0]), (0, [0, 24, 16])]
    assert "y: f32[4, 13, 11, 24]" in compiled.source("fused")


def test_a_search_stores_its_decisions_and_they_travel(command, database):
    model, inputs = inverted_residuals(), pictures()
    onnx.save(model, "net.onnx")
    tuned = tw.compile("net.onnx", trials=30, seed=0)
    assert tuned.tuning.trials <= 30
    assert_agrees(tuned.run(inputs), model, inputs)
    lines = command("db", "export").stdout
    profile = next(own for own in map(json.loads, lines.splitlines()) if "kernels" in own)
    assert profile["decisions"]
    assert all(decisions_of(tuned)[label][0] == own for label, own in profile["decisions"].items())
    elsewhere = database.with_name("elsewhere.db")
    database.with_name("all.jsonl").write_text(lines)
    command("db", "import", database.with_name("all.jsonl"), "--db", elsewhere)
    for again in (tw.compile("net.onnx"), tw.compile("net.onnx", db=elsewhere)):
        assert again.source("graph") == tuned.source("graph")
        assert again.source("schedule") == tuned.source("schedule")
    command("db", "prune", "--kernel", "net")
    assert "decisions" not in command("db", "export").stdout


def test_bytes_pass_between_quantized_layers():
    b = Builder()
    x = b.input("x", [20, 32])

    def layer():
        rounded = b("QuantizeLinear", b.dense(x, 32, 32), 0.03, np.uint8(120))
        return b("DequantizeLinear", rounded, 0.03, np.uint8(120))

    model = b.model(b("Add", layer(), layer()))
    compiled = tw.compile(model)
    assert re.findall(r"\(y: (\w+)", compiled.source("fused")) == ["u8", "f32"]
    inputs = {"x": b.random(20, 32)}
    assert_agrees(compiled.run(inputs), model, inputs, tolerance=0.01)
