import hcq
import ml_dtypes
import numpy as np
import pytest

RECORD = np.dtype([("place", "f4", 3), ("id", "u2")])


@pytest.mark.parametrize("host", [False, True])
@pytest.mark.parametrize(
    "array",
    [
        np.arange(24, dtype=np.float32).reshape(2, 3, 4),
        np.arange(24).reshape(4, 6).T,
        np.arange(10, dtype=np.uint16)[::-3],
        np.array(2.5),
        np.int8(-3),
        np.zeros((0, 3), np.complex64),
        np.array([True, False]),
        np.arange(4).astype(ml_dtypes.bfloat16),
        np.arange(4).astype(ml_dtypes.float4_e2m1fn),
        np.array([((1, 2, 3), 4)], RECORD),
        np.array(["2026-01-01"], "datetime64[D]"),
    ],
)
def test_an_array_comes_back_as_it_was_given(gpu, array, host):
    buffer = gpu.upload(array, host=host)
    assert (buffer.dtype, buffer.shape, buffer.nbytes) == (array.dtype, array.shape, array.nbytes)
    assert (buffer.is_host, buffer.device) == (host, gpu)
    np.testing.assert_array_equal(buffer.numpy(), array, strict=True)


def test_bytes_are_uint8(gpu):
    for data in b"abc", bytearray(b"abc"), memoryview(b"abc"):
        assert gpu.upload(data).numpy().tolist() == [97, 98, 99]


@pytest.mark.parametrize(
    "data, words", [([object()], "Python objects"), (np.ones(2, ">f4"), "little-endian")]
)
def test_what_a_gpu_would_misread_is_refused(gpu, data, words):
    with pytest.raises(hcq.InvalidError, match=words):
        gpu.upload(data)


def test_slices_and_views_share_the_memory(gpu):
    whole = gpu.upload(np.zeros((4, 2), np.uint16))
    whole[1:3].write(np.array([1, 2, 3, 4], np.uint16))
    whole[-1:].view("uint32").write(np.uint32(0x60005))
    assert whole.numpy().tolist() == [[0, 0], [1, 2], [3, 4], [5, 6]]
    assert (whole[3:1].shape, whole.view("bfloat16", (2, 4)).dtype) == ((0, 2), "bfloat16")
    out = bytearray(6)
    whole.read_into(out)
    assert out == b"\0\0\0\0\1\0"


@pytest.mark.parametrize(
    "misuse, words",
    [
        (lambda it: it.write(np.ones(1)), "the data is float64, and the buffer holds float32"),
        (lambda it: it.write(bytes(13)), "13 bytes at offset 0 do not fit"),
        (lambda it: it.view("float64"), "12 bytes cannot be viewed"),
        (lambda it: it[::2], "no step"),
        (lambda it: it.device.alloc(-1), "not a length"),
        (lambda it: it.device.alloc((1 << 40, 1 << 40)), "overflows"),
        (lambda it: it.device.alloc(3, "float4_e2m1fn"), "ends inside a byte"),
    ],
)
def test_a_misuse_is_named_and_changes_nothing(gpu, misuse, words):
    buffer = gpu.upload(np.ones(3, np.float32))
    with pytest.raises(hcq.InvalidError, match=words):
        misuse(buffer)
    assert buffer.numpy().tolist() == [1, 1, 1]


def test_errors_have_their_class_and_the_librarys_message(gpu, suite):
    with pytest.raises(hcq.OutOfMemoryError, match="memory") as caught:
        gpu.alloc(1 << 42)
    assert isinstance(caught.value, hcq.Error) and isinstance(caught.value, MemoryError)
    with pytest.raises(hcq.NotFoundError, match="nothing"):
        suite.kernel("nothing")
    with pytest.raises(hcq.InvalidError, match="is not a device name"):
        hcq.open("gpu")
    with pytest.raises(hcq.Error):
        gpu.load(b"no code")


def test_every_public_name_has_a_docstring():
    for name in set(hcq.__all__) - {"__version__"}:
        item = getattr(hcq, name)
        members = [it for key, it in getattr(item, "__dict__", {}).items() if key[0] != "_"]
        assert all(it.__doc__ for it in [item, *members]), name
