"""Each toolchain runs in a case's folder, writes kernel.hsaco and returns the "built_with" text.

Triton and tinygrad are imported by name when needed, so that the other cases build without them.
"""

import importlib.metadata
import os
import re
import runpy
import subprocess
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

# The chip to build for. The recipes name gfx1100, and `retargeted` adapts them.
chip = "gfx1100"


def retargeted(flags: str) -> str:
    if chip == "gfx1100":
        return flags
    # A bundle that already holds the chip gets another in its place.
    flags = flags.replace(chip, "gfx1150").replace("gfx1100", chip)
    return flags.replace("gfx11-generic", f"{chip[:5]}-generic")


def run(command: str) -> str:
    return subprocess.check_output(command.split(), text=True)


def version(program: str) -> str:
    return str(re.findall(r"\d+\.\d+\.\d+", run(f"{program} --version"))[0])


def clang(major: int, flags: str) -> str:
    flags = retargeted(flags)
    run(f"clang-{major} {flags} -o kernel.hsaco")
    return f"clang {version(f'clang-{major}')}: {flags}"


def opencl(major: int, flags: str, cpu: str = "gfx1100") -> str:
    common = f"-cl-std=CL2.0 -target amdgcn-amd-amdhsa -mcpu={cpu} -nogpulib"
    return clang(major, f"{common} {flags} kernel.cl")


def hip(major: int, flags: str, bundle: str | None = None) -> str:
    common = "-x hip --cuda-device-only -nogpulib -nogpuinc -cuid=kernel"
    targets = bundle or "gfx1100 --no-gpu-bundle-output"
    return clang(major, f"{common} --offload-arch={targets} {flags} kernel.hip")


def assemble(major: int, link: str) -> str:
    flags = "--arch=amdgcn --mcpu=gfx1100 --triple=amdgcn-amd-amdhsa --filetype=obj"
    run(f"llvm-mc-{major} {flags} kernel.s -o kernel.o")
    run(f"ld.lld-{major} {link} kernel.o -o kernel.hsaco")
    os.remove("kernel.o")
    return f"llvm-mc {version(f'llvm-mc-{major}')}: {flags} kernel.s; ld.lld {link}"


def from_source(name: str) -> Any:
    return runpy.run_path(str(Path("kernel.py").resolve()), run_name="kernel")[name]


def triton_aot(
    name: str,
    signature: dict[str, str],
    constants: dict[str, int],
    warps: int,
    aligned: tuple[str, ...] = (),
) -> tuple[str, int]:
    """Also returns the dynamic LDS size. `aligned` arguments get the hints of Triton's JIT."""
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(
            TRITON_CACHE_DIR=cache, TRITON_DISABLE_LINE_INFO="1", TRITON_DEFAULT_FP_FUSION="1"
        )
        triton = import_module("triton")
        hints = {
            (i,): [["tt.divisibility", 16]] + [["tt.pointer_range", 32]] * kind.startswith("*")
            for i, (arg, kind) in enumerate(signature.items())
            if arg in aligned
        }
        signature = signature | dict.fromkeys(constants, "constexpr")
        source = triton.compiler.ASTSource(from_source(name), signature, constants, hints)
        target = import_module("triton.backends.compiler").GPUTarget("hip", chip, 32)
        built = triton.compile(source, target=target, options={"num_warps": warps})
        Path("kernel.hsaco").write_bytes(built.asm["hsaco"])
    assert built.metadata.global_scratch_size == built.metadata.profile_scratch_size == 0
    text = f"triton {triton.__version__}: GPUTarget('hip', '{chip}', 32), num_warps={warps}"
    return text, built.metadata.shared


def tinygrad_aot(*arrays: NDArray[Any]) -> tuple[str, str, list[int], list[int]]:
    """Also returns tinygrad's kernel name and launch size. Arguments: the output, then `arrays`."""
    llvm = run("llvm-config-19 --libfiles").strip()
    os.environ.update(DEV="NULL", CACHELEVEL="0", LLVM_PATH=llvm)
    tinygrad = import_module("tinygrad")
    inputs = [
        tinygrad.Tensor.empty(*a.shape, dtype=getattr(tinygrad.dtypes, a.dtype.name))
        for a in arrays
    ]
    (call,) = from_source("graph")(*inputs).schedule_linear().src
    assert list(call.src[2:]) == [t.uop.base for t in inputs]
    target = import_module("tinygrad.helpers").Target("AMD", "LLVM", chip)
    renderer = import_module("tinygrad.renderer.llvmir").AMDLLVMRenderer(target)
    program = import_module("tinygrad.codegen").to_program(call.src[0], renderer)
    Path("kernel.hsaco").write_bytes(program.src[-1].arg)
    release = importlib.metadata.version("tinygrad")
    built = f"tinygrad {release}: AMDLLVMRenderer, {chip}, LLVM {version('llvm-config-19')}"
    return built, program.arg.function_name, program.arg.global_size, program.arg.local_size
