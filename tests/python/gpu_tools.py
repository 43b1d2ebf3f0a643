"""What stands in for a GPU: PoCL, Oclgrind, NVRTC, the disassembler and the mock driver."""

import ctypes
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

import tilewright as tw

BUILD = Path(tw._native.__file__).parents[2]
MOCK = BUILD / "tests/cuda_mock/libmock_cuda.so"
TOOLKITS = [*(Path(site, "nvidia/cu13") for site in sys.path), Path("/usr/local/cuda")]


def in_toolkit(pattern):
    return next((path for folder in TOOLKITS for path in sorted(folder.glob(pattern))), None)


NVRTC = in_toolkit("lib*/libnvrtc.so.1[0-9]")
DISASSEMBLER = in_toolkit("bin/nvdisasm") or shutil.which("nvdisasm")
OCLGRIND = next(Path("/usr/lib").glob("oclgrind/liboclgrind-rt-icd.so"), None)
ON_MOCK = {
    "TILEWRIGHT_CUDA_DRIVER": str(MOCK),
    "TILEWRIGHT_NVRTC": str(MOCK),
    "MOCK_CUDA_NVRTC": str(NVRTC),
}


@functools.cache
def has_cuda_device():
    try:
        return ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
    except OSError:
        return False


@functools.cache
def has_opencl():
    count = ctypes.c_uint()
    try:
        ctypes.CDLL("libOpenCL.so.1").clGetPlatformIDs(0, None, ctypes.byref(count))
    except OSError:
        return False
    return count.value > 0


def has_mock():
    return MOCK.exists() and NVRTC and shutil.which("g++")


# By the fixture that needs each.
TOOLS = {
    "opencl": has_opencl,
    "cuda": lambda: has_cuda_device() or has_mock(),
    "device": lambda: has_cuda_device() or has_opencl(),
    "mock": has_mock,
    "oclgrind": lambda: OCLGRIND,
    "nvrtc": lambda: NVRTC,
    "disassemble": lambda: DISASSEMBLER,
}


def require(tool):
    assert TOOLS[tool](), f"what the fixture '{tool}' needs is missing; ./dev test sets it up"


def quickest_device():
    require("device")
    return "cuda" if has_cuda_device() else "opencl"


def run_python(script, **environment):
    """Runs it in a new process, in which the tests' modules can be imported."""
    path = os.pathsep.join([str(Path(__file__).parent), *filter(None, sys.path)])
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", textwrap.dedent(script)],
        env=os.environ | {"PYTHONPATH": path} | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def in_own_process(**environment):
    """A process opens each driver once, so a test that needs another, or breaks it, runs apart."""

    def decorate(test):
        @functools.wraps(test)
        def run():
            name = test.__name__
            run_python(f"from {test.__module__} import {name}; {name}.__wrapped__()", **environment)

        return run

    return decorate


def on_mock(**settings):
    """Runs a test on the mock driver, even where there is a GPU."""
    apart = in_own_process(**ON_MOCK, **settings)
    return lambda test: pytest.mark.usefixtures("mock")(apart(test))


def run_under_oclgrind(script, build_options=""):
    """Gives what Oclgrind reports, which its exit status does not show. "opencl" is Oclgrind.

    Its check of uninitialised values is off: it raises false alarms once buffers have been freed.
    """
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "log")
        run_python(
            script,
            OCL_ICD_VENDORS=str(OCLGRIND),
            OCLGRIND_LOG=str(log),
            OCLGRIND_BUILD_OPTIONS=build_options,
            OCLGRIND_CHECK_API="1",
            OCLGRIND_DATA_RACES="1",
            OCLGRIND_MAX_ERRORS="5",
        )
        return log.read_text()


@dataclass
class Compiled:
    cubin: bytes
    log: str  # With each function's registers and spills.


@functools.cache
def nvrtc_library():
    for builtins in NVRTC.parent.glob("libnvrtc-builtins.so.*"):
        ctypes.CDLL(builtins)
    return ctypes.CDLL(NVRTC)


def compile_with_nvrtc(text, architecture):
    library, program, size = nvrtc_library(), ctypes.c_void_p(), ctypes.c_size_t()

    def fetch(what):
        assert getattr(library, f"nvrtcGet{what}Size")(program, ctypes.byref(size)) == 0
        buffer = ctypes.create_string_buffer(size.value)
        assert getattr(library, f"nvrtcGet{what}")(program, buffer) == 0
        return buffer

    # Beside a driver, NVRTC keeps a cache, whose hits have no log.
    flags = [
        f"--gpu-architecture={architecture.replace('sm_90', 'sm_90a')}",
        "--fmad=false",
        "--std=c++17",
        "--ptxas-options=-v",
        "--no-cache",
    ]
    options = (ctypes.c_char_p * len(flags))(*map(str.encode, flags))
    assert (
        library.nvrtcCreateProgram(ctypes.byref(program), text.encode(), None, 0, None, None) == 0
    )
    try:
        result = library.nvrtcCompileProgram(program, len(flags), options)
        log = fetch("ProgramLog").value.decode()
        assert result == 0, log
        return Compiled(fetch("CUBIN").raw, log)
    finally:
        library.nvrtcDestroyProgram(ctypes.byref(program))


def disassemble_cubin(cubin):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([DISASSEMBLER, "--print-code", file.name], text=True)
