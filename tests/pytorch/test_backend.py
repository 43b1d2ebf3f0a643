"""`torch.compile(..., backend="tilewright")`: results, sizes, strides, writes and refusals."""

import subprocess
import sys
import threading
import warnings

import pytest
import torch
from helpers import assert_close, assert_same, compiled, count_compiles, small_cnn
from torch import nn
from torch.nn import functional


def test_it_is_found_by_its_name_and_pytorch_is_imported_only_then():
    code = (
        "import sys, tilewright; assert 'torch' not in sys.modules; import torch;"
        "print(torch.compile(lambda x: x * 2 + 1, backend='tilewright')(torch.ones(2)).tolist())"
    )
    printed = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert printed.stdout == "[3.0, 3.0]\n"


@torch.no_grad()
def test_one_compile_serves_many_batches(monkeypatch):
    compiles = count_compiles(monkeypatch)
    model = small_cnn().eval()
    fast = compiled(model)
    for batch in (2, 3, 5, 15, 4):
        x = torch.randn(batch, 3, 8, 8)
        assert_close(fast(x), model(x))
    assert len(compiles) == 2  # PyTorch traces the first shape as fixed.


def test_a_size_may_outgrow_its_range():
    def function(x, y):
        return torch.cat([x, y]).softmax(0)[1:] * x.shape[0]

    fast = compiled(function, dynamic=True)
    for rows, more in [(2, 3), (700, 2), (3, 9000), (5, 5)]:
        x, y = torch.randn(rows, 4), torch.randn(more, 4)
        assert_close(fast(x, y), function(x, y))


def test_numbers_that_change_between_calls():
    def function(x, start, scale):
        return x[start : start + 2] * scale + start

    fast, x = compiled(function), torch.randn(9, 3)
    for start, scale in [(1, 0.5), (2, 1.5), (5, -3.0), (7, 1e-3)]:
        assert_close(fast(x, start, scale), function(x, start, scale))


