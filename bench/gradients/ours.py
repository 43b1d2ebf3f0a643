"""The kernel as an operator, under its default schedules."""

import tilewright as tw
import tilewright.torch
from bench.gradients.step import form_of
from bench.job import Forms, Job

VERSION = f"Tilewright {tw.__version__}"


def forms(job: Job) -> Forms:
    op = tilewright.torch.operator(job.row.path, sizes=job.row.sizes, db=job.scratch / "empty.db")
    yield form_of(job, "untuned", "operator", op)
