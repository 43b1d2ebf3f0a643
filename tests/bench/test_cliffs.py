"""The cliff finder's draws, its spellings, and how it measures and reports them."""

import random
import statistics

import pytest

import tilewright as tw
from bench.cliffs import report, spellings
from bench.cliffs.draws import draw
from bench.cliffs.families import FAMILIES
from bench.cliffs.measure import SEARCH, Measurer, Request, difference
from bench.cliffs.prices import cycles_of

STAGED = """  t[i < 2, j < 3] = sum(a[i, k] * b[k, j, l] for k < 4, l < 5);
  y[k < 2] = max(t[k, j] for j < 3);
"""


@pytest.mark.parametrize(
    ("how", "expected"),
    [
        ("inlined", "y[k < 2] = max((sum(a[k, u0] * b[u0, j, u1] for u0 < 4, u1 < 5)) for j < 3);"),
        ("axes reordered", "t[j < 3, i < 2] = sum("),
        ("axes reordered", "max(t[j, k] for j < 3)"),
        ("terms reordered", "sum(b[k, j, l] * a[i, k] for l < 5, k < 4)"),
        ("as a scatter", "y[k] max= t[k, j] for k < 2, j < 3;"),
    ],
)
def test_respellings(how, expected):
    assert expected in spellings.RESPELLINGS[how](STAGED, ["y"], random.Random(0))


def test_a_seed_always_draws_the_same_kernel():
    assert draw(7).spellings == draw(7).spellings != draw(7 + len(FAMILIES)).spellings


@pytest.mark.parametrize("seed", range(len(FAMILIES)), ids=list(FAMILIES))
def test_every_spelling_agrees_with_the_interpreter(seed):
    drawn = draw(seed, scale=0.001)
    constants, arguments = drawn.arrays()
    first = next(iter(drawn.spellings.values()))
    expected = tw.compile(first, target="interp").run(constants | arguments)
    for text in drawn.spellings.values():
        results = tw.compile(text, constants=constants).run(arguments)
        assert difference(results, expected) is None, text


def test_no_spelling_is_priced_far_above_the_best():
    # The price cannot know how many terms a range has whose bounds are data.
    draws = [draw(seed) for seed, family in enumerate(FAMILIES) if family != "segments"]
    ratios = {}
    for drawn in draws:
        cycles = cycles_of(drawn)
        for name, price in cycles.items():
            ratios[drawn.seed, drawn.family, name] = price / min(cycles.values())
    assert {which: ratio for which, ratio in ratios.items() if ratio > 4} == {}
    assert statistics.geometric_mean(ratios.values()) < 1.3


def test_a_draw_is_measured_in_another_process(tmp_path):
    seed = list(FAMILIES).index("transforms")
    with Measurer(str(tmp_path)) as measurer:
        outcome = measurer.measure(Request(seed, threads=1))
    assert (outcome.seconds.keys(), outcome.problems) == (draw(seed).spellings.keys(), {})


def test_the_worst_are_listed_first():
    def result(seed, **seconds):
        return report.Result(seed, "dense", "a", seconds, floor=0.5, problems={})

    results = [result(1, a=1, b=2), result(2, a=10, b=1, **{SEARCH: 4}), result(3, a=1)]
    assert results[1].ratios == {"spelling": 0.1, "search": 0.4, "limit": 0.5}
    summary = report.summary(results, count=1)
    worst = summary.partition("The worst by spelling")[2].splitlines()[2]
    assert worst.split()[:2] == ["2", "dense"]
    assert worst.endswith("'a' against 'b'")
    assert "4 spellings against the best of their draw: 75% reach 0.5, 50% reach 0.8" in summary
