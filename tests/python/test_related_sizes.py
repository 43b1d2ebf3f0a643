"""Sizes that a model's own shapes relate, and shape arithmetic over ranges."""

import itertools
import json
import random

import numpy as np
import onnx
import pytest
from model_builder import Builder, assert_agrees
from samples import ROOT

import tilewright as tw

DATA = ROOT / "tests/data/onnx"
END = np.iinfo(np.int64).max


def inputs_of(model, **sizes):
    rng = np.random.default_rng(0)
    return {
        port.name: rng.standard_normal(
            [axis.dim_value or sizes[axis.dim_param] for axis in port.type.tensor_type.shape.dim]
        ).astype(np.float32)
        for port in model.graph.input
    }


def check(compiled, model, **sizes):
    inputs = inputs_of(model, **sizes)
    assert_agrees(compiled.run(inputs), model, inputs)


def extent(b, x, axis):
    return b("Gather", b("Shape", x), [axis])


@pytest.mark.parametrize(
    ("name", "points"),
    [
        ("each_input_names_its_own_batch", [{"unk__6": n, "unk__7": n} for n in range(1, 9)]),
        ("mask_length_is_past_plus_one", [{"p": n, "s": 1, "p + 1": n + 1} for n in range(16)]),
        ("windows_after_padding_to_multiple", [{"n": n} for n in range(1, 41)]),
        ("shape_division_of_negative", [{"n": n} for n in range(2, 21)]),
    ],
)
def test_a_known_trap_over_its_ranges(name, points, target):
    model = onnx.load(DATA / f"{name}.onnx")
    compiled = tw.compile(model, sizes=json.loads(model.metadata_props[0].value), target=target)
    for sizes in points:
        check(compiled, model, **sizes)


def decoder(cuts_mask=False):
    """One layer of attention with a past. Some exporters cut the mask to the keys' length."""
    b = Builder()
    x = b.input("x", ["batch", "new", 8])
    keys = b("Concat", b.input("past", ["rows", "past", 8]), x, axis=1)
    mask = b("Unsqueeze", b.input("mask", ["batch", "total"]), [1])
    if cuts_mask:
        mask = b("Slice", mask, [0], extent(b, keys, 1), [2])
    scores = b("Add", b("MatMul", x, b("Transpose", keys, perm=[0, 2, 1])), mask)
    return b.model(b("MatMul", b("Softmax", scores), keys), keys)


def step(past, new, batch=2):
    return {"batch": batch, "rows": batch, "past": past, "new": new, "total": past + new}


RANGES = {"batch": 2, "new": (1, 5), "past": (0, 9)}
UNMET = r"Add 'n\d' needs total == (past \+ new|new \+ past), but the call has .*total = 6"


@pytest.mark.parametrize("cuts_mask", [False, True])
@pytest.mark.parametrize(
    "sizes",
    [
        RANGES,
        {**RANGES, "total": (1, 14), "rows": (1, 3)},
        {"batch": (1, 3), "new": (1, 5), "total": (1, 14)},
        {"new": (1, 5), "past": (0, 9)},
        {},
    ],
)
def test_the_total_is_the_past_and_the_new(sizes, cuts_mask):
    compiled = tw.compile(decoder(cuts_mask), sizes=sizes, target="interp")
    for past, new in itertools.product((0, 1, 9), (1, 2, 5)):
        check(compiled, decoder(cuts_mask), **step(past, new))
    with pytest.raises(tw.Error, match=r"Add 'n\d'.* the call has .*total = 6"):
        compiled.run(inputs_of(decoder(), **{**step(4, 3), "total": 6}))


@pytest.mark.parametrize("sizes", [RANGES, {**RANGES, "total": (1, 20)}])
def test_a_mask_that_is_cut_may_be_longer(sizes):
    compiled = tw.compile(decoder(True), sizes=sizes)
    for total in (7, 8, 20):
        check(compiled, decoder(True), **{**step(4, 3), "total": total})


def test_a_size_that_is_determined_is_compiled_for_at_once(cache):
    compiled = tw.compile(decoder(), sizes=RANGES)
    before = sorted(cache.rglob("*"))
    assert before
    for past, new in ((0, 5), (5, 1), (9, 4)):
        check(compiled, decoder(), **step(past, new))
    assert sorted(cache.rglob("*")) == before


def test_related_sizes_run_on_a_gpu(gpu):
    compiled = tw.compile(decoder(), sizes={**RANGES, "new": 1}, target=gpu)
    for past in (0, 7):
        check(compiled, decoder(), **step(past, 1))


