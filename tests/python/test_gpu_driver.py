"""The runtime's use of CUDA's driver, on a mock that puts work off until it is waited for."""

import gc

import foreign_tensors as other
import numpy as np
import pytest
from foreign_tensors import Announcing, Exchanging, Foreign, driver, new_stream, pending
from gpu_samples import chain, compile_chain, compile_double
from gpu_tools import on_mock
from numpy.testing import assert_array_equal
from samples import whole

import tilewright as tw

X, W = whole(100), whole(5)


def blank():
    return np.zeros_like(X)


@on_mock()
def test_a_call_copies_nothing_and_stays_in_the_callers_stream():
    kernel, stream = compile_chain("cuda", W), new_stream()
    kernel(X, 1)
    Exchanging.current = stream
    for kind, options in ((Exchanging, {}), (Announcing, {}), (Foreign, {"stream": stream})):
        x, y, z = (kind(values, stream) for values in (X, blank(), blank()))
        copied, before = driver("mockCopiedBytes"), pending(stream)
        kernel(x, 3, out=(y, z), **options)
        assert driver("mockCopiedBytes") == copied
        assert pending(stream) > before, "it waited, or used another stream"
        assert_array_equal([y.read(), z.read()], chain(X, W, 3))
    assert driver("mockContextDepth") == 0


@on_mock()
def test_streams_are_put_in_order():
    kernel, first, second = compile_double("cuda"), new_stream(), new_stream()
    Exchanging.current = first
    for kind in (Exchanging, Foreign):
        between = kernel(kind(X, first), stream=second)
        y = kernel(between, stream=0)
        capsule = y.__dlpack__(stream=first)
        assert pending(second) > 0
        assert_array_equal(other.download(other.address_in(capsule), len(X), first), 4 * X)
        del between, y, capsule

    # Its library does not say which stream it will read the result in.
    y = Foreign(blank(), second)
    kernel(Foreign(X, first), out=y)
    assert_array_equal(y.read(), 2 * X)

    for bad in (-1, 1.5, True, "0"):
        with pytest.raises(tw.Error, match="a stream must be its address"):
            kernel(X, stream=bad)


@on_mock()
def test_views_that_are_misaligned_or_strided_are_copied():
    kernel = compile_double("cuda")
    for start, step in ((1, 1), (3, 2), (98, -3)):
        y = kernel(Exchanging(X, start=start, step=step))
        assert isinstance(y, tw.DeviceTensor)
        assert_array_equal(np.asarray(y), 2 * X[start::step])
    y = Foreign(blank(), start=1, count=98)
    kernel(X[:98], out=y)
    assert_array_equal(y.read(), [0, *(2 * X[:98]), 0])
    with pytest.raises(tw.Error, match="out 'y' must be dense"):
        kernel(X[:50], out=Foreign(blank(), step=2))


@on_mock()
def test_a_call_runs_on_the_device_of_its_tensors():
    kernel = compile_chain("cuda", W)
    y, z = kernel(Foreign(X, device=1), 2)
    assert y.__dlpack_device__() == (2, 1)
    assert_array_equal([np.asarray(y), np.asarray(z)], chain(X, W, 2))
    assert not driver("mockHasContext", 0)
    with pytest.raises(
        tw.Error, match=r"'y' .* on CUDA device 1, but input 'x' is on CUDA device 0"
    ):
        kernel(Foreign(X), 2, out=(y, z))


def use_and_release_everything():
    kernel = compile_chain("cuda", W)
    y, _ = kernel(tw.DeviceTensor(X, "cuda"), 2, stream=new_stream())
    del kernel
    assert_array_equal(np.asarray(y), chain(X, W, 2)[0])
    del y, _
    gc.collect()
    assert driver("mockAllocations", 0) == 0


@on_mock()
def test_all_memory_is_given_back():
    use_and_release_everything()


@on_mock(MOCK_CUDA_POOLS="0")
def test_a_device_with_no_memory_pools():
    use_and_release_everything()


@on_mock()
def test_a_launch_that_faults_is_an_error():
    kernel = compile_double("cuda")
    with pytest.raises(tw.Error, match=r"CUDA cannot finish .*outside the device's allocations"):
        kernel(Exchanging(X, count=5000), out=np.empty(5000, np.float32))
    with pytest.raises(tw.Error, match="CUDA cannot"):
        kernel(X)
