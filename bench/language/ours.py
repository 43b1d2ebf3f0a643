"""Tilewright on a language model, with its cache as a state."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

import tilewright as tw
from bench.job import Form, Forms, Job
from bench.language.rows import CAPACITY, LONGEST_PROMPT, folder_of, prompts

VERSION = f"Tilewright {tw.__version__}"


@functools.lru_cache(maxsize=1)
def compiled(folder: Path, batch: int, threads: int, only_last: bool = True) -> tw.Kernel:
    return tw.compile(
        folder / "model.onnx",
        sizes={
            "batch_size": batch,
            "sequence_length": (1, LONGEST_PROMPT),
            "past_sequence_length": (0, CAPACITY),
        },
        state="auto",
        outputs={"logits": np.s_[:, -1] if only_last else ...},
        threads=threads,
        db=folder / "empty.db",
    )


def forms(job: Job) -> Forms:
    tokens, past = job.inputs["tokens"], job.size("past")
    folder = folder_of(job.row.kernel, job.settings.cache)
    model = compiled(folder, len(tokens), job.settings.threads)
    state = model.new_state()
    for prompt in prompts(past):
        model(tokens[:, prompt], np.ones_like(tokens[:, : prompt.stop]), state=state)
    new, mask = tokens[:, past:].copy(), np.ones_like(tokens)

    def step() -> Any:
        state.rewind(past)
        return model(new, mask, state=state, out=job.out)

    yield Form("untuned", "a state", step)
