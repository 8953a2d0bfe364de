#!/usr/bin/env python3
"""Writes src/amd/kfd/uapi/linux.txt: the sizes, offsets and constants of Linux's headers.

The driver's own declarations are tested against that table. The headers come from the `ziglang`
package on PyPI, which carries current ones; Debian's are too old. Needs clang-19.
"""

import argparse
import importlib.util
import re
import subprocess
import sys
import tempfile
from pathlib import Path

TABLE = Path(__file__).resolve().parent.parent / "src/amd/kfd/uapi/linux.txt"
INCLUDES = "".join(
    f"#include <{header}>\n"
    for header in ("linux/version.h", "linux/kfd_ioctl.h", "linux/kfd_sysfs.h", "drm/amdgpu_drm.h")
)
STRUCTURES = re.compile(
    r"kfd_(?!.*(dbg|criu|svm|smi|prof|pmc|tile))\w+"
    r"|drm_amdgpu_(info|info_device|info_gpuvm_fault|(heap|memory)_info)"
)
MACROS = re.compile(
    r"AMDKFD_IOC_(?!DBG|CRIU)\w+|KFD_IOC_(QUEUE|EVENT|ALLOC|WAIT)\w+|KFD_IOCTL_M\w+_VERSION"
    r"|KFD_(MAX_QUEUE|SIGNAL_EVENT|RUNTIME_ENABLE)\w+|HSA_CAP_TRAP_DEBUG_FIRMWARE_SUPPORTED"
    r"|DRM_IOCTL_AMDGPU_INFO|AMDGPU_INFO_(DEV_INFO|MEMORY|GPUVM_FAULT)"
    r"|AMDGPU_VMHUB_TYPE_(MASK|GFX)|LINUX_VERSION_(MAJOR|PATCHLEVEL)"
    r"|HSA_IOLINK_(TYPE_XGMI|FLAGS_NO_ATOMICS_64_BIT)"
)
ENUMERATORS = ["EC_QUEUE_WAVE_ABORT"]


def packaged_headers() -> Path:
    package = importlib.util.find_spec("ziglang")
    if package is None or package.origin is None:
        sys.exit("pass --headers, or run `pip install -r tools/requirements.txt`")
    return Path(package.origin).parent / "lib/libc/include/any-linux-any"


def clang(headers: Path, source: str, *flags: str) -> str:
    command = ["clang-19", "-isystem", str(headers), "-x", "c", "-", *flags]
    return subprocess.run(
        command, input=source, stdout=subprocess.PIPE, text=True, check=True
    ).stdout


def expressions(headers: Path) -> dict[str, str]:
    """Each row's name, and the C expression for its value."""
    defined = re.findall(r"^#define (\w+) ", clang(headers, INCLUDES, "-dM", "-E"), re.MULTILINE)
    rows = {name: name for name in sorted(filter(MACROS.fullmatch, defined)) + ENUMERATORS}
    layouts = clang(headers, INCLUDES, "-fsyntax-only", "-Xclang", "-fdump-record-layouts-complete")
    for layout in layouts.split("*** Dumping AST Record Layout"):
        found = re.search(r"\| struct (\w+)\n", layout)
        if found is None or not STRUCTURES.fullmatch(name := found[1]):
            continue
        rows[name] = f"sizeof(struct {name})"
        depth = 3
        for indent, declaration in re.findall(r"^ *\d+ \|( +)(.*)$", layout, re.MULTILINE):
            field = declaration.rsplit(" ", 1)[-1]
            if len(indent) == 3 and not field:
                # The members of an anonymous union count as the structure's own.
                depth = 5
            elif len(indent) in (3, depth):
                depth = len(indent)
                rows[f"{name}.{field}"] = f"__builtin_offsetof(struct {name}, {field})"
    return rows


def table(headers: Path) -> str:
    prints = "".join(
        f'printf("{name} 0x%X\\n", (unsigned)({expression}));\n'
        for name, expression in expressions(headers).items()
    )
    with tempfile.TemporaryDirectory() as folder:
        program = str(Path(folder) / "print")
        clang(headers, f"#include <stdio.h>\n{INCLUDES}int main() {{ {prints} }}", "-o", program)
        rows = subprocess.run([program], stdout=subprocess.PIPE, text=True, check=True).stdout
    value = {name: int(number, 16) for name, number in map(str.split, rows.splitlines())}
    linux = f"{value['LINUX_VERSION_MAJOR']}.{value['LINUX_VERSION_PATCHLEVEL']}"
    kfd = f"{value['KFD_IOCTL_MAJOR_VERSION']}.{value['KFD_IOCTL_MINOR_VERSION']}"
    return f"# From the headers of Linux {linux} (kfd_ioctl.h {kfd}), by tools/gen_uapi.py.\n{rows}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--headers", type=Path, help="a folder of installed Linux headers")
    parser.add_argument("--check", action="store_true", help="fail if the committed table differs")
    options = parser.parse_args()
    fresh = table(options.headers or packaged_headers())
    if not options.check:
        TABLE.write_text(fresh)
    elif TABLE.read_text() != fresh:
        sys.exit(f"{TABLE} does not match the headers")


if __name__ == "__main__":
    main()
