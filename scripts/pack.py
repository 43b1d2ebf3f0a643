"""Packs a build that runs the GPU tests and the GPU benchmark on a machine with no network.

It mirrors both the checkout and the build tree, so that everything finds its files as it does here.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MOST_BYTES = 60_000_000
LLVM = "libLLVM.so.19.1"
# The extension serves them all through one small module each. Any other gets the packed Python.
PYTHONS = ["3.11", "3.12", "3.13", "3.14", "3.15"]
# Every Linux has these, and a process can have only one of each.
SYSTEM_LIBRARIES = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z))\.so.*")
UNUSED_IN_PYTHON = [
    *("__pycache__", "test", "tests", "config-*", "ensurepip", "idlelib", "lib2to3", "tkinter"),
    *("_ssl.*", "_hashlib.*", "_test*", "_curses*", "readline.*", "_dbm.*", "_gdbm.*", "nis.*"),
    "sitecustomize.py",
]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def copy(source: Path, to: Path, *ignored: str) -> Path:
    to.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        patterns = shutil.ignore_patterns("__pycache__", *ignored)
        shutil.copytree(source, to, ignore=patterns, dirs_exist_ok=True)
    else:
        shutil.copy(source, to)
    return to


def install(folder: Path, *arguments: str) -> None:
    with tempfile.TemporaryDirectory() as fresh:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        pins = ["--constraint", str(ROOT / "scripts/requirements.txt")]
        output_of(*pip, *pins, "--no-compile", "--only-binary=:all:", "--target", fresh, *arguments)
        copy(Path(fresh), folder, "bin", "tests")


def link_llvm(users: list[Path], stubs: Path, to: Path) -> None:
    """Debian's library has every back end, and needs Z3 and ICU. This has only what is called."""
    symbols = sorted(set(re.findall(r"(\w+)@LLVM_", output_of("nm", "-D", "-u", *users))))
    components = ["orcjit", "passes", "x86", "aarch64", "objcopy", "lto", "option"]
    archives = output_of("llvm-config-19", "--link-static", "--libfiles", *components).split()
    archives = [archive for archive in archives if "Polly" not in archive]
    with tempfile.NamedTemporaryFile("w") as exports:
        exports.write(f"LLVM_19.1 {{ global: {'; '.join(symbols)}; local: *; }};")
        exports.flush()
        options = f"-Wl,-soname,{to.name},--version-script={exports.name},--gc-sections,-z,defs"
        wanted = [f"-Wl,-u,{symbol}" for symbol in symbols]
        link = ["gcc", "-shared", "-s", "-fPIC", "-fuse-ld=mold", options, *wanted, str(stubs)]
        output_of(*link, *archives, "-lstdc++", "-lm", "-lz", "-l:libzstd.so.1", "-o", to)


def bring_libraries(binaries: list[Path], folder: Path) -> None:
    """Copies what they load into `folder`, and makes them look there."""
    while binaries:
        binary = binaries.pop()
        paths = dict(re.findall(r"(\S+) => (/\S+)", output_of("ldd", binary)))
        for name in output_of("patchelf", "--print-needed", binary).split():
            if not SYSTEM_LIBRARIES.fullmatch(name) and not (folder / name).exists():
                binaries.append(copy(Path(paths[name]), folder / name))
        up = "../" * (len(binary.parent.relative_to(folder.parent).parts))
        # Under an RPATH, unlike a RUNPATH, a Python from conda still gets its own newer libstdc++.
        output_of("patchelf", "--force-rpath", "--set-rpath", f"$ORIGIN/{up}{folder.name}", binary)


def add_python(prefix: Path) -> list[Path]:
    """Gives its binaries."""
    library = Path(sysconfig.get_path("stdlib"))
    packed = copy(library, prefix / "lib" / library.name, *UNUSED_IN_PYTHON)
    install(prefix / "packages", "numpy", "ml_dtypes")
    return [copy(Path(sys.executable), prefix / "bin/python3"), *packed.glob("lib-dynload/*.so")]


def assemble(build: Path, pack: Path) -> None:
    for part in ("bench", "workloads", "python/tilewright", "tests/python", "tests/data"):
        copy(ROOT / part, pack / part)
    for part in ("LICENSE", "pyproject.toml", "docs/gpu.md"):
        copy(ROOT / part, pack / part)
    copy(ROOT / "scripts/run_packed.sh", pack / "run")
    for part in ("device.h", "machine.h", "libmock_cuda.so"):
        copy(build / "tests/cuda_mock" / part, pack / "tests/cuda_mock" / part)

    ours = [copy(path, pack / "bin" / path.name) for path in build.glob("bin/tilewright*")]
    ours += [
        copy(build / tool, pack / tool) for tool in ("tests/tw_sample_traces", "tests/tw_fuzz")
    ]
    extension = "_native.abi3.so"
    ours.append(copy(build / "python/portable" / extension, pack / "python/tilewright" / extension))
    output_of("strip", *ours)
    for version in PYTHONS:
        install(pack / "python", "--python-version", version, "nanobind-backend==1.0.0")
    install(pack / "testing", "pytest", "pytest-xdist")

    (pack / "lib").mkdir()
    link_llvm(ours, build / "package/absent_back_ends.c", pack / "lib" / LLVM)
    bring_libraries([*ours, pack / "lib" / LLVM, *add_python(pack / "own-python")], pack / "lib")


def main(build: Path, archive: Path) -> None:
    with tempfile.TemporaryDirectory() as folder:
        assemble(build, Path(folder, "tilewright-gpu"))
        output_of(Path(folder, "tilewright-gpu/run"), "python", "-B", "-c", "import tilewright")
        packed = Path(folder, "packed")
        output_of("tar", "-C", folder, "-I", "xz -2 -T0", "-cf", packed, "tilewright-gpu")
        size = packed.stat().st_size
        if size > MOST_BYTES:
            sys.exit(f"pack: it has grown to {size} bytes, over the limit of {MOST_BYTES}")
        copy(packed, archive)
    print(f"{archive}: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
