"""Installs the other libraries into the cache folder, for the benchmark alone."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

FROM_CONDA = ["python=3.12", "pytorch-cpu=2.13", "pip"]
FROM_PYPI = ["onnx==1.24.0", "onnxruntime==1.32.0", "scipy==1.18.1"]
# Conda's NumPy shares PyTorch's MKL. The wheel brings OpenBLAS, and so a different rival.
NUMPY_WHEEL = ["--force-reinstall", "--no-deps", "numpy==2.5.4"]
# With no dependencies, so that it leaves that NumPy alone.
NUMBA = ["--no-deps", "numba==0.68.1", "llvmlite==0.50.0"]
# With no dependencies, since the only other one reports on its use over the network.
OPENVINO = ["--no-deps", "openvino==2026.5.1"]
EXPORTERS = [
    *FROM_PYPI[:2],
    "onnxscript==0.7.2",
    "scikit-image==0.26.0",
    "timm==1.0.32",
    "transformers==5.27.1",
]
CONVERTERS = ["--no-deps", "onnxruntime-genai==0.18.0", "gguf==0.19.0"]
# From source, so that it is compiled for this machine.
LLAMA = ["--no-binary", "llama-cpp-python", "llama-cpp-python==0.3.38"]
# With apache-tvm-ffi 0.1.16, this TVM crashes as it starts to tune.
TVM = ["apache-tvm[popen-pool]==0.27.0.post1", "apache-tvm-ffi==0.1.14.post0", "xgboost-cpu"]


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tilewright"


def libraries_python(cache: Path) -> Path:
    """A Python with ONNX Runtime, NumPy and PyTorch."""
    return with_packages(from_conda(cache / "peers", FROM_CONDA), FROM_PYPI, NUMPY_WHEEL)


def numba_python(cache: Path) -> Path:
    """The same, with Numba."""
    return with_packages(libraries_python(cache).parents[1], NUMBA, record_name="numba.txt")


def openvino_python(cache: Path) -> Path:
    """The same, with OpenVINO."""
    return with_packages(libraries_python(cache).parents[1], OPENVINO, record_name="openvino.txt")


def exporters_python(cache: Path) -> Path:
    """A Python that can fetch models and export them."""
    return with_packages(from_conda(cache / "exporters", [*FROM_CONDA, "torchvision"]), EXPORTERS)


def converters_python(cache: Path) -> Path:
    """The same, which can also write language models for ONNX Runtime and llama.cpp."""
    return with_packages(exporters_python(cache).parents[1], CONVERTERS, record_name="genai.txt")


def llama_python(cache: Path) -> Path:
    """A Python with llama.cpp."""
    return with_packages(libraries_python(cache).parents[1], LLAMA, record_name="llama.txt")


def from_conda(prefix: Path, packages: list[str]) -> Path:
    if not any(prefix.glob("conda-meta/pytorch-cpu-*")):
        if not shutil.which("micromamba"):
            sys.exit(
                "bench: the peers are installed with micromamba, which is not on the PATH.\n"
                "Install it, or make their environment with conda:\n"
                f"  conda create -p {prefix} -c conda-forge {' '.join(packages)}"
            )
        install(["micromamba", "create", "-y", "-p", str(prefix), "-c", "conda-forge", *packages])
    return prefix


def tvm_python(cache: Path) -> Path:
    """Kept from PyTorch, which each of TVM's builders would spend its budget on loading."""
    prefix = cache / "peers-tvm"
    if not (prefix / "bin/pip").exists():
        install([sys.executable, "-m", "venv", str(prefix)])
    return with_packages(prefix, TVM)


def with_packages(prefix: Path, *requests: list[str], record_name: str = "installed.txt") -> Path:
    python, record = prefix / "bin/python", prefix / record_name
    if not record.exists() or record.read_text() != repr(requests):
        for packages in requests:
            install([str(python), "-m", "pip", "install", "--quiet", *packages])
        record.write_text(repr(requests))
    return python


def install(command: list[str]) -> None:
    print("bench:", *command, file=sys.stderr)
    if subprocess.run(command, stdout=sys.stderr, check=False).returncode != 0:
        sys.exit("bench: the peers could not be installed")