def test_an_export_checks_the_relation(tmp_path):
    tw.compile(decoder(), sizes=RANGES).export(tmp_path / "libdecoder.so")
    assert "needs total == " in (tmp_path / "decoder.h").read_text()
    loaded = tw.load(tmp_path / "libdecoder.so")
    for past, new in ((0, 1), (9, 5), (3, 2)):
        check(loaded, decoder(), **step(past, new))
    with pytest.raises(tw.Error, match=UNMET):
        loaded.run(inputs_of(decoder(), **{**step(4, 3), "total": 6}))


def test_every_command_takes_related_sizes(command):
    onnx.save(decoder(), "net.onnx")
    np.savez("good.npz", **inputs_of(decoder(), **step(4, 1)))
    np.savez("bad.npz", **inputs_of(decoder(), **{**step(3, 1), "total": 6}))
    sizes = ["net.onnx", "--size", "batch=2", "--size", "new=1", "--size", "past=0..9"]

    # The sample's total must not pin the past.
    command("build", *sizes, "--in", "good.npz", "-o", "libnet.so")
    check(tw.load("libnet.so"), decoder(), **step(9, 1))
    assert "total = 6 from axis 1" in command("run", *sizes, "--in", "bad.npz", status=1).stderr
    bench = ["bench", *sizes, "--time", "1ms", "--json"]
    assert json.loads(command(*bench).stdout)["timed_at"]["total"] == 10
    short = json.loads(command(*bench, "--size", "total=1..6").stdout)["timed_at"]
    assert short == {"past": 5, "rows": 2, "total": 6}
    assert "trials in" in command("tune", *sizes, "--trials", 2).stdout


def sum_of_two():
    b = Builder()
    return b.model(b("Add", b.input("a", ["n", 4]), b.input("b", ["m", 4])))


def test_a_size_with_no_range_may_still_stretch(tmp_path):
    compiled = tw.compile(sum_of_two(), sizes={"n": (1, 8)})
    for n, m in ((3, 3), (3, 1), (5, 1), (1, 1)):
        check(compiled, sum_of_two(), n=n, m=m)
    with pytest.raises(tw.Error, match="Add 'n0' needs m == n, but the call has"):
        compiled.run(inputs_of(sum_of_two(), n=3, m=2))

    sample = inputs_of(sum_of_two(), n=1, m=1)
    tw.compile(sum_of_two(), sizes={"n": (1, 8)}, inputs=sample).export(tmp_path / "libnet.so")
    check(tw.load(tmp_path / "libnet.so"), sum_of_two(), n=6, m=1)


def test_ranges_that_cannot_meet_are_refused():
    with pytest.raises(tw.Error, match=r"Add 'n0': the shapes \[n, 4\] and \[m, 4\] do not"):
        tw.compile(sum_of_two(), sizes={"n": (2, 4), "m": (5, 8)})
    compiled = tw.compile(sum_of_two(), sizes={"n": (1, 4), "m": (5, 8)}, target="interp")
    check(compiled, sum_of_two(), n=1, m=6)


def test_a_width_that_only_the_weights_state(tmp_path):
    b = Builder()
    model = b.model(b.dense(b.input("x", ["rows", "width"]), 6, 3))
    tw.compile(model, sizes={"rows": 2}).export(tmp_path / "libnet.so")
    check(tw.load(tmp_path / "libnet.so"), model, rows=2, width=6)
    with pytest.raises(tw.Error, match="but rows is missing"):
        tw.compile(model).export(tmp_path / "libnet.so")


def test_a_side_that_is_halved_and_doubled_must_be_a_multiple(target):
    b = Builder()
    levels = [b.input("x", [1, 2, "side"])]
    for _ in range(3):
        levels.append(b("MaxPool", levels[-1], kernel_shape=[2], strides=[2]))
    y = levels.pop()
    for skip in reversed(levels):
        y = b("Concat", b("Tile", y, [1, 1, 2]), skip, axis=1)
    model = b.model(y)
    compiled = tw.compile(
        model, sizes={"side": (5, 100_000 if target == "cpu" else 70)}, target=target
    )
    for side in (8, 16, 64):
        check(compiled, model, side=side)
    for side in (9, 12):
        with pytest.raises(tw.Error, match=f"needs side % 8 == 0, but the call has side = {side}"):
            compiled.run(inputs_of(model, side=side))


