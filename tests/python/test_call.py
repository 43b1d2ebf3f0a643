"""Calling a kernel: the kinds of argument, their layouts, and the checks."""

import array
import ctypes
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from samples import DOUBLE, MATMUL, whole

import tilewright as tw

COPY = "kernel copy(x: f32[M, N]) -> (y: f32[M, N]) { y[i, j] = x[i, j]; }"
BOTH = "kernel both(x: f32[N]) -> (y: f32[N], z: f32[N]) { y[i] = x[i] + 1; z[i] = -x[i]; }"


class Foreign:
    """A tensor of another library, which offers only DLPack."""

    DEVICE_OFFSET = 8  # Within a DLTensor.
    TYPE_CODE_OFFSET = 20

    def __init__(self, values, bfloat=False, device=1):
        self.values, self.bfloat, self.device = values, bfloat, device

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, **options):
        if not self.bfloat and self.device == 1:
            return self.values.__dlpack__(**options)
        capsule = self.values.__dlpack__()
        address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        tensor = address_of(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + self.DEVICE_OFFSET).value = self.device
        if self.bfloat:
            ctypes.c_uint8.from_address(tensor + self.TYPE_CODE_OFFSET).value = 4
        return capsule


def misaligned(x):
    view = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    view[...] = x
    return view


def read_only(x):
    view = x.view()
    view.flags.writeable = False
    return view


@pytest.fixture(scope="module")
def copy():
    return tw.compile(COPY)


@pytest.mark.parametrize(
    "x",
    [
        whole(9, 5).T,
        whole(10, 18)[::2, ::-2],
        whole(46)[1:].reshape(5, 9),
        np.lib.stride_tricks.as_strided(whole(9), (1, 9), (12, 4)),
        np.broadcast_to(whole(9), (5, 9)),
        read_only(whole(5, 9)),
        whole(5, 9)[:0],
    ],
    ids=["transposed", "strided", "4 bytes in", "odd unit stride", "broadcast", "const", "empty"],
)
@pytest.mark.parametrize("wrap", [np.asarray, Foreign, memoryview])
def test_any_layout_is_read_rightly(copy, x, wrap):
    assert_array_equal(copy(wrap(x)), x)


@pytest.mark.parametrize("x", [whole(5, 9).astype(">f4"), misaligned(whole(5, 9))])
def test_other_byte_orders_and_alignments_are_copied(copy, x):
    assert_array_equal(copy(x), whole(5, 9))
    with pytest.raises(tw.Error, match="out 'y' must be aligned"):
        copy(whole(5, 9), out=x)


@pytest.mark.parametrize(
    "name", ["f16", "f32", "f64", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "bool"]
)
def test_every_dtype(name):
    dtype = np.dtype(bool if name == "bool" else f"{name[0]}{int(name[1:]) // 8}")
    kernel = tw.compile(f"kernel f(x: {name}[N]) -> (y: {name}[N]) {{ y[i] = x[N - 1 - i]; }}")
    x = np.arange(5).astype(dtype)
    for given in (x, Foreign(x)):
        assert_array_equal(kernel(given), x[::-1], strict=True)


def test_bf16(monkeypatch):
    kernel = tw.compile(DOUBLE.replace("f32", "bf16"))
    x = whole(7, dtype=ml_dtypes.bfloat16)
    assert kernel(x).dtype == ml_dtypes.bfloat16
    assert_array_equal(kernel(x[::-1]).astype(np.float32), 2 * whole(7)[::-1])

    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    y = np.zeros_like(x)
    kernel(Foreign(x.view(np.uint16), bfloat=True), out=Foreign(y.view(np.uint16), bfloat=True))
    assert_array_equal(y.astype(np.float32), 2 * whole(7))
    with pytest.raises(tw.Error, match="install ml_dtypes, or pass a bf16 tensor as out"):
        kernel(x)


