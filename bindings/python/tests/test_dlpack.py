import gc
import threading
import time
import weakref

import hcq
import numpy as np
import pytest

NUMPY_DTYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
NUMPY_DTYPES += ["float16", "float32", "float64", "complex64", "complex128"]
TORCH_DTYPES = ["bfloat16", "complex32", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2"]
TORCH_DTYPES += ["float8_e5m2fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2"]
OTHER_DTYPES = ["float8_e3m4", "float8_e4m3", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
# Tens of milliseconds of a real GPU's time.
LONG = 10_000_000


def eventually_gone(gpu, reference):
    for _ in range(1000):
        gpu.trim()
        if reference() is None:
            return True
        time.sleep(0.01)
    return False


@pytest.mark.parametrize("dtype", NUMPY_DTYPES)
def test_numpy_shares_host_memory_both_ways(gpu, dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    buffer = gpu.from_dlpack(array)
    back = np.from_dlpack(buffer)
    np.testing.assert_array_equal(back, array, strict=True)
    assert (back.ctypes.data, buffer.dtype, buffer.shape) == (array.ctypes.data, dtype, (2, 3))


@pytest.mark.parametrize("dtype", TORCH_DTYPES + OTHER_DTYPES)
def test_dtypes_that_numpy_lacks_cross_too(amd, dtype):
    buffer = amd.alloc((2, 4), dtype, host=True)
    other = amd.from_dlpack(buffer)
    assert (str(other.dtype), other.shape, other.nbytes) == (dtype, (2, 4), buffer.nbytes)


def test_an_export_waits_for_the_queues(gpu, queue):
    buffer, gate, fill = (
        gpu.upload(np.zeros(4, np.uint32), host=True),
        gpu.signal(),
        gpu.compute_list(),
    )
    fill.fill(buffer, 7)
    queue.submit(fill, waits=[gate.at(1)])
    threading.Timer(0.05, gate.set, [1]).start()
    assert np.from_dlpack(buffer).tolist() == [7] * 4


def test_exported_memory_outlives_its_buffer(gpu):
    array = np.from_dlpack(gpu.upload(np.arange(1000), host=True)[10:])
    gc.collect()
    for _ in range(4):
        gpu.upload(np.zeros(1000, int), host=True)
    gpu.trim()
    assert array.tolist() == list(range(10, 1000))


def test_imported_memory_lives_until_its_work_has_run(gpu, queue):
    array, gate, out = np.arange(5000), gpu.signal(), gpu.alloc(5000, int)
    reference, copy = weakref.ref(array), gpu.compute_list()
    copy.copy(out, gpu.from_dlpack(array))
    queue.submit(copy, waits=[gate.at(1)])
    del array, copy
    gc.collect()
    assert reference() is not None
    gate.set(1)
    queue.synchronize()
    assert out.numpy().tolist() == list(range(5000))
    assert eventually_gone(gpu, reference)


def test_read_only_stays_read_only(gpu):
    buffer = gpu.from_dlpack(np.frombuffer(b"abcd", np.uint8))
    assert not np.from_dlpack(buffer).flags.writeable
    with pytest.raises(hcq.InvalidError, match="read-only"):
        buffer.write(b"x")


def test_only_contiguous_arrays_are_taken(gpu):
    with pytest.raises(hcq.DLPackError, match="not contiguous"):
        gpu.from_dlpack(np.ones((2, 3)).T)
    for array in np.ones((1, 3)).T, np.ones((0, 3)).T, np.array(1.0):
        np.testing.assert_array_equal(np.from_dlpack(gpu.from_dlpack(array)), array, strict=True)


def test_amd_device_memory_says_why_it_cannot_cross(amd):
    with pytest.raises(hcq.DLPackError, match="ROCm cannot share a process"):
        np.from_dlpack(amd.alloc(4))


@pytest.mark.parametrize("dtype", NUMPY_DTYPES + TORCH_DTYPES)
def test_torch_shares_device_memory_both_ways(cuda, torch, dtype):
    data = torch.randint(2, (2, 32), dtype=torch.uint8, device="cuda")
    tensor = data.view(getattr(torch, dtype))
    buffer = cuda.from_dlpack(tensor)
    assert (str(buffer.dtype), buffer.shape) == (dtype, tensor.shape)
    assert buffer.view("uint8", (2, 32)).numpy().tolist() == data.tolist()
    back = torch.from_dlpack(buffer)
    assert (back.dtype, back.shape, back.data_ptr()) == (
        tensor.dtype,
        tensor.shape,
        data.data_ptr(),
    )


def test_torchs_stream_waits_for_a_queue(cuda, torch, suite, queue):
    x, step = cuda.upload(np.zeros(1, np.int32)), cuda.compute_list()
    step.exec(suite.kernel("churn"), 1, 1, x, np.uint32(LONG))
    step.fill(x, 7)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.zeros(1, dtype=torch.int32, device="cuda").item()
        queue.submit(step)
        assert torch.from_dlpack(x).item() == 7


@pytest.mark.parametrize("on_host", [False, True])
def test_a_queue_or_the_host_waits_for_torchs_stream(cuda, torch, queue, on_host):
    tensor = torch.zeros(1, dtype=torch.int32, device="cuda").fill_(1)
    queue.read(cuda.alloc(4)).numpy()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10 * LONG)
        tensor.fill_(7)
        buffer = cuda.from_dlpack(tensor, queue=None if on_host else queue)
    assert (buffer if on_host else queue.read(buffer)).numpy() == 7


def test_memory_is_not_reused_while_torch_still_reads_it(cuda, torch):
    (torch.ones(1000, device="cuda") * 2).sum().item()
    tensor = torch.from_dlpack(cuda.upload(np.ones(1000, np.float32)))
    torch.cuda._sleep(10 * LONG)
    doubled = tensor * 2
    del tensor
    zeros = cuda.upload(np.zeros(1000, np.float32))
    assert (doubled.sum().item(), zeros.numpy().sum()) == (2000, 0)
