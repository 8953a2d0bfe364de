"""Compiles a Triton kernel and launches it, with neither ROCm nor PyTorch.

pip install triton==3.9.0; python triton_softmax.py [DEVICE]
"""

import sys

import hcq
import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

ROWS, COLUMNS = 16, 200


@triton.jit  # type: ignore[untyped-decorator]
def softmax(out: tl.tensor, x: tl.tensor, columns: tl.tensor, BLOCK: tl.constexpr) -> None:
    column = tl.arange(0, BLOCK)
    place, is_inside = tl.program_id(0) * columns + column, column < columns
    row = tl.load(x + place, is_inside, other=-float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(out + place, powers / tl.sum(powers), is_inside)


def main() -> None:
    gpu = hcq.open(*sys.argv[1:2])
    info = gpu.info
    if info.vendor == "amd":
        target, form = GPUTarget("hip", info.target, info.wave_size), "hsaco"
    else:
        target, form = GPUTarget("cuda", int(info.target[3:]), info.wave_size), "cubin"
    signature = {"out": "*fp32", "x": "*fp32", "columns": "i32", "BLOCK": "constexpr"}
    source = triton.compiler.ASTSource(softmax, signature, {"BLOCK": 256})
    built = triton.compile(source, target=target, options={"enable_fp_fusion": True})
    kernel = gpu.load(built.asm[form]).kernel(built.metadata.name)

    data = np.random.default_rng(1).standard_normal((ROWS, COLUMNS), np.float32)
    x, out, queue = gpu.upload(data), gpu.alloc(data.shape, np.float32), gpu.compute_queue()
    # Triton adds two pointers to a kernel's arguments, for memory that this one does not use.
    args = (out, x, np.int32(COLUMNS), None, None)
    group_size = built.metadata.num_warps * info.wave_size
    queue.launch(kernel, ROWS, group_size, *args, lds=built.metadata.shared)

    expected = np.exp(data) / np.exp(data).sum(1, keepdims=True)
    np.testing.assert_allclose(queue.read(out).numpy(), expected, rtol=1e-5)
    assert gpu.reports() == []
    print(f"softmax on {info.name} matches NumPy")


if __name__ == "__main__":
    main()
