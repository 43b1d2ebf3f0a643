import re
from pathlib import Path

from bench import page, record
from bench.record import Entry

ENTRIES = [
    Entry("dense", "wins", {"fastest peer": "NumPy"}, {"untuned": 8.0}),
    Entry("dense", "ties", {"fastest peer": "NumPy"}, {"untuned": 0.999}),
    Entry("dense", "loses", {"fastest peer": "PyTorch"}, {"untuned": 0.125}),
]


def test_rows_reach_the_page_through_their_file(tmp_path, monkeypatch):
    monkeypatch.setenv(record.VARIABLE, str(tmp_path / "rows"))
    for entry in ENTRIES:
        entry.record()
    assert page.table(record.read(tmp_path / "rows")).splitlines() == [
        "|  | fastest peer | untuned |",
        "|---|---|--:|",
        "| wins | NumPy | 8.00x |",
        "| ties | NumPy | 1.00x |",
        "| loses | PyTorch | **0.12x** |",
        "| *geometric mean* |  | 1.00x |",
    ]


def test_a_row_that_fails_is_a_loss_and_leaves_no_mean():
    entries = [*ENTRIES, Entry("dense", "wrong", {}, {"untuned": None})]
    assert page.table(entries).endswith("| *geometric mean* |  | **fails** |\n")
    count, _, _, _, *rows = page.losses({"kernels": entries}).splitlines()
    assert count == "Of 4 rows, 2 lose."
    assert [row.split()[1] for row in rows] == ["wrong", "loses"]


def test_only_marked_sections_are_rewritten():
    text = "Before.\n<!-- a -->\nold\n<!-- end -->\nBetween.\n<!-- b -->\n<!-- end -->\n"
    once = page.filled(text, {"a": "1\n", "b": "2\n"})
    first, second = "<!-- a -->\n\n1\n\n<!-- end -->", "<!-- b -->\n\n2\n\n<!-- end -->"
    assert once == f"Before.\n{first}\nBetween.\n{second}\n"
    assert page.filled(once, {"a": "1\n", "b": "2\n"}) == once


def test_times_have_three_digits():
    times = [4.44, 45.0, 999.7, 13712, 2.5e6]
    assert list(map(record.duration, times)) == [
        "4.44 µs",
        "45.0 µs",
        "1.00 ms",
        "13.7 ms",
        "2.50 s",
    ]


def test_the_page_has_a_place_for_every_part():
    text = (Path(__file__).parents[2] / "docs/performance.md").read_text()
    assert set(re.findall(r"<!-- (\S+) -->", text)) == {
        *page.PARTS,
        "run",
        "end",
    }
