"""Steps of training under the back end follow those of eager PyTorch."""

import copy

import pytest
import torch
from helpers import assert_close, compiled, small_cnn, small_transformer
from torch.utils.checkpoint import checkpoint

MODELS = {
    "cnn": (small_cnn, lambda batch: torch.randn(batch, 3, 8, 8)),
    "transformer": (small_transformer, lambda batch: torch.randint(20, (batch, 6))),
}


@pytest.mark.parametrize("name", MODELS)
def test_training(name):
    make, batch_of = MODELS[name]
    model = make()
    twin = copy.deepcopy(model)
    sides = [(each, torch.optim.SGD(each.parameters(), lr=0.1)) for each in (compiled(model), twin)]
    for batch in (4, 4, 3, 5):
        x = batch_of(batch)
        for side, optimizer in sides:
            optimizer.zero_grad()
            side(x).square().mean().backward()
            optimizer.step()
        assert_close([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()])
    assert_close(model.state_dict(), twin.state_dict())


def test_frozen_layers_and_then_thawed_ones():
    model, x = small_cnn(), torch.randn(4, 3, 8, 8)
    fast = compiled(model)
    for is_trained in (False, True):
        model[:5].requires_grad_(is_trained)
        model[0].weight.data *= 2
        trained = [p for p in model.parameters() if p.requires_grad]
        ours, theirs = (
            torch.autograd.grad(side(x).square().sum(), trained) for side in (fast, model)
        )
        assert_close(ours, theirs)


def test_a_dropouts_gradient_has_its_mask():
    x = torch.ones(1000, requires_grad=True)
    y = compiled(lambda x: torch.nn.functional.dropout(x, 0.5))(x)
    y.sum().backward()
    assert torch.equal(x.grad, y.detach())
    assert 400 < y.count_nonzero() < 600


@pytest.mark.filterwarnings("ignore:`torch.jit.script_method` is deprecated")  # PyTorch's own.
def test_an_optimizers_step_can_be_compiled():
    model = small_cnn()
    twin = copy.deepcopy(model)
    ours, theirs = (torch.optim.Adam(each.parameters(), lr=0.01) for each in (model, twin))
    step = torch.compile(ours.step, backend="tilewright", options={"fallback": False})
    for _ in range(3):
        for own, other in zip(model.parameters(), twin.parameters(), strict=True):
            own.grad = other.grad = torch.randn_like(own)
        step()
        theirs.step()
    assert_close(model.state_dict(), twin.state_dict())


def test_a_checkpoint_repeats_its_dropout_and_its_attention():
    def block(x):
        mixed = torch.nn.functional.scaled_dot_product_attention(x, x, x)
        return torch.nn.functional.dropout(x * x, 0.5), mixed.sin()

    x = (torch.rand(1, 2, 9, 8) + 1).requires_grad_()
    dropped, mixed = compiled(lambda x: checkpoint(block, x, use_reentrant=False))(x)
    (dropped.sum() + mixed.sum()).backward()
    [rest] = torch.autograd.grad(block(x)[1].sum(), x)
    assert_close(x.grad, 2 * dropped / x + rest)
