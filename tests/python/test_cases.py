"""Small kernels of the kinds that tensor compilers get wrong, run between guard pages."""

import re
import tomllib

import numpy as np
import pytest
from samples import ROOT, guarded

import tilewright as tw

CASES = tomllib.loads((ROOT / "tests/data/kernels.toml").read_text())


def arrays(case, group):
    result = []
    for name, values in case[group].items():
        kind, bits = re.search(rf"\b{name}: ([fiu])(\d+)", case["kernel"]).groups()
        array = np.array(values, f"{kind}{int(bits) // 8}")
        result.append(array.reshape(case.get("shapes", {}).get(name, array.shape)))
    return result


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("side", ["start", "end"])
def test_case(name, side, target):
    case = CASES[name]
    kernel = tw.compile(case["kernel"], target=target)
    assert kernel.inputs == tuple(case["inputs"])
    expected = arrays(case, "outputs")
    outputs = [guarded(np.full_like(array, 77), side) for array in expected]
    kernel(*(guarded(array, side) for array in arrays(case, "inputs")), out=outputs)
    for output, right in zip(outputs, expected, strict=True):
        if right.dtype == np.float32:
            np.testing.assert_allclose(output, right, rtol=4 * np.finfo(np.float32).eps)
        else:
            np.testing.assert_array_equal(output, right)
