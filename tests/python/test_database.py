"""The commands that look after the tuning database."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from samples import MATMUL, ROOT

import tilewright as tw

SIZES = {"M": 24, "K": 32, "N": 40}


def sql(database, statement, *values):
    with closing(sqlite3.connect(database)) as connection, connection:
        return connection.execute(statement, values).fetchall()


def listed(command, *flags):
    return [
        json.loads(line) for line in command("db", "list", "--json", *flags).stdout.splitlines()
    ]


def schedule(db):
    return tw.compile(MATMUL, sizes=SIZES, db=db).source("schedule")


@pytest.fixture
def record(command):
    """An exported record, with a schedule that the compiler would never choose."""
    tw.compile(MATMUL, sizes=SIZES, trials=1, db="first.db")
    s = tw.Schedule(MATMUL, sizes=SIZES)
    s.split(s.loops(s.block("c"))[0], [None, 7])
    return json.loads(command("db", "export", "--db", "first.db").stdout) | {
        "trace": json.loads(s.trace.to_json())
    }


def save(*lines, ending="\n"):
    text = ending.join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    Path("records.jsonl").write_bytes(text.encode())
    return "records.jsonl"


def test_reading_creates_nothing(command, database):
    assert command("db", "list").stdout == command("db", "export").stdout == ""
    assert "removed 0 records" in command("db", "prune").stdout
    assert not database.exists()


def test_a_record_moves_to_another_database(command, record, database):
    path = save("\ufeff" + json.dumps(record), "", ending="\r\n")
    assert "1 record passed" in command("db", "import", path).stdout
    assert "[None, 7]" in schedule(database)
    assert json.loads(command("db", "export").stdout) == record
    assert "no faster than what is stored" in command("db", "import", path).stdout
    assert "matmul K=32 M=24 N=40" in command("db", "list").stdout
    assert listed(command, "--kernel", "other") == []


def test_bad_lines_are_named_and_the_good_ones_kept(command, record):
    stale = json.dumps(record | {"threads": 5}).replace('"c"', '"gone"')
    path = save("{", record | {"version": 99}, stale, record | {"best_us": -1}, record)
    errors = command("db", "import", path, status=1).stderr
    for part in (":1: it is not JSON", ":2: its version", ":3: the schedule", ":4: 'best_us'"):
        assert path + part in errors
    assert len(listed(command)) == 1
    assert "absent" in command("db", "import", "absent", status=1).stderr


def test_an_unchecked_record_is_not_used(command, record, database):
    other = record | {"target": "cpu:elsewhere 16x32B L1=1K L2=1K"}
    assert "1 for other machines" in command("db", "import", save(other)).stdout
    # As if the file had now been carried to that machine.
    sql(database, "UPDATE records SET target = ?", record["target"])
    with pytest.warns(RuntimeWarning, match="db check"):
        assert "[None, 7]" not in schedule(database)
    assert "1 record passed" in command("db", "check").stdout
    assert "[None, 7]" in schedule(database)


@pytest.mark.parametrize("column", ["trace", "history"])
def test_an_export_gives_only_sound_lines(command, record, database, column):
    command("db", "import", save(record | {"target": "cpu:elsewhere"}))
    before = command("db", "export").stdout
    sql(database, f"UPDATE records SET {column} = replace({column}, '],', '],' || char(10))")
    assert command("db", "export").stdout == before
    sql(database, f"UPDATE records SET {column} = replace({column}, '],' || char(10), ']],')")
    damaged = command("db", "export")
    assert (damaged.stdout, "is damaged" in damaged.stderr) == ("", True)


def test_a_line_that_is_nested_deeply_is_refused(command, record):
    deep = json.dumps(record).replace('"name": "c"', '"name": ' + "[" * 10**5 + "]" * 10**5)
    assert "nested more than" in command("db", "import", save(deep), status=1).stderr


def test_prune(command, record, database):
    more = [record | {"threads": threads} for threads in (5, 6, 7)]
    more[2]["stored_at"] = "2020-01-01 00:00:00"
    command("db", "import", save(record, record | {"target": "cpu:elsewhere"}, *more))
    sql(database, "UPDATE records SET trace = '{' WHERE threads = 5")
    sql(
        database, "UPDATE records SET trace = replace(trace, '\"c\"', '\"gone\"') WHERE threads = 6"
    )
    exported = command("db", "export")
    assert "is damaged" in exported.stderr
    assert len(exported.stdout.splitlines()) == 4

    assert "would remove 2 records" in command("db", "prune", "--dry-run").stdout
    for flags, left in (
        ([], 3),
        (["--older-than", "30d", "--kernel", "other"], 3),
        (["--older-than", "30d"], 2),
        (["--other-machines"], 1),
    ):
        command("db", "prune", *flags)
        assert len(listed(command)) == left
    assert "[None, 7]" in schedule(database)


@pytest.mark.parametrize("action", ["list", "export", "prune", "import"])
def test_a_damaged_or_newer_file_is_an_error_and_stays(command, record, database, action):
    arguments = ["db", action, *([save(record)] if action == "import" else [])]
    shutil.copy("first.db", database)
    sql(database, "PRAGMA user_version = 99")
    for content, cause in ((database.read_bytes(), "newer"), (b"junk" * 999, "not a database")):
        database.write_bytes(content)
        errors = command(*arguments, status=1).stderr
        assert cause in errors
        assert str(database) in errors
        assert database.read_bytes() == content


@pytest.mark.parametrize("version", ["2", "2_winograd", "3"])
def test_a_file_of_each_version_opens_and_takes_more(command, database, version):
    """Add fixtures; never change one."""
    stored = ROOT / f"tests/data/database_v{version}.db"
    shutil.copyfile(stored, database)
    before = command("db", "export")
    assert before.stderr == ""
    assert json.loads(before.stdout.splitlines()[0])["name"] in {"matmul", "conv2d"}
    assert database.read_bytes() == stored.read_bytes()
    tw.compile(MATMUL, sizes={"M": 1, "K": 2, "N": 3}, trials=1)
    assert command("db", "export").stdout.splitlines()[1:] == before.stdout.splitlines()
    assert "removed 0 records and 0 profiles" in command("db", "prune").stdout


def test_exported_lines_of_version_1_are_read(command):
    done = command("db", "import", ROOT / "tests/data/records_v1.jsonl", "--json")
    counts = json.loads(done.stdout)
    assert (counts["checked"] + counts["unchecked"], counts["profiles"]) == (4, 1)


def test_a_profile_gives_way_only_to_a_faster_one_of_its_arithmetic(command):
    profile = json.loads((ROOT / "tests/data/records_v1.jsonl").read_text().splitlines()[-1])
    strict = [kernel | {"strict": True} for kernel in profile["kernels"]]
    for change in ({"best_us": 5}, {"best_us": 3}, {"best_us": 9}, {"kernels": strict}):
        command("db", "import", save(profile | change))
    lines = [json.loads(line) for line in command("db", "export").stdout.splitlines()]
    assert sorted(line["best_us"] for line in lines) == [profile["best_us"], 3]


def test_doctor(command, database, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CUDA_DRIVER", "absent")  # The mock is slow to measure.
    database.write_bytes(b"junk" * 999)
    found = json.loads(command("doctor", "--json").stdout)
    assert found["worker"]["ok"]
    assert not found["database"]["ok"]
    assert "absent" in found["cuda"]["detail"]
    cpu = found["targets"]["cpu"]
    assert cpu["gflops"] > 0
    assert cpu["memory_gbytes_per_second"] > 0


def test_doctor_fits_the_rates_for_one_number_of_threads(command, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CUDA_DRIVER", "absent")

    def rates(*flags):
        return json.loads(command("doctor", "--json", *flags).stdout)["rates"]["detail"]

    fitted = rates("--fit", "--threads", "1")
    assert fitted.startswith("fitted: ")
    assert rates("--threads", "1") == fitted
    many = rates("--threads", "256")
    assert many.startswith("built in: ")
    assert "2500 cycles" not in many, "a larger team takes longer to start than one of two"


def test_moving_records_says_what_went_wrong(command):
    tw.compile(MATMUL, sizes=SIZES, trials=1, db="there.db")
    assert not command("db", "export", "--db=there.db").stderr
    assert "'typo.db' has no records" in command("db", "export", "--db=typo.db").stderr
    assert (
        "no records of 'other'" in command("db", "export", "--db=there.db", "--kernel=other").stderr
    )
    assert "there.db: it is a database" in command("db", "import", "there.db", status=1).stderr
