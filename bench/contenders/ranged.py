"""Tilewright, compiled once for a range of sizes, and once more for the row's own."""

from dataclasses import replace

from bench.contenders.ours import VERSION, compiled
from bench.job import Forms, Job

__all__ = ["VERSION", "forms"]


def forms(job: Job) -> Forms:
    """The range has been tuned already. `settings.tune` is for the row's own sizes."""
    db = job.settings.db
    assert db
    yield compiled(job, "untuned", 0, job.scratch / "empty.db")
    yield compiled(job, "tuned", 0, db)
    yield compiled(replace(job, row=replace(job.row, ranges={})), "fixed", job.settings.tune, db)
