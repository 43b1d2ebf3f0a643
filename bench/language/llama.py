"""llama.cpp, compiled for this machine, with each of its two attention kernels."""

import functools
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import llama_cpp as llama
import numpy as np

from bench.job import Array, Form, Forms, Job
from bench.language.rows import CAPACITY, LONGEST_PROMPT, folder_of, prompts

VERSION = f"llama-cpp-python {llama.__version__}"

QUIET = llama.llama_log_callback(lambda *_: None)
llama.llama_log_set(QUIET, None)
llama.llama_backend_init()
# The contexts and batches of the row in hand, which the next one frees.
HELD = ExitStack()


@functools.cache
def loaded(path: Path) -> Any:
    model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    if not model:
        raise OSError(f"llama.cpp cannot load {path}")
    return model


def batch_of(tokens: Array, positions: slice) -> Any:
    """It asks for the logits of each sequence's last token."""
    places = [(row, at) for row in range(len(tokens)) for at in range(tokens.shape[1])[positions]]
    batch = llama.llama_batch_init(len(places), 0, 1)
    HELD.callback(llama.llama_batch_free, batch)
    batch.n_tokens = len(places)
    for i, (row, at) in enumerate(places):
        batch.token[i], batch.pos[i] = tokens[row, at], at
        batch.n_seq_id[i], batch.seq_id[i][0] = 1, row
        batch.logits[i] = at == tokens.shape[1] - 1
    return batch


def form(job: Job, name: str, attention: int) -> Form:
    tokens, past = job.inputs["tokens"], job.size("past")
    options = llama.llama_context_default_params()
    options.n_seq_max = len(tokens)
    options.n_ctx = CAPACITY * len(tokens)
    options.n_batch = options.n_ubatch = LONGEST_PROMPT
    options.n_threads = options.n_threads_batch = job.settings.threads
    options.flash_attn_type = attention
    model = loaded(folder_of(job.row.kernel, job.settings.cache) / "model.gguf")
    context = llama.llama_init_from_model(model, options)
    HELD.callback(llama.llama_free, context)

    def decode(batch: Any) -> None:
        if status := llama.llama_decode(context, batch):
            raise RuntimeError(f"llama_decode gave {status}")

    for prompt in prompts(past):
        decode(batch_of(tokens, prompt))
    new, memory = batch_of(tokens, slice(past, None)), llama.llama_get_memory(context)

    def step() -> None:
        llama.llama_memory_seq_rm(memory, -1, past, -1)
        decode(new)

    def logits() -> Array:
        return np.ctypeslib.as_array(llama.llama_get_logits(context), job.out.shape)

    return Form("llama.cpp", name, step, logits)


def forms(job: Job) -> Forms:
    HELD.close()
    yield form(job, "plain attention", llama.LLAMA_FLASH_ATTN_TYPE_DISABLED)
    yield form(job, "flash attention", llama.LLAMA_FLASH_ATTN_TYPE_ENABLED)
