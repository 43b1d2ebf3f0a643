"""Tilewright on the same kernel with every type made `f32`, in its direct form and tuned alike."""

import re

import numpy as np

import tilewright as tw
from bench.job import Form, Forms, Job, aligned_copy

VERSION = f"Tilewright {tw.__version__} in f32"


def forms(job: Job) -> Forms:
    if not job.row.against_f32:
        return
    inputs = {name: aligned_copy(array.astype(np.float32)) for name, array in job.inputs.items()}
    kernel = tw.compile(
        re.sub(r"\b([iu]8|i32|f16)\b", "f32", job.row.path.read_text()),
        sizes=job.row.sizes,
        constants={name: inputs.pop(name) for name in job.row.const},
        threads=job.settings.threads,
        tune=job.settings.tune,
        strict=True,
        db=job.settings.db or job.scratch / "f32.db",
    )
    arrays, out = list(inputs.values()), aligned_copy(job.out.astype(np.float32))
    yield Form("ours in f32", "direct", lambda: kernel(*arrays, out=out))
