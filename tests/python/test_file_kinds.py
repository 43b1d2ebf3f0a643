"""Programs are told apart by their content, and the command takes archives of arrays."""

import json
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from model_builder import Builder
from numpy.testing import assert_array_equal
from samples import MATMUL, whole

import tilewright as tw

A, B = whole(5, 7), whole(7, 9)
NEGATE = "kernel net(x: f32[5, 7]) -> (y: f32[5, 7]) { y[i, j] = -x[i, j]; }"


def negation():
    b = Builder()
    return b.model(b("Neg", b.input("x", [5, 7]))).SerializeToString()


@pytest.mark.parametrize("name", ["NET.ONNX", "3fa9c1", "net.pb", "net.onnx.1", "net.tw", "a.onnx"])
@pytest.mark.parametrize("content", [negation(), NEGATE.encode()], ids=["model", "kernel"])
def test_the_content_tells_the_kind(command, name, content):
    Path(name).write_bytes(content)
    for path in (name, Path(name), str(Path(name).absolute())):
        assert_array_equal(tw.compile(path, target="interp")(A), -A)
    np.save("x.npy", A)
    assert f"= {-A[0, 0]:g} " in command("run", name, "--in", "x=x.npy").stdout


def test_a_model_may_start_with_any_field(tmp_path):
    model = onnx.load_from_string(negation())
    version = onnx.ModelProto(ir_version=model.ir_version).SerializeToString()
    model.ClearField("ir_version")
    (tmp_path / "net").write_bytes(model.SerializeToString() + version)
    assert_array_equal(tw.compile(tmp_path / "net", target="interp")(A), -A)


def test_a_model_may_come_through_a_pipe(command_path):
    arguments = [command_path, "show", "/dev/stdin", "--stage", "fused"]
    assert b"Neg 'n0'" in subprocess.check_output(arguments, input=negation())


def test_a_file_that_is_neither_is_refused_as_its_name_says(tmp_path):
    for name, fault in (("NET.ONNX", "not an ONNX model"), ("net.tw", "net.tw:1:")):
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\n")
        with pytest.raises(tw.Error, match=fault):
            tw.compile(tmp_path / name)
    with pytest.raises(tw.Error, match="No such file"):
        tw.compile(str(tmp_path / "absent"))


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "flags",
    [
        ["--in", "all.npz"],
        ["--in", "lr=0.1/ALL.NPZ", "--const", "b"],
        ["--in", "all.npz", "--const", "weights.npz"],
        ["--in", "a=all.npz", "--const", "b=all.npz"],
        ["--in", "a=unnamed.npz", "--in", "weights.npz"],
    ],
)
def test_inputs_come_from_archives(command, save, flags):
    save("all.npz", a=np.asfortranarray(A), b=B.astype(">f4"), note=np.array(["of any type"]))
    save("weights.npz", b=B)
    save("unnamed.npz", A)
    Path("lr=0.1").mkdir()
    Path("lr=0.1/ALL.NPZ").symlink_to("../all.npz")
    command("run", MATMUL, *flags, "--out", "c=c.npy", "--target", "interp")
    assert_array_equal(np.load("c.npy"), A @ B, strict=True)


def test_an_archive_of_constants_is_built_in(command):
    np.savez("weights.npz", b=B)
    command("build", MATMUL, "--const", "weights.npz", "--size", "M=5", "-o", "libdense.so")
    assert_array_equal(tw.load("libdense.so")(A), A @ B)


def test_outputs_go_to_archives(command):
    b = Builder()
    x = b.input("in:0", [5, 7])
    model = b.model(b("Neg", x), b("Abs", x), b("Relu", x))
    model.graph.node[1].output[0] = model.graph.output[1].name = "größe/out:0"
    onnx.save(model, "net.onnx")
    np.savez("x.npz", **{x: A})
    expected = {"n0_0": -A, "größe/out:0": abs(A), "n2_0": np.maximum(A, 0)}
    run = ["run", "net.onnx", "--in", "x.npz", "--target", "interp"]

    result = json.loads(command(*run, "--out", "all.npz", "--json").stdout)
    assert {output["file"] for output in result["outputs"].values()} == {"all.npz"}
    np.testing.assert_equal(dict(np.load("all.npz")), expected)
    command(*run, "--out", "n0_0=two.npz", "--out", "n2_0=two.npz")
    assert sorted(np.load("two.npz")) == ["n0_0", "n2_0"]


def test_an_output_does_not_replace_an_archive_of_inputs(command):
    np.savez("all.npz", a=A, b=B)
    for flags in (
        ["--in", "all.npz"],
        ["--const", "all.npz"],
        ["--in", "a=all.npz", "--in", "b=all.npz"],
    ):
        assert "cannot write" in command("run", MATMUL, *flags, "--out", "all.npz", status=1).stderr
    assert sorted(np.load("all.npz")) == ["a", "b"]


def test_a_wrong_archive_is_refused(command):
    def refusal(*flags):
        return command("run", MATMUL, *flags, status=1).stderr

    np.savez_compressed("all.npz", a=A, b=B)
    np.savez("other.npz", p=A, q=B)
    np.savez("objects.npz", a=np.array([None]))
    assert "has no array 'a'; it has p, q" in refusal("--in", "a=other.npz")
    assert "it has p, q, and those are a, b" in refusal("--in", "other.npz")
    assert "both all.npz and all.npz" in refusal("--in", "all.npz", "--in", "all.npz")
    assert "objects.npz, array 'a': " in refusal("--in", "objects.npz")

    intact = Path("all.npz").read_bytes()
    for length in (0, 2, 40, len(intact) - 1):
        Path("cut.npz").write_bytes(intact[:length])
        assert "cut.npz: " in refusal("--in", "cut.npz")
    np.savez("flipped.npz", a=A, b=B)
    flipped = bytearray(Path("flipped.npz").read_bytes())
    flipped[zipfile.ZipFile("flipped.npz").getinfo("b.npy").header_offset - 1] ^= 1
    Path("flipped.npz").write_bytes(flipped)
    assert "array 'a': it is damaged" in refusal("--in", "flipped.npz")
