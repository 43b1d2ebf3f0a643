"""Installs packages from conda-forge into a folder, with neither conda nor root.

conda_forge.py toolchain [PACKAGE...]   toolchain.txt's and these; prints their folder
conda_forge.py FOLDER PACKAGE...
"""

import asyncio
import fcntl
import hashlib
import os
import platform
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import rattler

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "tilewright")
PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


def records_in(folder: Path) -> list[rattler.PrefixRecord]:
    return [rattler.PrefixRecord.from_path(path) for path in folder.glob("conda-meta/*.json")]


async def solve_and_link(folder: Path, packages: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        locked_packages=records_in(folder),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, folder, show_progress=sys.stderr.isatty())


def install(folder: Path, packages: Sequence[str]) -> Path:
    """What was asked for earlier stays. It needs no network if nothing is new."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "packages.txt").open("a+") as listing:
        fcntl.flock(listing, fcntl.LOCK_EX)
        listing.seek(0)
        present = listing.read().splitlines()
        if new := [package for package in packages if package not in present]:
            print(f"Installing from conda-forge into {folder}: {' '.join(new)}", file=sys.stderr)
            try:
                asyncio.run(solve_and_link(folder, present + new))
            except Exception as error:  # Its errors have no other base.
                sys.exit(
                    f"cannot install from conda-forge: {error}\n"
                    "With TILEWRIGHT_TOOLCHAIN=system, the machine's own tools are used."
                )
            # The packages' cache, which has their licences, may be emptied later.
            for record in records_in(folder):
                texts = Path(record.extracted_package_dir or "", "info/licenses")
                if texts.is_dir():
                    to = folder / "licences" / record.name.normalized
                    shutil.copytree(texts, to, dirs_exist_ok=True)
            print(*new, sep="\n", file=listing)
    return folder


def toolchain(*more: str) -> Path:
    """Each version of the list has a folder of its own, which all clones share."""
    if sys.platform != "linux" or platform.machine() not in PLATFORMS:
        sys.exit("Tilewright needs Linux on x86-64 or AArch64")
    own = PLATFORMS[platform.machine()]
    (other,) = set(PLATFORMS.values()) - {own}
    lines = Path(__file__).with_name("toolchain.txt").read_text().splitlines()
    packages = [line.format(own=own, other=other) for line in lines if not line.startswith("#")]
    digest = hashlib.sha256(" ".join(packages).encode()).hexdigest()[:8]
    return install(CACHE / f"toolchain-{digest}", [*packages, *more])


if __name__ == "__main__":
    place, *asked = sys.argv[1:]
    print(toolchain(*asked) if place == "toolchain" else install(Path(place).absolute(), asked))
