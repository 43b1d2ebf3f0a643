"""ONNX Runtime with all its optimizations. It hands a decoder's cache from call to call."""

import functools
from pathlib import Path

import numpy as np
import onnxruntime

from bench.job import Array, Forms, Job
from bench.whole.tasks import Arrays, Model, Step, forms_on

VERSION = f"ONNX Runtime {onnxruntime.__version__}"


@functools.lru_cache(maxsize=3)
def opened(path: Path, threads: int) -> Model:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    # Else one session's threads would spin while the next session runs.
    if path.stem == "encoder" and path.parent.name == "whisper":
        options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(path, options)
    inputs = [port.name for port in session.get_inputs()]
    outputs = [port.name for port in session.get_outputs()]
    return lambda given: dict(
        zip(outputs, session.run(None, {name: given[name] for name in inputs}), strict=True)
    )


class OnnxRuntime:
    def __init__(self, threads: int) -> None:
        self.threads = threads

    def model(self, path: Path, ranges: object = None) -> Model:
        return opened(path, self.threads)

    def decoder(self, path: Path, context: Arrays) -> Step:
        model = self.model(path)
        known = context | {
            name.replace("encoder", "decoder"): x[:, :, :0] for name, x in context.items()
        }

        def step(tokens: list[int]) -> Array:
            outputs = model(known | {"input_ids": np.array([tokens])})
            known.update(
                {name.replace("present", "past_key_values"): x for name, x in outputs.items()}
            )
            return np.asarray(outputs["logits"][0, -1])

        return step


def forms(job: Job) -> Forms:
    return forms_on(OnnxRuntime(job.settings.threads), "ONNX Runtime", job)