def test_a_table_of_positions_limits_the_sum_of_two_sizes(target):
    b = Builder()
    x, past = b.input("x", ["new", 4]), b.input("past", ["past", 4])
    start = extent(b, past, 0)
    rows = b("Slice", b.random(10, 4), start, b("Add", start, extent(b, x, 0)))
    model = b.model(b("Concat", x, rows, axis=1))
    compiled = tw.compile(model, sizes={"new": (1, 8), "past": (0, 9)}, target=target)
    for past, new in itertools.product(range(10), range(1, 9)):
        if past + new <= 10:
            check(compiled, model, past=past, new=new)
            continue
        with pytest.raises(tw.Error, match=f"Concat 'n\\d+' needs .*past = {past}"):
            compiled.run(inputs_of(model, past=past, new=new))


def test_tokens_are_rows_times_columns(target):
    b = Builder()
    image = b("Reshape", b.input("image", ["h", "w", 3]), [-1, 3])
    model = b.model(b("Concat", image, b.input("tokens", ["count", 2]), axis=1))
    compiled = tw.compile(model, sizes={"h": (1, 4), "w": (2, 5)}, target=target)
    for h, w in itertools.product((1, 4), (2, 3, 5)):
        check(compiled, model, h=h, w=w, count=h * w)


def test_a_relation_with_no_solved_form_is_checked(target):
    b = Builder()
    flat = [b("Reshape", b.input(x, [f"{x}0", f"{x}1"]), [-1, 1]) for x in "ab"]
    model = b.model(b("Concat", *flat, axis=1))
    compiled = tw.compile(
        model, sizes=dict.fromkeys(("a0", "a1", "b0", "b1"), (1, 6)), target=target
    )
    check(compiled, model, a0=2, a1=6, b0=3, b1=4)
    with pytest.raises(tw.Error, match=r"Concat 'n2' needs .* but the call has .*b1 = 5"):
        compiled.run(inputs_of(model, a0=2, a1=6, b0=3, b1=5))


def test_a_square_less_its_side_is_an_extent(target):
    b = Builder()
    x = b.input("x", ["n", "n"])
    n = extent(b, x, 0)
    less = b("Sub", n, [1])
    padded = b("Pad", x, b("Concat", [0, 0, 0], less, axis=0))
    model = b.model(b("Reshape", padded, b("Add", b("Mul", n, n), b("Mul", n, less))))
    compiled = tw.compile(model, sizes={"n": (6, 400)}, target=target)
    for n in (6, 9, 50):
        check(compiled, model, n=n)


PADDINGS = {
    "remainder": lambda b, n: b("Mod", b("Neg", n), [4]),
    "whole": lambda b, n: b("Sub", [4], b("Mod", n, [4])),
    "quotient": lambda b, n: b("Sub", b("Mul", b("Div", b("Add", n, [3]), [4]), [4]), n),
    "ceiling": lambda b, n: b(
        "Sub", b("Cast", b("Mul", b("Ceil", b("Div", b("Cast", n, to=1), 4.0)), 4.0), to=7), n
    ),
    "choice": lambda b, n: b(
        "Where", b("Equal", b("Mod", n, [4]), [0]), [0], b("Sub", [4], b("Mod", n, [4]))
    ),
}


@pytest.mark.parametrize("padding", PADDINGS)
def test_windows_of_an_image_that_is_padded_to_fit(padding):
    b = Builder()
    x = b.input("x", ["batch", "h", "w"])
    pads = [PADDINGS[padding](b, extent(b, x, axis)) for axis in (1, 2)]
    padded = b("Pad", x, b("Concat", [0, 0, 0, 0], *pads, axis=0))
    rows, columns = (b("Div", extent(b, padded, axis), [4]) for axis in (1, 2))
    tiles = b("Reshape", padded, b("Concat", [-1], rows, [4], columns, [4], axis=0))
    windows = b("Reshape", b("Transpose", tiles, perm=[0, 1, 3, 2, 4]), [-1, 16])
    tiles = b("Reshape", b("Softmax", windows), b("Concat", [-1], rows, columns, [4, 4], axis=0))
    whole = b("Reshape", b("Transpose", tiles, perm=[0, 1, 3, 2, 4]), b("Shape", padded))
    model = b.model(b("Add", x, b("Slice", whole, [0, 0, 0], b("Shape", x))))
    sizes = {"batch": (1, 2), "h": (1, 300), "w": (1, 300)}
    compiled = tw.compile(model, sizes=sizes, target="interp")
    for batch, h, w in ((1, 1, 1), (2, 4, 8), (2, 5, 3), (1, 10, 7)):
        check(compiled, model, batch=batch, h=h, w=w)


