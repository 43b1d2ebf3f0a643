"""Weights are packed once, and a changed one is always seen."""

import copy

import numpy as np
import pytest
import torch
from helpers import assert_close, compiled, count_compiles, small_cnn

from tilewright.torch import _segment, _weights


@pytest.fixture(autouse=True, params=["marked", "compared"])
def _way_of_watching(request, monkeypatch):
    if request.param == "marked":
        monkeypatch.setattr(_weights, "_MOST_COMPARED_BYTES", 0)


def _step(model):
    with torch.enable_grad():
        model(torch.randn(2, 3, 8, 8)).square().sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()


def _replace_data(model):
    model[0].weight.data = torch.randn(8, 3, 3, 3)


def _replace_parameter(model):
    model[-1].weight = torch.nn.Parameter(torch.randn(5, 8))


CHANGES = {
    "an optimizer's step": _step,
    "load_state_dict": lambda model: model.load_state_dict(small_cnn().state_dict()),
    "load_state_dict that assigns": lambda model: model.load_state_dict(
        small_cnn().state_dict(), assign=True
    ),
    "a write through .data": lambda model: model[0].weight.data.mul_(-2),
    "one element": lambda model: model[-1].weight.data[3, 2].add_(40),
    "a write through NumPy": lambda model: model[-1].weight.detach().numpy().fill(0.5),
    "a buffer": lambda model: model[1].running_var.data.fill_(9),
    "new data": _replace_data,
    "a new parameter": _replace_parameter,
}


@torch.no_grad()
def test_every_change_is_seen():
    model, x = small_cnn().eval(), torch.randn(2, 3, 8, 8)
    fast = compiled(model)
    before = fast(x)
    for name, change in [*CHANGES.items()] * 2:
        change(model)
        assert_close(fast(x), model(x), msg=name)
    assert not torch.allclose(before, model(x))


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_the_first_change_is_seen(change):
    model, x = small_cnn().eval(), torch.randn(2, 3, 8, 8)
    fast = compiled(model)
    before = fast(x)
    CHANGES[change](model)
    assert not torch.allclose(before, model(x))
    assert_close(fast(x), model(x))


@torch.no_grad()
def test_a_view_that_was_taken_before_still_counts():
    model, x = torch.nn.Linear(8, 4), torch.randn(3, 8)
    row, array = model.weight.data[1], model.bias.detach().numpy()
    fast = compiled(model)
    fast(x)
    row += 1
    assert_close(fast(x), model(x))
    array += 1
    assert_close(fast(x), model(x))


@torch.no_grad()
def test_unchanged_weights_are_packed_once(monkeypatch, tmp_path):
    compiles = count_compiles(monkeypatch)
    model, x = small_cnn().eval(), torch.randn(2, 3, 8, 8)
    fast = compiled(model)
    for read in (
        lambda: None,
        lambda: model(x),
        lambda: torch.save(model.state_dict(), tmp_path / "w"),
    ):
        read()
        fast(x)
    [(_, options)] = compiles
    assert len(options["constants"]) >= len([*model.parameters()])


@pytest.mark.parametrize("way", ["in place", "in turns", "from a bank", "anew"])
@torch.no_grad()
def test_weights_that_keep_changing_stop_being_packed(monkeypatch, way):
    compiles = count_compiles(monkeypatch)
    model, x = torch.nn.Linear(8, 4), torch.randn(3, 8)
    fast, bank = compiled(model), [torch.randn(4, 8) for _ in range(20)]
    for i, other in enumerate(bank):
        if way == "from a bank":
            model.weight.data = other
        elif way == "anew":
            model.weight = torch.nn.Parameter(other.clone())
        else:
            (model.bias if way == "in turns" and i % 2 else model.weight).data += 1
        assert_close(fast(x), model(x))
    assert len(compiles) <= 5


@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize("calls_before", [0, 1])
@torch.no_grad()
def test_a_write_through_dlpack_is_seen(calls_before, is_frozen):
    model, x = torch.nn.Linear(8, 4).requires_grad_(not is_frozen), torch.randn(3, 8)
    fast = compiled(model)
    for _ in range(calls_before):
        fast(x)
    lent = np.from_dlpack(model.weight if is_frozen else model.weight.detach())
    for _ in range(2):
        assert_close(fast(x), model(x))
        lent *= 2
    assert_close(fast(x), model(x))


@torch.no_grad()
def test_a_state_dict_that_is_kept_does_not_prevent_packing(monkeypatch):
    compiles = count_compiles(monkeypatch)
    model, x = torch.nn.Linear(8, 4), torch.randn(3, 8)
    fast, kept = compiled(model), model.state_dict()
    fast(x)
    assert len(compiles[0][1]["constants"]) == 2
    kept["weight"][0] += 1
    assert_close(fast(x), model(x))


@torch.no_grad()
def test_a_write_during_a_compile_is_seen(monkeypatch):
    model, x, original = torch.nn.Linear(8, 4), torch.randn(3, 8), _segment.compile

    def disturbed(*args, **options):
        monkeypatch.setattr(_segment, "compile", original)
        kernel = original(*args, **options)
        model.weight.data += 1
        return kernel

    monkeypatch.setattr(_segment, "compile", disturbed)
    fast = compiled(model)
    fast(x)
    assert_close(fast(x), model(x))


@pytest.mark.parametrize("holder", ["nobody", "an array of it", "NumPy's mapping"])
@torch.no_grad()
def test_weights_in_a_mapped_file(monkeypatch, tmp_path, holder):
    compiles = count_compiles(monkeypatch)
    model, x = torch.nn.Linear(8, 4, bias=False), torch.randn(3, 8)
    torch.save(model.state_dict(), tmp_path / "weights.pt")
    model.load_state_dict(torch.load(tmp_path / "weights.pt", mmap=True), assign=True)
    written = model.weight.detach().numpy() if holder == "an array of it" else model.weight
    if holder == "NumPy's mapping":
        np.save(tmp_path / "weight.npy", model.weight.detach().numpy())
        written = np.load(tmp_path / "weight.npy", mmap_mode="c")
        model.weight = torch.nn.Parameter(torch.from_numpy(written))
    fast = compiled(model)
    fast(x)
    assert compiles[0][1]["constants"] or holder != "nobody"
    written[:] = 1
    assert_close(fast(x), x.sum(1, keepdim=True).expand(3, 4))


@torch.no_grad()
def test_memory_may_be_resized_after_a_call():
    model, x = torch.nn.Linear(8, 4), torch.randn(3, 8)
    model.register_buffer("table", torch.ones(2, 4))
    fast = compiled(lambda x: model(x) + model.table.sum(0))
    fast(x)
    model.table.resize_(50, 4).fill_(2)
    for size in (0, model.weight.nbytes):
        model.weight.untyped_storage().resize_(size)
    model.weight.fill_(3)
    assert_close(fast(x), model(x) + 100)


@torch.no_grad()
def test_modules_that_share_a_graph_keep_their_own_weights(monkeypatch):
    compiles = count_compiles(monkeypatch)
    first, x = small_cnn().eval(), torch.randn(2, 3, 8, 8)
    second = copy.deepcopy(first)
    second[0].weight.neg_()
    pairs = [(model, compiled(model)) for model in (first, second)]
    for model, fast in pairs * 3:
        assert_close(fast(x), model(x))
    assert len(compiles) == 2


@torch.inference_mode()
def test_under_inference_mode():
    model, x = torch.nn.Linear(8, 4), torch.randn(3, 8)
    fast = compiled(model)
    fast(x)
    model.weight.mul_(2)
    assert_close(fast(x), model(x))
