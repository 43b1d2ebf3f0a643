"""A seeded sample of PyTorch's own tests of its operators. `./dev opinfo` runs them all."""

import random

import opinfo
import pytest
import torch


@pytest.mark.parametrize(
    ("count", "settings"),
    [(40, {}), (8, {"gradients": True}), (8, {"dynamic": True}), (8, {"dtype": torch.int32})],
    ids=["f32", "gradients", "symbolic sizes", "i32"],
)
def test_most_operators_pass_and_none_is_wrong(count, settings):
    known = opinfo.operators(settings.get("dtype", torch.float32))
    names = random.Random(count + len(str(settings))).sample(sorted(known), count)
    verdicts = {name: opinfo.verdict(known[name], most=2, **settings) for name in names}
    assert {name: why for name, (kind, why) in verdicts.items() if kind in ("wrong", "fails")} == {}
    assert sum(kind == "passes" for kind, _ in verdicts.values()) >= count // 2


def test_a_wrong_formula_is_caught(monkeypatch):
    from tilewright.torch._aten import CONVERTERS

    aten = torch.ops.aten
    monkeypatch.setitem(CONVERTERS, aten.sin.default, CONVERTERS[aten.tanh.default])
    assert opinfo.verdict(opinfo.operators(torch.float32)["sin"])[0] == "wrong"
