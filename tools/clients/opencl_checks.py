"""Builds and runs a kernel through ROCm's OpenCL, and checks it against numpy."""

import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p

import numpy as np
from library import Library

SOURCE = b"""
kernel void reverse(global uint *words) {
  local uint group[64];
  group[get_local_id(0)] = words[get_global_id(0)];
  barrier(CLK_LOCAL_MEM_FENCE);
  words[get_global_id(0)] = 3 * group[63 - get_local_id(0)] + 1;
}
"""
GPU, COPY_HOST_POINTER = c_uint64(4), c_uint64(32)
cl = Library("libOpenCL.so.1")


def create(name: str, *arguments: object) -> c_void_p:
    function, status = cl.library[f"clCreate{name}"], c_int()
    function.restype = c_void_p
    made = c_void_p(function(*arguments, byref(status)))
    assert status.value == 0, f"clCreate{name} gives {status.value}"
    return made


def main() -> None:
    platform, device = c_void_p(), c_void_p()
    cl.clGetPlatformIDs(1, byref(platform), None)
    cl.clGetDeviceIDs(platform, GPU, 1, byref(device), None)
    context = create("Context", None, 1, byref(device), None, None)
    queue = create("CommandQueueWithProperties", context, device, None)
    program = create("ProgramWithSource", context, 1, byref(c_char_p(SOURCE)), None)
    cl.clBuildProgram(program, 1, byref(device), None, None, None)
    kernel = create("Kernel", program, b"reverse")

    words = np.arange(4096, dtype=np.uint32)
    expected = 3 * words.reshape(-1, 64)[:, ::-1].ravel() + 1
    size, pointer = c_size_t(words.nbytes), c_void_p(words.ctypes.data)
    buffer = create("Buffer", context, COPY_HOST_POINTER, size, pointer)
    cl.clSetKernelArg(kernel, 0, c_size_t(ctypes.sizeof(buffer)), byref(buffer))
    items, group = c_size_t(words.size), c_size_t(64)
    cl.clEnqueueNDRangeKernel(queue, kernel, 1, None, byref(items), byref(group), 0, None, None)
    cl.clEnqueueReadBuffer(queue, buffer, 1, c_size_t(0), size, pointer, 0, None, None)
    np.testing.assert_array_equal(words, expected)
    print("pass  an OpenCL kernel, built from source")


if __name__ == "__main__":
    main()
