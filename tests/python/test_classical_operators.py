"""The operators of scikit-learn's pipelines, and RoiAlign, agree with ONNX Runtime."""

import numpy as np
import pytest
from ort_reference import Fed

import tilewright as tw

ML = "ai.onnx.ml."


@pytest.fixture
def b():
    return Fed()


def numbers(b, count):
    return b.random(count).tolist()


@pytest.mark.parametrize("transform", ["NONE", "SOFTMAX", "LOGISTIC"])
@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_a_pipeline_that_classifies(b, norm, transform):
    x = b.random(9, 5)
    x[2, 1] = x[4] = np.nan
    filling = {"imputed_value_floats": numbers(b, 5), "replaced_value_float": np.nan}
    x = b(ML + "Imputer", b.given(x), **filling)
    x = b(ML + "Scaler", x, offset=numbers(b, 5), scale=numbers(b, 5))
    x = b(ML + "Normalizer", x, norm=norm)
    weights = {"coefficients": numbers(b, 15), "intercepts": numbers(b, 3)}
    labels = {"classlabels_ints": [70, -1, 3], "post_transform": transform}
    b.check(b(ML + "LinearClassifier", x, results=2, **weights, **labels))


@pytest.mark.parametrize(("targets", "has_intercepts"), [(1, True), (3, True), (2, False)])
def test_a_pipeline_that_regresses(b, targets, has_intercepts):
    x, kinds = b.floats_in(6, 4), b.given(np.array([5, 2, 9, 2, 5, 0]))
    picked = b(ML + "ArrayFeatureExtractor", x, np.array([3, 0]))
    parts = picked, b(ML + "OneHotEncoder", kinds, cats_int64s=[2, 5, 9]), b(ML + "Binarizer", x)
    features = b(ML + "FeatureVectorizer", *parts, inputdimensions=[3, 3, 2])
    weights = {"coefficients": numbers(b, 8 * targets), "targets": targets}
    weights |= {"intercepts": numbers(b, targets)} if has_intercepts else {}
    b.check([b(ML + "LinearRegressor", features, **weights), features])


def test_integers_and_rows_of_zeros(b):
    x = b.given(np.array([[0, -1, 0], [4, -1, 7]]))
    filled = b(ML + "Imputer", x, imputed_value_int64s=[0], replaced_value_int64=-1)
    b.check([filled, b(ML + "Normalizer", filled, norm="L2")])


def test_labels_of_text_are_refused_by_name(b):
    classifier = {"coefficients": [1.0, 2.0], "classlabels_strings": ["a", "b"]}
    label, _ = b(ML + "LinearClassifier", b.floats_in(2, 1), results=2, **classifier)
    with pytest.raises(tw.Error, match="'classlabels_strings' is not supported"):
        tw.compile(b.untyped_model(label))


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("corners", ["half_pixel", "output_half_pixel"])
def test_roi_align(b, corners, mode, ratio):
    # The last three are empty, partly outside, and wholly outside.
    boxes = [[1, 2, 17, 9], [0.3, 0.7, 25, 21], [4, 4, 4, 4], [-9, 11, 8, 40], [60, 60, 90, 70]]
    inputs = b.floats_in(2, 3, 11, 13), b.given(np.float32(boxes)), b.given(np.arange(5) % 2)
    how = {"coordinate_transformation_mode": corners, "mode": mode, "sampling_ratio": ratio}
    b.check(b("RoiAlign", *inputs, output_height=3, output_width=2, spatial_scale=0.5, **how))


def test_what_no_output_needs_is_not_refused(b):
    x = b.floats_in(3)
    b("StringConcat", np.array(["a"]), b("NoSuchOperator", x))
    y = tw.compile(b.untyped_model(b("Neg", x)))(*b.values.values())
    np.testing.assert_array_equal(y, -b.values[x])
