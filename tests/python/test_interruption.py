"""Ctrl-C stops the compile of a model, whose finished kernels show in the compile cache."""

import os
import signal
import threading

import numpy as np
import pytest
from model_builder import Builder
from samples import eventually

import tilewright as tw

LAYERS = 400


def unlike_layers(rows):
    b = Builder()
    x = b.input("x", [rows, 16])
    for width in range(16, 16 + LAYERS):
        x = b.dense(x, width, width + 1)
    return b.model(x)


@pytest.mark.parametrize("rows", [5, "decided by the call"])
def test_ctrl_c_does_not_wait_for_all_the_kernels(rows, cache):
    def count_compiled():
        return sum(len(files) for _, _, files in os.walk(cache))

    def interrupt():
        eventually(lambda: count_compiled() > 2)
        os.kill(os.getpid(), signal.SIGINT)

    model = unlike_layers(rows)
    interrupter = threading.Thread(target=interrupt)
    interrupter.start()
    with pytest.raises(KeyboardInterrupt):
        tw.compile(model)(np.ones((5, 16), np.float32))
    interrupter.join()
    assert 2 < count_compiled() < LAYERS / 2
