#!/usr/bin/env python3
"""Rebuilds every case from its source: the code objects, the .bin files and the .json files.

    apt-get install clang-19 lld-19 llvm-19 clang-tools-19 clang-22 lld-22 llvm-22 clang-tools-22
    pip install numpy==2.4.6 triton==3.9.0 tinygrad==0.14.0
    python3 generate.py [part of a case name ...]

Expected values are computed here with numpy and Python integers. No kernel is run.
"""

import math
import os
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import toolchains
from case_files import Argument, Array, given, result, updated, write
from numpy.random import RandomState
from numpy.typing import DTypeLike
from toolchains import assemble, hip, opencl, tinygrad_aot, triton_aot

u8, u16, u32, u64 = np.uint8, np.uint16, np.uint32, np.uint64
i8, i32, i64 = np.int8, np.int32, np.int64
f16, f32, f64 = np.float16, np.float32, np.float64

Build = Callable[[RandomState], None]
CASES: dict[str, Build] = {}
# Triton's global-scratch and profile-scratch pointers, both unused.
TRITON_TAIL: list[Argument] = [{"u64": 0}, {"u64": 0}]


def case(folder: str) -> Callable[[Build], Build]:
    return lambda build: CASES.setdefault(folder, build)


def columns(dtype: DTypeLike, *arrays: Any) -> Array:
    return np.stack([np.asarray(a).astype(dtype) for a in np.broadcast_arrays(*arrays)], axis=-1)


def wrapped(dtype: DTypeLike, rows: list[Any]) -> Array:
    """Python integers, reduced to an unsigned type."""
    return np.array(np.array(rows, object) % (1 << 8 * np.dtype(dtype).itemsize), dtype)


def signed(v: int, bits: int) -> int:
    v %= 1 << bits
    return v - (v >> bits - 1 << bits)


