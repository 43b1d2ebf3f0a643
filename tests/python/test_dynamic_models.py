"""Shapes from data, branches and loops, against ONNX Runtime."""

import numpy as np
import pytest
from dynamic_models import CASES
from ort_reference import ort_outputs

import tilewright as tw

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def check(compiled, case):
    for inputs in case.inputs():
        right = ort_outputs(case.model(), inputs)
        for actual, expected in zip(compiled.run(inputs).values(), right, strict=True):
            np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5, strict=True)


@each_case
def test_results(case, target, cache):
    compiled = tw.compile(case.model(), target=target)
    files = sorted(cache.rglob("*"))
    check(compiled, case)
    assert sorted(cache.rglob("*")) == files, "a call compiled"


@each_case
def test_an_export(case, tmp_path):
    tw.compile(case.model()).export(tmp_path / "libnet.so")
    check(tw.load(tmp_path / "libnet.so"), case)


@each_case
def test_on_a_gpu(case, opencl):
    check(tw.compile(case.model(), target=opencl), case)
