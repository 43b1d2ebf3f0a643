"""The compile cache, as later processes and its user meet it."""

import shutil

import numpy as np
import pytest
from gpu_tools import run_python
from numpy.testing import assert_array_equal
from samples import DOUBLE, MATMUL, whole

import tilewright as tw

SIZES = {"M": 9, "K": 16, "N": 24}


def entries(cache):
    """Each file with its number, which writing it again would change."""
    return {path: path.stat().st_ino for path in cache.rglob("*") if path.is_file()}


def check(b=None, **options):
    a, b = whole(9, 16), whole(16, 24) if b is None else b
    kernel = tw.compile(MATMUL, sizes=SIZES, constants={"b": b}, **options)
    assert_array_equal(kernel(a), a @ b)
    return kernel


def test_a_second_process_loads_the_code_and_brings_its_own_constants(cache):
    listing = check().source("schedule")
    first = entries(cache)
    assert len(first) == 1
    run_python(f"""
        from test_cache import check, whole
        assert check(whole(16, 24, seed=1)).source("schedule") == {listing!r}
    """)
    assert entries(cache) == first


def test_whatever_changes_the_code_has_its_own_entry(cache):
    check(threads=1)
    check(threads=2)
    check(threads=2, strict=True)
    tw.compile(MATMUL, sizes=SIZES, threads=2)
    for factor in 2, 3:
        kernel = tw.compile(DOUBLE.replace("2 *", f"{factor} *"))
        assert kernel(np.ones(1, np.float32)) == factor
    assert len(entries(cache)) == 6


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"", lambda data: data[:-9], lambda data: data[:-99] + bytes(91) + data[-8:]],
    ids=["empty", "cut short", "overwritten"],
)
def test_a_damaged_entry_is_replaced(cache, damage):
    check()
    [path] = entries(cache)
    good = path.read_bytes()
    path.write_bytes(damage(good))
    check()
    assert len(path.read_bytes()) == len(good) and path.read_bytes() != damage(good)


def test_it_can_be_deleted_turned_off_or_unwritable(cache, monkeypatch):
    kernel = check()
    shutil.rmtree(cache)
    assert kernel(whole(9, 16)).shape == (9, 24)
    check()
    assert len(entries(cache)) == 1
    shutil.rmtree(cache)
    with monkeypatch.context() as changed:
        changed.setenv("TILEWRIGHT_CACHE_MB", "0")
        check()
    assert not cache.exists()
    cache.write_text("a file in the way")
    check()
