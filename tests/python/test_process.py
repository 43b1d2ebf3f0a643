"""A kernel in the process that calls it: threads, forks, affinity and symbols."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.testing import assert_array_equal
from samples import DOUBLE, MATMUL, whole

import tilewright as tw

PRELUDE = f"""
import os, numpy as np, tilewright as tw
a = np.arange(256 * 256, dtype=np.float32).reshape(256, 256) % 5
expected = a @ a
def compile_matmul(**options):
    return tw.compile({str(MATMUL)!r}, sizes=dict(M=256, K=256, N=256), **options)
"""


def run_script(text):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(text)],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_threads_call_one_kernel_at_once_first_call_included():
    b = whole(96, 128)
    kernel = tw.compile(MATMUL, constants={"b": b}, threads=2)
    start = threading.Barrier(4)

    def work(seed):
        start.wait()
        for call in range(30):
            a = whole(100 + (seed + call) % 2, 96, seed=seed)
            assert_array_equal(kernel(a), a @ b)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_forked_child_runs_a_parallel_kernel():
    run_script("""
        import warnings
        warnings.simplefilter("ignore", DeprecationWarning)
        kernel = compile_matmul(threads=2)
        assert "parallel" in kernel.source("schedule")
        kernel(a, a)
        child = os.fork()
        assert (kernel(a, a) == expected).all()
        if child != 0:
            assert os.waitpid(child, 0)[1] == 0
    """)


def test_the_affinity_mask_bounds_the_threads_and_is_left_alone():
    run_script("""
        mask = {min(os.sched_getaffinity(0))}
        os.sched_setaffinity(0, mask)
        threads = len(os.listdir("/proc/self/task"))
        assert (compile_matmul()(a, a) == expected).all()
        assert len(os.listdir("/proc/self/task")) == threads
        assert os.sched_getaffinity(0) == mask
    """)


def test_a_pinned_first_caller_does_not_limit_the_threads_of_later_ones():
    run_script(f"""
        from concurrent.futures import ThreadPoolExecutor
        mask = os.sched_getaffinity(0)
        kernel = tw.compile({str(MATMUL)!r})
        with ThreadPoolExecutor(1) as one:
            one.submit(os.sched_setaffinity, 0, [min(mask)]).result()
            assert (one.submit(kernel, a, a).result() == expected).all()
            threads = len(os.listdir("/proc/self/task"))
            assert (kernel(a, a) == expected).all()
            assert (len(os.listdir("/proc/self/task")) > threads) == (len(mask) > 1)
    """)


def test_a_parallel_call_leaves_the_callers_affinity_alone():
    before = os.sched_getaffinity(0)
    tw.compile(MATMUL, threads=2)(whole(256, 256), whole(256, 256))
    assert os.sched_getaffinity(0) == before


def test_offsets_past_2_to_the_31():
    text = "kernel rows(x: u8[R, C], at: i32[M]) -> (y: u8[M, C]) { y[i, j] = x[at[i], j]; }"
    x = np.zeros((70000, 32768), np.uint8)  # Pages that are never touched take no memory.
    x[69999] = np.arange(32768) % 251
    assert_array_equal(tw.compile(text)(x, np.int32([69999, 3])), x[[69999, 3]])


def test_the_extension_exports_only_its_entry_point():
    listing = subprocess.check_output(
        ["nm", "-D", "--defined-only", tw._native.__file__], text=True
    )
    assert [line.split()[-1] for line in listing.splitlines()] == ["PyInit__native"]


def test_another_llvm_may_be_loaded_before_or_after(opencl):
    for targets in (["cpu", opencl, "cpu"], [opencl, "cpu", opencl]):
        run_script(f"""
            import numpy as np, tilewright as tw
            for size, target in enumerate({targets}, 5):
                x = np.arange(size, dtype=np.float32)
                assert (tw.compile({DOUBLE!r}, target=target)(x) == 2 * x).all()
        """)


def test_idle_workers_sleep():
    run_script(f"""
        import os, time, numpy as np, tilewright as tw
        from pathlib import Path
        before = set(os.listdir("/proc/self/task"))
        tw.compile({DOUBLE!r}, threads=2)(np.ones(1 << 22, np.float32))
        (worker,) = set(os.listdir("/proc/self/task")) - before
        deadline = time.monotonic() + 30
        while ") S " not in Path(f"/proc/self/task/{{worker}}/stat").read_text():
            assert time.monotonic() < deadline
    """)


def test_the_extension_leaves_pythons_own_search_path_in_force():
    """Under a RUNPATH, a Python from conda would get the system's older libstdc++."""
    assert "(RUNPATH)" not in subprocess.check_output(
        ["readelf", "-d", tw._native.__file__], text=True
    )
