"""What the compiler counts for the spellings of a draw. It needs no clock, and no idle machine."""

import numpy as np

import tilewright as tw
from bench.cliffs.draws import Draw
from bench.job import numpy_type

# A described machine, so that prices are the same wherever they are counted.
TARGET = "cpu:x86-64-v3"
THREADS = 2


def cycles_of(drawn: Draw) -> dict[str, float]:
    """Of each spelling's default schedule."""
    constants = {
        name: np.zeros(each.shape, numpy_type(each.dtype))
        for name, each in drawn.inputs.items()
        if each.is_constant
    }

    def cycles(text: str) -> float:
        kernel = tw.compile(text, constants=constants, target=TARGET, threads=THREADS)
        return float(kernel.source("price").partition("cycles")[2])

    return {name: cycles(text) for name, text in drawn.spellings.items()}
