"""Installs the wheel, the repository and the C++ library outside the checkout, and uses each.

It builds the package twice, so `./dev test-packages` runs it, and `./dev test` does not. The builds
use the toolchain of ./dev, and so the objects that it has compiled.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/release"
USE = Path(__file__).with_name("use_package.py")
IS_PORTABLE = os.environ["TILEWRIGHT_TOOLCHAIN"] == "conda"
OF_LLVM = re.compile(r"LLVM|_Z[A-Z]*(4llvm|3lld)")
TIME_IMPORT = "import time; t = time.time(); import tilewright; print(time.time() - t)"


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=3600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_clean(*command, cwd, **env):
    """With none of this process's settings, and a home of its own."""
    return run(*command, cwd=cwd, env={"PATH": "/usr/bin:/bin", "HOME": str(cwd), **env})


def pip(python, *arguments, cwd):
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return run(python, "-m", "pip", *arguments, cwd=cwd, env=env)


def use_package(python, home, *modules, **env):
    """Gives the libraries that the process had loaded."""
    return set(re.findall(r"/\S+\.so\S*", run_clean(python, USE, *modules, cwd=home, **env)))


def use_command(command, home):
    assert re.fullmatch(r"tilewright [\d.]+\n", run_clean(command, "--version", cwd=home))
    shutil.copy(ROOT / "workloads/total.tw", home)
    tune = ["tune", "total.tw", "--size", "N=100000", "--trials", "4", "--json"]
    assert json.loads(run_clean(command, *tune, cwd=home))["best_us"] > 0


def symbols(*arguments):
    return set(re.findall(r"(?m)^\w+", run("nm", "-j", *arguments, cwd=ROOT)))


@pytest.fixture
def python(tmp_path):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    return tmp_path / "venv/bin/python"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    pip(sys.executable, "wheel", "--no-deps", ROOT, cwd=folder)
    (made,) = folder.glob("*.whl")
    return made


@pytest.fixture(scope="module")
def old_glibc():
    """The folder of the libraries of the oldest glibc that is supported."""
    sys.path.append(str(ROOT / "scripts"))
    import conda_forge

    package = f"sysroot_{conda_forge.PLATFORMS[platform.machine()]}=2.28"
    (folder,) = conda_forge.install(conda_forge.CACHE / "glibc", [package]).glob("*/sysroot/lib64")
    return folder


def test_wheel(wheel, python, tmp_path):
    assert wheel.stat().st_size < 40e6
    assert ("-cp312-abi3-" in wheel.name) == (sys.version_info >= (3, 12))
    verdict = run(sys.executable, "-m", "auditwheel", "show", wheel, cwd=tmp_path)
    glibc = re.search(r"platform\s+tag:\s+\"manylinux_2_(\d+)", verdict)[1]
    assert int(glibc) <= (28 if IS_PORTABLE else 36)
    pip(python, "install", wheel, cwd=tmp_path)

    loaded = use_package(python, tmp_path, "tilewright")
    outside = [path for path in loaded if not path.startswith(str(tmp_path))]
    assert not [path for path in outside if re.search("LLVM|gomp|fmt|sqlite|zip", path)]
    use_command(python.with_name("tilewright"), tmp_path)
    for order in (["opencl", "tilewright"], ["tilewright", "opencl"]):
        use_package(python, tmp_path, *order)

    (package,) = tmp_path.glob("venv/lib/python3.??/site-packages/tilewright")
    for binary in [*package.rglob("*.so"), *package.glob("lib/tilewright*")]:
        assert not list(filter(OF_LLVM.match, symbols("-D", "--defined-only", binary)))
        paths = re.findall(r"path: \[(.*)\]", run("readelf", "-d", binary, cwd=ROOT))
        assert all(path.startswith("$ORIGIN") for path in ":".join(paths).split(":")), binary
    assert list(package.glob("lib/licences/nanobind/*"))
    times = [run_clean(python, "-c", TIME_IMPORT, cwd=tmp_path) for _ in range(5)]
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.1f} MB, {min(map(float, times)):.3f} s")


def test_wheel_beside_pytorch_under_conda(wheel, tmp_path):
    python = ROOT / ".torch/bin/python"
    pip(python, "install", "--no-deps", "--target", "site", wheel, cwd=tmp_path)
    for order in (["torch", "tilewright"], ["tilewright", "torch"]):
        use_package(python, tmp_path, *order, PYTHONPATH=str(tmp_path / "site"))
    use_command(tmp_path / "site/bin/tilewright", tmp_path)


def test_install_from_git(python, tmp_path):
    pip(python, "install", f"git+{ROOT.as_uri()}", cwd=tmp_path)
    assert not [path for path in use_package(python, tmp_path, "tilewright") if "LLVM" in path]
    use_command(python.with_name("tilewright"), tmp_path)


def test_nothing_calls_what_the_oldest_glibc_lacks(old_glibc):
    """This holds a build on a newer one to what the wheel's build will need."""
    own = run("cc", "-print-file-name=libc.so.6", cwd=ROOT).strip()
    newer = symbols("-D", "--defined-only", own)
    newer -= symbols("-D", "--defined-only", *old_glibc.glob("lib*.so.*"))
    # The older headers do these in other ways.
    newer -= {
        "stat",
        "fstat",
        "lstat",
        "fstatat",
        "pthread_cond_clockwait",
        "__libc_single_threaded",
    }
    called = symbols("--undefined-only", *BUILD.glob("libtw_*.a"))
    called |= symbols("-D", "--undefined-only", *BUILD.glob("python/tilewright/*.so"))
    assert {"pthread_create", "PyErr_CheckSignals"} <= called
    assert not called & newer


def test_an_export_loads_on_the_oldest_glibc(old_glibc, tmp_path):
    build = ["build", ROOT / "workloads/total.tw", "--size", "N=100000", "-o", "libtotal.so"]
    run_clean(BUILD / "bin/tilewright", *build, cwd=tmp_path)
    # As `ldd -r` asks it.
    listing = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_WARN": "1", "LD_BIND_NOW": "1"}
    loader = [*old_glibc.glob("ld-linux*"), "--library-path", old_glibc, "./libtotal.so"]
    done = subprocess.run(loader, cwd=tmp_path, env=listing, capture_output=True, text=True)
    assert f"{old_glibc}/libc.so.6" in done.stdout
    assert done.stderr == ""


def test_cmake_consumer(tmp_path):
    run("cmake", "--install", BUILD, "--prefix", "first", cwd=tmp_path)
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    shutil.copytree(ROOT / "tests/package/consumer", tmp_path / "consumer")
    shutil.copy(ROOT / "examples/matmul.cc", tmp_path / "consumer")
    configure = ["-G", "Ninja", "-S", "consumer", "-B", "b", f"-DCMAKE_PREFIX_PATH={prefix}"]
    for arguments in (configure, ["--build", "b"]):
        run_clean("cmake", *arguments, cwd=tmp_path, PATH=os.environ["PATH"])
    assert re.search("tuned: 128 .*by hand: 64", run_clean("b/matmul", cwd=tmp_path), re.DOTALL)
    assert "LLVM" not in run_clean("ldd", "b/matmul", cwd=tmp_path)
    use_command(prefix / "bin/tilewright", tmp_path)