LAYOUTS = {
    "transposed": lambda x: x.permute(2, 0, 1),
    "sliced": lambda x: x[1:, ::2, 1:4],
    "broadcast": lambda x: x[:, :1].expand(4, 6, 5),
    "overlapping": lambda x: x.flatten().unfold(0, 5, 2)[None],
    "empty": lambda x: x[:, :0],
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_inputs_of_any_strides(layout):
    def function(x):
        return x.exp(), x.sum(1), x.transpose(0, 1) + 1

    x = LAYOUTS[layout](torch.randn(4, 6, 5))
    assert_close(compiled(function)(x), function(x))


@torch.no_grad()
def test_a_result_has_the_strides_that_pytorch_gives_it():
    model = nn.Conv2d(4, 6, 3).to(memory_format=torch.channels_last)
    x = torch.randn(2, 4, 7, 7).to(memory_format=torch.channels_last)
    assert_close(compiled(model)(x), model(x), check_stride=True)


def test_a_result_that_is_a_view_stays_one():
    x = torch.randn(4, 6)
    part, made, its_part = compiled(lambda x: (x[1:], (y := x * 2), y.t()))(x)
    assert part.data_ptr() == x[1:].data_ptr()
    assert its_part.data_ptr() == made.data_ptr()


def _swap(x, y):
    old = x.clone()
    x.copy_(y)
    y.copy_(old)


def _append(x, y):
    before = x.sum()
    x[1] += y[0]
    x[:, 2:4] = y[:, :2]
    return before, x * 2


WRITES = {
    "all": lambda x, y: x.mul_(y).sum(),
    "unread": lambda x, y: x.copy_(y + 1),
    "constant": lambda x, y: x.fill_(3),
    "swap": _swap,
    "shifted": lambda x, y: x.copy_(x.roll(1, 1)),
    "parts": _append,
    "rows": lambda x, y: x.index_copy_(0, torch.tensor([2, 0]), y[:2]).sum(0),
    "masked": lambda x, y: x.masked_fill_(y > 0, 0.5),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("layout", ["dense", "transposed", "unit axis"])
def test_writes_to_inputs(write, layout):
    x, y = torch.randn(2, 3, 5).clone().unbind()
    if layout == "transposed":
        x = x.t().contiguous().t()
    if layout == "unit axis":
        x, y = x[..., None], y[..., None]
    assert_same(WRITES[write], x.clone(), y.clone())


def test_a_write_to_a_slice_leaves_its_gaps_alone():
    whole = torch.zeros(4, 6)
    compiled(lambda x: x.add_(1))(whole[:, ::2])
    assert whole.tolist() == [[1, 0] * 3] * 4


def test_inputs_that_share_memory():
    def function(x, y):
        x.add_(1)
        return y * 2

    whole = torch.zeros(6)
    assert compiled(function)(whole[:4], whole[2:]).tolist() == [2, 2, 0, 0]


@torch.no_grad()
def test_a_cache_is_written_in_place(monkeypatch):
    compiles = count_compiles(monkeypatch)

    class Step(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", torch.zeros(2, 4096, 64))

        def forward(self, at, row):
            self.cache.index_copy_(1, at, row)
            return (self.cache @ row.mT).amax()

    model, twin = Step(), Step()
    fast = compiled(model)
    for at in (0, 7, 4095):
        arguments = torch.tensor([at]), torch.randn(2, 1, 64)
        assert_close(fast(*arguments), twin(*arguments))
    assert torch.equal(model.cache, twin.cache)
    [(kernel, _)] = compiles
    given = {tensor.shape: tensor for tensor in (model.cache, *arguments)}
    needs = kernel.scratch_bytes(*(given[shape] for shape in [(2, 4096, 64), (1,), (2, 1, 64)]))
    assert needs < model.cache.nbytes // 8


def test_random_numbers_follow_the_seed():
    fast, x = (
        compiled(lambda x: functional.dropout(x, 0.25) + 0 * torch.randn_like(x)),
        torch.ones(20000),
    )
    first, second = fast(x), fast(x)
    torch.manual_seed(0)
    assert torch.equal(fast(x), first)
    assert not torch.equal(first, second)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert first.mean().item() == pytest.approx(1, abs=0.02)


def test_an_index_out_of_range_is_an_error_that_names_the_line():
    def function(table, ids):
        return functional.embedding(ids, table) * 2

    fast, table = compiled(function), torch.randn(5, 3)
    line = function.__code__.co_firstlineno + 1
    with pytest.raises(Exception, match=rf"embedding.*test_backend\.py:{line}"):
        fast(table, torch.tensor([1, 5]))
    assert_close(fast(table, torch.tensor([1, 4])), table[[1, 4]] * 2)


def _with_a_transform(x):
    y = x.sin() + 1
    spectrum = torch.fft.rfft(y).abs()
    return torch.linalg.inv(y @ y.T + 9 * torch.eye(4)).sum() * spectrum + y[:, :4]


def test_what_is_not_supported_runs_in_pytorch_with_one_warning():
    x = torch.randn(4, 6)
    with warnings.catch_warnings(record=True, action="always") as caught:
        got = torch.compile(_with_a_transform, backend="tilewright")(x)
    assert_close(got, _with_a_transform(x))
    [message] = [str(each.message) for each in caught if "Tilewright" in str(each.message)]
    assert "_fft_r2c" in message
    assert "linalg_inv_ex" in message


def test_without_the_fallback_an_error_names_the_operator_and_the_line():
    line = _with_a_transform.__code__.co_firstlineno + 2
    with pytest.raises(
        Exception, match=rf"aten\._fft_r2c\.default at .*test_backend\.py:{line}.*\n.*rfft\(y\)"
    ):
        compiled(_with_a_transform)(torch.randn(4, 6))


def test_a_shape_from_data_is_found_by_pytorch_and_then_compiled_for():
    def function(x):
        return x[x > 0].exp().cumsum(0)

    fast = torch.compile(function, backend="tilewright", fullgraph=True)
    with pytest.warns(RuntimeWarning, match="depends on data"):
        fast(torch.randn(9))
    for x in (torch.randn(9), -torch.ones(9), torch.ones(9)):
        assert_close(fast(x), function(x))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"tuning": 3}}, "no option 'tuning'"),
        ({"mode": "fastest"}, "no mode 'fastest'"),
    ],
)
def test_a_wrong_option_is_named(settings, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.sin, backend="tilewright", **settings)(torch.ones(2))


