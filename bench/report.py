"""Turns rounds into ratios, and prints them."""

import statistics
from dataclasses import dataclass
from typing import Any

from bench.harness import OURS, Race
from bench.record import Entry, duration
from bench.rows import Row

HEADER = (
    f"{'':<56}{'untuned':>10}{'tuned':>10}  {'fastest peer':<14}{'its time':>10}"
    f"{'untuned':>9}{'tuned':>8}  of limit"
)
LEGEND = "Times are in microseconds. A ratio over 1 is a win for Tilewright. * marks Winograd."


@dataclass
class Result:
    """A row's outcome. The first three dicts have `untuned` and `tuned`, where those ran."""

    group: str
    label: str
    peer: str | None
    speedup: dict[str, float]
    of_limit: dict[str, float]
    winograd: dict[str, bool]
    limit: str
    microseconds: dict[str, float]
    entrants: dict[str, dict[str, Any]]
    problems: list[str]


def median_ratio(numerators: list[float], denominators: list[float]) -> float:
    """Pairs each round with its neighbour in time, so that the machine's drift cancels."""
    return statistics.median(a / b for a, b in zip(numerators, denominators, strict=True))


def summarize(row: Row, race: Race, floor: float, limit: str) -> Result:
    rounds = {name: entry["rounds"] for name, entry in race.entrants.items() if "rounds" in entry}
    seconds = {name: statistics.median(times) for name, times in rounds.items()}
    ours = [name for name in OURS if name in rounds]
    peer = min((name for name in rounds if name not in OURS), key=seconds.__getitem__, default=None)
    return Result(
        group=row.group,
        label=row.label,
        peer=peer,
        speedup={name: median_ratio(rounds[peer], rounds[name]) for name in ours} if peer else {},
        of_limit={name: floor / seconds[name] for name in ours},
        winograd={name: race.entrants[name]["winograd"] for name in ours},
        limit=limit,
        microseconds={name: time * 1e6 for name, time in seconds.items()},
        entrants=race.entrants,
        problems=race.problems,
    )


def ratio_cells(speedup: dict[str, float]) -> str:
    untuned, tuned = (f"{speedup[name]:.2f}x" if name in speedup else "-" for name in OURS)
    return f"{untuned:>9}{tuned:>8}"


def row_line(result: Result) -> str:
    def time(name: str) -> str:
        if name not in result.microseconds:
            return "- "
        return f"{result.microseconds[name]:.1f}{'*' if result.winograd.get(name) else ' '}"

    share = result.of_limit.get("tuned", result.of_limit.get("untuned"))
    return (
        f"{result.label:<56}{time('untuned'):>10}{time('tuned'):>10}  {result.peer or '-':<14}"
        f"{time(result.peer or ''):>10}{ratio_cells(result.speedup)}"
        + (f"  {share:4.0%} {result.limit}" if share else "")
    )


def entry_of(result: Result) -> Entry:
    def time(name: str | None) -> str:
        return duration(result.microseconds[name]) if name in result.microseconds else "fails"

    ours = [name for name in OURS if name in result.entrants or name == "untuned"]
    cells = {"Tilewright": time("untuned"), "fastest peer": result.peer or "none"}
    cells["its time"] = time(result.peer)
    if share := result.of_limit.get("untuned"):
        cells["of the limit"] = f"{share:.0%} {result.limit}"
    label = result.label + " (Winograd)" * result.winograd.get("untuned", False)
    return Entry(result.group, label, cells, {name: result.speedup.get(name) for name in ours})


def print_row(result: Result, further_cells: dict[str, str] | None = None) -> None:
    entry = entry_of(result)
    entry.cells.update(further_cells or {})
    entry.record()
    print(row_line(result), flush=True)
    for title, text in (further_cells or {}).items():
        print(f"  {title}: {text}", flush=True)
    for problem in result.problems:
        print(f"  ! {problem}", flush=True)


def mean_line(results: list[Result]) -> str:
    """A mean is left out where a row lacks its ratio, since it would flatter a failure."""
    means = {
        name: statistics.geometric_mean(result.speedup[name] for result in results)
        for name in OURS
        if all(name in result.speedup for result in results)
    }
    return f"{'geometric mean':<102}{ratio_cells(means)}"
