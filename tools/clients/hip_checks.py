"""Small programs on ROCr and HIP, through their C interfaces, each checked against numpy.

Usage: hip_checks.py KERNELS, where KERNELS is named for the chip and holds the builds of kernels.cl.
"""

import ctypes
import os
import sys
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

import numpy as np
from library import Library
from numpy.typing import NDArray

Words = NDArray[np.uint32]
KERNELS = Path(sys.argv[1])
HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE = 1, 2, 3
random = np.random.default_rng(5)


hsa, hip = Library("libhsa-runtime64.so.1"), Library(os.environ["HIP_LIBRARY"])


def made_by(function: Callable[..., None], *arguments: object) -> c_void_p:
    handle = c_void_p()
    function(byref(handle), *arguments)
    return handle


def words(count: int) -> Words:
    return random.integers(0, 2**32, count, dtype=np.uint32)


def upload(data: Words) -> c_void_p:
    buffer = made_by(hip.hipMalloc, c_size_t(data.nbytes))
    hip.hipMemcpy(buffer, c_void_p(data.ctypes.data), c_size_t(data.nbytes), HOST_TO_DEVICE)
    return buffer


def expect(buffer: c_void_p, expected: Words) -> None:
    found = np.zeros_like(expected)
    hip.hipMemcpy(c_void_p(found.ctypes.data), buffer, c_size_t(found.nbytes), DEVICE_TO_HOST)
    np.testing.assert_array_equal(found, expected)


def load(name: str) -> c_void_p:
    module = made_by(hip.hipModuleLoad, bytes(KERNELS / name))
    return made_by(hip.hipModuleGetFunction, module, b"run")


def launch(
    kernel: c_void_p, to: c_void_p, source: c_void_p, count: int, stream: c_void_p | None = None
) -> None:
    arguments = (c_void_p * 2)(ctypes.addressof(to), ctypes.addressof(source))
    hip.hipModuleLaunchKernel(kernel, count // 64, 1, 1, 64, 1, 1, 0, stream, arguments, None)


def rocr_finds_the_gpus() -> None:
    names = []

    def visit(agent: int, _: object) -> int:
        name = ctypes.create_string_buffer(64)
        hsa.hsa_agent_get_info(c_uint64(agent), 0, name)
        names.append(name.value)
        return 0

    hsa.hsa_init()
    hsa.hsa_iterate_agents(ctypes.CFUNCTYPE(c_int, c_uint64, c_void_p)(visit), None)
    assert names[1:] == [KERNELS.name.encode()] * 2, names


def hip_finds_the_gpus() -> None:
    count = c_int()
    hip.hipInit(0)
    hip.hipGetDeviceCount(byref(count))
    assert count.value == 2, count


def copies() -> None:
    """HIP stages small copies, and pins the caller's pages for large ones."""
    for count in [1, 1001, 300_000, 9_000_000]:
        data = words(count)
        first, second = upload(data), made_by(hip.hipMalloc, c_size_t(data.nbytes))
        hip.hipMemcpy(second, first, c_size_t(data.nbytes), DEVICE_TO_DEVICE)
        expect(second, data)
        hip.hipFree(first)
        hip.hipFree(second)


def memset() -> None:
    data = words(5000)
    buffer = upload(data)
    hip.hipMemset(c_void_p((buffer.value or 0) + 3), 0xA5, c_size_t(10_001))
    data.view(np.uint8)[3:10_004] = 0xA5
    expect(buffer, data)


def launches() -> None:
    """With LDS, with scratch that ROCr provides on demand, and in both wave sizes."""
    objects = sorted(KERNELS.glob("*.hsaco"))
    assert objects
    for code_object in objects:
        data = words(1024)
        result = upload(np.zeros_like(data))
        launch(load(code_object.name), result, upload(data), data.size)
        expect(result, 3 * data + 1)


def host_memory() -> None:
    data = words(4096)
    buffer = made_by(hip.hipHostMalloc, c_size_t(data.nbytes), 0)
    ctypes.memmove(buffer, data.ctypes.data, data.nbytes)
    launch(load("plain-wave32.hsaco"), buffer, buffer, data.size)
    hip.hipDeviceSynchronize()
    assert ctypes.string_at(buffer, data.nbytes) == (3 * data + 1).tobytes()


def streams_and_events() -> None:
    """Two streams take turns on one buffer, ordered only by events."""
    data, kernel = words(8192), load("plain-wave32.hsaco")
    buffer = upload(data)
    streams = [made_by(hip.hipStreamCreate) for _ in range(2)]
    events = [made_by(hip.hipEventCreate) for _ in range(7)]
    hip.hipEventRecord(events[0], streams[1])
    for turn in range(6):
        stream = streams[turn % 2]
        hip.hipStreamWaitEvent(stream, events[turn], 0)
        launch(kernel, buffer, buffer, data.size, stream)
        hip.hipEventRecord(events[turn + 1], stream)
        data = 3 * data + 1
    hip.hipEventSynchronize(events[-1])
    milliseconds = c_float()
    hip.hipEventElapsedTime(byref(milliseconds), events[0], events[-1])
    assert 0 < milliseconds.value < 600_000, milliseconds
    expect(buffer, data)
    for stream in streams:
        hip.hipStreamDestroy(stream)


def stream_priorities() -> None:
    """ROCr changes a new queue's priority with UPDATE_QUEUE."""
    least, greatest = c_int(), c_int()
    hip.hipDeviceGetStreamPriorityRange(byref(least), byref(greatest))
    assert least.value != greatest.value
    for priority in least, greatest:
        data, stream = words(1024), made_by(hip.hipStreamCreateWithPriority, 0, priority)
        buffer = upload(data)
        launch(load("plain-wave32.hsaco"), buffer, buffer, data.size, stream)
        hip.hipStreamSynchronize(stream)
        expect(buffer, 3 * data + 1)


def rectangles() -> None:
    """From pinned memory, HIP copies a rectangle with SDMA's sub-window packet."""
    source, expected = words(300 * 256).reshape(300, 256), words(300 * 512).reshape(300, 512)
    pinned, buffer = made_by(hip.hipHostMalloc, c_size_t(source.nbytes), 0), upload(expected)
    ctypes.memmove(pinned, source.ctypes.data, source.nbytes)
    pitches, extent = (c_size_t(4 * 512), c_size_t(4 * 256)), (c_size_t(4 * 100), c_size_t(299))
    hip.hipMemcpy2D(buffer, pitches[0], pinned, pitches[1], *extent, HOST_TO_DEVICE)
    expected[:299, :100] = source[:299, :100]
    expect(buffer, expected)


def second_gpu() -> None:
    data = words(1024)
    source = upload(data)
    hip.hipSetDevice(1)
    buffer = made_by(hip.hipMalloc, c_size_t(data.nbytes))
    hip.hipMemcpyPeer(buffer, 1, source, 0, c_size_t(data.nbytes))
    launch(load("plain-wave64.hsaco"), buffer, buffer, data.size)
    expect(buffer, 3 * data + 1)


CHECKS = [
    rocr_finds_the_gpus,
    hip_finds_the_gpus,
    copies,
    memset,
    launches,
    host_memory,
    streams_and_events,
    stream_priorities,
    rectangles,
    second_gpu,
]

if __name__ == "__main__":
    for check in CHECKS:
        check()
        print(f"pass  {check.__name__}", flush=True)
