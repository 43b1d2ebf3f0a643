"""Calls in streams that others use too: lifetimes, threads' own streams and captured graphs."""

import gc
import threading
import weakref

import foreign_tensors as other
import numpy as np
import pytest
from foreign_tensors import Exchanging, Foreign, captured, driver, new_stream, pending
from gpu_samples import chain, compile_chain, compile_double
from gpu_tools import on_mock
from numpy.testing import assert_array_equal
from samples import whole

import tilewright as tw

X, W = whole(100), whole(5)
THREADS_STREAM = 2


@on_mock()
def test_an_input_lives_until_the_stream_that_was_named_is_done_with_it():
    kernel, its_own, named = compile_double("cuda"), new_stream(), new_stream()
    Exchanging.current = its_own
    for kind in (Exchanging, Foreign):
        x = kind(X, its_own)
        alive = weakref.ref(x)
        y = kernel(x, stream=named)
        del x
        kernel(tw.DeviceTensor(X, "cuda"))
        assert pending(named) > 0
        assert alive() is not None
        assert_array_equal(np.asarray(y), 2 * X)
        kernel(y)
        assert alive() is None


@on_mock()
def test_threads_own_streams_are_told_apart():
    kernel, values = compile_double("cuda"), [tw.DeviceTensor(X, "cuda")]
    finish = threading.Event()

    def double(is_added):
        values.append(kernel(values.pop(), stream=THREADS_STREAM))
        is_added.set()
        finish.wait()  # Or the next thread might get its identity.

    for _ in range(3):
        is_added = threading.Event()
        threading.Thread(target=double, args=[is_added], daemon=True).start()
        assert is_added.wait(60)
    assert_array_equal(np.asarray(values[0]), 8 * X)
    finish.set()


@on_mock()
def test_a_release_waits_for_the_library_that_borrowed_the_tensor_and_for_no_other():
    kernel, borrower, later, busy = compile_double("cuda"), *(new_stream() for _ in range(3))
    y = kernel(tw.DeviceTensor(X, "cuda"))
    address = other.address_in(y.__dlpack__(stream=borrower))
    z = kernel(y, stream=later)
    copy = Foreign(np.zeros_like(X), borrower)
    copy.fill_from(address)
    Foreign(X, busy)
    del y, kernel
    assert_array_equal(np.asarray(z), 4 * X)
    assert_array_equal(copy.read(), 2 * X)
    assert pending(busy) > 0


@on_mock()
def test_a_first_call_is_captured_and_its_graph_outlives_the_kernel():
    stream = Exchanging.current = new_stream()
    x, y, z, later = (Exchanging(values, stream) for values in (X, 0 * X, 0 * X, X + 1))
    kernel, unrelated = compile_chain("cuda", W), compile_double("cuda")
    garbage = unrelated(x)
    with captured(stream) as replay:
        kernel(x, 3, out=(y, z))
        del unrelated, garbage
        gc.collect()
    del kernel
    assert not y.read().any()
    for values in (X, X + 1):
        replay()
        assert_array_equal([y.read(), z.read()], chain(values, W, 3))
        x.fill_from(later.address)
    assert driver("mockCaptureMode") == 0


@on_mock()
def test_device_tensors_from_other_streams_are_captured():
    kernel, stream = compile_double("cuda"), new_stream()
    x, y, garbage = (tw.DeviceTensor(2 * X, "cuda") for _ in range(3))
    with captured(stream) as replay:
        kernel(x, out=y, stream=stream)
        del garbage
    replay()
    Foreign(X, stream).read()
    assert_array_equal(np.asarray(y), 4 * X)


@on_mock()
def test_what_cannot_be_captured_is_refused_and_the_capture_goes_on():
    stream = Exchanging.current = new_stream()
    kernel, x, y = compile_double("cuda"), Exchanging(X, stream), Exchanging(0 * X, stream)
    with captured(stream) as replay:
        with pytest.raises(tw.Error, match="cannot allocate its outputs"):
            kernel(x)
        with pytest.raises(tw.Error, match=r"cannot be captured .* an array on the host"):
            kernel(X, out=y)
        kernel(x, out=y)
    replay()
    assert_array_equal(y.read(), 2 * X)
