import copy
import warnings

import torch

from tilewright.torch import _segment


def compiled(function, *, dynamic=None, **options):
    """One graph, and no operator left to PyTorch."""
    options = {"fallback": False, **options}
    return torch.compile(
        function, backend="tilewright", options=options, fullgraph=True, dynamic=dynamic
    )


def assert_close(got, wanted, **options):
    torch.testing.assert_close(got, wanted, **{"rtol": 1e-4, "atol": 1e-5, **options})


def assert_same(function, *arguments, **options):
    """The results, their strides, and what is written to the arguments."""
    ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        got = compiled(function, **options)(*ours)
    assert_close(got, function(*theirs))
    assert_close(ours, theirs)
    return got


def count_compiles(monkeypatch):
    """A list that gets the kernel and the options of each compile of a graph."""
    calls, original = [], _segment.compile

    def counted(program, **options):
        calls.append((original(program, **options), options))
        return calls[-1][0]

    monkeypatch.setattr(_segment, "compile", counted)
    return calls


def small_cnn():
    nn = torch.nn
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(8, 8, 3, stride=2, padding=1, groups=2),
        nn.SiLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(8, 5),
    )


def small_transformer():
    nn = torch.nn
    layer = nn.TransformerEncoderLayer(16, 2, 32, 0.0, "gelu", batch_first=True, norm_first=True)
    return nn.Sequential(nn.Embedding(20, 16), layer, nn.Linear(16, 20))
