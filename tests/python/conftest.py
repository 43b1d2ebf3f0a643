import os
import shutil
import signal
import subprocess
from pathlib import Path

import gpu_tools
import pytest

import tilewright as tw

# A shell has its background jobs ignore Ctrl-C, which some tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

os.environ.setdefault("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu")

# A process opens each driver once, so these are settled before any test runs.
os.environ.setdefault("POCL_CACHE_DIR", str(gpu_tools.BUILD / "pocl-cache"))
if not gpu_tools.has_cuda_device():
    os.environ.update(gpu_tools.ON_MOCK)


IS_PACKED = "TILEWRIGHT_PACKED" in os.environ


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """A packed build leaves out the files whose packages its machine lacks."""
    report = yield
    if IS_PACKED and report.failed and "ModuleNotFoundError" in str(report.longrepr):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 0, "lacks a package")
    return report


def pytest_collection_modifyitems(config, items):
    """It runs the tests that use a device which its machine has. Elsewhere all tools are needed."""
    if not IS_PACKED:
        return

    def is_possible(item):
        chosen = getattr(item, "callspec", None)
        values = [value for value in chosen.params.values() if type(value) is str] if chosen else []
        needed = {*item.fixturenames, *values} & gpu_tools.TOOLS.keys()
        return needed & {"cuda", "opencl", "device"} and all(gpu_tools.TOOLS[t]() for t in needed)

    config.hook.pytest_deselected(items=[item for item in items if not is_possible(item)])
    items[:] = filter(is_possible, items)


def pytest_report_header():
    missing = [tool for tool, is_present in gpu_tools.TOOLS.items() if not is_present()]
    where = "a GPU" if gpu_tools.has_cuda_device() else "the mock driver, as there is no GPU"
    return f"CUDA runs on {where}; missing tools: {', '.join(missing) or 'none'}"


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    """Each test has a tuning database of its own."""
    path = tmp_path / "tuning.db"
    monkeypatch.setenv("TILEWRIGHT_DB", str(path))
    return path


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """And a compile cache of its own."""
    path = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("TILEWRIGHT_CACHE", str(path))
    return path


@pytest.fixture(params=["cpu", "interp"])
def target(request):
    return request.param


@pytest.fixture
def opencl():
    """The target of a GPU if OpenCL has one, else of PoCL."""
    gpu_tools.require("opencl")
    return "opencl"


@pytest.fixture
def cuda():
    """The target of the GPU if there is one, else of the mock driver."""
    gpu_tools.require("cuda")
    return "cuda"


@pytest.fixture
def device():
    """For the tests that would take too long on the mock driver."""
    return gpu_tools.quickest_device()


@pytest.fixture(params=["opencl", "cuda"])
def gpu(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["cpu", "interp", "opencl", "cuda"])
def anywhere(request):
    is_gpu = request.param in ("opencl", "cuda")
    return request.getfixturevalue(request.param) if is_gpu else request.param


@pytest.fixture
def mock():
    gpu_tools.require("mock")


@pytest.fixture
def oclgrind():
    gpu_tools.require("oclgrind")
    return gpu_tools.run_under_oclgrind


@pytest.fixture
def nvrtc():
    gpu_tools.require("nvrtc")
    return gpu_tools.compile_with_nvrtc


@pytest.fixture
def disassemble():
    gpu_tools.require("disassemble")
    return gpu_tools.disassemble_cubin


@pytest.fixture(scope="session")
def command_path():
    """The command that was built, or else installed, with the package under test."""
    built = Path(tw._native.__file__).parents[2] / "bin/tilewright"
    path = built if built.is_file() else shutil.which("tilewright")
    assert path is not None
    return str(path)


@pytest.fixture
def command(command_path, tmp_path, monkeypatch):
    """Runs `tilewright` in a scratch folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        done = subprocess.run(
            [command_path, *map(str, arguments)], capture_output=True, text=True, timeout=120
        )
        assert done.returncode == status, done.stderr
        return done

    return run
