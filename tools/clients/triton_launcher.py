"""Runs a Triton kernel through Triton's own launcher and HIP, and checks it against numpy."""

import sys
from ctypes import c_void_p
from types import SimpleNamespace

import numpy as np
from hip_checks import expect, upload, words
from kernel import multiply_add


class Tensor:
    """What Triton asks of a tensor."""

    dtype = "int32"

    def __init__(self, buffer: c_void_p) -> None:
        self.buffer = buffer

    def data_ptr(self) -> int:
        return self.buffer.value or 0


def main() -> None:
    # Triton's driver asks PyTorch only for the current device and stream.
    cuda = SimpleNamespace(
        is_available=lambda: True,
        current_device=lambda: 0,
        current_stream=lambda _: SimpleNamespace(cuda_stream=0),
        get_device_capability=None,
        set_device=None,
    )
    torch = SimpleNamespace(cuda=cuda, version=SimpleNamespace(hip="7"), Tensor=Tensor)
    sys.modules["torch"] = torch  # type: ignore[assignment]

    data = words(5000)
    result = upload(np.zeros_like(data))
    multiply_add[(20,)](Tensor(result), Tensor(upload(data)), data.size, BLOCK=256)
    expect(result, 3 * data + 1)
    print("pass  a Triton kernel, through its own launcher")


if __name__ == "__main__":
    main()
