"""A contender for the harness's tests: it transposes, rightly and wrongly, or dies."""

import os

from bench.job import Form

VERSION = "mock"


def forms(job):
    (x,) = job.arrays
    if job.row.name == "die":
        os._exit(3)
    yield Form("untuned", "right", lambda: x.T)
    yield Form("peer", "right", lambda: x.T)
    yield Form("cheat", "unchanged", lambda: x)
    yield Form("idler", "writes nothing", lambda: job.out)
    raise RuntimeError("no more forms")
