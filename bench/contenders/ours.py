"""Tilewright, with its default schedule and with a tuned or stored one."""

from pathlib import Path

import tilewright as tw
from bench.job import Form, Forms, Job
from bench.rows import IRREGULAR_GROUPS

VERSION = f"Tilewright {tw.__version__}"


def compiled(job: Job, entrant: str, tune: float, db: Path) -> Form:
    kernel = tw.compile(
        job.row.path,
        sizes={**job.row.sizes, **job.row.ranges},
        constants={name: job.inputs[name] for name in job.row.const},
        inputs=job.inputs if tune and job.row.group in IRREGULAR_GROUPS else None,
        threads=job.settings.threads,
        tune=tune,
        strict=job.settings.strict,
        approximate=job.settings.approximate,
        db=db,
    )
    trials = f"{kernel.tuning.trials} trials" if kernel.tuning else "no trials"
    if job.row.inouts():
        return Form.of(entrant, trials, kernel, job.own_arrays(), job.row)
    inputs = [array for name, array in job.inputs.items() if name not in job.row.const]
    out = job.out if len(job.outs) == 1 else tuple(job.outs)
    return Form(
        entrant,
        trials,
        lambda: kernel(*inputs, out=out),
        winograd="winograd" in kernel.source("schedule").lower(),
    )


def forms(job: Job) -> Forms:
    yield compiled(job, "untuned", 0, job.scratch / "empty.db")
    if job.settings.tune or job.settings.db:
        yield compiled(job, "tuned", job.settings.tune, job.settings.db or job.scratch / "tuned.db")
