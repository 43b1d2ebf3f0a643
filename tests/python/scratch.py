"""How much memory a kernel takes beyond its arguments."""

import re


def scratch_bytes(kernel, threads, **sizes):
    """What it reserves in its lowered code: over a range, in that for the largest sizes."""
    names = {"call_arena": lambda n: n, "worker_arena": lambda n: n * threads, **sizes}
    lines = re.findall(r"reserve (.*)", kernel.source("lowered"))
    return sum(eval(f"[{lines[-1]}]", names))