@pytest.mark.parametrize(
    ("name", "fitting", "unfitting"),
    [
        ("f32", [1.5, 3, np.float32(2), np.float64(2), np.inf], [1e39, 10**5000, np.int32(1), "1"]),
        ("f16", [0.5, 65504], [65520]),
        ("u8", [0, 255, True, np.array(7, np.uint8)], [-1, 256, 1.0]),
        ("i8", [-128, 127, -1], [128]),
        ("i64", [-(2**63), -1], [2**63]),
        ("u64", [2**64 - 1], [-1, 2**64]),
        ("bool", [True, 0, np.True_], [2]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_numbers_stand_for_rank_0(name, fitting, unfitting):
    kernel = tw.compile(f"kernel f(x: {name}) -> (y: {name}) {{ y = x; }}")
    for number in fitting:
        assert kernel(number).shape == ()
        assert kernel(number).item() == number
    for number in unfitting:
        with pytest.raises(tw.Error, match="'x'"):
            kernel(number)


def test_outputs_are_new_and_aligned(copy):
    outputs = [copy(whole(5, 9)) for _ in range(8)]
    assert len({y.ctypes.data for y in outputs}) == 8
    assert all(y.ctypes.data % 64 == 0 and y.flags.writeable for y in outputs)


def test_out_is_written_and_returned():
    kernel = tw.compile(DOUBLE)
    x, y = whole(5), np.empty(5, np.float32)
    assert kernel(x, out=y) is y
    assert kernel(x, out=(y,)) is y
    assert_array_equal(y, 2 * x)
    assert_array_equal(kernel(x, out=None), 2 * x)
    buffer = array.array("f", [0] * 5)
    assert kernel(x, out=buffer) is buffer
    assert_array_equal(buffer, 2 * x)


def test_several_outputs_by_position_and_by_name():
    kernel = tw.compile(BOTH)
    x = whole(6)
    outputs = kernel(x)
    assert isinstance(outputs, tuple)
    assert_array_equal(outputs, [x + 1, -x])
    halves = np.empty((2, 6), np.float32)
    kernel(x, out=list(halves))
    assert_array_equal(halves, outputs)
    named = kernel.run({"x": x})
    assert tuple(named) == kernel.outputs == ("y", "z")
    assert_array_equal(named["z"], -x)


def test_many_arguments_and_many_axes():
    names = [f"x{n}" for n in range(20)]
    declared = ", ".join(f"{name}: f32[N{name}]" for name in names)
    total = " + ".join(f"{name}[0]" for name in names)
    kernel = tw.compile(f"kernel f({declared}) -> (y: f32) {{ y = {total}; }}")
    assert kernel(*(np.full(n + 1, n, np.float32) for n in range(20))) == sum(range(20))

    shape, index = ", ".join("2" * 9), ", ".join("abcdefghi")
    kernel = tw.compile(
        f"kernel k(x: f32[{shape}]) -> (y: f32[{shape}]) {{ y[{index}] = -x[{index}]; }}"
    )
    assert_array_equal(kernel(whole(*[2] * 9)), -whole(*[2] * 9))


A, B = whole(2, 3), whole(3, 4)


@pytest.mark.parametrize(
    ("inputs", "keywords", "message"),
    [
        ([A], {}, r"takes 2 inputs \(a, b\), but the call has 1"),
        ([A, B.astype(float)], {}, "input 'b' of 'matmul' must have dtype f32, but has f64"),
        ([A, B.astype(complex)], {}, "'b' must have dtype f32, but has complex128"),
        ([A, Foreign(B.astype(np.complex64))], {}, "'b' must have dtype f32"),
        (
            [A, Foreign(B, device=2)],
            {},
            "input 'b' of 'matmul' is on CUDA device 0, but .* on the host",
        ),
        ([A, B[0]], {}, r"must have rank 2 and shape \[K, N\], but is f32\[4\]"),
        ([A, 1.0], {}, "must have rank 2"),
        ([A, A], {}, r"f32\[2, 3\], but axis 0 must be K = 3 from axis 1 of input 'a'"),
        ([A, B.tolist()], {}, "'b' must be a NumPy array .* not list"),
        ([A, None], {}, "not NoneType"),
        ([A], {"b": B}, "no keyword but 'out'"),
        ([A, B], {"out": whole(2, 5)}, "output 'c' .* must be N = 4 from axis 1 of input 'b'"),
        ([A, B], {"out": np.zeros((2, 4))}, "output 'c' .* dtype f32, but has f64"),
        ([A, B], {"out": read_only(whole(2, 4))}, "read-only"),
        ([A, B], {"out": Foreign(read_only(whole(2, 4)))}, "read-only"),
        ([A, B], {"out": 1.0}, "not float"),
        ([A, B], {"out": ()}, r"gives 1 output \(c\), but out has 0"),
        ([A, B], {"out": B[1:]}, "output 'c' of 'matmul' overlaps input 'b'"),
        ([A, B[::-1]], {"out": B[1:]}, "output 'c' of 'matmul' overlaps input 'b'"),
    ],
)
def test_bad_calls(inputs, keywords, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(MATMUL)(*inputs, **keywords)
    assert_array_equal(B, whole(3, 4))


def test_outputs_may_not_overlap():
    y = np.zeros(7, np.float32)
    with pytest.raises(tw.Error, match="output 'z' of 'both' overlaps output 'y'"):
        tw.compile(BOTH)(whole(4), out=(y[:4], y[3:]))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"a": A}, "input 'b' of 'matmul' is missing"),
        ({"a": A, "b": B, "d": B}, "no input named 'd'"),
        ({0: A}, "must be a str"),
        ([A, B], "takes a mapping"),
    ],
)
def test_bad_calls_by_name(inputs, message):
    with pytest.raises(tw.Error, match=message):
        tw.compile(MATMUL).run(inputs)


def test_an_index_from_a_tensor_is_checked(target):
    text = "kernel take(x: f32[N], at: i32[M]) -> (y: f32[M]) { y[i] = x[at[i]]; }"
    kernel = tw.compile(text, target=target)
    for bad in (-1, 5):
        with pytest.raises(tw.Error, match=r"<kernel>:1:\d+"):
            kernel(whole(5), np.int32([0, bad]))
    assert_array_equal(kernel(whole(5), np.int32([4, 0])), whole(5)[[4, 0]])


def test_calls_leak_no_references(copy):
    x, y = whole(9, 5), whole(5, 9)
    before = sys.getrefcount(x), sys.getrefcount(y)
    for _ in range(10):
        copy(x.T, out=y)
        copy(Foreign(x.T), out=Foreign(y))
        with pytest.raises(tw.Error):
            copy(x, out=y)
    assert (sys.getrefcount(x), sys.getrefcount(y)) == before
