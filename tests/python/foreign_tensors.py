"""Another library's tensors on the mock driver's devices, as DLPack defines them."""

import ctypes
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, byref, c_int, c_int32, c_int64, c_size_t, c_uint64, c_void_p

import numpy as np
from gpu_tools import MOCK

CUDA = 2
NON_BLOCKING = 1
EXCHANGE_NAME = b"dlpack_exchange_api"  # A capsule does not keep its name alive.

new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
open_capsule = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def driver(name, *arguments):
    """Calls the mock, and gives its result."""
    return getattr(ctypes.CDLL(MOCK), name)(*arguments)


def call(name, *arguments):
    assert driver(name, *arguments) == 0, name


@contextmanager
def context(device=0):
    handle = c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", byref(handle), device)
    call("cuCtxPushCurrent_v2", handle)
    yield
    call("cuCtxPopCurrent_v2", byref(handle))


def new_stream():
    stream = c_void_p()
    with context():
        call("cuStreamCreate", byref(stream), NON_BLOCKING)
    return stream.value


@contextmanager
def captured(stream):
    """Gives a function that runs, in that stream, the work that was added to it meanwhile."""
    graph, stream = c_void_p(), c_void_p(stream)

    def replay():
        with context():
            call("cuGraphLaunch", graph, stream)

    with context():
        call("cuStreamBeginCapture_v2", stream, 0)
    yield replay
    with context():
        call("cuStreamEndCapture", stream, byref(graph))


def pending(stream):
    return driver("mockPendingWork", c_void_p(stream))


def download(address, count, stream, device=0):
    """Waits for that stream and no other."""
    result = np.empty(count, np.float32)
    with context(device):
        to, size = c_void_p(result.ctypes.data), c_size_t(result.nbytes)
        call("cuMemcpyDtoHAsync_v2", to, c_uint64(address), size, c_void_p(stream))
        call("cuStreamSynchronize", c_void_p(stream))
    return result


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class DLManagedTensor(ctypes.Structure):
    _fields_ = (("tensor", DLTensor), ("context", c_void_p), ("deleter", c_void_p))


class Foreign:
    """A vector of f32 that has only `__dlpack__`, from before that took a version.

    Its values are still on their way, in its stream, when it is made.
    """

    def __init__(self, values, stream=None, device=0, start=0, step=1, count=None):
        self.values, self.stream, self.device = values, stream, device
        address = c_uint64()
        with context(device):
            size, source = c_size_t(values.nbytes), c_void_p(values.ctypes.data)
            call("cuMemAlloc_v2", byref(address), size)
            call("cuMemcpyHtoDAsync_v2", address, source, size, c_void_p(stream))
        self.address = address.value
        self.layout = [(c_int64 * 1)(n) for n in (count or len(values[start::step]), step)]
        self.managed = DLManagedTensor(
            DLTensor(self.address, (CUDA, device), 1, (2, 32, 1, 0), *self.layout, 4 * start)
        )

    def read(self):
        return download(self.address, len(self.values), self.stream, self.device)

    def fill_from(self, address):
        with context(self.device):
            size, stream = c_size_t(self.values.nbytes), c_void_p(self.stream)
            call("cuMemcpyDtoDAsync_v2", c_uint64(self.address), c_uint64(address), size, stream)

    def __dlpack_device__(self):
        return (CUDA, self.device)

    def __dlpack__(self, stream):
        assert stream != 0, "DLPack forbids it"
        event = c_void_p()
        with context(self.device):
            call("cuEventCreate", byref(event), 0)
            call("cuEventRecord", event, c_void_p(self.stream))
            call("cuStreamWaitEvent", c_void_p(stream), event, 0)
        return new_capsule(ctypes.addressof(self.managed), b"dltensor", None)


class Announcing(Foreign):
    """It names its stream as CuPy does."""

    @property
    def __cuda_array_interface__(self):
        return {"stream": self.stream or 1}


@CFUNCTYPE(c_int, ctypes.py_object, POINTER(DLTensor))
def view_of(tensor, view):
    view[0] = tensor.managed.tensor
    return 0


@CFUNCTYPE(c_int, c_int32, c_int32, POINTER(c_void_p))
def current_stream(kind, device, stream):
    stream[0] = Exchanging.current
    return 0


class Exchanging(Foreign):
    """It has DLPack's table of C functions and a current stream, as PyTorch does."""

    current = None
    # The version 1.3, no older table, and three functions that a caller has no need of.
    table = (c_void_p * 7)(
        1 | 3 << 32, 0, 0, 0, 0, *(ctypes.cast(f, c_void_p) for f in (view_of, current_stream))
    )
    __dlpack_c_exchange_api__ = new_capsule(ctypes.addressof(table), EXCHANGE_NAME, None)
    __dlpack__ = None


def address_in(capsule):
    return DLTensor.from_address(open_capsule(capsule, b"dltensor")).data
