"""Which stored schedule a compile takes, as defaults change and under each level of arithmetic."""

import json
import shutil
from pathlib import Path

import pytest
from model_builder import Builder
from samples import MATMUL, ROOT
from test_database import SIZES, listed, save, sql

import tilewright as tw

DATA = ROOT / "tests/data"
CONVOLUTION = ROOT / "workloads/conv2d.tw"
# What the released files hold a record of, with Winograd's tiles of 4 x 4.
LAYER = ["--size", "N=1", "--size", "C=32", "--size", "H=24", "--size", "W=24", "--size", "F=32"]
LAYER += ["--size", "R=3", "--size", "S=3", "--size", "PAD=1", "--const", "w", "--const", "bias"]
LAYER += ["--target", "cpu:x86-64-v3", "--threads", "1"]


def plant(database, sizes=SIZES, **options):
    """Tunes, and then swaps in a schedule that the compiler would never choose."""
    tw.compile(MATMUL, sizes=sizes, trials=1, **options)
    s = tw.Schedule(MATMUL, sizes=sizes)
    s.split(s.loops(s.block("c"))[0], [None, 7])
    sql(database, "UPDATE records SET trace = ?", s.trace.to_json())


def is_used(sizes=SIZES, **options):
    return "[None, 7]" in tw.compile(MATMUL, sizes=sizes, **options).source("schedule")


def set_win(database, gain):
    sql(database, "UPDATE records SET best_us = default_us / ?", gain)


@pytest.mark.parametrize("sizes", [SIZES, SIZES | {"M": (20, 24)}], ids=["fixed", "range"])
def test_a_narrow_win_counts_only_against_the_default_that_it_beat(database, sizes):
    plant(database, sizes)
    set_win(database, 1.05)
    assert is_used(sizes)
    for other in ("0123456789abcdef", ""):
        sql(database, "UPDATE records SET default_hash = ?", other)
        set_win(database, 1.05)
        assert not is_used(sizes)
        set_win(database, 1.3)
        assert is_used(sizes)


def test_an_outdated_record_is_raced_and_replaced_whatever_its_time(database):
    plant(database)
    ((present,),) = sql(database, "SELECT default_hash FROM records")
    sql(database, "UPDATE records SET default_hash = '', best_us = 1e-6, default_us = 1.05e-6")
    tuned = tw.compile(MATMUL, sizes=SIZES, trials=2)
    assert sql(database, "SELECT default_hash, best_us FROM records") == [
        (present, tuned.tuning.best_us)
    ]
    assert tw.compile(MATMUL, sizes=SIZES).source("schedule") == tuned.source("schedule")


def test_an_export_says_which_default_was_beaten(command, database):
    plant(database)
    record = json.loads(command("db", "export").stdout)
    released = {key: value for key, value in record.items() if key != "default_hash"}
    for line, counts in ((record, True), (released, False)):
        database.unlink()
        command("db", "import", save(line))
        assert json.loads(command("db", "export").stdout) == line
        assert is_used() == counts


def test_each_level_has_a_record_of_its_own(command, database):
    plant(database)
    assert is_used(approximate=True)  # A product has the same default at both levels.
    assert not is_used(strict=True)
    tw.compile(MATMUL, sizes=SIZES, trials=2, approximate=True)
    assert is_used()
    levels = [(record["strict"], record["approximate"]) for record in listed(command)]
    assert levels == [(False, True), (False, False)]

    lines = command("db", "export").stdout.splitlines()
    command("db", "import", save(*reversed(lines)), "--db", "copy.db")
    assert command("db", "export", "--db", "copy.db").stdout.splitlines() == lines


def test_a_win_over_another_levels_default_is_not_borrowed(database):
    plant(database)
    set_win(database, 3)
    sql(database, "UPDATE records SET default_hash = '0123456789abcdef'")
    assert is_used()
    assert not is_used(approximate=True)