def draw_extent(b, rng, sizes, depth):
    if depth == 0:
        return rng.choice(sizes)
    a = draw_extent(b, rng, sizes, depth - 1)
    other = draw_extent(b, rng, sizes, rng.randrange(depth)) if rng.random() < 0.5 else None
    other = other or [rng.randint(-6, 6)]
    divisor = [rng.choice([2, 3, 4, -2, -3])]
    match rng.randrange(7):
        case 0:
            return b("Div", b("Sub", other, a), divisor)
        case 1:
            return b("Mod", b("Sub", a, other), divisor, fmod=rng.randrange(2))
        case 2:
            test = b(rng.choice(["Less", "Equal", "GreaterOrEqual"]), a, other)
            return b("Where", test, a, rng.choice(sizes))
        case 3:
            half = b("Div", b("Cast", b("Sub", a, other), to=1), 2.0)
            return b("Cast", b(rng.choice(["Floor", "Ceil", "Identity"]), half), to=7)
        case 4:
            return b(rng.choice(["Neg", "Abs"]), b("Sub", a, other))
        case _:
            return b(rng.choice(["Add", "Sub", "Mul", "Min", "Max"]), a, other)


@pytest.mark.parametrize("seed", range(40))
def test_random_shape_arithmetic(seed):
    b, rng = Builder(), random.Random(seed)
    x = b.input("x", ["n", "m"])
    sizes = [extent(b, x, 0), extent(b, x, 1)]
    start, end = (draw_extent(b, rng, sizes, 2) for _ in range(2))
    model = b.model(b("Slice", x, start, [END], [0]), b("Slice", x, [0], end, [1]))
    compiled = tw.compile(model, sizes={"n": (1, 9), "m": (1, 6)}, target="interp")
    for n, m in itertools.product(range(1, 10), range(1, 7)):
        check(compiled, model, n=n, m=m)


@pytest.mark.parametrize("word", ["None", "?", "", "-1", "unk", "<unknown>", "Dynamic", "*"])
def test_a_word_for_unknown_relates_no_axes(word):
    b = Builder()
    model = b.model(b("Transpose", b.input("x", [word, word])))
    x = b.random(2, 5)
    choices = [{}, {"x.0": 2, "x.1": (1, 8)}] + ([{word: (1, 8)}] if word else [])
    for sizes in choices:
        np.testing.assert_array_equal(tw.compile(model, sizes=sizes, target="interp")(x), x.T)


def test_a_name_does_relate_them():
    b = Builder()
    compiled = tw.compile(b.model(b("Transpose", b.input("x", ["unk__1", "unk__1"]))))
    with pytest.raises(tw.Error, match="axis 1 must be unk__1 = 2"):
        compiled(b.random(2, 5))


def test_more_names_for_one_batch_than_a_kernel_has_sizes():
    b = Builder()
    model = b.model(b("Sum", *(b.input(f"x{i}", [f"n{i}", 2]) for i in range(100))))
    names = [f"n{i}" for i in range(100)]
    compiled = tw.compile(model, sizes=dict.fromkeys(names, (1, 4)), target="interp")
    check(compiled, model, **dict.fromkeys(names, 3))


def scaled_slice(scale, rounding):
    b = Builder()
    length = b("Cast", b("Shape", b.input("x", ["n"])), to=onnx.TensorProto.FLOAT)
    kept = b("Cast", b(rounding, b("Mul", length, scale)), to=onnx.TensorProto.INT64)
    return b.model(b("Slice", "x", [0], kept))


@pytest.mark.parametrize("scale", [0.7, 0.1, 0.6])
def test_an_extent_that_is_scaled_by_a_decimal(scale):
    compiled = tw.compile(scaled_slice(scale, "Floor"), sizes={"n": (10, 200)})
    for n in (10, 19, 25, 90, 170, 200):
        assert compiled(np.ones(n, np.float32)).size == int(np.float32(n) * np.float32(scale))


def test_a_rounding_that_no_fraction_repeats_is_refused():
    """As floats, 25 * 0.6 is a little over 15."""
    with pytest.raises(tw.Error, match=r"'ceil'.*no exact form"):
        tw.compile(scaled_slice(0.6, "Ceil"), sizes={"n": (10, 200)})
