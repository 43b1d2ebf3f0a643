"""Runs the whole benchmark, and writes its figures into docs/performance.md and README.md."""

import argparse
import datetime
import itertools
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from bench import record
from bench.__main__ import processor_name
from bench.record import Entry

ROOT = Path(__file__).parents[1]
PAGES = ["docs/performance.md", "README.md"]
CONVOLUTIONS = ["bench", "--row=F64 R3", "--row=F256 R3", "--tune=0"]
# What each table of the page is measured by.
PARTS = {
    "models": ["bench-models", "--tune=0"],
    "whole": ["bench-whole"],
    "modules": ["bench-modules"],
    "gradients": ["bench-gradients"],
    "language": ["bench-language"],
    "kernels": ["bench", "--tune=3", "--chart=docs/performance.svg"],
    "strict": [*CONVOLUTIONS, "--strict"],
    "approximate": [*CONVOLUTIONS, "--approximate"],
    "other": ["bench", "--group=fresh", "--group=unseen", "--tune=0"],
    "users": ["bench", "--group=users", "--tune=0"],
    "updates": ["bench", "--group=updates", "--tune=0"],
    "low-precision": ["bench", "--group=low_precision", "--tune=0"],
    "ranges": ["bench-ranges", "--tune=20", "--tune-fixed=2"],
    "callers": ["bench-callers", "--seconds=0.4"],
    "tasks": ["bench-tasks"],
    "model-costs": ["bench-models", "--costs", "resnet50", "mobilenetv2", "distilgpt2"],
    "costs": ["bench-costs"],
}
# The summary's rows, each of a part or of one of its groups.
HEADLINES = {
    ("models", "models"): "ONNX models, against ONNX Runtime and OpenVINO",
    ("whole", ""): "voices, detectors and decoders, against ONNX Runtime",
    ("modules", "inference"): "PyTorch modules, against Inductor and eager PyTorch",
    ("modules", "training"): "their training steps",
    ("language", ""): "language models, against llama.cpp",
    ("kernels", "dense"): "matrix products",
    ("kernels", "convolution"): "convolutions",
    ("kernels", "fused"): "softmax, layer norm, attention, a long sum",
    ("kernels", "custom"): "transpose, distances, min-plus, a stencil",
    ("updates", ""): "updates, scatters, scans and top-k",
    ("users", ""): "kernels that libraries lack, also against Numba",
}


def loses(ratio: float | None) -> bool:
    return ratio is None or round(ratio, 2) < 1


def ratio_text(ratio: float | None) -> str:
    text = "fails" if ratio is None else f"{ratio:.2f}x"
    return f"**{text}**" if loses(ratio) else text


def mean(ratios: list[float | None]) -> float | None:
    """There is none if a row failed, since leaving that out would flatter."""
    measured = [ratio for ratio in ratios if ratio is not None]
    return statistics.geometric_mean(measured) if measured == ratios else None


def markdown(rows: Iterable[dict[str, str]]) -> str:
    rows = list(rows)
    titles = list(dict.fromkeys(title for row in rows for title in row))
    is_figure = re.compile(r"(\**\d|$)").match
    rules = ["--:" if all(is_figure(row.get(t, "")) for row in rows) else "---" for t in titles]
    lines = [titles, *([row.get(title, "") for title in titles] for row in rows)]
    header, *body = (f"| {' | '.join(line)} |\n" for line in lines)
    return f"{header}|{'|'.join(rules)}|\n{''.join(body)}"


def table(entries: list[Entry]) -> str:
    rows = []
    groups = [list(group) for _, group in itertools.groupby(entries, lambda entry: entry.group)]
    for group in groups:
        for entry in group:
            ratios = {title: ratio_text(ratio) for title, ratio in entry.ratios.items()}
            rows.append({"": entry.label} | entry.cells | ratios)
        if len(group) > 2 and group[0].ratios:
            name = f"{group[0].group.replace('_', ' ')}, " * (len(groups) > 1)
            means = {t: mean([entry.ratios.get(t) for entry in group]) for t in group[0].ratios}
            rows.append(
                {"": f"*{name}geometric mean*"} | {t: ratio_text(m) for t, m in means.items()}
            )
    return markdown(rows)


def summary(parts: dict[str, list[Entry]]) -> str:
    rows = []
    for (part, group), title in HEADLINES.items():
        ratios = [e.ratios["untuned"] for e in parts[part] if group in ("", e.group)]
        least = min(ratios, key=lambda ratio: ratio or 0)
        cells = {"rows": str(len(ratios)), "geometric mean": ratio_text(mean(ratios))}
        rows.append({"untuned": title} | cells | {"the least": ratio_text(least)})
    return markdown(rows)


def losses(parts: dict[str, list[Entry]]) -> str:
    raced = [(part, entry) for part in parts for entry in parts[part] if entry.ratios]
    lost = [(part, entry) for part, entry in raced if any(map(loses, entry.ratios.values()))]
    lost.sort(key=lambda pair: min(ratio or 0 for ratio in pair[1].ratios.values()))
    rows = [
        {"row": entry.label, "table": part} | {t: ratio_text(r) for t, r in entry.ratios.items()}
        for part, entry in lost
    ]
    return f"Of {len(raced)} rows, {len(lost)} lose.\n" + (f"\n{markdown(rows)}" if rows else "")


def filled(page: str, sections: dict[str, str]) -> str:
    """A section lies between `<!-- NAME -->` and `<!-- end -->`."""
    return re.sub(
        r"<!-- (?!end)([\w-]+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n\n{sections[found[1]]}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


def measure(part: str, folder: Path) -> list[Entry]:
    path, partial = folder / f"{part}.jsonl", folder / f"{part}.part"
    if not path.exists():
        partial.write_text("")
        variables = os.environ | {record.VARIABLE: str(partial)}
        if subprocess.run([ROOT / "dev", *PARTS[part]], cwd=ROOT, env=variables).returncode != 0:
            sys.exit(f"bench: ./dev {' '.join(PARTS[part])} failed; run again to go on from there")
        partial.replace(path)
    return record.read(path)


def main() -> None:
    argparse.ArgumentParser(prog="./dev bench-page", description=__doc__).parse_args()
    # A run that was cut short goes on, as long as the product is the same.
    product = ["src", "include", "python"]
    asked = ["git", "log", "-1", "--format=%h", "--", *product]
    commit = subprocess.check_output(asked, cwd=ROOT, text=True).strip()
    if subprocess.check_output(["git", "status", "--porcelain", *product], cwd=ROOT):
        sys.exit("bench: commit the product's changes first, so that the page can name its code")
    folder = ROOT / "build/bench" / commit
    folder.mkdir(parents=True, exist_ok=True)
    parts = {part: measure(part, folder) for part in PARTS}

    sections = {part: table(entries) for part, entries in parts.items()}
    sections["summary"] = summary(parts)
    day = datetime.date.fromtimestamp(folder.stat().st_mtime)
    cores = len(os.sched_getaffinity(0))
    sections["run"] = (
        f"The tables are from one run of `./dev bench-page`, of commit {commit} on {day}, "
        f"on {cores} cores of this processor: {processor_name()}.\n\n{losses(parts)}"
    )
    for page in (ROOT / name for name in PAGES):
        page.write_text(filled(page.read_text(), sections))


if __name__ == "__main__":
    main()
