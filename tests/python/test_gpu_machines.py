"""CUDA on machines that differ: other architectures, unlike devices, and older drivers."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from foreign_tensors import Foreign, driver
from gpu_samples import compile_double
from gpu_tools import BUILD, MOCK, ON_MOCK, in_own_process, on_mock, run_python
from numpy.testing import assert_array_equal
from samples import DOUBLE, whole

import tilewright as tw

X = whole(40)


@pytest.mark.usefixtures("mock")
def test_an_export_runs_on_its_architecture_and_on_all_later_ones(tmp_path):
    library = tmp_path / "libdouble.so"
    options = "sizes={'N': 4}, target='cuda:sm_80'"
    run_python(
        f"import tilewright as tw; tw.compile({DOUBLE!r}, {options}).export('{library}')", **ON_MOCK
    )
    script = f"""
        import numpy as np, pytest, tilewright as tw
        from foreign_tensors import driver
        run = lambda: tw.load('{library}')(np.ones(4, np.float32)).tolist()
    """
    for capability, compiled in [(80, 0), (86, 0), (90, 0), (120, 1)]:
        check = f"    assert (run(), driver('mockCompiledPtx')) == ([2] * 4, {compiled})"
        run_python(script + check, **ON_MOCK, MOCK_CUDA_CAPABILITY=str(capability))
    check = "    pytest.raises(tw.Error, run).match('is sm_75, and cannot run code for sm_80')"
    run_python(script + check, **ON_MOCK, MOCK_CUDA_CAPABILITY="75")


def run_on_both_devices():
    kernel = compile_double("cuda")
    for device in (1, 0):
        assert_array_equal(np.asarray(kernel(Foreign(X, device=device))), 2 * X)
    assert driver("mockCompiledPtx") == 0


@on_mock(MOCK_CUDA_CAPABILITY="86", MOCK_CUDA_SECOND="90")
def test_a_later_second_device():
    run_on_both_devices()


@on_mock(MOCK_CUDA_CAPABILITY="89", MOCK_CUDA_SECOND="86")
def test_an_earlier_second_device():
    run_on_both_devices()


@on_mock(MOCK_CUDA_CAPABILITY="90", MOCK_CUDA_SECOND="75")
def test_a_second_device_that_lacks_an_instruction():
    text = """kernel k(a: f16[64, 64], x: f32[N]) -> (y: f32[64, 64]) {
                y[i, j] = sum(a[i, k] * a[k, j] for k < 64) + x[0]; }"""
    kernel = tw.compile(text, sizes={"N": len(X)}, target="cuda")
    assert "mma.sync" in kernel.source("cuda")
    a = np.ones((64, 64), np.float16)
    assert np.asarray(kernel(a, Foreign(X)))[3, 5] == 64 + X[0]
    with pytest.raises(tw.Error, match="cannot run code for sm_90; compile for 'cuda:sm_75'"):
        kernel(a, Foreign(X, device=1))


def release_for(target):
    ptx = compile_double(target).source("asm")
    return int(ptx.split("Cuda compilation tools, release ")[1][:2])


@pytest.mark.usefixtures("mock")
@in_own_process(TILEWRIGHT_CUDA_DRIVER=str(MOCK), TILEWRIGHT_NVRTC="")
def test_an_architecture_that_nvrtc_has_dropped_gets_an_earlier_release():
    assert [release_for(f"cuda:sm_{n}") for n in (90, 70, 75)] == [13, 12, 13]


@pytest.mark.usefixtures("mock")
@in_own_process(TILEWRIGHT_CUDA_DRIVER=str(MOCK), TILEWRIGHT_NVRTC="", MOCK_CUDA_VERSION="12040")
def test_an_older_driver_gets_an_nvrtc_of_its_release():
    assert release_for("cuda") == 12


@pytest.mark.usefixtures("mock")
@in_own_process(TILEWRIGHT_CUDA_DRIVER=str(MOCK), TILEWRIGHT_NVRTC="", MOCK_CUDA_VERSION="11080")
def test_a_missing_release_is_named_by_its_package():
    with pytest.raises(tw.Error, match="pip install nvidia-cuda-nvrtc-cu11"):
        release_for("cuda")


@pytest.mark.usefixtures("mock")
def test_the_command_finds_the_nvrtc_of_a_python_environment():
    environment = os.environ | {"TILEWRIGHT_NVRTC": "", "VIRTUAL_ENV": sys.prefix}
    environment |= {"TILEWRIGHT_CUDA_DRIVER": str(MOCK), "MOCK_CUDA_VERSION": "12040"}
    command = [BUILD / "bin/tilewright", "doctor", "--json"]
    printed = subprocess.run(command, env=environment, capture_output=True, check=False).stdout
    assert "site-packages/nvidia" in json.loads(printed)["nvrtc"]["detail"]
