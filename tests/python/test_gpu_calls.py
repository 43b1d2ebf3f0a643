"""Calls of a kernel on a GPU, under OpenCL and under CUDA."""

import json
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from gpu_samples import CHAIN, chain, compile_chain, compile_double, compile_lookup, one_thread_each
from gpu_tools import in_own_process
from numpy.testing import assert_array_equal
from samples import DOUBLE, MATMUL, guarded, whole

import tilewright as tw

W = whole(5)


def test_several_launches_scratch_packed_constants_and_open_sizes(gpu):
    kernel = compile_chain(gpu, W)
    for size in (70, 0, 1, 3000):
        x = whole(size)
        outputs = [guarded(np.full(size, 77, np.float32)) for _ in kernel.outputs]
        kernel(guarded(x), 3, out=outputs)
        assert_array_equal(outputs, chain(x, W, 3))
    assert_array_equal(kernel(x[::-2], -1.5), chain(x[::-2], W, -1.5))


def test_a_number_of_each_width_reaches_the_device(gpu):
    text = "kernel k(a: i8, b: i16, c: i64) -> (y: i64[3]) { y[i] = i64(a) * i + i64(b) + c; }"
    kernel = tw.compile(one_thread_each(text, ["y"], gpu))
    for c in (2**40 + 5, 7 * (2**32 + 1)):
        assert_array_equal(kernel(-3, 300, c), -3 * np.arange(3) + 300 + c)


def test_tensors_stay_on_the_device_from_call_to_call(gpu):
    kernel, x = compile_double(gpu), whole(100)
    y = kernel(kernel(tw.DeviceTensor(x, gpu)))
    assert isinstance(y, tw.DeviceTensor)
    assert (y.shape, y.dtype) == ((100,), "f32")
    assert y.__dlpack_device__() == ({"cuda": 2, "opencl": 4}[gpu], 0)
    assert_array_equal(np.asarray(y), 4 * x)

    assert kernel(x, out=y) is y
    assert_array_equal(kernel(y, out=np.empty_like(x)), 4 * x)
    assert_array_equal(np.asarray(kernel.run({"x": y})["y"]), 4 * x)
    assert np.asarray(kernel(tw.DeviceTensor(x[:0], gpu))).shape == (0,)

    with pytest.raises(tw.Error, match="output 'y' of 'double' overlaps input 'x'"):
        kernel(y, out=y)
    with pytest.raises(tw.Error, match="must have dtype f32, but has i32"):
        kernel(tw.DeviceTensor(np.int32([1]), gpu))
    with pytest.raises(tw.Error, match=r"'x' of 'double' is on \w+ device 0, but .* on the host"):
        tw.compile(DOUBLE)(y)


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.float16, ml_dtypes.bfloat16, np.uint64])
def test_a_device_tensor_keeps_its_type_and_values(gpu, dtype):
    array = (whole(3, 5) > 0).astype(dtype).T
    copy = np.asarray(tw.DeviceTensor(tw.DeviceTensor(array, gpu), gpu))
    assert copy.dtype == array.dtype
    assert_array_equal(copy, array)


def test_a_constant_may_come_from_the_device(gpu):
    s = one_thread_each(DOUBLE, ["y"], "opencl", sizes={"N": 5}, constants=["x"])
    kernel = tw.compile(s, constants={"x": tw.DeviceTensor(W, gpu)}, target=gpu)
    assert_array_equal(kernel(), 2 * W)


def test_an_index_out_of_range_fails_only_its_own_call(gpu):
    kernel, x = compile_lookup(gpu), whole(40)
    for at in ([3, 40], [-1, 3]):
        with pytest.raises(tw.Error, match=r"(?s)<kernel>:1:.*out of range"):
            kernel(tw.DeviceTensor(x, gpu), tw.DeviceTensor(np.int32(at), gpu))
        assert_array_equal(kernel(x, np.int32([39, 0])), x[[39, 0]])
    with pytest.raises(tw.Error, match="out of range"):
        kernel(x[:0], np.int32([0]))


