"""Oclgrind on the code of the GPU rules. PoCL gives right answers with a barrier missing."""

import pytest

SOFTMAX = """
from gpu_schedules import *
text, sizes = workload("softmax"), WORKLOADS["softmax"]
tw.compile(next(schedules(text, sizes, "opencl")))(*make_inputs(text, sizes))
"""


@pytest.mark.parametrize(
    "script",
    [
        'for name, sizes in WORKLOADS.items(): check_kernel(workload(name), sizes, "opencl")',
        'for name in CASES: check_case(name, "opencl")',
    ],
    ids=["workloads", "cases"],
)
@pytest.mark.debian_tools
def test_no_race_and_no_bad_access(script, oclgrind):
    assert oclgrind(f"from gpu_schedules import *\n{script}") == ""


@pytest.mark.debian_tools
def test_a_removed_barrier_is_found(oclgrind):
    assert "data race" in oclgrind(SOFTMAX, build_options="-Dbarrier(f)=")
