"""Tilewright on a whole model, with its default schedules and with tuned or stored ones."""

from pathlib import Path
from typing import Any

import tilewright as tw
from bench.job import Form, Forms, Job
from bench.models.rows import SERVED, model_path, sizes_to_compile

VERSION = f"Tilewright {tw.__version__}"

# The last model of each entrant, which the next row shares if it is compiled for the same sizes.
LATEST: dict[str, tuple[object, Any]] = {}


def compiled(job: Job, entrant: str, tune: float, db: Path) -> Form:
    key = job.row.kernel, sizes_to_compile(job.row)
    if entrant not in LATEST or LATEST[entrant][0] != key:
        model = tw.compile(
            model_path(job.row, job.settings.cache),
            sizes=sizes_to_compile(job.row),
            inputs=None if job.row in SERVED else job.inputs,  # A sample would favour its own size.
            threads=job.settings.threads,
            tune=tune,
            db=db,
            approximate=job.settings.approximate,
        )
        LATEST[entrant] = key, model
    model = LATEST[entrant][1]
    inputs, out = [job.inputs[name] for name in model.inputs], job.out
    trials = model.tuning.trials if model.tuning else "no"
    return Form(entrant, f"{trials} trials", lambda: model(*inputs, out=out))


def forms(job: Job) -> Forms:
    yield compiled(job, "untuned", 0, job.scratch / "empty.db")
    if job.settings.tune or job.settings.db:
        yield compiled(job, "tuned", job.settings.tune, job.settings.db or job.scratch / "tuned.db")
