"""Eager PyTorch in both layouts of images, and Inductor with frozen weights."""

import functools

import torch

from bench.contenders.pytorch import enable_vector_code
from bench.job import Form, Forms, Job
from bench.modules.first_call import recorded
from bench.modules.zoo import TRAINING, has_images, task

VERSION = f"PyTorch {torch.__version__}"


def forms(job: Job) -> Forms:
    name, threads = job.row.kernel, job.settings.threads
    torch.set_num_threads(threads)
    options = {"freezing": name not in TRAINING, "compile_threads": threads}
    torch._inductor.config.freezing = options["freezing"]  # Capturing a graph looks at this too.
    call = task(name, functools.partial(torch.compile, options=options))
    ready = functools.cache(enable_vector_code)
    first = recorded(lambda: ready() or call(), job.settings.cache / "peer")
    yield Form("Inductor", "torch.compile", first)
    yield Form("eager", "as it is", task(name, lambda model: model))
    if has_images(name):
        yield Form("eager", "channels last", task(name, lambda model: model, is_channels_last=True))
    if has_images(name) and name in TRAINING:
        yield Form("Inductor", "channels last", task(name, torch.compile, is_channels_last=True))
