"""OpenVINO on a whole model, set for latency and for single precision, with its tensors bound."""

import openvino

from bench.job import Form, Forms, Job
from bench.models.rows import model_path

VERSION = f"OpenVINO {openvino.__version__.partition('-')[0]}"


def forms(job: Job) -> Forms:
    core = openvino.Core()
    model = core.read_model(model_path(job.row, job.settings.cache))
    model.reshape({name: array.shape for name, array in job.inputs.items()})
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",  # It would take bf16 where the processor has that.
        "INFERENCE_NUM_THREADS": job.settings.threads,
    }
    request = core.compile_model(model, "CPU", options).create_infer_request()
    for name, array in job.inputs.items():
        request.set_tensor(name, openvino.Tensor(array, shared_memory=True))
    out = job.out
    request.set_output_tensor(0, openvino.Tensor(out, shared_memory=True))
    yield Form(
        "OpenVINO", "with fixed sizes", lambda: request.infer(share_outputs=True), lambda: out
    )
