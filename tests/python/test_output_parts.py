"""`outputs=` gives what NumPy's subscripts would, and computes no more."""

import numpy as np
import onnx
import pytest
from model_builder import Builder

import tilewright as tw

B = Builder()
HIDDEN = B("Relu", B.dense(B.input("x", [2, "rows", 6]), 6, 8))
Y = B.dense(HIDDEN, 8, 5)
MODEL = B.model(Y, HIDDEN)
SIZES = {"rows": (1, 9)}


@pytest.mark.parametrize(
    "part",
    [
        np.s_[:, -1:],
        np.s_[0, -1],
        np.s_[..., 1::2],
        np.s_[:, 2:-1],
        np.s_[1],
        np.s_[:, -99:3, 4],
        ...,
    ],
    ids=str,
)
def test_a_part_is_that_of_the_whole(part):
    whole, model = (tw.compile(MODEL, sizes=SIZES, outputs=each) for each in ([Y], {Y: part}))
    assert model.outputs == (Y,)
    for rows in (1, 2, 7):
        x = B.random(2, rows, 6)
        np.testing.assert_allclose(model(x), whole(x)[part], atol=1e-5, strict=True)


def test_only_the_last_row_is_multiplied():
    text = tw.compile(MODEL, sizes=SIZES, outputs={Y: np.s_[:, -1]}).source("fused")
    assert "< S0" not in text


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (["nope"], "no output named 'nope'"),
        ([], "at least one"),
        ({Y: np.s_[:, 3]}, "index 3 may be out of range for axis 1 .* rows"),
        ({Y: np.s_[0, 0, 0, 0]}, "4 slices, but the output has rank 3"),
        ({Y: np.s_[::-1]}, "must be positive"),
        ({Y: np.s_[..., 0, ...]}, "more than one ellipsis"),
        ({Y: [0, 1]}, "slices, integers and an ellipsis"),
    ],
)
def test_a_part_that_does_not_fit_is_refused(outputs, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(MODEL, sizes=SIZES, outputs=outputs)


def test_the_command_writes_the_parts(command):
    onnx.save(MODEL, "net.onnx")
    x = B.random(2, 4, 6)
    np.save("x.npy", x)
    command("run", "net.onnx", "--in", "x=x.npy", "--outputs", f"{Y}=...,1:4:2", "--out", "all.npz")
    with np.load("all.npz") as written:
        assert list(written) == [Y]
        np.testing.assert_allclose(written[Y], tw.compile(MODEL)(x)[0][..., 1:4:2], atol=1e-5)
