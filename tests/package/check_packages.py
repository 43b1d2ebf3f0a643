"""Installs the wheel, the repository and the C++ library outside the checkout, and uses each.

It builds a wheel twice, so `./dev test-packages` runs it, and `./dev test` does not.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
USE = """
import numpy as np, tilewright as tw
w = np.arange(12, dtype=np.float32).reshape(3, 4)
k = tw.compile("kernel f(x: f32[M, K], w: f32[K, N]) -> (y: f32[M, N]) {"
               "y[i, j] = sum(x[i, k] * w[k, j] for k < K); }",
               sizes={"M": (1, 8)}, constants={"w": w}, trials=40)
assert k.tuning.trials > 1
x = np.ones((5, 3), np.float32)
assert (k(x) == x @ w).all()
k.export("libf.so")
assert (tw.load("libf.so")(x) == x @ w).all()
print(open("/proc/self/maps").read())
"""
TIME_IMPORT = "import time; t = time.time(); import tilewright; print(time.time() - t)"


def run(*command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run_clean(*command, cwd):
    """With none of this process's settings, and a home of its own."""
    return run(*command, cwd=cwd, env={"PATH": "/usr/bin:/bin", "HOME": str(cwd)})


def pip(folder, *arguments):
    # A build folder at the depth of ./dev's own lets the compiler's cache serve this build too.
    settings = ["--config-settings", "build-dir=build/wheel"]
    clones = folder / "tmp"
    clones.mkdir(exist_ok=True)
    launcher = folder / "ccache"
    launcher.write_text(
        f'#!/bin/sh\nCCACHE_BASEDIR="${{PWD%/build/*}}" exec {shutil.which("ccache")} "$@"\n'
    )
    launcher.chmod(0o755)
    env = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | {
        "TMPDIR": str(clones),
        "CC": "/usr/bin/cc",
        "CXX": "/usr/bin/c++",
        "CMAKE_ARGS": f"-DCCACHE={launcher}",
    }
    return run(folder / "venv/bin/pip", *arguments, *settings, cwd=folder, env=env)


@pytest.fixture
def venv(tmp_path):
    run(sys.executable, "-m", "venv", "venv", cwd=tmp_path)
    return tmp_path / "venv"


def use_package(venv):
    """Gives the libraries that the process had loaded."""
    home = venv.parent
    maps = run_clean(venv / "bin/python", "-c", USE, cwd=home)
    use_command(venv / "bin/tilewright", home)
    return set(re.findall(r"/\S+\.so\S*", maps))


def use_command(command, home):
    assert re.fullmatch(r"tilewright [\d.]+\n", run_clean(command, "--version", cwd=home))
    shutil.copy(ROOT / "workloads/total.tw", home)
    tune = ["tune", "total.tw", "--size", "N=100000", "--trials", "4", "--json"]
    assert json.loads(run_clean(command, *tune, cwd=home))["best_us"] > 0


def exported_symbols(library):
    return run("nm", "-DC", "--defined-only", library, cwd=ROOT).splitlines()


def test_wheel(venv, tmp_path):
    pip(tmp_path, "wheel", "--no-deps", "-w", "dist", ROOT)
    (wheel,) = tmp_path.glob("dist/*.whl")
    assert wheel.stat().st_size < 40e6
    pip(tmp_path, "install", wheel)

    outside = [path for path in use_package(venv) if not path.startswith(str(tmp_path))]
    assert not [p for p in outside if re.search("LLVM|gomp|fmt|sqlite|zstd|zip", p)]
    for library in venv.glob("lib/*/site-packages/tilewright/**/*.so*"):
        assert not [
            s for s in exported_symbols(library) if re.match(r"\w+ \w (llvm::|lld::|LLVM)", s)
        ]
        assert "(RUNPATH)" not in run("readelf", "-d", library, cwd=ROOT)
        needed = re.findall(r"Name: GLIBC_2\.(\d+)", run("readelf", "-V", library, cwd=ROOT))
        assert max(map(int, needed)) <= 34, library
    times = [run_clean(venv / "bin/python", "-c", TIME_IMPORT, cwd=tmp_path) for _ in range(5)]
    print(f"{wheel.name}: {wheel.stat().st_size / 1e6:.1f} MB, {min(map(float, times)):.3f} s")


def test_install_from_git(venv, tmp_path):
    pip(tmp_path, "install", f"git+{ROOT.as_uri()}")
    assert not [path for path in use_package(venv) if "LLVM" in path]


def test_cmake_consumer(tmp_path):
    run("cmake", "--install", ROOT / "build/release", "--prefix", "first", cwd=tmp_path)
    prefix = (tmp_path / "first").rename(tmp_path / "moved")
    shutil.copytree(ROOT / "tests/package/consumer", tmp_path / "consumer")
    shutil.copy(ROOT / "examples/matmul.cc", tmp_path / "consumer")
    run_clean("cmake", "-S", "consumer", "-B", "b", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    run_clean("cmake", "--build", "b", cwd=tmp_path)
    assert re.search("tuned: 128 .*by hand: 64", run_clean("b/matmul", cwd=tmp_path), re.DOTALL)
    assert "LLVM" not in run_clean("ldd", "b/matmul", cwd=tmp_path)
    use_command(prefix / "bin/tilewright", tmp_path)
