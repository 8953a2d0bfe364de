"""The kernel of triton_launcher.py."""

import triton
import triton.language as tl


@triton.jit
def multiply_add(to, source, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(to + index, 3 * tl.load(source + index, index < count) + 1, index < count)
