"""Writes valid inputs for a reader's fuzzer to start from: seeds.py READER FOLDER."""

import io
import itertools
import re
import sys
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent


def kernel():
    for path in sorted((HERE.parents[1] / "workloads").rglob("*.tw")):
        yield path.read_bytes()
    manual = (HERE.parents[1] / "docs/language.md").read_text()
    for example in re.findall(r"```tw\n(.*?)```", manual, re.DOTALL):
        yield example.encode()


def npy():
    types, shapes = ["?", "i1", ">u2", "<f4", ">f8"], [(), (0,), (2, 3, 2)]
    for dtype, shape, order, version in itertools.product(types, shapes, "CF", (1, 2, 3)):
        file = io.BytesIO()
        np.lib.format.write_array(file, np.ones(shape, dtype, order), (version, 0))
        yield file.getvalue()


def onnx():
    """The small ones of ONNX's node tests, with all but their first input as initializers."""
    from onnx import numpy_helper
    from onnx.backend.test.case.node import collect_testcases

    for case in collect_testcases(None):
        graph = case.model.graph
        for declared, value in list(zip(graph.input, case.data_sets[0][0], strict=False))[1:]:
            if isinstance(value, np.ndarray | np.generic):
                graph.initializer.append(numpy_helper.from_array(np.asarray(value), declared.name))
        if case.model.ByteSize() < 4096:
            yield case.model.SerializeToString()


def trace():
    """One schedule as it grows, and then with each other primitive in place of one of its steps."""
    import tilewright as tw

    text = re.search(r'R"\((.*)\)"', (HERE / "trace_fuzzer.cc").read_text(), re.DOTALL)[1]
    s = tw.Schedule(text, sizes={"M": 7, "N": 32, "K": 12})
    c = s.block("c")
    i, j, k = s.loops(c)
    i0, i1 = s.split(i, [None, s.sample_categorical([2, 3], [0.5, 0.5])])
    j0, j1 = s.split(j, [None, 8])
    s.reorder(i0, j0, k, i1, j1)
    for step in [
        lambda: s.compute_at(s.block("a"), i0),
        lambda: s.reverse_compute_at(s.block("y"), j0),
        lambda: s.cache_read(c, 1, "global"),
        lambda: s.vectorize(j1),
        lambda: s.unroll(i1),
        lambda: s.parallel(i0),
    ]:
        step()
        yield s.trace.to_json().encode()
    for name in dir(s):
        yield s.trace.to_json().replace('"unroll"', f'"{name}"').encode()


if __name__ == "__main__":
    reader, folder = sys.argv[1:]
    for number, seed in enumerate(globals()[reader]()):
        Path(folder, str(number)).write_bytes(seed)
