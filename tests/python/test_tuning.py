"""Tuning from Python: the database, users' spaces, and interruptions."""

import signal
import sqlite3
import warnings
from contextlib import closing

import pytest
from numpy.testing import assert_array_equal
from samples import MATMUL, whole

import tilewright as tw

SIZES = {"M": 96, "K": 64, "N": 80}
A, B = whole(96, 64), whole(64, 80)


def compile_matmul(**options):
    kernel = tw.compile(MATMUL, sizes=SIZES, **{"threads": 1, **options})
    assert_array_equal(kernel(A, B), A @ B)
    return kernel


def replace_stored_traces(database, json):
    with closing(sqlite3.connect(database)) as connection, connection:
        assert connection.execute("UPDATE records SET trace = ?", [json]).rowcount == 1


def rows_split_by(factor, sizes=SIZES):
    s = tw.Schedule(MATMUL, sizes=sizes)
    s.split(s.loops(s.block("c"))[0], [None, factor])
    return s


def tile_rows(s):
    """A space with three points, each far slower than the default schedule."""
    rows = s.loops(s.block("c"))[0]
    s.split(rows, [None, s.sample_categorical([2, 3, 5], [0.4, 0.3, 0.3])])


def test_the_next_compile_takes_what_tuning_stored(database):
    tuned = compile_matmul(trials=6, seed=1)
    assert 1 <= tuned.tuning.trials <= 6
    assert 0 < tuned.tuning.best_us <= tuned.tuning.default_us
    assert tuned.tuning.seconds > 0
    assert isinstance(tuned.tuning.rejected, dict)
    assert compile_matmul().source("schedule") == tuned.source("schedule")

    # The default may have won, so put a schedule there that the compiler would never choose.
    marked = rows_split_by(7).trace
    replace_stored_traces(database, marked.to_json())
    assert compile_matmul().source("schedule") == str(marked)
    on_demand = tw.compile(MATMUL, threads=1)
    on_demand(A, B)
    assert on_demand.source("schedule") == str(marked)
    for other in ({"threads": 2}, {"strict": True}, {"db": database.with_name("other.db")}):
        assert compile_matmul(**other).source("schedule") != str(marked)


def test_a_stored_schedule_that_no_longer_applies_gives_a_warning(database):
    default = compile_matmul().source("schedule")
    compile_matmul(trials=1)
    replace_stored_traces(database, rows_split_by(7).trace.to_json().replace('"c"', '"gone"'))
    with pytest.warns(RuntimeWarning, match="no longer applies") as caught:
        assert compile_matmul().source("schedule") == default
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"), pytest.raises(RuntimeWarning):
        tw.compile(MATMUL, threads=1)(A, B)


def test_a_damaged_database_gives_a_warning(database):
    database.write_bytes(b"not a database" * 100)
    with pytest.warns(RuntimeWarning, match="tuning.db"):
        compile_matmul()


def test_constants_and_samples_give_the_sizes():
    kernel = tw.compile(MATMUL, constants={"b": B}, inputs={"a": A}, trials=3)
    assert_array_equal(kernel(A), A @ B)


def test_a_function_is_a_space_and_a_slow_one_is_not_stored():
    default = compile_matmul().source("schedule")
    kernel = compile_matmul(space=tile_rows, trials=10)
    assert kernel.tuning.trials == 3
    assert "sample_categorical" in kernel.source("schedule")
    assert compile_matmul().source("schedule") == default


def test_a_space_does_not_displace_a_faster_record():
    best = compile_matmul(trials=2).source("schedule")
    compile_matmul(space=tile_rows, trials=2)
    assert compile_matmul().source("schedule") == best


def test_a_schedule_with_sampling_steps_is_a_space():
    s = tw.Schedule(MATMUL, sizes=SIZES)
    tile_rows(s)
    before = s.trace.to_json()
    kernel = tw.compile(s, trials=10)
    assert kernel.tuning.trials == 3
    assert_array_equal(kernel(A, B), A @ B)
    assert s.trace.to_json() == before


def test_a_refusal_in_a_space_rejects_one_candidate():
    kept = []

    def space(s):
        kept.append(s.copy())
        i, _, k = s.loops(s.block("c"))
        wrong = s.sample_categorical([0, 1], [0.5, 0.5]).value
        s.parallel(k if wrong else i)

    kernel = compile_matmul(space=space, trials=5)
    assert kernel.tuning.trials == 1
    assert sum(kernel.tuning.rejected.values()) >= 1
    tile_rows(kept[0])  # It outlives the search.
    assert_array_equal(tw.compile(kept[0])(A, B), A @ B)


def test_a_fault_in_a_space_ends_the_search():
    with pytest.raises(ZeroDivisionError):
        compile_matmul(space=lambda s: 1 / 0, trials=5)


def test_ctrl_c_stores_the_best_so_far(database):
    # The handler is only called where the search polls for signals. By its twentieth call, the
    # default schedule has long been measured.
    calls = []

    def handler(number, frame):
        calls.append(number)
        if len(calls) == 20:
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
    try:
        with pytest.raises(KeyboardInterrupt):
            tw.compile(MATMUL, sizes={"M": 300, "K": 300, "N": 300}, tune=600)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("SELECT count(*) FROM records").fetchone() == (1,)


def test_a_missing_worker_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setenv("TILEWRIGHT_WORKER", str(tmp_path / "absent"))
    with pytest.raises(tw.Error, match="absent"):
        compile_matmul(trials=1)