def test_threads_call_one_kernel_at_once_first_call_included(gpu):
    kernel = compile_chain(gpu, W)
    start = threading.Barrier(4)

    def work(seed):
        start.wait()
        for call in range(20):
            x = whole(50 + seed + call, seed=seed)
            assert_array_equal(kernel(x, seed), chain(x, W, seed))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_exhausted_memory_fails_only_its_own_call(gpu):
    text = """kernel spread(x: f32[N]) -> (y: f32[N]) {
      wide[i < N * 8388608] = x[i // 8388608];
      y[i] = wide[i];
    }"""
    s = tw.Schedule(text, target=gpu, sizes={"N": 2**14})
    for name, threads in (("wide", 256), ("y", 32)):
        outer, inner = s.split(s.loops(s.block(name))[0], [None, threads])
        s.bind(outer, "blockIdx.x")
        s.bind(inner, "threadIdx.x")
    # Some OpenCL drivers allocate only when a launch needs the memory.
    with pytest.raises(tw.Error, match=r"^out of memory: .* cannot (allocate \d{12} bytes|launch)"):
        tw.compile(s)(whole(2**14))
    assert_array_equal(np.asarray(tw.DeviceTensor(W, gpu)), W)


def test_the_interpreter_runs_a_schedule_for_a_gpu():
    s = one_thread_each(CHAIN, ["y", "z"], "cuda:sm_80")
    kernel = tw.compile(s, target="interp", sizes={"N": 40})
    assert_array_equal(kernel(whole(40), W, 2), chain(whole(40), W, 2))


@pytest.mark.usefixtures("opencl")
def test_what_opencl_does_not_take():
    class Foreign:
        def __dlpack_device__(self):
            return (4, 0)

    kernel = compile_double("opencl")
    with pytest.raises(tw.Error, match="belongs to another OpenCL context"):
        kernel(Foreign())
    with pytest.raises(tw.Error, match="only a kernel for CUDA takes a stream"):
        kernel(W, stream=4096)
    with pytest.raises(tw.Error, match="there is no OpenCL device 99"):
        compile_double("opencl:99")(W)


@pytest.mark.usefixtures("opencl")
@in_own_process()
def test_a_forked_child_is_refused_and_does_not_hang():
    warnings.simplefilter("ignore", DeprecationWarning)
    kernel = compile_double("opencl")
    kept = kernel(tw.DeviceTensor(W, "opencl"))
    child = os.fork()
    if child == 0:
        try:
            del kept
            kernel(W)
        except tw.Error as error:
            os._exit("forked" not in str(error))
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert_array_equal(kernel(kept, out=W.copy()), 4 * W)


@pytest.mark.debian_tools
def test_oclgrind_finds_no_fault_in_the_runtimes_own_calls(oclgrind):
    script = """
        import test_gpu_calls as tests
        tests.test_several_launches_scratch_packed_constants_and_open_sizes("opencl")
        tests.test_an_index_out_of_range_fails_only_its_own_call("opencl")
    """
    assert oclgrind(script) == ""


def test_the_command_runs_and_times_on_a_gpu(gpu, command):
    a, b = whole(9, 7), whole(7, 5)
    np.save("a.npy", a)
    np.save("b.npy", b)
    given = [MATMUL, "--target", gpu, "--in", "a=a.npy", "--const", "b=b.npy"]
    command("run", *given, "--out", "c=c.npy")
    assert_array_equal(np.load("c.npy"), a @ b)
    report = json.loads(command("bench", *given, "--time", "10ms", "--json").stdout)
    assert report["device"]
    assert report["time_us"] > 0


def test_tuning_measures_checks_and_stores(gpu):
    def space(s):
        threads = s.sample_categorical([32, 64, 128], [1, 1, 1])
        outer, inner = s.split(s.loops(s.block("y"))[0], [None, threads])
        s.bind(outer, "blockIdx.x")
        s.bind(inner, "threadIdx.x")

    x = whole(1000)
    sample = {"x": tw.DeviceTensor(x, gpu)}
    kernel = tw.compile(DOUBLE, target=gpu, inputs=sample, space=space, trials=3, seed=0)
    assert (kernel.tuning.trials, kernel.tuning.rejected) == (3, {})
    assert kernel.tuning.best_us > 0
    assert_array_equal(kernel(x), 2 * x)

    tuned = tw.compile(DOUBLE, target=gpu, sizes={"N": 999}, trials=2, seed=0)
    stored = tw.compile(DOUBLE, target=gpu, sizes={"N": 999})
    assert stored.source("schedule") == tuned.source("schedule")
    assert "bind" not in tw.compile(DOUBLE, sizes={"N": 999}).source("schedule")
