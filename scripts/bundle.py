"""Copies all that a library loads to its own folder, so that a wheel needs none of it installed.

Each copy gets a name that nothing else has. So another package's library of the old name, such as
PyTorch's OpenMP, is neither taken for it nor replaced by it.
"""

import hashlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

# Every Linux has these, and a process can have only one of each.
SYSTEM_LIBRARIES = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z))\.so.*")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def loaded_by(binary: Path) -> dict[str, Path]:
    """By the name that each is asked for. It leaves out the system's own."""
    found = re.findall(r"(\S+) => (/\S+)", output_of("ldd", binary))
    return {name: Path(path) for name, path in found if not SYSTEM_LIBRARIES.fullmatch(name)}


def copy_licences(libraries: list[Path], folder: Path) -> None:
    """As Debian's packages give them. Elsewhere, whoever hands the wheel on must add them."""
    if not shutil.which("dpkg-query"):
        return
    folder.mkdir(exist_ok=True)
    patterns = [f"*/{library.resolve().name}" for library in libraries]
    owners = subprocess.run(["dpkg-query", "-S", *patterns], capture_output=True, text=True)
    for package in re.findall(r"^([\w.+-]+):", owners.stdout, re.MULTILINE):
        if (text := Path("/usr/share/doc", package, "copyright")).exists():
            shutil.copy(text, folder / f"{package}.txt")


def bundle(patchelf: str, library: Path, extension: Path) -> None:
    originals = loaded_by(library)
    copies = {}
    for name, path in originals.items():
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:8]
        copies[name] = library.with_name(name.replace(".so", f"-{digest}.so", 1))
        shutil.copy(path, copies[name])
        output_of(patchelf, "--set-soname", copies[name].name, copies[name])
        output_of(patchelf, "--force-rpath", "--set-rpath", "$ORIGIN", copies[name])
    for binary in (library, extension, *copies.values()):
        for name in output_of(patchelf, "--print-needed", binary).split():
            if name in copies:
                output_of(patchelf, "--replace-needed", name, copies[name].name, binary)
    linked_in = [Path("libLLVMCore.a"), Path("liblldELF.a")]
    copy_licences([*originals.values(), *linked_in], library.with_name("licences"))


if __name__ == "__main__":
    bundle(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
