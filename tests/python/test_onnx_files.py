"""Models that other compilers got wrong, and files that are damaged or hostile."""

import numpy as np
import onnx
import pytest
from model_builder import Builder
from samples import ROOT

import tilewright as tw

CASES = sorted((ROOT / "tests/data/onnx").glob("*.onnx"))


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_a_known_trap(path, target):
    inputs = dict(np.load(path.with_suffix(".npz")))
    expected = inputs.pop("y")
    (actual,) = tw.compile(path, target=target).run(inputs).values()
    np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6, strict=True)


def dense_model():
    b = Builder()
    return b.model(b("Relu", b.dense(b.input("x", [2, 32]), 32, 32)))


@pytest.fixture
def external(tmp_path):
    """A model whose weights are in weights.bin, and a way to say that they are elsewhere."""
    path = tmp_path / "model/net.onnx"
    path.parent.mkdir()
    onnx.save(dense_model(), path, save_as_external_data=True, location="weights.bin")

    def moved(location="weights.bin"):
        model = onnx.load(path, load_external_data=False)
        model.graph.initializer[0].external_data[0].value = str(location)
        path.write_bytes(model.SerializeToString())
        return path

    return moved


def test_a_truncated_file(tmp_path):
    whole = dense_model().SerializeToString()
    for length in (0, 1, 2, 20, len(whole) // 2, len(whole) - 1):
        (tmp_path / "net.onnx").write_bytes(whole[:length])
        with pytest.raises(tw.Error, match=r"net\.onnx: .*truncated"):
            tw.compile(tmp_path / "net.onnx")


def test_a_cycle():
    model = dense_model()
    model.graph.node[0].input[0] = model.graph.node[2].output[0]
    with pytest.raises(tw.Error, match=r"cycle: .*n0"):
        tw.compile(model)


def test_short_or_missing_weights(external):
    path = external()
    weights = path.with_name("weights.bin")
    weights.write_bytes(weights.read_bytes()[:100])
    with pytest.raises(tw.Error, match=r"'weights\.bin' is too short"):
        tw.compile(path)
    weights.unlink()
    with pytest.raises(tw.Error, match=r"weights\.bin.*No such file"):
        tw.compile(path)


def test_weights_outside_the_models_folder(external, tmp_path):
    outside = (tmp_path / "model/weights.bin").rename(tmp_path / "weights.bin")
    (tmp_path / "model/link.bin").symlink_to(outside)
    for location in ("../weights.bin", outside, "link.bin"):
        with pytest.raises(tw.Error, match="leaves the model's folder"):
            tw.compile(external(location))


@pytest.mark.parametrize("extents", [[2**40, 2**40], [2**62], [-3, -4]])
def test_absurd_dimensions(extents):
    model = dense_model()
    model.graph.initializer[0].dims[:] = extents
    with pytest.raises(tw.Error, match="constant0"):
        tw.compile(model)
    b = Builder()
    with pytest.raises(tw.Error, match="ConstantOfShape"):
        tw.compile(b.model(b("Add", b.input("x", []), b("ConstantOfShape", extents))))


def test_all_that_is_unsupported_is_listed_at_once():
    b = Builder()
    x = b("Det", b("Relu", b("StringSplit", b.input("x", [4])), slope=2))
    with pytest.raises(tw.Error) as refusal:
        tw.compile(b.model(x))
    for part in ("StringSplit", "n0", "slope", "n1", "Det", "n2"):
        assert part in str(refusal.value)
