import numpy as np
import pytest
from samples import whole

import tilewright as tw

CASES = [
    ("ij,jk->ik", [(5, 7), (7, 9)]),
    ("ij,jk", [(5, 7), (7, 9)]),
    ("ba", [(3, 4)]),
    ("ii", [(4, 4)]),
    ("ii->i", [(4, 4)]),
    ("i, j -> ij", [(3,), (4,)]),
    ("...ij,...jk->...ik", [(2, 1, 3, 4), (5, 4, 6)]),
    ("i...,i", [(3, 4, 2), (3,)]),
    ("ij,ij->j", [(1, 4), (3, 4)]),
    (",Ia->aI", [(), (2, 3)]),
    ("ij,jk->ik", [(3, 0), (0, 2)]),
    ("ab,bc,cd,d->a", [(6, 7), (7, 8), (8, 9), (9,)]),
]


@pytest.mark.parametrize(("subscripts", "shapes"), CASES)
def test_it_agrees_with_numpy(subscripts, shapes):
    operands = [whole(*shape, seed=n) for n, shape in enumerate(shapes)]
    np.testing.assert_array_equal(
        tw.einsum(subscripts, *operands), np.einsum(subscripts, *operands), strict=True
    )


@pytest.mark.parametrize("dtype", ["f2", "f8", "i1", "u2", "i8", "?"])
def test_the_result_has_the_type_of_the_operands(dtype):
    a, b = (whole(*shape, dtype=np.int64).astype(dtype) for shape in [(4, 30), (30, 3)])
    np.testing.assert_array_equal(tw.einsum("ij,jk", a, b), np.einsum("ij,jk", a, b), strict=True)


def test_it_takes_a_list_of_targets():
    a = whole(3, 4)
    np.testing.assert_array_equal(tw.einsum("ij,kj", a, a, target=["cpu"]), a @ a.T)


def test_options_and_out():
    a, out = whole(4, 4), np.empty(4, np.float32)
    assert tw.einsum("ij->j", a.T, out=out, target="interp") is out
    np.testing.assert_array_equal(out, a.sum(1))


@pytest.mark.parametrize(
    ("subscripts", "shapes", "message"),
    [
        ("ij,jk", [(2, 3)], "has 2 operands, but 1 are given"),
        ("ij", [(2,)], "names 2 axes, but its operand has 1"),
        ("ij,jk", [(2, 3), (4, 5)], "'j' has the extents 3 and 4"),
        ("ii", [(1, 3)], "'i' has the extents"),
        ("i->j", [(2,)], "'j' in the result is in no operand"),
        ("i->ii", [(2,)], "is repeated"),
        ("i;", [(2, 2)], "';' in 'i;' is not a letter"),
        ("...i->i", [(2, 2)], "needs '...'"),
    ],
)
def test_bad_subscripts(subscripts, shapes, message):
    with pytest.raises(tw.Error, match=message):
        tw.einsum(subscripts, *(whole(*shape) for shape in shapes))


def test_bad_operands_and_options():
    with pytest.raises(tw.Error, match="of one type, not f32 and f64"):
        tw.einsum("i,i", whole(3), np.ones(3))
    with pytest.raises(tw.Error, match="complex128"):
        tw.einsum("i", np.ones(3, complex))
    with pytest.raises(tw.Error, match="no option 'optimize'"):
        tw.einsum("i", whole(3), optimize=True)
