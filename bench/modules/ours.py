"""The back end, untuned and with no fallback."""

import functools

import torch

import tilewright as tw
from bench.job import Form, Forms, Job
from bench.modules.first_call import recorded
from bench.modules.zoo import task

VERSION = f"Tilewright {tw.__version__}"


def forms(job: Job) -> Forms:
    torch.set_num_threads(job.settings.threads)
    options = {"fallback": False, "db": job.scratch / "empty.db"}
    compiled = functools.partial(torch.compile, backend="tilewright", options=options)
    call = recorded(task(job.row.kernel, compiled), job.settings.cache / "ours")
    yield Form("untuned", "torch.compile", call)
