"""Apache TVM, tuned by MetaSchedule on its own definitions of its papers' operators.

It is given this processor's model and the thread count, and may rewrite the layout of constant
weights, which are then packed ahead. Records stay in the cache folder: a later run only times.
"""

import logging
import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule
from tvm.s_tir.meta_schedule.measure_callback import PyMeasureCallback
from tvm.s_tir.meta_schedule.testing.te_workload import create_te_workload
from tvm.s_tir.transform import RemoveWeightLayoutRewriteBlock

from bench.job import Form, Forms, Job

VERSION = f"TVM {tvm.__version__}"

# Half its usual batch, and a fifth of its usual time for a measurement, so that its cost model
# gets to learn within two minutes.
BATCH = 32
MEASURE_MILLISECONDS = 20


@tvm_ffi.register_error  # So that it keeps its type on the way through C++.
class OutOfTimeError(Exception):
    pass


def stop_at(deadline: float) -> Any:
    """MetaSchedule counts only trials. This ends it at the first batch that finishes late."""

    def apply(*_: Any) -> None:
        if time.monotonic() > deadline:
            raise OutOfTimeError

    return derived_object(type("Deadline", (PyMeasureCallback,), {"apply": apply}))()


def compile_module(module: Any, target: Any, _: Any = None) -> Any:
    """Its usual builder also loads every tensor intrinsic, for many seconds in each batch."""
    module = RemoveWeightLayoutRewriteBlock(skip_tensor_rewrite=True)(module)
    return tvm.tirx.build(module, target=target)


def tune(job: Job, func: Any, target: Any, folder: Path) -> None:
    """The folder appears only once tuning has ended, so an interrupted run is not taken as done."""
    unfinished = folder.with_name(folder.name + ".unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    # The first context is slow to load, which should not come out of the budget.
    meta_schedule.TuneContext(mod=func, target=target, space_generator="post-order-apply")
    callbacks = list(meta_schedule.MeasureCallback.create("default"))
    if not job.row.tvm_trials:
        callbacks.append(stop_at(time.monotonic() + job.settings.tvm_seconds))
    timing = meta_schedule.runner.EvaluatorConfig(number=1, min_repeat_ms=MEASURE_MILLISECONDS)
    with suppress(OutOfTimeError):
        meta_schedule.tune_tir(
            func,
            target,
            str(unfinished),
            max_trials_global=job.row.tvm_trials or 100_000,
            num_trials_per_iter=BATCH,
            builder=meta_schedule.builder.LocalBuilder(f_build=compile_module),
            runner=meta_schedule.runner.LocalRunner(evaluator_config=timing),
            measure_callbacks=callbacks,
            seed=1,
        )
    unfinished.rename(folder)


def packed(weights: Any, schedule: Any) -> Any:
    for step in schedule.trace.insts:
        if step.kind.name == "TransformLayout":
            return step.inputs[1].map_tensor(weights)
    return weights


def build(job: Job, func: Any, schedule: Any, target: Any, name: str) -> Form:
    shapes = [[int(extent) for extent in info.shape] for info in argument_types(func)]
    tensors = [
        tvm.runtime.tensor(array.reshape(shape))
        for array, shape in zip([*job.arrays, job.out], shapes, strict=True)
    ]
    tensors[1] = packed(tensors[1], schedule)
    run = compile_module(schedule.mod, target)["main"]
    return Form(
        "TVM", name, lambda: run(*tensors), lambda: tensors[-1].numpy().reshape(job.out.shape)
    )


def argument_types(func: Any) -> Any:
    return meta_schedule.arg_info.ArgInfo.from_prim_func(func)


def define(job: Job) -> tuple[Any, Any]:
    """The operator and the target."""
    func = create_te_workload(job.row.name.partition(",")[0], 0)
    if job.row.const:
        func = func.with_attr("layout_free_buffers", [1])
    cpu = tvm.target.codegen.llvm_get_system_cpu()
    return func, tvm.target.Target({"kind": "llvm", "mcpu": cpu, "num-cores": job.settings.threads})


def forms(job: Job) -> Forms:
    logging.disable(logging.INFO)
    func, target = define(job)
    budget = (
        f"{job.row.tvm_trials}-trials" if job.row.tvm_trials else f"{job.settings.tvm_seconds:g}s"
    )
    machine = f"{tvm.__version__}-{target.attrs['mcpu']}-{job.settings.threads}"
    folder = job.settings.cache / "tvm" / machine / f"{job.row.name[:3]}-{budget}"
    if not folder.exists():
        tune(job, func, target, folder)
    database = meta_schedule.database.JSONDatabase(work_dir=str(folder))
    schedule = meta_schedule.tir_integration.compile_tir(database, func, target)
    if schedule is None:
        raise RuntimeError(f"MetaSchedule found no schedule that runs; its logs are in {folder}")
    yield build(job, func, schedule, target, f"{len(database)} trials")