@pytest.mark.parametrize("source", ["as it is", "migrated", "imported"])
def test_a_released_record_with_large_tiles_serves_only_approximate(command, database, source):
    def schedule(*flags):
        return command("show", CONVOLUTION, *LAYER, "--stage", "schedule", *flags).stdout

    default, approximate = schedule(), schedule("--approximate")
    released = json.loads((DATA / "records_v1_winograd.jsonl").read_text())
    if source == "imported":
        command("db", "import", DATA / "records_v1_winograd.jsonl")
    else:
        shutil.copyfile(DATA / "database_v2_winograd.db", database)
    if source == "migrated":
        tw.compile(MATMUL, sizes=SIZES, trials=1)
    assert sql(database, "PRAGMA user_version") == [(2 if source == "as it is" else 3,)]

    exported = json.loads(command("db", "export", "--kernel", "conv2d").stdout)
    assert exported == released | {"approximate": True}
    assert [record["approximate"] for record in listed(command, "--kernel", "conv2d")] == [True]
    assert "would remove 0 records" in command("db", "prune", "--dry-run").stdout
    set_win(database, 2)
    sql(database, "UPDATE records SET checked = 1")  # Another kind of processor cannot run it.
    assert schedule() == default
    assert schedule("--approximate") not in {default, approximate}


def test_a_search_at_the_standard_level_leaves_such_a_record_alone(command, database):
    shutil.copyfile(DATA / "database_v2_winograd.db", database)
    here = [*LAYER[: LAYER.index("--target")], "--threads", "1"]
    command("tune", CONVOLUTION, *here, "--trials", 1, "--db", "own.db")
    ((target,),) = sql(Path("own.db"), "SELECT target FROM records")
    sql(database, "UPDATE records SET target = ?, best_us = 1e-6", target)
    before = command("db", "export").stdout
    command("tune", CONVOLUTION, *here, "--trials", 2)
    new, old = command("db", "export").stdout.splitlines(keepends=True)
    assert old == before
    assert "approximate" not in json.loads(new)


# The kernel of the model below, as the release wrote it.
RELEASED_LAYER = """# tilewright kernel, format 1
kernel fused(x0: f32[8, 16], x1: f32[16, 32]) -> (y: f32[8, 32]) {
  s0[i0 < 8, i1 < 32] = sum(x0[i0, k0] * x1[k0, i1] for k0 < 16);
  y[i0 < 8, i1 < 32] = relu(s0[i0, i1] * f32(0.5));
}
"""


@pytest.mark.parametrize("source", ["as it is", "migrated", "imported"])
def test_a_released_record_of_a_model_is_found_whatever_its_spelling(command, database, source):
    b = Builder()
    model = b.model(b("Relu", b("Mul", b("MatMul", b.input("x", [8, 16]), b.random(16, 32)), 0.5)))
    assert RELEASED_LAYER not in tw.compile(model).source("fused")
    tw.compile(model, trials=1)
    s = tw.Schedule(RELEASED_LAYER)
    s.split(s.loops(s.block("s0"))[0], [None, 7])
    sql(database, "UPDATE records SET kernel = ?, kernel_hash = 0", RELEASED_LAYER)
    sql(database, "UPDATE records SET trace = ?", s.trace.to_json())
    set_win(database, 2)
    sql(database, "DROP INDEX spellings")
    sql(database, "ALTER TABLE records DROP COLUMN default_hash")
    sql(database, "PRAGMA user_version = 2")
    if source == "imported":
        exported = command("db", "export").stdout
        sql(database, "DELETE FROM records")
        command("db", "import", save(*exported.splitlines()))
    elif source == "migrated":
        tw.compile(MATMUL, sizes=SIZES, trials=1)
    assert sql(database, "PRAGMA user_version") == [(2 if source == "as it is" else 3,)]
    assert "[None, 7]" in tw.compile(model).source("schedule")


def test_a_record_serves_another_spelling_and_no_other_kernel(database):
    def kernel(value):
        return f"kernel k(x: f32[64, 8]) -> (y: f32[64, 8]) {{ y[i, j] = {value}; }}"

    tw.compile(kernel("relu(x[i, j])"), trials=1)
    s = tw.Schedule(kernel("relu(x[i, j])"))
    s.split(s.loops(s.block("y"))[0], [None, 7])
    sql(database, "UPDATE records SET trace = ?", s.trace.to_json())
    assert "[None, 7]" in tw.compile(kernel("max(x[i, j], 0)")).source("schedule")
    assert "[None, 7]" not in tw.compile(kernel("max(x[i, j], 1)")).source("schedule")
