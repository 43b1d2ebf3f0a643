"""How pip builds the package: scikit-build-core on conda-forge's toolchain, and then auditwheel.

With TILEWRIGHT_TOOLCHAIN=system it fetches nothing, and uses the machine's compilers and libraries.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import build_sdist

import conda_forge

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_wheel",
]

Settings = dict[str, list[str] | str]


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: Settings | None = None
) -> str:
    # There may be no CMake yet.
    settings: Settings = {
        **(config_settings or {}),
        "wheel.cmake": "false",
        "wheel.platlib": "true",
    }
    return build.prepare_metadata_for_build_wheel(metadata_directory, settings)


def is_on_conda() -> bool:
    choice = os.environ.get("TILEWRIGHT_TOOLCHAIN") or "conda"
    if choice not in ("conda", "system"):
        sys.exit(f"TILEWRIGHT_TOOLCHAIN is 'conda' or 'system', not '{choice}'")
    return choice == "conda"


def get_requires_for_build_wheel(config_settings: Settings | None = None) -> list[str]:
    """CMake and Ninja, if the machine lacks them. conda-forge's toolchain has its own."""
    return [] if is_on_conda() else build.get_requires_for_build_wheel(config_settings)


def fetch_toolchain() -> Settings:
    toolchain = conda_forge.toolchain()
    os.environ["PATH"] = f"{toolchain}/bin:{os.environ['PATH']}"
    settings: Settings = {"cmake.define.TILEWRIGHT_TOOLCHAIN": str(toolchain)}
    # Most distributions install Python without its headers.
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        version = sysconfig.get_python_version()
        python = conda_forge.install(conda_forge.CACHE / f"python-{version}", [f"python={version}"])
        settings["cmake.define.Python_INCLUDE_DIR"] = f"{python}/include/python{version}"
    return settings


def build_wheel(
    wheel_directory: str,
    config_settings: Settings | None = None,
    metadata_directory: str | None = None,
) -> str:
    settings = fetch_toolchain() if is_on_conda() else {}

    # Under these, and at the depth of ./dev's own folder, all clones share the compiler's cache.
    os.environ.setdefault("CC", "cc")
    os.environ.setdefault("CXX", "c++")
    os.environ.update(CCACHE_BASEDIR=str(Path.cwd()), CCACHE_NOHASHDIR="1")
    Path("build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir="build") as folder:
        settings |= {"build-dir": folder, **(config_settings or {})}
        plain = Path(folder, build.build_wheel(folder, settings))
        # It bundles the shared libraries under names of their own, and tags the oldest glibc.
        repair = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", f"{folder}/repaired"]
        subprocess.run([*repair, "--zip-compression-level=9", plain], check=True)
        (repaired,) = Path(folder, "repaired").iterdir()
        shutil.copy(repaired, wheel_directory)
    return repaired.name
