"""What a user does with each model, written once for any runtime."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np

from bench.job import Array, Form, Forms, Job
from bench.whole.rows import folder_of

Arrays = dict[str, Array]
Model = Callable[[Arrays], Arrays]
Step = Callable[[list[int]], Array]  # From the next tokens to the logits of what follows.
Results = list[Array]
# What is timed, and what is checked if that differs.
Task = tuple[Callable[[], Results], Callable[[], Results] | None]

MOST_TOKENS = 96
WHISPER_PROMPT = [50258, 50259, 50359, 50363]  # English, to be transcribed, with no times.
WHISPER_END = 50257
T5_END = 1


class Runtime(Protocol):
    def model(self, path: Path, ranges: dict[str, tuple[int, int]] | None = None) -> Model: ...

    def decoder(self, path: Path, context: Arrays) -> Step:
        """Begins a text."""


def one_call(
    runtime: Runtime, folder: Path, inputs: Arrays, ranges: dict[str, tuple[int, int]]
) -> Task:
    model = runtime.model(folder / "model.onnx", ranges)
    return lambda: list(model(inputs).values()), None


def detect(runtime: Runtime, folder: Path, inputs: Arrays, _: object) -> Task:
    """Close scores may swap places, so what is found is checked by class and place.

    A box's edge may round to the next pixel, so masks are compared by their means.
    """
    model = runtime.model(folder / "model.onnx")

    def results() -> Results:
        found = [x.mean((1, 2, 3)) if x.ndim == 4 else x for x in model(inputs).values()]
        labels = next(x for x in found if x.dtype == np.int64)
        order = np.lexsort((found[0].sum(1), labels))
        return [x[order] for x in found]

    return lambda: list(model(inputs).values()), results


def around_phase(runtime: Runtime, folder: Path, inputs: Arrays, _: object) -> Task:
    """The angle of a number near 0 may be anything, and a duration near a half rounds either way.

    So the check gives all runtimes one phase and one set of durations. It compares the waveform,
    and the durations before they are rounded.
    """
    model = runtime.model(folder / "model.onnx")
    own = {name: array for name, array in inputs.items() if name not in ("phase", "durations")}
    return (
        lambda: list(model(own).values()),
        lambda: list(runtime.model(folder / "given_phase.onnx")(inputs).values()),
    )


def greedy(step: Step, prompt: list[int], end: int) -> Results:
    tokens = [int(step(prompt).argmax())]
    while tokens[-1] != end and len(tokens) < MOST_TOKENS:
        tokens.append(int(step(tokens[-1:]).argmax()))
    return [np.array(tokens)]


def transcribe(runtime: Runtime, folder: Path, inputs: Arrays, _: object) -> Task:
    encoder = runtime.model(folder / "encoder.onnx")

    def run() -> Results:
        return greedy(
            runtime.decoder(folder / "decoder.onnx", encoder(inputs)), WHISPER_PROMPT, WHISPER_END
        )

    return run, None


def encode(runtime: Runtime, folder: Path, inputs: Arrays, _: object) -> Task:
    encoder = runtime.model(folder / "encoder.onnx")
    return lambda: list(encoder(inputs).values())[:1], None


def translate(runtime: Runtime, folder: Path, inputs: Arrays, _: object) -> Task:
    """Only the decoder is timed."""
    context = runtime.model(folder / "encoder.onnx")(inputs)
    return lambda: greedy(runtime.decoder(folder / "decoder.onnx", context), [0], T5_END), None


TASKS = {
    task.__name__: task for task in (one_call, detect, around_phase, transcribe, encode, translate)
}


def forms_on(runtime: Runtime, entrant: str, job: Job) -> Forms:
    folder = folder_of(job.row.kernel, job.settings.cache)
    timed, checked = TASKS[job.row.like](runtime, folder, job.inputs, job.row.ranges)

    def result() -> Array | Results:
        results = (checked or timed)()
        return results if len(results) > 1 else results[0]

    yield Form(entrant, "as exported", timed, result)
