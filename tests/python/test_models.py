"""ONNX models through `compile` and the command."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from model_builder import Builder, assert_agrees, image, sentences, text_model, vision_model

import tilewright as tw


@pytest.fixture(scope="module")
def ranged():
    return tw.compile(text_model(), sizes={"batch": 1, "length": (1, 40)})


def small_model():
    b = Builder()
    x = b("Relu", b.dense(b.input("x", ["rows", 64]), 64, 64))
    return b.model(b("Softmax", b("Relu", b.dense(x, 64, 64))))


def reshaping_model():
    b = Builder()
    return b.model(b("Reshape", b("Neg", b.input("x", [2, 6])), b.input("shape", [2], np.int64)))


@pytest.mark.parametrize("external", [False, True])
def test_a_file_compiles_and_runs(tmp_path, external):
    onnx.save(vision_model(), tmp_path / "net.onnx", save_as_external_data=external)
    compiled = tw.compile(str(tmp_path / "net.onnx"))
    assert (compiled.name, compiled.inputs) == ("net", ("image",))
    assert_agrees(compiled.run(image()), vision_model(), image())


def test_one_artifact_serves_a_range(ranged):
    for length in (1, 2, 7, 8, 9, 23, 40):
        assert_agrees(ranged.run(sentences(1, length)), text_model(), sentences(1, length))
    with pytest.raises(tw.Error, match=r"length.* is 41 .*from 1 to 40"):
        ranged.run(sentences(1, 41))


def test_several_sizes_have_ranges_at_once():
    compiled = tw.compile(text_model(), sizes={"batch": (1, 3), "length": (1, 9)})
    for batch, length in ((1, 1), (3, 9), (2, 5)):
        inputs = sentences(batch, length)
        assert_agrees(compiled.run(inputs), text_model(), inputs)


def test_open_sizes_compile_on_demand():
    compiled = tw.compile(small_model())
    for rows in (3, 0, 5, 3):
        inputs = {"x": Builder(rows).random(rows, 64)}
        assert_agrees(compiled.run(inputs), small_model(), inputs)
    with pytest.raises(tw.Error, match="exporting needs every size of 'net', but rows is missing"):
        compiled.export("libnet.so")


def test_an_input_may_give_a_shape(tmp_path):
    x = Builder().random(2, 6)
    compiled = tw.compile(reshaping_model())
    for shape in ([3, 4], [-1, 1], [3, 4]):
        np.testing.assert_array_equal(compiled(x, np.array(shape)), -x.reshape(shape), strict=True)
    with pytest.raises(tw.Error, match="Reshape"):
        compiled(x, np.array([5, 5]))
    compiled.export(tmp_path / "libnet.so")
    assert tw.load(tmp_path / "libnet.so")(x, np.array([12, -1])).shape == (12, 1)
    fixed = tw.compile(reshaping_model(), constants={"shape": np.array([4, 3])})
    assert fixed(x).shape == (4, 3)


def test_an_input_that_gives_axes_specialises_the_call(tmp_path):
    b = Builder()
    total = b("ReduceSum", b.input("x", [2, 6]), b.input("axes", [1], np.int64), keepdims=0)
    compiled, x = tw.compile(b.model(total)), np.ones((2, 6), np.float32)
    for axis in 0, 1, 0:
        np.testing.assert_array_equal(compiled(x, np.array([axis])), x.sum(axis), strict=True)
    with pytest.raises(tw.Error, match=r"exporting needs input 'axes'.*decides a shape"):
        compiled.export(tmp_path / "libnet.so")


@pytest.mark.parametrize("target", ["cpu", "interp"])
def test_inputs_after_one_that_decides_a_shape_keep_their_places(target):
    b = Builder()
    x, shape = b.input("x", ["rows", 6]), b.input("shape", [2], np.int64)
    model = b.model(b("Sub", b("Reshape", x, shape), b.input("y", ["width"])))
    compiled = tw.compile(model, target=target, sizes={"rows": (1, 4)})
    for rows, width in ((2, 3), (3, 2), (4, 3)):
        x, y = b.random(rows, 6), b.random(width)
        expected = x.reshape(-1, width) - y
        np.testing.assert_array_equal(compiled(x, np.array([-1, width]), y), expected, strict=True)


def test_a_models_size_is_named_with_its_origin():
    fixed = tw.compile(small_model(), sizes={"rows": 2})
    with pytest.raises(tw.Error, match="axis 0 must be rows = 2 as given"):
        fixed(np.ones((3, 64), np.float32))


def test_an_input_of_no_stated_rank_takes_any():
    b = Builder()
    compiled = tw.compile(b.model(b("Neg", b.input("x", None))))
    for x in (b.random(3), b.random(2, 2), b.random(1, 3)):
        np.testing.assert_array_equal(compiled(x), -x, strict=True)


def test_wrong_use_is_named():
    with pytest.raises(tw.Error, match="no size named 'M'; it has rows"):
        tw.compile(small_model(), sizes={"M": 2})
    with pytest.raises(tw.Error, match="input 'x' of 'net' must have dtype f32"):
        tw.compile(small_model())(np.ones((2, 64)))
    with pytest.raises(tw.Error, match="tuning needs every size"):
        tw.compile(small_model(), trials=2)
    with pytest.raises(tw.Error, match=r"model.*by hand"):
        tw.Schedule(small_model())
    with pytest.raises(tw.Error, match=r"model.*by hand"):
        tw.compile(small_model(), sizes={"rows": 2}, space=print, trials=2)
    with pytest.raises(tw.Error, match="kernel"):
        tw.compile(small_model(), kernel="first")


def test_a_token_outside_the_table_names_the_node(ranged):
    inputs = sentences(1, 4)
    inputs["ids"][0, 2] = 50
    with pytest.raises(tw.Error, match="out of range"):
        ranged.run(inputs)


def test_threads_share_a_model(ranged):
    serial = [ranged(*sentences(1, length).values()) for length in range(1, 33)]
    with ThreadPoolExecutor(4) as pool:
        together = pool.map(lambda length: ranged(*sentences(1, length).values()), range(1, 33))
    for expected, actual in zip(serial, together, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_tuning_is_checked_stored_and_found_again(database):
    inputs = {"x": Builder().random(48, 64)}
    tuned = tw.compile(small_model(), inputs=inputs, trials=10, seed=1)
    assert 0 < tuned.tuning.trials <= 10
    default = tw.compile(small_model(), inputs=inputs, db=database.with_name("absent.db"))
    has_changed = tuned.source("schedule") != default.source("schedule")
    assert has_changed == (tuned.tuning.best_us < tuned.tuning.default_us)
    assert_agrees(tuned.run(inputs), small_model(), inputs)
    again = tw.compile(small_model(), inputs=inputs)
    assert again.tuning is None
    assert again.source("schedule") == tuned.source("schedule")
    assert "run 2 times" in again.source("schedule")


def test_models_run_on_a_gpu(gpu):
    assert_agrees(tw.compile(vision_model(), target=gpu).run(image()), vision_model(), image())


def test_a_range_runs_on_a_gpu(device):
    compiled = tw.compile(text_model(), sizes={"batch": 1, "length": (1, 12)}, target=device)
    for length in (1, 12):
        assert_agrees(compiled.run(sentences(1, length)), text_model(), sentences(1, length))


def test_a_name_stays_in_its_comment():
    model = small_model()
    model.graph.node[0].name = "a\nint broken;\\"
    text = tw.compile(model, sizes={"rows": 2}).source("cuda")
    assert not any(
        line.startswith("int broken") or line.endswith("\\") for line in text.split("\n")
    )


def test_an_export_loads_and_runs_from_c(ranged, tmp_path):
    ranged.export(tmp_path / "libencoder.so")
    inputs = sentences(1, 5)
    (expected,) = ranged.run(inputs).values()
    np.testing.assert_array_equal(tw.load(tmp_path / "libencoder.so")(*inputs.values()), expected)

    example = Path(__file__).parents[2] / "examples/embed.c"
    flags = [f"-I{tmp_path}", f"-L{tmp_path}", f"-Wl,-rpath,{tmp_path}", "-lencoder"]
    subprocess.run(
        ["cc", "-Wall", "-Werror", example, "-o", tmp_path / "embed", *flags], check=True
    )
    inputs["mask"][:] = 1
    printed = subprocess.check_output([tmp_path / "embed", *map(str, inputs["ids"][0])])
    mean = ranged(*inputs.values())[0].mean(0)
    np.testing.assert_allclose(np.array(printed.split(), float), mean, atol=1e-5)


def test_every_command_takes_a_model(command):
    onnx.save(small_model(), "net.onnx")
    inputs = {"x": Builder().random(3, 64)}
    np.save("x.npy", inputs["x"])
    output = small_model().graph.output[0].name

    command("run", "net.onnx", "--in", "x=x.npy", "--out", f"{output}=y.npy")
    assert_agrees({output: np.load("y.npy")}, small_model(), inputs)
    assert "exp(" in command("show", "net.onnx", "--size", "rows=3", "--stage", "ir").stdout
    assert "trials in" in command("tune", "net.onnx", "--size", "rows=3", "--trials", 2).stdout
    command("build", "net.onnx", "--size", "rows=3", "-o", "libnet.so")
    assert_agrees(tw.load("libnet.so").run(inputs), small_model(), inputs)

    bench = ("bench", "net.onnx", "--size", "rows=3", "--time", "20ms")
    assert "MatMul" in command(*bench).stdout
    profile = json.loads(command(*bench, "--json").stdout)["kernels"]
    assert sorted(kernel["runs"] for kernel in profile) == [1, 2]
    assert all(kernel["time_us"] > 0 and kernel["gflops"] > 0 for kernel in profile)
    assert "rows is missing" in command("bench", "net.onnx", status=1).stderr