def c_div(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def c_rem(a: int, b: int) -> int:
    return a - c_div(a, b) * b


def words(rng: RandomState, n: int, dtype: DTypeLike = u32) -> Array:
    return np.frombuffer(rng.bytes(n * np.dtype(dtype).itemsize), dtype).copy()


@case("01-f32-blend")
def f32_blend(rng: RandomState) -> None:
    n = 1000
    a, b = (rng.randn(2, n) * 4).astype(f32)
    a[:4], b[:4] = (
        [0, 3e-39, 1e30, -7],
        [2, 5e-40, 1e-20, 1e-3],
    )  # denormals, and a quotient that overflows
    out = np.zeros((1024, 4), f32)
    out[:n] = columns(
        f32, 1.75 * a.astype(f64) + b, a / b, np.sqrt(abs(a)), np.floor(a) + b.clip(-0.75, 1.5)
    )
    write(
        opencl(19, "-O3 -mcode-object-version=5 -cl-fp32-correctly-rounded-divide-sqrt"),
        "blend",
        [4],
        [256],
        [given("a", a), given("b", b), result("out", out), {"f32": 1.75}, {"u32": n}],
    )


@case("02-f16-compressed-bundle")
def f16_compressed_bundle(rng: RandomState) -> None:
    n = 900
    x, y = (rng.randn(2, n, 2) * 3).astype(f16)
    X, Y = x.astype(f64), y.astype(f64)
    scalar = columns(
        f16,
        X[:, 0] * Y[:, 1] + X[:, 1],
        np.where(x[:, 0] < y[:, 0], x[:, 1] - y[:, 1], -x[:, 1]),
        np.arange(n) * 7 - 3000,
        np.floor(y[:, 1]),
    ).T
    write(
        hip(22, "-O3 -mcode-object-version=6 --offload-compress", "gfx1030,gfx1100,gfx1201"),
        "halves",
        [8],
        [128],
        [
            given("a", x),
            given("b", y),
            result("packed", np.stack([x * y, np.maximum(x + y, x[:, ::-1])])),
            result("scalar", scalar),
            result("wide", (X[:, 0] * Y[:, 0] + Y[:, 1]).astype(f32)),
            {"u32": n},
        ],
    )


@case("03-f64-plain-bundle")
def f64_plain_bundle(rng: RandomState) -> None:
    n = 500
    x, y = rng.randn(2, n) * 50
    k = words(rng, n, i64) >> rng.randint(0, 60, n)
    exact = columns(
        f64,
        x * y - 0.1,
        np.ldexp(np.floor(x), (k & 15) - 8),
        k,
        np.where(x > y, x.astype(f32), np.minimum(y, 3)),
    )
    write(
        hip(
            19,
            "-O3 -mcode-object-version=5 -ffp-contract=off",
            "gfx1010,gfx1100,gfx1101,gfx90a:xnack+",
        ),
        "doubles",
        [8],
        [64],
        [
            {"u32": n},
            given("a", x),
            given("b", y),
            given("k", k),
            result("exact", exact),
            result("close", columns(f64, x / y, np.hypot(x, y)), rtol=1e-15),
            result("ints", (x * 1000).astype(i32)),
        ],
    )


@case("04-integer-division")
def integer_division(rng: RandomState) -> None:
    n, bias, scale = 600, -1234567, 0xFEDCBA9876543210
    a, b = (words(rng, n, u64) >> rng.randint(0, top, n).astype(u64) for top in (3, 62))
    a[:3], b[:3] = [0, 2**64 - 1, 2**63], [5, 1, 2**64 - 3]
    b[b.astype(u32) == 0] += u64(9)
    small, o64, o32 = words(rng, n, i8), [], []
    for x, y, s in zip(a.tolist(), b.tolist(), small.tolist()):
        p, q, sx, sy = x % 2**32, y % 2**32, signed(x, 64), signed(y, 64)
        low = p | 1 << 31
        o64.append(
            [
                x // y,
                c_rem(sx, sy),
                x * y + scale // n,
                x << q % 64 ^ sx >> p % 64,
                x - y if sx < sy else x // 1000003,
            ]
        )
        o32.append(
            [
                p // q,
                c_rem(signed(p, 32), signed(q, 32)),
                c_div(signed(p, 32), 7) + c_div(bias, n),
                x.bit_count() | 64 - y.bit_length() << 8 | (low & -low).bit_length() - 1 << 16,
                c_div(s, q % 16 + 1),
            ]
        )
    write(
        opencl(19, "-O3 -mcode-object-version=4"),
        "divide",
        [7],
        [96],
        [
            given("a", a),
            given("b", b),
            given("small", small),
            result("o64", wrapped(u64, o64)),
            result("o32", wrapped(u32, o32)),
            {"i32": bias},
            {"u64": scale},
            {"u32": n},
        ],
    )


@case("05-grid-3d-O0")
def grid_3d_o0(rng: RandomState) -> None:
    z, y, x = np.indices((2 * 3, 4 * 3, 3 * 5))
    out = columns(u32, (x | y << 8 | z << 16) ^ 0xA5000000, 0x020403, 0x030305, 6 | 3 << 16, 0)
    write(
        opencl(22, "-O0 -mcode-object-version=6"),
        "where",
        [3, 4, 2],
        [5, 3, 3],
        [result("out", out), {"u32": 0xA5000000}],
    )


@case("06-lds-blur-wave64")
def lds_blur_wave64(rng: RandomState) -> None:
    w, h = 48, 24
    src = words(rng, w * h, u8).reshape(h, w)
    edge = np.pad(src, 1, "edge").astype(int)
    out = sum(
        edge[j : j + h, i : i + w] * (1, 2, 1)[i] * (1, 2, 1)[j] for j in range(3) for i in range(3)
    )
    write(
        opencl(19, "-O3 -mcode-object-version=5 -mwavefrontsize64"),
        "blur",
        [3, 2],
        [16, 12],
        [given("src", src), result("dst", np.transpose(out).astype(u16)), {"i32": w}, {"i32": h}],
    )


@case("07-lds-dynamic-scan")
def lds_dynamic_scan(rng: RandomState) -> None:
    v = rng.randint(-1000, 1000, (3, 640)).astype(i32)
    write(
        hip(22, "-O3 -mcode-object-version=5"),
        "scan",
        [3],
        [640],
        [
            given("in", v),
            result("out", v.cumsum(1).astype(i32)),
            result("stats", columns(i32, v.max(1), (v < 0).sum(1), 5120)),
        ],
        lds=5120,
    )


@case("08-wave-reductions")
def wave_reductions(rng: RandomState) -> None:
    v, lane = rng.randint(-99999, 99999, (12, 32)), np.arange(32)
    odd = v & 1

    def total(a: Array) -> Any:
        return a.sum(1, keepdims=True)

    out = columns(
        i32,
        total(v),
        v.reshape(-1, 16).cumsum(1).reshape(v.shape),
        v.max(1, keepdims=True),
        total(odd << lane),
        odd.cumsum(1) - odd + 100 * total(odd),
        v[:, 19:20] - v[:, :1],
        v[:, lane ^ 5],
    )
    write(
        hip(19, "-O3 -mcode-object-version=5"),
        "lanes",
        [3],
        [128],
        [given("in", v.astype(i32)), result("out", out)],
    )


@case("09-atomics-generic")
def atomics_generic(rng: RandomState) -> None:
    n = 1500
    v, xor, union = words(rng, n), np.bitwise_xor.reduce, np.bitwise_or.reduce
    taken = int((v & 4 != 0).sum())
    after = [
        v.view(i32).max(),
        v.min(),
        xor(v[v & 1 == 0]),
        xor(v[v & 1 == 1]),
        union(1 << v[::2] % 23),
        union(1 << v[1::2] % 23),
        math.prod((v[v % 5 == 0] | 1).tolist()),
        taken,
    ]
    write(
        opencl(22, "-O3 -mcode-object-version=6", cpu="gfx11-generic"),
        "tally",
        [6],
        [256],
        [
            given("in", v),
            result("bins", np.bincount(v % 37).astype(u32)),
            updated(
                "words",
                np.array([0, 2**32 - 1, 0, 0, 0, 0, 1, 0], u32),
                wrapped(u32, [int(w) for w in after]),
            ),
            result("total", (v.astype(u64) << 7).reshape(-1, 4).sum(0)),
            result("weight", np.bincount(v & 15, (v >> 28) / 4).astype(f32)),
            result("tickets", np.pad(np.arange(1, taken + 1), (0, n - taken)).astype(u32)),
            {"u32": n},
        ],
    )


@case("10-divergent-scratch-wave64")
def divergent_scratch_wave64(rng: RandomState) -> None:
    start, out = rng.randint(1, 3000, 300).astype(u32), []
    for v in start.tolist():
        kept: list[int] = []
        steps = 0
        while v != 1:
            kept += [v] * (v % 3 != 1)
            if v > 100000:
                break
            v, steps = 3 * v + 1 if v & 1 else v // 2, steps + 1
        out.append([steps, sum(t * 31**k for k, t in enumerate(sorted(kept[:80], reverse=True)))])
    write(
        opencl(22, "-O3 -mcode-object-version=5 -mwavefrontsize64"),
        "collatz",
        [2],
        [160],
        [given("start", start), result("out", wrapped(u32, out)), {"u32": 300}],
    )


@case("11-calls-O0")
def calls_o0(rng: RandomState) -> None:
    v = rng.randint(1, 250, 128)
    mine = [[x * (k + 3) % 101 for k in range(1 + x % 5)] for x in v]
    eights = v.reshape(-1, 8)
    out = columns(
        i32,
        [max(m) - min(m) + sum(m) for m in mine],
        v.reshape(-1, 4).sum(1).repeat(4),
        (eights.max(1) * 256 + eights.min(1)).repeat(8),
        np.gcd(v, 180),
    )
    write(
        hip(19, "-O0 -mcode-object-version=5"),
        "calls",
        [2],
        [64],
        [given("in", v.astype(i32)), result("out", out)],
    )


@case("12-tables-and-globals")
def tables_and_globals(rng: RandomState) -> None:
    v = words(rng, 256).tolist()
    rows = [[2, 3, 5, 7], [0, -1, 4, -9], [4, -9, 16, -25]]
    out = [
        [
            zlib.crc32(x.to_bytes(4, "little")),
            rows[x % 3][x >> 30],
            [2 * x, int.from_bytes(x.to_bytes(4, "little"), "big"), int(f"{x:032b}"[::-1], 2)][
                (x >> 8) % 3
            ],
            v[i ^ 33],
        ]
        for i, x in enumerate(v)
    ]
    write(
        hip(22, "-O3 -mcode-object-version=6"),
        "lookup",
        [4],
        [64],
        [given("in", np.array(v, u32)), result("out", wrapped(u32, out))],
    )


@case("13-wmma-compressed-bundle")
def wmma_compressed_bundle(rng: RandomState) -> None:
    a, b, c = (
        rng.randn(32, 64).astype(f16),
        rng.randn(64, 48).astype(f16),
        rng.randn(32, 48).astype(f32),
    )
    write(
        hip(19, "-O3 -mcode-object-version=5 --offload-compress", "gfx1100,gfx1102,gfx1151"),
        "matmul",
        [3, 2],
        [32],
        [
            given("a", a),
            given("b", b),
            updated("c", c, (c + a.astype(f64) @ b.astype(f64)).astype(f32), 1e-4, 1e-3),
            {"i32": 48},
            {"i32": 64},
        ],
    )


@case("14-asm-dual-pie")
def asm_dual_pie(rng: RandomState) -> None:
    data = (rng.randint(-60, 60, (256, 4)) + [0.25, 0.5, 0.75, 0.125]).astype(f32)
    a, b, c, d = data.astype(f64).T
    for _ in range(5):
        a, b = b, a
        c, d = c + a / 2, d - b
        a, b = np.maximum(a, d), b + 1
        c, d = c + 5, d * -0.5
    write(
        assemble(19, "--pie"),
        "code",
        [4],
        [64],
        [updated("data", data, columns(f32, np.where(a < b, c, a), b * d + 10, c, d)), {"u32": 5}],
    )


@case("15-asm-buffer-shared")
def asm_buffer_shared(rng: RandomState) -> None:
    v, before, i = words(rng, 160), words(rng, 160), np.arange(160)
    after = np.where(
        i < 141, np.where(i < 107, v, 0) * u32(2654435761) + np.where(i & 32, 4000, 17), before
    ).astype(u32)
    write(
        assemble(22, "-shared"),
        "clip",
        [5],
        [32],
        [given("in", v), updated("out", before, after), {"u32": 107}, {"u32": 141}],
    )


@case("16-triton-softmax")
def triton_softmax(rng: RandomState) -> None:
    x = (rng.randn(8, 437) * 5).astype(f32)
    e = np.exp(x.astype(f64) * 0.75)
    built, lds = triton_aot(
        "softmax",
        {"src": "*fp32", "dst": "*fp32", "width": "i32", "scale": "fp32"},
        {"BLOCK": 512},
        4,
    )
    write(
        built,
        "softmax",
        [8],
        [128],
        [
            given("src", x),
            result("dst", (e / e.sum(1, keepdims=True)).astype(f32), 2e-5, 1e-12),
            {"i32": 437},
            {"f32": 0.75},
            *TRITON_TAIL,
        ],
        lds,
    )


@case("17-triton-matmul")
def triton_matmul(rng: RandomState) -> None:
    a, b = rng.randn(50, 96).astype(f16), rng.randn(96, 64).astype(f16)
    c = a.astype(f64) @ b.astype(f64)
    built, lds = triton_aot(
        "leaky_matmul",
        {"a": "*fp16", "b": "*fp16", "c": "*fp16", "m": "i32", "n": "i32", "depth": "i32"},
        {"TILE": 32},
        4,
        aligned=("a", "b", "c", "n", "depth"),
    )
    out = np.pad(np.where(c > 0, c, c / 8), ((0, 14), (0, 0))).astype(f16)
    write(
        built,
        "leaky_matmul",
        [2, 2],
        [128],
        [
            given("a", a),
            given("b", b),
            result("c", out, 2e-3, 1e-3),
            {"i32": 50},
            {"i32": 64},
            {"i32": 96},
            *TRITON_TAIL,
        ],
        lds,
    )


@case("18-tinygrad-reduce")
def tinygrad_reduce(rng: RandomState) -> None:
    a, b = (rng.randn(2, 24, 128) * 2).astype(f32)
    A, B = a.astype(f64), b.astype(f64)
    out = (np.sin(A) / (1 + np.exp(-B)) + np.log(A * A + 1)).sum(1).astype(f32)
    write(*tinygrad_aot(a, b), [result("out", out, 1e-5, 1e-4), given("a", a), given("b", b)])


def main() -> None:
    np.seterr(all="ignore")
    root = Path(__file__).resolve().parent
    for folder, build in CASES.items():
        if len(sys.argv) == 1 or any(part in folder for part in sys.argv[1:]):
            print(folder, flush=True)
            os.chdir(root / folder)
            is_portable = "asm" not in folder and "wmma" not in folder
            for chip in ["gfx1201"] * is_portable + ["gfx1100"]:
                toolchains.chip = chip
                build(RandomState(zlib.crc32(folder.encode())))
                if chip == "gfx1201":
                    os.rename("kernel.hsaco", "gfx1201.hsaco")
                    os.rename("case.json", "gfx1201.json")


if __name__ == "__main__":
    main()
