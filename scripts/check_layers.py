"""Checks that each folder under src/ includes only what CMakeLists.txt lets it use."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
LINUX_ONLY = re.compile(
    r"_GNU_SOURCE|<(linux/.*|link|malloc|sys/(auxv|prctl|random|syscall))\.h>|/proc/self|/sys/dev"
    r"|\b(\w+_np|sched_[gs]et\w+|memfd_create|madvise|mremap|dladdr1?|syscall)\("
)
# The public headers that hold plain types. The others are the face of `api`.
BASIC_HEADERS = {
    "tilewright/dtype.h",
    "tilewright/error.h",
    "tilewright/slice.h",
    "tilewright/tensor.h",
}


def read_layers(cmake: str) -> dict[str, set[str]]:
    """Maps each layer to all that it may include: itself, what it uses, and so on."""
    layers: dict[str, set[str]] = {}
    for arguments in re.findall(r"^\s*tw_layer\(([^)]*)\)", cmake, re.MULTILINE):
        name, *words = arguments.split()
        layers[name] = {name}
        keyword = ""
        for word in words:
            if word.isupper():
                keyword = word
            elif keyword == "USES":
                if word not in layers:
                    sys.exit(f"CMakeLists.txt: {name} uses {word}, which is not declared above it")
                layers[name] |= layers[word]
    return layers


def locate(root: Path, source: Path, header: str) -> Path | None:
    """Where one of our headers lies, relative to the root; None for another library's."""
    for folder in (source.parent, root / "src", root / "include"):
        if (folder / header).is_file():
            return Path(os.path.relpath(folder / header, root))
    return None


def layer_of(path: Path, layers: dict[str, set[str]]) -> str:
    """The innermost folder around a file of src/ that is a layer, or else the outermost."""
    folders = [folder.relative_to("src").as_posix() for folder in path.parents[:-2]]
    return next((folder for folder in folders if folder in layers), folders[-1])


def objection(root: Path, source: Path, header: str, layers: dict[str, set[str]]) -> str | None:
    layer = layer_of(source.relative_to(root), layers)
    if header.startswith(("llvm/", "llvm-c/")) and layer != "codegen":
        return "only codegen may include LLVM"
    found = locate(root, source, header)
    if found is None:
        return None
    if source.is_relative_to(root / "src/runtime/core"):
        inside = found.is_relative_to("src/runtime/core")
        return None if inside else "runtime/core may include nothing else of ours"
    if header in BASIC_HEADERS:
        return None
    used = "api" if found.parts[0] == "include" else layer_of(found, layers)
    return None if used in layers[layer] else f"{layer} may not use {used}"


def violations(root: Path) -> Iterator[str]:
    layers = read_layers((root / "CMakeLists.txt").read_text())
    for source in sorted((root / "src").rglob("*")):
        if source.suffix not in {".c", ".cc", ".h"}:
            continue
        name = source.relative_to(root)
        if layer_of(name, layers) not in layers:
            yield f"{name}: its folder has no tw_layer line in CMakeLists.txt"
            continue
        for number, line in enumerate(source.read_text().splitlines(), 1):
            if (call := LINUX_ONLY.search(line)) and source.name != "os_linux.c":
                yield f"{name}:{number}: only os_linux.c may use {call[0].rstrip('(')}"
            match = INCLUDE.match(line)
            if match and (reason := objection(root, source, match[1], layers)):
                yield f"{name}:{number}: includes {match[1]}, but {reason}"


if __name__ == "__main__":
    checkout = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parents[1]
    sys.exit("\n".join(violations(checkout.resolve())) or None)
