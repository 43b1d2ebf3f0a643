"""Runs clang-tidy in parallel, and remembers which inputs were clean.

A result is keyed by the tool's version, its configuration, the file's flags, and the text of the
file and of the project's headers that it includes. The checkout's path is left out of the key, so
clones share results.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tilewright/tidy"
INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)
# Clang cannot read what GCC precompiled, and a file must include what it uses.
PRECOMPILED = re.compile(r" -Winvalid-pch -include \S+")


@functools.cache
def direct_includes(file: Path) -> list[Path]:
    folders = (file.parent, ROOT / "src", ROOT / "include", ROOT / "tests", ROOT / "python")
    candidates = (folder / name for name in INCLUDE.findall(file.read_text()) for folder in folders)
    return [path.resolve() for path in candidates if path.is_file()]


def with_includes(source: Path) -> set[Path]:
    found, pending = {source}, [source]
    while pending:
        new = set(direct_includes(pending.pop())) - found
        found |= new
        pending += new
    return found


def read_flags(build: Path) -> dict[Path, list[str]]:
    """Each source's compiler flags, without the compiler, the input and the output."""
    flags = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(PRECOMPILED.sub("", entry["command"]))
        file = Path(entry["file"]).resolve()
        # The sources of a folder are compiled as one, but each must also stand alone.
        is_unity = file.is_relative_to(build.resolve() / "unity")
        for source in direct_includes(file) if is_unity else [file]:
            flags[source] = words[1 : words.index("-o")]
    return flags


def sources_for(files: list[Path], known: list[Path]) -> set[Path]:
    """The sources among `files`, and one for each header that none of those includes."""
    sources = {file for file in files if file.suffix != ".h"}
    covered = {file for source in sources for file in with_includes(source)}
    for header in sorted(set(files) - covered):
        users = [source for source in known if header in with_includes(source)]
        if users:
            sources.add(min(users, key=lambda user: (user.stem != header.stem, user)))
    return sources


def key_of(source: Path, flags: list[str], version: str) -> str:
    configs = {folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(ROOT)}
    files = sorted(with_includes(source) | set(filter(Path.is_file, configs)))
    parts = [version, str(source), *flags, *(f"{file}\n{file.read_text()}" for file in files)]
    return hashlib.sha256("\0".join(parts).replace(str(ROOT), "").encode()).hexdigest()


def is_clean(tool: str, version: str, source: Path, flags: list[str]) -> bool:
    stamp = CACHE / key_of(source, flags, version)
    if stamp.exists():
        return True
    command = [tool, "--quiet", str(source), "--", *flags, "-Wno-unknown-warning-option"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
    elif stamp.name == key_of(source, flags, version):  # It was not edited meanwhile.
        stamp.touch()
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tool", required=True)
    parser.add_argument("--build", required=True, type=Path)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", nargs="+", type=Path)
    args = parser.parse_args()

    CACHE.mkdir(parents=True, exist_ok=True)
    # The lines after the version name the host's processor.
    about = subprocess.check_output([args.tool, "--version"], text=True)
    version = "".join(line for line in about.splitlines() if "version" in line)
    flags = read_flags(args.build)
    known = [file for file in flags if file.is_relative_to(ROOT) and file.exists()]
    sources = sources_for([file.resolve() for file in args.files], known)

    def check(source: Path) -> bool:
        standalone = ["-std=c11"] if source.suffix == ".c" else ["-std=c++20", f"-I{ROOT}/include"]
        return is_clean(args.tool, version, source, flags.get(source, standalone))

    with ThreadPoolExecutor(args.jobs) as pool:
        results = list(pool.map(check, sorted(sources)))
    print(f"{sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
