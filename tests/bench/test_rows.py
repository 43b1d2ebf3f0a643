"""Each kernel of the benchmark, shrunk, agrees with the reference that the benchmark checks by."""

from dataclasses import replace

import pytest

import tilewright as tw
from bench.reference import expected_output, expected_outputs, mismatch, random_inputs
from bench.rows import IRREGULAR_GROUPS, WORKLOADS, load_rows

SMALL = {"H": 15, "W": 17, "C": 8, "G": 2, "F": 12, "D": 7, "M": 13, "N": 5, "K": 19, "L": 11}
ROWS = {
    (row.kernel, row.name): row
    for row in load_rows()
    if row.group not in ("fresh", *IRREGULAR_GROUPS)
}
USERS = {row.path.stem: row for row in load_rows() if row.group == "users"}


@pytest.mark.parametrize("row", ROWS.values(), ids=lambda row: row.name or row.kernel)
def test_kernel_matches_reference(row):
    row = replace(row, sizes={name: SMALL.get(name, size) for name, size in row.sizes.items()})
    inputs = random_inputs(row)
    expected = expected_output(row, inputs)
    constants = {name: inputs.pop(name) for name in row.const}
    kernel = tw.compile(row.path, sizes=row.sizes, constants=constants)
    assert mismatch(kernel(*inputs.values()), expected) is None


def test_every_kernel_of_the_users_has_a_row():
    assert {path.stem for path in (WORKLOADS / "users").glob("*.tw")} == set(USERS)


@pytest.mark.parametrize("row", USERS.values(), ids=list(USERS))
def test_a_users_kernel_matches_its_reference(row):
    odd = iter([19, 23, 11, 13, 9, 10, 14])
    row = replace(row, sizes={name: min(size, next(odd)) for name, size in row.sizes.items()})
    inputs = random_inputs(row)
    results = tw.compile(row.path, sizes=row.sizes).run(inputs)
    for result, right in zip(results.values(), expected_outputs(row, inputs), strict=True):
        assert mismatch(result, right, tolerance=row.tolerance) is None
