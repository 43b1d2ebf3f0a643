"""ONNX Runtime on a whole model, with all its optimizations, and its tensors bound beforehand."""

import onnxruntime

from bench.job import Form, Forms, Job
from bench.models.rows import model_path

VERSION = f"ONNX Runtime {onnxruntime.__version__}"


def form(job: Job, name: str, fixed_sizes: dict[str, int]) -> Form:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job.settings.threads
    options.log_severity_level = 3
    for size, value in fixed_sizes.items():
        options.add_free_dimension_override_by_name(size, value)
    session = onnxruntime.InferenceSession(model_path(job.row, job.settings.cache), options)
    binding = session.io_binding()
    for input_name, array in job.inputs.items():
        binding.bind_cpu_input(input_name, array)
    out = job.out
    binding.bind_output(
        session.get_outputs()[0].name, "cpu", 0, out.dtype, out.shape, out.ctypes.data
    )
    return Form("ONNX Runtime", name, lambda: session.run_with_iobinding(binding), lambda: out)


def forms(job: Job) -> Forms:
    yield form(job, "as exported", {})
    if job.row.sizes:
        yield form(job, "with fixed sizes", job.row.sizes)
