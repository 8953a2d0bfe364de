"""Writes a Triton kernel that prints and asserts. Usage: kernel.py CHIP FILE"""

import sys
from pathlib import Path

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget


@triton.jit
def show(limit):
    index = tl.arange(0, 32)
    tl.device_print("half", index / 2)
    tl.device_assert(index < limit, "past the limit")


source = triton.compiler.ASTSource(show, {"limit": "i32"})
target = GPUTarget("hip", sys.argv[1], 32)
built = triton.compile(source, target=target, options={"num_warps": 1, "debug": True})
Path(sys.argv[2]).write_bytes(built.asm["hsaco"])
