"""Weights are packed once, and a changed one is always seen."""

import copy

import pytest
import torch
from helpers import assert_close, compiled, count_compiles, small_cnn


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
    assert len(options["constants"]) == 10


@torch.no_grad()
def test_weights_that_keep_changing_stop_being_packed(monkeypatch):
    compiles = count_compiles(monkeypatch)
    model, x = torch.nn.Linear(8, 4), torch.randn(3, 8)
    fast = compiled(model)
    for _ in range(20):
        model.weight.data += 1
        assert_close(fast(x), model(x))
    assert len(compiles) <= 3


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
