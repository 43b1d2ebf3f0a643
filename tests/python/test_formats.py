"""What a release stored must open in every later one. Add fixtures; never change one."""

import json

import numpy as np
from samples import ROOT, whole

import tilewright as tw

STORED = json.loads((ROOT / "tests/data/traces_v1.json").read_text())


def test_traces_of_version_1_replay_and_compute_their_kernels():
    assert len(STORED) >= 4
    for entry in STORED:
        s = tw.Schedule(entry["kernel"], sizes=entry["sizes"])
        inputs = [whole(*shape) for shape in entry["shapes"]]
        expected = tw.compile(s, target="interp")(*inputs)
        s.replay(json.dumps(entry["trace"]))
        tolerance = 1e-5 * np.abs(expected).max()
        np.testing.assert_allclose(tw.compile(s)(*inputs), expected, rtol=0, atol=tolerance)
