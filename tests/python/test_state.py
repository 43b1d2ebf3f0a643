"""A state gives what feeding the outputs back by hand would, and survives what fails."""

import copy
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import gpu_tools
import numpy as np
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator
from ort_reference import assert_close, ort_outputs
from samples import ROOT

import tilewright as tw
from bench.language.random_model import Shape, random_decoder

TINY = Shape(layers=2, width=64, inner=96, heads=4, groups=2, vocabulary=50)
SIZES = {"batch_size": (1, 2), "sequence_length": (1, 8), "past_sequence_length": (0, 20)}
TOKENS = np.random.default_rng(0).integers(0, 50, (2, 24))
PROTO = random_decoder(TINY, bits=4, level=0)


def parse(text):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 24]> net {text}')


@pytest.fixture(scope="module")
def compiled():
    return tw.compile(PROTO, sizes=SIZES, state="auto")


@pytest.fixture(scope="module", params=["compiled", "exported", "device"])
def decoder(request, compiled, tmp_path_factory):
    if request.param == "compiled":
        return compiled
    if request.param == "device":
        return tw.compile(PROTO, sizes=SIZES, state="auto", target=gpu_tools.quickest_device())
    path = tmp_path_factory.mktemp("state") / "libdecoder.so"
    compiled.export(path)
    return tw.load(path)


def empty_caches(batch):
    shape = batch, TINY.groups, 0, TINY.head
    return {port.name: np.zeros(shape, "f4") for port in PROTO.graph.input[2:]}


def all_at_once(tokens):
    inputs = {"input_ids": tokens, "attention_mask": np.ones_like(tokens)}
    return ort_outputs(PROTO, inputs | empty_caches(len(tokens)))[0]


def feed(model, state, tokens):
    mask = np.ones((len(tokens), state.length + tokens.shape[1]), np.int64)
    return model.run({"input_ids": tokens, "attention_mask": mask}, state=state)["logits"]


def test_steps_give_what_one_call_does(decoder):
    assert (decoder.inputs, decoder.outputs) == (("input_ids", "attention_mask"), ("logits",))
    state = decoder.new_state()
    steps = [feed(decoder, state, part) for part in np.split(TOKENS[:, :20], [7, 8, 9, 12], 1)]
    assert state.length == 20
    assert_close(np.concatenate(steps, 1), all_at_once(TOKENS[:, :20]), 1e-5)


def test_no_cache_is_copied(compiled):
    def writes_a_cache(model):
        whole = rf"\(y: f32\[[^]]*S\d \+ S\d, {TINY.head}\]"
        return re.search(whole, model.source("fused")) is not None

    assert writes_a_cache(tw.compile(PROTO, sizes=SIZES, target="interp"))
    assert not writes_a_cache(compiled)


def test_rewind_copy_and_reset(decoder):
    state = decoder.new_state()
    feed(decoder, state, TOKENS[:, :8])
    branch, deep = state.copy(), copy.deepcopy(state)
    state.rewind(3)
    other = np.hstack([TOKENS[:, :3], TOKENS[:, 15:19]])
    assert_close(feed(decoder, state, other[:, 3:]), all_at_once(other)[:, 3:], 1e-5)
    for kept in (branch, deep):
        assert_close(feed(decoder, kept, TOKENS[:, 8:9]), all_at_once(TOKENS[:, :9])[:, 8:], 1e-5)
    state.reset()
    assert_close(feed(decoder, state, TOKENS[:1, :2]), all_at_once(TOKENS[:1, :2]), 1e-5)


def test_what_is_refused_changes_nothing(decoder):
    state = decoder.new_state()
    feed(decoder, state, TOKENS[:, :8])
    feed(decoder, state, TOKENS[:, 8:16])
    other = parse("(float[1] h) => (y, h_out) {h_out = Neg(h)  y = Abs(h)}")
    stranger = tw.compile(other, state="auto")
    one, mask = TOKENS[:, 16:17], np.ones((2, 17), np.int64)
    for message, call in [
        ("room for a length of 20", lambda: feed(decoder, state, TOKENS[:, 16:21])),
        ("a length of 17, since it has 16", lambda: state.rewind(17)),
        ("a length of -1", lambda: state.rewind(-1)),
        ("must be an integer", lambda: state.rewind(1.5)),
        (
            "axis 0 of the state .* is 2, but the call needs 1",
            lambda: feed(decoder, state, one[:1]),
        ),
        ("out of range", lambda: feed(decoder, state, one + 50)),
        ("total_sequence_length == ", lambda: decoder(one, mask[:, 1:], state=state)),
        # The first row is written over a valid position before the second fails.
        ("out of range", lambda: decoder(one, mask * [[0], [2]], state=state)),
        ("another model", lambda: decoder(one, mask, state=stranger.new_state())),
        ("keeps a state", lambda: decoder(one, mask)),
        ("new_state", lambda: decoder(one, mask, state={})),
    ]:
        with pytest.raises(tw.Error, match=message):
            call()
        assert state.length == 16
    assert_close(feed(decoder, state, one), all_at_once(TOKENS[:, :17])[:, 16:], 1e-5)