@torch.no_grad()
def test_tuning_leaves_the_result_and_the_inputs_right(tmp_path):
    def function(x, w, total):
        total += (x @ w).relu()

    arguments = torch.randn(24, 32), torch.randn(32, 48), torch.randn(24, 48)
    assert_same(function, *arguments, trials=4, db=tmp_path / "tuning.db")
    assert (tmp_path / "tuning.db").exists()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@torch.no_grad()
def test_other_floats(dtype):
    model, x = small_cnn().eval().to(dtype), torch.randn(2, 3, 8, 8, dtype=dtype)
    got, step = compiled(model)(x), torch.finfo(dtype).eps
    assert got.dtype == dtype
    assert_close(got.double(), model.double()(x.double()), rtol=8 * step, atol=8 * step)


def test_threads_may_call_at_once():
    model, inputs = small_cnn().eval().requires_grad_(False), torch.randn(4, 2, 3, 8, 8)
    fast, results = compiled(model), {}
    fast(inputs[0])

    def work(i):
        results[i] = [fast(inputs[i]) for _ in range(50)]

    threads = [threading.Thread(target=work, args=(i,)) for i in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for i, x in enumerate(inputs):
        assert_close(results[i], [model(x)] * 50)


def test_the_moments_of_no_rows():
    got = compiled(torch.var_mean, dynamic=True)(torch.ones(0, 5))
    assert all(each.isnan() for each in got)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_of_embeddings(mode):
    def function(ids, table, starts):
        return [
            functional.embedding_bag(ids, table, starts, mode=mode, **more)
            for more in ({}, {"padding_idx": 3}, {"include_last_offset": True})
        ]

    ids, starts = torch.tensor([3, 1, 4, 1, 5, 9, 2, 3, 5]), torch.tensor([0, 1, 1, 5, 9])
    assert_same(function, ids, torch.randn(10, 4), starts)


def test_resizing_with_antialiasing():
    def function(x):
        return [
            functional.interpolate(x, mode=mode, antialias=True, **size)
            for mode in ("bilinear", "bicubic")
            for size in ({"size": (40, 13), "align_corners": True}, {"scale_factor": 0.37})
        ]

    assert_same(function, torch.randn(2, 3, 31, 29))


def test_draws_have_their_distributions():
    def function(x):
        return torch.randint(-2, 3, x.shape), x.clone().exponential_(4), torch.normal(x + 5, 2)

    whole, waits, around = compiled(function)(torch.zeros(20000))
    assert whole.unique().tolist() == [-2, -1, 0, 1, 2]
    assert_close(torch.std_mean(waits), (torch.tensor(0.25),) * 2, atol=0.01)
    assert_close(torch.stack(torch.std_mean(around)), torch.tensor([2.0, 5]), atol=0.05)


@pytest.mark.parametrize("name", ["index_add", "index_copy"])
def test_a_negative_row_is_refused_as_in_pytorch(name):
    fast = compiled(lambda x, rows: getattr(x, name)(0, rows, x[:2] + 1))
    with pytest.raises(Exception, match="out of range"):
        fast(torch.zeros(4, 3), torch.tensor([0, -1]))


def test_a_negative_quotient_of_sizes_is_cut_towards_0():
    assert_same(lambda x: x + int((x.shape[0] - 10) / 3), torch.zeros(5), dynamic=True)
