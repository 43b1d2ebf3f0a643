"""`tw.compile` of what `torch.export` and PyTorch's ONNX exporter give."""

import subprocess
import sys
import warnings

import helpers
import pytest
import torch
from helpers import small_cnn, small_transformer
from torch import nn
from torch.export import Dim, export

import tilewright as tw


def assert_close(array, tensor):
    helpers.assert_close(torch.from_numpy(array), tensor)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@torch.no_grad()
def test_a_module_is_compiled_with_its_weights():
    model, x = small_cnn().eval(), torch.randn(2, 3, 8, 8)
    kernel = tw.compile(export(model, (x,)))
    assert kernel.inputs == ("input",)
    assert_close(kernel(x), model(x))


@torch.no_grad()
def test_its_ranges_are_the_exports_and_it_ships_without_pytorch(tmp_path):
    model = small_transformer().eval()
    shapes = [{0: Dim("batch", max=4), 1: Dim("length", max=20)}]
    kernel = tw.compile(export(model, (torch.randint(20, (2, 6)),), dynamic_shapes=shapes))
    for shape in [(1, 1), (3, 7), (4, 20)]:
        ids = torch.randint(20, shape)
        assert_close(kernel(ids), model(ids))
    with pytest.raises(tw.Error, match="21"):
        kernel(torch.randint(20, (1, 21)))
    kernel.export(tmp_path / "libmodel.so")
    code = (
        "import sys, numpy, tilewright as tw;"
        "print(tw.load(sys.argv[1])(numpy.array([[3, 1, 4]])).sum(), 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", code, tmp_path / "libmodel.so"]
    total, has_torch = subprocess.check_output(command, text=True).split()
    assert float(total) == pytest.approx(model(torch.tensor([[3, 1, 4]])).sum().item(), abs=1e-3)
    assert has_torch == "False"


def test_a_size_with_no_bound_takes_any_value():
    program = export(
        Function(lambda x: x[1:] - x[:-1]), (torch.ones(5),), dynamic_shapes=[{0: Dim.AUTO}]
    )
    kernel = tw.compile(program)
    for length in (3, 1000, 17):
        x = torch.randn(length)
        assert_close(kernel(x), x.diff())


def test_outputs_are_named_after_their_keys():
    program = export(Function(lambda x: {"sum": x.sum(), "pair": (x + 1, x)}), (torch.ones(3),))
    assert tw.compile(program).outputs == ("sum", "pair.0", "pair.1")
    assert tw.compile(program, outputs=["pair.0"])(torch.ones(3)).tolist() == [2, 2, 2]


FLOWS = {
    "nonzero": lambda x: (x > 0).nonzero(),
    "mask": lambda x: x[x[:, 0] > 0].sum(1),
    "item": lambda x: torch.arange((x > 0).sum().item()) * 2,
    "cond": lambda x: torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.softmax(1), [x]),
}


@pytest.mark.parametrize("name", FLOWS)
def test_shapes_and_branches_from_data(name):
    kernel = tw.compile(export(Function(FLOWS[name]), (torch.randn(4, 3),)))
    for x in (torch.randn(4, 3), torch.ones(4, 3), -torch.ones(4, 3)):
        assert_close(kernel(x), FLOWS[name](x))


def test_a_buffer_that_is_written_is_an_inout():
    class Total(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(3))

        def forward(self, x):
            self.total += x
            return self.total * 2

    kernel, total = tw.compile(export(Total(), (torch.ones(3),))), torch.zeros(3)
    for count in (1, 2):
        assert kernel(torch.ones(3), total).tolist() == [2 * count] * 3
        assert total.tolist() == [count] * 3


def test_an_error_names_each_operator_and_its_line():
    class Factors(nn.Module):
        def forward(self, x):
            y = torch.linalg.inv(x)
            return torch.linalg.cholesky(y)

    line = Factors.forward.__code__.co_firstlineno
    pattern = rf"(?s)linalg_inv_ex.*exported\.py:{line + 1}.*cholesky_ex.*\.py:{line + 2}"
    with pytest.raises(tw.Error, match=pattern):
        tw.compile(export(Factors(), (torch.eye(3),)))


def test_a_module_itself_is_refused_with_the_way_to_go():
    with pytest.raises(tw.Error, match=r"torch\.export\.export"):
        tw.compile(nn.Linear(2, 2))


@pytest.mark.filterwarnings("ignore::FutureWarning")  # The exporter's own.
@torch.no_grad()
def test_an_onnx_program():
    model, x = small_cnn().eval(), torch.randn(2, 3, 8, 8)
    assert_close(tw.compile(torch.onnx.export(model, (x,), verbose=False))(x), model(x))


@pytest.mark.parametrize("is_loaded", [False, True])
@pytest.mark.parametrize(
    ("condition", "good", "bad"),
    [
        (lambda a, b: a > b, (9, 3), (3, 7)),
        (lambda a, b: a % 2 == 0, (4, 3), (7, 5)),
        (lambda a, b: a != 6, (7, 3), (6, 5)),
        (lambda a, b: a > 4, (5, 3), (3, 5)),
    ],
)
def test_a_call_must_take_the_branch_that_was_exported(tmp_path, condition, good, bad, is_loaded):
    class Choice(nn.Module):
        def forward(self, x, y):
            return x * 2 + y.sum() if condition(x.shape[0], y.shape[0]) else x * 3

    program = export(Choice(), (torch.ones(8), torch.ones(5)), dynamic_shapes=[{0: Dim.AUTO}] * 2)
    if is_loaded:
        torch.export.save(program, tmp_path / "choice.pt2")
        with warnings.catch_warnings(action="ignore"):
            program = torch.export.load(tmp_path / "choice.pt2")
    kernel = tw.compile(program)
    assert kernel(*map(torch.ones, good)).tolist() == [5] * good[0]
    with pytest.raises(tw.Error, match="the export assumes"):
        kernel(*map(torch.ones, bad))


def test_arguments_buffers_and_results_may_share_names():
    class Named(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("mask", torch.ones(2))
            self.register_buffer("cache", torch.zeros(2))

        def forward(self, mask, cache):
            self.cache += cache
            return {"a.b": mask + self.mask, "a": {"b": self.cache * 2}, "mask": 7, "no": None}

    kernel = tw.compile(export(Named(), (torch.ones(2), torch.ones(2))))
    assert kernel.inputs == ("mask", "cache", "cache_")
    assert kernel.outputs == ("a.b", "a.b_", "mask__")
    arguments = [torch.full([2], value) for value in (5.0, 3.0, 1.0)]
    assert [each.tolist() for each in kernel(*arguments)] == [[6, 6], [8, 8], 7]
    assert [each[0] for each in arguments] == [5, 3, 4]