def test_sequences_may_be_padded_on_the_right(decoder):
    state, mask = decoder.new_state(), np.array([[1, 1, 1, 0, 0, 1], [1] * 6])
    decoder(TOKENS[:, :5], mask[:, :5], state=state)
    logits = decoder(TOKENS[:, 5:6], mask, state=state)
    assert_close(logits[:1], all_at_once(TOKENS[:1, [0, 1, 2, 5]])[:, 3:], 1e-5)


def test_threads_run_their_own_states(decoder):
    def generate(row):
        state, tokens = decoder.new_state(), TOKENS[row % 2, None]
        return [feed(decoder, state, tokens[:, at, None]) for at in range(20)][-1]

    with ThreadPoolExecutor(4) as pool:
        lasts = list(pool.map(generate, range(8)))
    assert_close(
        np.concatenate(lasts), np.tile(all_at_once(TOKENS[:, :20])[:, -1:], (4, 1, 1)), 1e-5
    )


def test_without_a_state_the_file_takes_its_past():
    model = tw.compile(PROTO)
    inputs = {"input_ids": TOKENS[:, :4], "attention_mask": np.ones((2, 4), np.int64)}
    inputs |= empty_caches(2)
    for actual, right in zip(model.run(inputs).values(), ort_outputs(PROTO, inputs), strict=True):
        assert_close(actual, right, 1e-5)
    with pytest.raises(tw.Error, match="keeps no state"):
        model.new_state()


def test_the_c_example_generates(command, tmp_path):
    onnx.save(PROTO, "tiny.onnx")
    sizes = ["batch_size=1", "sequence_length=1..4", "past_sequence_length=0..9"]
    flags = [word for size in sizes for word in ("--size", size)]
    command(
        "build",
        "tiny.onnx",
        *flags,
        "--state",
        "auto",
        "--outputs",
        "logits=0,-1",
        "-o",
        "libdecoder.so",
    )
    link = ["-I.", "-L.", f"-Wl,-rpath,{tmp_path}", "-ldecoder"]
    source = ROOT / "examples/generate.c"
    subprocess.run(["cc", "-Wall", "-Werror", source, "-o", "generate", *link], check=True)
    tokens = [7, 3, *map(int, subprocess.check_output(["./generate", "6", "7", "3"]).split())]
    assert all_at_once(np.array([tokens]))[0, 1:-1].argmax(1).tolist() == tokens[2:]


def test_a_model_with_a_state_is_tuned():
    sizes = SIZES | {"batch_size": 1, "sequence_length": 1}
    model = tw.compile(PROTO, sizes=sizes, state="auto", trials=9)
    assert model.tuning.trials > 0
    assert_close(feed(model, model.new_state(), TOKENS[:1, :1]), all_at_once(TOKENS[:1, :1]), 1e-5)


