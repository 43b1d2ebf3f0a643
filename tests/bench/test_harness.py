import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

from bench import chart, harness, report
from bench.job import Settings
from bench.rows import Row, load_rows

ROW = Row("custom", "transpose", {"M": 8, "N": 8})


@pytest.fixture
def race(monkeypatch, tmp_path):
    here = Path(__file__).parent
    monkeypatch.setenv("PYTHONPATH", f"{here}:{here.parents[1]}")
    monkeypatch.setattr(harness, "ROUNDS", 2)
    settings = Settings(threads=1, cache=tmp_path)
    with harness.Contender(Path(sys.executable), "mock_contender", settings) as contender:
        yield lambda row: harness.run_race(row, settings, [contender])
        status = Path(f"/proc/{contender.process.pid}/stat").read_text()
        assert status.rpartition(")")[2].split()[0] == "T", "an idle contender must be stopped"


def test_only_right_results_are_timed(race):
    result = race(ROW)
    assert {name: len(entry["rounds"]) for name, entry in result.entrants.items()} == {
        "untuned": 2,
        "peer": 2,
    }
    cheat, idler, failure = result.problems
    assert "cheat (unchanged): wrong result" in cheat
    assert "idler (writes nothing): wrong result" in idler
    assert "no more forms" in failure


def test_a_dead_contender_loses_one_row(race):
    assert race(replace(ROW, name="die")).problems == ["mock_contender ended with status 3"]
    assert "peer" in race(ROW).entrants


def summary(**rounds):
    entrants = {name: {"rounds": times, "winograd": True} for name, times in rounds.items()}
    return report.summarize(replace(ROW, name="a < b"), harness.Race(0, 0, entrants), 1, "FMA")


def test_the_ratio_is_the_median_of_rounds_against_the_fastest_peer():
    result = summary(untuned=[1, 2, 10], slow=[1, 50, 50], fast=[3, 8, 5])
    assert (result.peer, result.speedup) == ("fast", {"untuned": 3})
    assert result.of_limit == {"untuned": 0.5}
    assert "*" in report.row_line(result)
    assert "a < b" in "".join(ElementTree.fromstring(chart.draw([result], "")).itertext())


def test_a_failed_row_leaves_its_group_without_a_mean():
    results = [summary(untuned=[1], tuned=[1], peer=[2]), summary(untuned=[1], peer=[8])]
    assert report.mean_line(results).split()[2:] == ["4.00x", "-"]


def test_fresh_rows_follow_their_seed():
    first, again, other = ([r for r in load_rows(seed) if r.group == "fresh"] for seed in (1, 1, 2))
    assert len(first) == 30
    assert first == again != other
