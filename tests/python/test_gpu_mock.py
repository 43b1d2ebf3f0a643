"""The mock driver notices the faults that the other tests count on it to notice."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

import numpy as np
from foreign_tensors import Foreign, call, context, driver
from gpu_tools import on_mock

# It reverses 64 numbers through shared memory, unless it is asked for a fault.
TEXT = b"""
extern __shared__ __align__(16) unsigned char memory[];
extern "C" __global__ void __launch_bounds__(64) reverse(float* a, int fault) {
  float* shared = (float*)memory;
  const unsigned i = threadIdx.x;
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"
               : : "r"((unsigned)__cvta_generic_to_shared(shared + i)), "l"(a + i) : "memory");
  asm volatile("cp.async.commit_group;" : : : "memory");
  if (fault != 1) asm volatile("cp.async.wait_group 0;" : : : "memory");
  if (fault == 3 && i == 63) return;
  if (fault != 2) __syncthreads();
  a[i + (fault == 4)] = shared[63 - i];
  if (fault == 5) *(double*)(a + 1) = 0;
  if (fault == 6) shared[64 + i] = 0;
}
"""
NO_WAIT, NO_BARRIER, EARLY_EXIT, OVERRUN, MISALIGNED, SHARED_OVERRUN = range(1, 7)
INVALID_VALUE, ILLEGAL_ADDRESS, TIMEOUT, MISALIGNED_ADDRESS = 1, 700, 702, 716
VALUES = np.arange(64, dtype=np.float32)


def compile_text():
    program, size = c_void_p(), c_size_t()
    call("nvrtcCreateProgram", byref(program), TEXT, None, 0, None, None)
    call("nvrtcCompileProgram", program, 1, (c_char_p * 1)(b"--gpu-architecture=sm_90"))
    call("nvrtcGetCUBINSize", program, byref(size))
    image = ctypes.create_string_buffer(size.value)
    call("nvrtcGetCUBIN", program, image)
    return image


@on_mock(MOCK_CUDA_DEVICES="5")
def test_faults_are_noticed():
    image = compile_text()

    def launch(fault=0, device=0, grid=(1, 1, 1), threads=64, shared=256):
        """Gives the first error, or else whether the result is right."""
        tensor, module, function = Foreign(VALUES, device=device), c_void_p(), c_void_p()
        values = [c_uint64(tensor.address), c_int(fault)]
        arguments = (c_void_p * 2)(*map(ctypes.addressof, values))
        with context(device):
            call("cuModuleLoadData", byref(module), image)
            call("cuModuleGetFunction", byref(function), module, b"reverse")
            shape = (*grid, threads, 1, 1, shared)
            error = driver("cuLaunchKernel", function, *shape, None, arguments, None)
            error = error or driver("cuCtxSynchronize")
        return error or ("right" if np.array_equal(tensor.read(), VALUES[::-1]) else "wrong")

    assert launch() == "right"
    assert launch(NO_WAIT) == launch(NO_BARRIER) == "wrong"
    assert launch(grid=(1, 65536, 1)) == launch(grid=(0, 1, 1)) == INVALID_VALUE
    assert launch(threads=65) == launch(shared=49 << 10) == INVALID_VALUE
    # Each of these ruins its device.
    assert launch(EARLY_EXIT, device=1) == TIMEOUT
    assert launch(OVERRUN, device=2) == launch(SHARED_OVERRUN, device=3) == ILLEGAL_ADDRESS
    assert launch(MISALIGNED, device=4) == MISALIGNED_ADDRESS
    assert launch() == "right"