# Each has the state "past", and fails after all its writes if "pick" is out of range.
PORTS = "(float[1, new, 2] x, int64[1] at, int64 pick, float[1, {}, 2] past) => (y, present)"
READ = "all = ReduceSum<keepdims = 0>(present, axes)  y = Gather<axis = 1>(all, pick)"
KINDS = {
    "appended": ("length", "present = Concat<axis = 1>(past, x)", True),
    "appended, and read before": (
        "length",
        "old = ReduceSum(past, axes)  sum = Add(x, old)  present = Concat<axis = 1>(past, sum)",
        True,
    ),
    "prepended": ("length", "present = Concat<axis = 1>(x, past)", False),
    "scattered": (9, "present = TensorScatter<axis = 1>(past, x, at)", False),
    "in a ring": (3, 'present = TensorScatter<axis = 1, mode = "circular">(past, x, at)', False),
    "recurrent": (1, "s = ReduceSum(x, axes)  t = Add(past, s)  present = Tanh(t)", False),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_state_follows_the_model(kind):
    extent, nodes, rewinds = KINDS[kind]
    proto = parse(f"{PORTS.format(extent)} <int64[1] axes = {{1}}> {{{nodes}  {READ}}}")
    sizes = {"new": (1, 2)} | ({"length": (0, 9)} if extent == "length" else {})
    model, reference = tw.compile(proto, sizes=sizes, state="auto"), ReferenceEvaluator(proto)
    state, past = model.new_state(), np.zeros((1, 0 if extent == "length" else extent, 2), "f4")
    rng = np.random.default_rng(0)
    for at in (0, 2, 1, 5):
        inputs = {"x": rng.random((1, 1 + at % 2, 2), "f4"), "at": np.array([at])}
        with pytest.raises(tw.Error, match="out of range"):
            model(inputs["x"] + 5, np.array([0]), 2, state=state)
        state = state.copy()
        y, past = reference.run(None, inputs | {"pick": np.array(1), "past": past})
        assert_close(model(*inputs.values(), 1, state=state), y, 1e-6)
    assert state.length == (6 if extent == "length" else 0)
    if not rewinds:
        with pytest.raises(tw.Error, match="do not just append to 'past'"):
            state.rewind(0)


@pytest.mark.parametrize("outputs", ["y, q, g", "y, g, q"])
def test_a_failed_call_restores_a_tensor_whose_index_is_a_state_too(outputs):
    proto = parse(f"""(float[2, 1, 1] x, int64[1] at, int64 pick, int64[2] p, float[2, 6, 1] h)
        => ({outputs}) <int64[1] first = {{0}}> {{
        q = ScatterElements(p, first, at)  g = TensorScatter<axis = 1>(h, x, q)
        row = Gather(g, pick)  y = Add(g, row)
    }}""")
    model, x = tw.compile(proto, state={"p": "q", "h": "g"}), np.ones((2, 1, 1), "f4")
    state = model.new_state()
    model(x, np.array([1]), 0, state=state)
    untouched = state.copy()
    with pytest.raises(tw.Error, match="out of range"):
        model(50 * x, np.array([4]), 9, state=state)
    results = [model(3 * x, np.array([2]), 0, state=own) for own in (state, untouched)]
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("length", "change"),
    [("old", "Concat<axis = 1>(past, k)"), (4, "TensorScatter<axis = 1>(past, k, at)")],
)
def test_a_cache_in_half_precision(length, change):
    proto = parse(f"""(float16[1, 1, 2] x, int64[1] at, float16[1, {length}, 2] past)
        => (y, present) {{ k = Mul(x, x)  present = {change}  y = Neg(present) }}""")
    model = tw.compile(proto, sizes={"old": (0, 9)} if length == "old" else {}, state="auto")
    state, rows = model.new_state(), np.random.default_rng(0).random((1, 4, 2)).astype("f2")
    for at in range(4):
        y = model(rows[:, at : at + 1], np.array([at]), state=state)
    np.testing.assert_array_equal(y, -rows * rows, strict=True)


def test_names_alone_make_no_state_of_what_cannot_be_one():
    with pytest.raises(tw.Error, match="all outputs of 'net' would be state"):
        tw.compile(parse("(float[2] a_in) => (a_out) {a_out = Neg(a_in)}"), state="auto")
    passing = parse("(float[2] past) => (y, present) {present = Identity(past)  y = Neg(past)}")
    with pytest.raises(tw.Error, match="'present' is the input 'past' unchanged"):
        tw.compile(passing, state="auto")


def test_a_streaming_lstm_starts_from_zeros():
    proto = parse("""(float[n, 1, 1] x, float[1, 1, 1] h0, float[1, 1, 1] c0) => (y, hn, cn)
        <float[1, 4, 1] w = {1, -2, 3, 1}>
        { y, hn, cn = LSTM<hidden_size = 1>(x, w, w, , , h0, c0) }""")
    model, x = tw.compile(proto, sizes={"n": (1, 4)}, state="auto"), np.ones((4, 1, 1), "f4")
    state, zeros = model.new_state(), np.zeros((1, 1, 1), "f4")
    whole = ReferenceEvaluator(proto).run(None, {"x": x, "h0": zeros, "c0": zeros})[0]
    for _ in range(2):
        steps = [model(part, state=state) for part in (x[:3], x[3:])]
        assert_close(np.concatenate(steps), whole, 1e-6)
        state.reset()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state": "auto"}, r"found no state in 'net'.* tried past_key_values\* with present\*"),
        ({"state": {"nope": "c"}}, "no input named 'nope'; it has a, b"),
        ({"state": {"a": "c", "b": "c"}}, "'c' feeds two inputs"),
        ({"state": {"a": "d"}}, r"'d' cannot feed the input 'a': it is i64\[1\]"),
        ({"state": {"a": "c"}, "sizes": {"n": 3}}, "needs a range from 0"),
        ({"state": {"a": "c"}, "sizes": {}}, "a state needs every size"),
        ({"state": {"a": "c"}, "outputs": ["c"]}, "kept in the state"),
        ({"state": {"a": "c"}, "target": "interp"}, "interpreter cannot keep"),
        ({"state": "yes"}, 'must be "auto" or a mapping'),
    ],
)
def test_pairs_that_make_no_state_are_refused(options, message):
    proto = parse("(float[n] a, float[1] b) => (c, d) {c = Concat<axis = 0>(a, b)  d = Shape(a)}")
    with pytest.raises(tw.Error, match=message):
        tw.compile(proto, **{"sizes": {"n": (0, 9)}, **options})
