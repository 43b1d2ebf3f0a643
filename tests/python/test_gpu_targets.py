"""Targets that this machine cannot run: they compile and are listed, and a call says what lacks."""

import platform

import pytest
from gpu_samples import compile_double, one_thread_each
from gpu_tools import in_own_process, on_mock
from numpy.testing import assert_array_equal
from samples import DOUBLE, whole

import tilewright as tw

X = whole(40)
NOWHERE = "/nonexistent/library.so"


def assert_only_listed(target, stage, mark, reason):
    kernel = tw.compile(DOUBLE, sizes={"N": len(X)}, target=target)
    assert mark in kernel.source(stage)
    with pytest.raises(tw.Error, match=reason):
        kernel(X)
    with pytest.raises(tw.Error, match=reason):
        tw.compile(DOUBLE, sizes={"N": len(X)}, target=target, trials=1)


@in_own_process(TILEWRIGHT_CUDA_DRIVER=NOWHERE, TILEWRIGHT_OPENCL=NOWHERE, TILEWRIGHT_NVRTC=NOWHERE)
def test_with_no_drivers():
    for target in ("cuda", "cuda:sm_80"):
        assert_only_listed(target, "cuda", "__global__", "the CUDA driver was not found")
    assert_only_listed("opencl", "opencl", "__kernel", "the OpenCL loader was not found")
    with pytest.raises(tw.Error, match="the CUDA driver was not found"):
        tw.DeviceTensor(X, "cuda")
    with pytest.raises(tw.Error, match="NVRTC was not found"):
        compile_double("cuda").source("asm")


@in_own_process(TILEWRIGHT_CUDA_DRIVER="libm.so.6")
def test_with_a_driver_that_lacks_a_function():
    assert_only_listed("cuda", "cuda", "__global__", "the CUDA driver is too old: .* lacks cuInit")


@pytest.mark.usefixtures("opencl")
@in_own_process(OCL_ICD_VENDORS=NOWHERE, OCL_ICD_FILENAMES="")
def test_with_no_opencl_device():
    assert_only_listed("opencl", "opencl", "__kernel", "OpenCL finds no device")


@on_mock(MOCK_CUDA_DEVICES="0")
def test_with_no_cuda_device():
    assert_only_listed("cuda", "cuda", "__global__", "the CUDA driver finds no device")


@on_mock(MOCK_CUDA_CAPABILITY="86")
def test_a_gpu_runs_code_for_earlier_architectures_only():
    assert_only_listed("cuda:sm_90", "cuda", "__global__", "is sm_86, and cannot run .* sm_90")
    assert_array_equal(compile_double("cuda:sm_75")(X), 2 * X)


@pytest.mark.usefixtures("nvrtc")
@in_own_process(TILEWRIGHT_NVRTC="")
def test_nvrtc_is_found_where_it_is_installed():
    assert ".target sm_80" in compile_double("cuda:sm_80").source("asm")


def test_a_processor_of_another_architecture():
    cpu, mark = ("neoverse-v1", "ret") if platform.machine() == "x86_64" else ("znver3", "retq")
    assert_only_listed(f"cpu:{cpu}", "asm", mark, f"cannot run code for '{cpu}': it lacks")


def test_the_plainest_processor_runs():
    cpu = "x86-64" if platform.machine() == "x86_64" else "cortex-a53"
    assert_array_equal(tw.compile(DOUBLE, target=f"cpu:{cpu}")(X), 2 * X)


def test_any_kernel_is_listed_in_either_language():
    for target in ("cpu", "opencl:99", "cuda:sm_80"):
        kernel = tw.compile(DOUBLE, sizes={"N": 1000}, target=target)
        assert "__kernel" in kernel.source("opencl")
        assert "__global__" in kernel.source("cuda")
    assert "tw_gpu_launch" in kernel.source("llvm")
    assert "__launch_bounds__(32" in compile_double("opencl:99").source("cuda")
    with pytest.raises(tw.Error, match="a schedule for the CPU has no stage 'cuda'"):
        tw.compile(tw.Schedule(DOUBLE)).source("cuda")
    with pytest.raises(tw.Error, match="keeps its assembly"):
        compile_double("opencl:99").source("asm")
    with pytest.raises(tw.ScheduleError):
        tw.compile(one_thread_each(DOUBLE, ["y"], "cuda"), target="cpu")


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        ("cuda:0", "no target named 'cuda:0'.*cuda:sm_NN"),
        ("cuda:sm_", "no target named"),
        ("cuda:sm_35", "sm_35 is not supported"),
        ("opencl:-1", "no target named"),
        ("opencl:99999999999", "no target named"),
        ("cpu:", "''"),
        ("cpu:pentium9", "pentium9"),
    ],
)
def test_a_bad_name(target, reason):
    with pytest.raises(tw.Error, match=reason):
        tw.compile(DOUBLE, target=target)
