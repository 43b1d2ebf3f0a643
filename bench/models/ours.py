"""Tilewright on a whole model, with its default schedules and with tuned or stored ones."""

from pathlib import Path

import tilewright as tw
from bench.job import Form, Forms, Job
from bench.models.rows import model_path, sizes_to_compile

VERSION = f"Tilewright {tw.__version__}"


def compiled(job: Job, entrant: str, tune: float, db: Path) -> Form:
    model = tw.compile(
        model_path(job.row, job.settings.cache),
        sizes=sizes_to_compile(job.row),
        inputs=job.inputs,
        threads=job.settings.threads,
        tune=tune,
        db=db,
        approximate=job.settings.approximate,
    )
    inputs, out = [job.inputs[name] for name in model.inputs], job.out
    trials = model.tuning.trials if model.tuning else "no"
    return Form(entrant, f"{trials} trials", lambda: model(*inputs, out=out))


def forms(job: Job) -> Forms:
    yield compiled(job, "untuned", 0, job.scratch / "empty.db")
    if job.settings.tune or job.settings.db:
        yield compiled(job, "tuned", job.settings.tune, job.settings.db or job.scratch / "tuned.db")
