"""Turns the times of draws into ratios, and lists the worst."""

import itertools
import statistics
from dataclasses import dataclass

from bench.cliffs.measure import LONGEST_CALL, SEARCH

LEGEND = """A ratio under 1 is a cliff. Each is a time over that of a default schedule:
  spelling  the best spelling's, over the worst one's
  search    the search's, over the default of the spelling that it was given
  limit     the least that arithmetic and bandwidth allow, over the best spelling's"""
HEADER = f"{'seed':>7}  {'family':<24}{'best, us':>9}{'spelling':>10}{'search':>8}{'limit':>7}"


@dataclass(frozen=True)
class Result:
    seed: int
    family: str
    searched: str  # The spelling that a search is given.
    seconds: dict[str, float]
    floor: float
    problems: dict[str, str]

    @property
    def defaults(self) -> dict[str, float]:
        return {name: time for name, time in self.seconds.items() if name != SEARCH}

    @property
    def spelling_ratios(self) -> list[float]:
        """Of each spelling, if there are several."""
        times = self.defaults.values()
        return [min(times) / time for time in times] if len(times) > 1 else []

    @property
    def ratios(self) -> dict[str, float]:
        ratios = {}
        if self.spelling_ratios:
            ratios["spelling"] = min(self.spelling_ratios)
        if SEARCH in self.seconds and self.searched in self.seconds:
            ratios["search"] = self.seconds[SEARCH] / self.seconds[self.searched]
        if self.defaults:
            ratios["limit"] = self.floor / min(self.defaults.values())
        return ratios


def line(result: Result) -> str:
    times, ratios = result.defaults, result.ratios
    cells = [f"{ratios[k]:.2f}" if k in ratios else "-" for k in ("spelling", "search", "limit")]
    best = f"{min(times.values()) * 1e6:.0f}" if times else "-"
    text = f"{result.seed:>7}  {result.family:<24}{best:>9}{cells[0]:>10}{cells[1]:>8}{cells[2]:>7}"
    if ratios.get("spelling", 1) < 0.8:
        fastest, *_, slowest = sorted(times, key=times.__getitem__)
        text += (
            f"  '{slowest}' {'was ended, ' * (times[slowest] == LONGEST_CALL)}against '{fastest}'"
        )
    return text + "".join(f"\n  ! {name}: {why}" for name, why in result.problems.items())


def distribution(what: str, ratios: list[float]) -> str:
    shares = (
        f"{sum(r >= bar for r in ratios) / len(ratios):.0%} reach {bar}" for bar in (0.5, 0.8)
    )
    mean = statistics.geometric_mean(ratios)
    return f"{len(ratios)} {what}: {', '.join(shares)}; least {min(ratios):.3f}, mean {mean:.2f}"


def summary(results: list[Result], count: int) -> str:
    """The `count` worst by each ratio, each family's means, and how the ratios are spread."""
    lines = []
    for kind in "limit", "search", "spelling":
        rated = sorted((r for r in results if kind in r.ratios), key=lambda r: r.ratios[kind])
        if rated:
            lines += ["", f"The worst by {kind}", HEADER, *map(line, rated[:count])]
    lines += ["", "Geometric means", f"{'draws':>7}  {'family':<33}{HEADER[-25:]}"]
    by_family = sorted(results, key=lambda result: result.family)
    for family, group in itertools.groupby(by_family, lambda result: result.family):
        ratios = [result.ratios for result in group]
        lines.append(f"{len(ratios):>7}  {family:<33}")
        for kind, width in ("spelling", 10), ("search", 8), ("limit", 7):
            known = [each[kind] for each in ratios if kind in each]
            lines[-1] += (f"{statistics.geometric_mean(known):.2f}" if known else "-").rjust(width)
    spread = {
        "spellings against the best of their draw": [x for r in results for x in r.spelling_ratios],
        "defaults against a search": [r.ratios["search"] for r in results if "search" in r.ratios],
    }
    lines += ["", *(distribution(what, ratios) for what, ratios in spread.items() if ratios)]
    if failed := [str(result.seed) for result in results if result.problems]:
        lines.append(f"Seeds with a wrong result or an error: {', '.join(failed)}")
    return "\n".join(lines)
