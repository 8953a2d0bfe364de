"""Small tinygrad programs, each checked against numpy.

DEV chooses tinygrad's own AMD driver, which must be given the virtual GPU, or hcq's backend.
"""

import importlib
import re
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tinygrad import Context, Device, Tensor, TinyJit, dtypes
from tinygrad.codegen import to_program
from tinygrad.nn.optim import SGD

Array = NDArray[Any]
random = np.random.default_rng(5)


def normal(*shape: int) -> Array:
    return random.standard_normal(shape, dtype=np.float32)


def expect(found: Tensor, expected: Array, tolerance: float = 1e-4) -> None:
    assert Device.DEFAULT in str(found.device), found.device
    np.testing.assert_allclose(found.numpy(), expected, rtol=tolerance, atol=tolerance)


def elementwise() -> None:
    a, b = normal(37, 129), normal(37, 129)
    x, y = Tensor(a), Tensor(b)
    expect((x * y + 2).relu() / (y.abs() + 1), np.maximum(a * b + 2, 0) / (np.abs(b) + 1))
    expect(x.exp() + y.sin() - (x * x + 1).log(), np.exp(a) + np.sin(b) - np.log(a * a + 1))
    whole = random.integers(-(2**40), 2**40, 1000)
    np.testing.assert_array_equal((Tensor(whole) * 3 % 1001).numpy(), whole * 3 % 1001)


def reductions() -> None:
    a = normal(64, 1000)
    x = Tensor(a)
    expect(x.sum(), a.sum(dtype=np.float64), 1e-3)
    expect(x.max(axis=1), a.max(axis=1))
    expect(x.argmax(axis=0), a.argmax(axis=0))
    expect(x.softmax(), np.exp(a) / np.exp(a).sum(axis=1, keepdims=True))


def matrix_products() -> None:
    a, b = normal(65, 33), normal(33, 47)
    expect(Tensor(a) @ Tensor(b), a @ b)


def matrix_products_with_wmma() -> None:
    a, b = normal(128, 64).astype(np.float16), normal(64, 96).astype(np.float16)
    x, y = Tensor(a).realize(), Tensor(b).realize()
    kernel = x.matmul(y, dtype=dtypes.float).schedule_linear().src[-1].src[0]
    program = to_program(kernel, Device.default.renderer)
    assert any(re.search(r"amdgcn\.wmma|mma\.sync", str(part.arg)) for part in program.src), (
        "no WMMA"
    )
    expect(x.matmul(y, dtype=dtypes.float), a.astype(np.float32) @ b.astype(np.float32), 1e-3)


def convolution() -> None:
    image, weights = normal(2, 3, 20, 20), normal(8, 3, 3, 3)
    padded = np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    expected = np.einsum("nchwij,ocij->nohw", windows, weights)
    expect(Tensor(image).conv2d(Tensor(weights), padding=1), expected)


def jit() -> None:
    """From the third call on, tinygrad patches and resubmits an indirect buffer."""
    w = normal(32, 32)
    weights = Tensor(w).realize()
    layers = TinyJit(lambda x: ((x @ weights).relu().contiguous() @ weights).sum(1).realize())
    for _ in range(6):
        a = normal(16, 32)
        expect(layers(Tensor(a).realize()), (np.maximum(a @ w, 0) @ w).sum(1), 1e-3)


def two_devices() -> None:
    a, b = normal(32, 48), normal(48, 16)
    both = first, second = Device.DEFAULT, f"{Device.DEFAULT}:1"
    expect((Tensor(a, device=first) + 1).to(second) * 2, (a + 1) * 2)
    product = Tensor(a).shard(both, axis=1) @ Tensor(b).shard(both, axis=0)
    expect(product.to(first), a @ b)


def training() -> None:
    """Gradient descent on a network of two layers, with the gradients worked out by hand."""
    x, y, rate = normal(32, 8), normal(32, 4), 0.05
    first, second = normal(8, 16) / 3, normal(16, 4) / 4
    layers = [Tensor(first.copy()), Tensor(second.copy())]
    optimizer = SGD(layers, lr=rate)
    for _ in range(5):
        with Context(TRAINING=1):
            optimizer.zero_grad()
            ((Tensor(x) @ layers[0]).relu() @ layers[1] - Tensor(y)).square().mean().backward()
            optimizer.step()
        hidden = np.maximum(x @ first, 0)
        slope = 2 * (hidden @ second - y) / y.size
        first = first - rate * x.T @ (slope @ second.T * (hidden > 0))
        second = second - rate * hidden.T @ slope
        expect(layers[0], first)
        expect(layers[1], second)


CHECKS: list[Callable[[], None]] = [
    elementwise,
    reductions,
    matrix_products,
    matrix_products_with_wmma,
    convolution,
    jit,
    two_devices,
    training,
]


def main() -> None:
    is_hcq = Device.DEFAULT == "HCQ"
    if is_hcq:
        importlib.import_module("hcq.tinygrad")
    else:
        assert Device["AMD"].iface.props["hcq_virtual"] == 1
    for check in CHECKS:
        if check is two_devices and is_hcq and Device.default.count() < 2:
            print(f"skip  {check.__name__}: there is one GPU")
            continue
        began = time.monotonic()
        check()
        print(f"pass  {check.__name__} ({time.monotonic() - began:.1f} s)")
        sys.stdout.flush()
    if is_hcq:
        assert Device.default.gpu.reports() == []


if __name__ == "__main__":
    main()
