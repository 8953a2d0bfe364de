#!/usr/bin/env python3
"""Derives the interpreter's opcode tables from LLVM's disassembler.

For each instruction set it writes src/sim/isa/opcodes/NAME.txt, which the decoder reads, and
src/sim/isa/tests/disassembly/NAME.txt, one instruction of each opcode as LLVM prints it, which the
decoder is tested against. The files of RDNA3.5 hold only what it adds to RDNA3.
Needs Debian's llvm-22.
"""

import argparse
import itertools
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ISA = Path(__file__).resolve().parent.parent / "src/sim/isa"
LITERAL = 0x12345678
NULL = 124
VGPR = 256


@dataclass(frozen=True)
class Encoding:
    """One instruction format. LLVM wants unused fields zero, so each field lists its choices."""

    name: str
    fixed: int
    dwords: int
    opcode_shift: int
    opcode_bits: int
    fields: tuple[tuple[int, ...], ...]

    def probes(self, opcode: int) -> Iterator[bytes]:
        """Candidate instructions, the one with the most operands first."""
        for choice in itertools.product(*self.fields):
            word = self.fixed | opcode << self.opcode_shift | sum(choice)
            yield (word | LITERAL << 32 * self.dwords).to_bytes(4 * self.dwords + 4, "little")


def field(shift: int, *values: int) -> tuple[int, ...]:
    """A field at `shift` that holds one of `values`, or else zero."""
    return (*(value << shift for value in values), 0)


def flat(name: str, segment: int) -> Encoding:
    """FLAT, SCRATCH and GLOBAL share one format."""
    saddr = (8 << 48, NULL << 48)
    fields = (field(56, 40), field(40, 20), field(32, 10), saddr, field(55, 1), field(14, 1))
    return Encoding(name, 0xDC00_0000 | segment << 16, 2, 18, 7, fields)


SOURCES = (field(32, VGPR + 16, 16), field(41, VGPR + 32, 32), field(50, 48, VGPR + 48))
BUFFER = (field(40, 20), field(32, 10), field(48, 2), field(56, 16), field(54, 1), field(14, 1))
DS = (field(56, 40), field(32, 10), field(40, 20), field(48, 30))
# The formats that are the same on all chips.
COMMON = (
    Encoding("SOP1", 0xBE80_0000, 1, 8, 8, (field(16, 8), field(0, 16, 0x80))),
    Encoding("SOP2", 0x8000_0000, 1, 23, 7, (field(16, 8), field(0, 16), field(8, 24))),
    Encoding("SOPC", 0xBF00_0000, 1, 16, 7, (field(0, 16), field(8, 24))),
    Encoding("SOPK", 0xB000_0000, 1, 23, 5, (field(16, 8), field(0, 1))),
    Encoding("SOPP", 0xBF80_0000, 1, 16, 7, (field(0, 1),)),
    Encoding("VOP1", 0x7E00_0000, 1, 9, 8, (field(17, 8), field(0, VGPR + 16))),
    Encoding("VOP2", 0, 1, 25, 6, (field(17, 8), field(0, VGPR + 16), field(9, 32))),
    Encoding("VOPC", 0x7C00_0000, 1, 17, 8, (field(0, VGPR + 16), field(9, 32))),
    Encoding("VOP3", 0xD400_0000, 2, 16, 10, (field(0, 8, 126), *SOURCES)),
    Encoding("VOP3P", 0xCC00_0000, 2, 16, 7, (field(0, 8), *SOURCES, field(14, 1), field(59, 3))),
    # The Y half has every opcode; X is v_dual_mov_b32 v9, v17.
    Encoding("VOPD", 0x0908_0110_CA00_0111, 2, 17, 5, (field(41, 34),)),
    Encoding("VINTERP", 0xCD00_0000, 2, 16, 7, (field(0, 8), *SOURCES)),
    Encoding("LDSDIR", 0xCE00_0000, 1, 20, 2, (field(0, 8),)),
)
GFX11 = (
    *COMMON,
    Encoding("SMEM", 0xF400_0000, 2, 18, 8, (field(6, 16), field(0, 4), field(57, 4))),
    Encoding("DS", 0xD800_0000, 2, 18, 8, ((0, 1 << 17), *DS)),
    Encoding("MUBUF", 0xE000_0000, 2, 18, 8, BUFFER),
    Encoding("MTBUF", 0xE8B0_0000, 2, 15, 4, BUFFER),
    Encoding("MIMG", 0xF000_0000, 2, 18, 8, (field(8, 1, 3, 15), field(7, 1), field(15, 1))),
    Encoding("EXP", 0xF800_0000, 2, 0, 0, ()),
    flat("FLAT", 0),
    flat("SCRATCH", 1),
    flat("GLOBAL", 2),
)
# Bit 52 makes an atomic return its old value.
VFLAT = (field(32, 40), field(55, 20), field(64, 10), (8, NULL), field(49, 1), field(52, 1))
VBUFFER = (field(32, 20), field(64, 10), field(41, 8), (16,), field(62, 1), field(52, 1))
VIMAGE = (field(22, 1, 3, 15), field(4, 1))
GFX12 = (
    *COMMON,
    Encoding("SMEM", 0xF400_0000, 2, 13, 6, (field(6, 16), field(0, 4), field(57, 4))),
    Encoding("DS", 0xD800_0000, 2, 18, 8, DS),
    # VBUFFER's top opcode bit sets the typed instructions apart. The others have format 1.
    Encoding("MUBUF", 0xC400_0000 | 1 << 55, 3, 14, 7, VBUFFER),
    Encoding("MTBUF", 0xC420_0000 | 22 << 55, 3, 14, 7, VBUFFER),
    Encoding("MIMG", 0xD000_0000, 3, 14, 8, VIMAGE),
    Encoding("VSAMPLE", 0xE400_0000, 3, 14, 8, VIMAGE),
    Encoding("EXP", 0xF800_0000, 2, 0, 0, ()),
    Encoding("FLAT", 0xEC00_0000, 3, 14, 8, VFLAT),
    Encoding("SCRATCH", 0xED00_0000, 3, 14, 8, VFLAT),
    Encoding("GLOBAL", 0xEE00_0000, 3, 14, 8, VFLAT),
)

# Short formats whose last opcodes are the prefixes of other formats.
OPCODE_LIMITS = {"SOP2": 96, "SOPK": 29, "VOP2": 62}


def llvm_mc(chip: str, source: str, *options: str) -> subprocess.CompletedProcess[str]:
    """Runs LLVM's assembler for a chip."""
    command = ["llvm-mc-22", "-triple=amdgcn", f"-mcpu={chip}", "-show-encoding", *options]
    # Names the halves of registers, as LLVM does by default for gfx11 alone.
    command.append("-mattr=+real-true16")
    return subprocess.run(command, input=source, capture_output=True, text=True, check=False)


def encodings(listing: str) -> Iterator[tuple[bytes, str]]:
    """The bytes and the text of each instruction that llvm-mc printed."""
    for text, code in re.findall(r"^\s*(\S.*?)\s*; encoding: \[(.*)\]$", listing, re.MULTILINE):
        yield bytes(int(byte, 16) for byte in code.split(",")), text


def disassemble(chip: str, probes: list[bytes]) -> dict[bytes, str]:
    """Maps the bytes of each instruction that LLVM accepts to its text."""
    # The trailing literal is an instruction of its own where the probe does not take one.
    source = "".join("[" + " ".join(f"{byte:#x}" for byte in probe) + "]\n" for probe in probes)
    output = llvm_mc(chip, source, "-disassemble")
    # It fails whenever one probe is no instruction, so only a crash or silence is an error.
    if output.returncode < 0 or "encoding" not in output.stdout:
        sys.exit(f"llvm-mc failed: {output.stderr[-2000:]}")
    return {code: text for code, text in encodings(output.stdout) if "invalid" not in text.lower()}


def samples(chip: str, encoding: Encoding) -> Iterator[tuple[int, bytes, str]]:
    """One instruction for each opcode that LLVM knows in `encoding`."""
    opcodes = range(OPCODE_LIMITS.get(encoding.name, 1 << encoding.opcode_bits))
    known = disassemble(chip, [probe for opcode in opcodes for probe in encoding.probes(opcode)])
    for opcode in opcodes:
        candidates = (code for probe in encoding.probes(opcode) for code in (probe, probe[:-4]))
        if code := next((code for code in candidates if code in known), None):
            yield opcode, code, known[code]


def write_or_check(script: str, description: str | None, files: dict[Path, list[str]]) -> None:
    """Writes the lines of each file, or with --check fails if a file has others."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--check", action="store_true", help="compare instead of writing")
    check = parser.parse_args().check
    tool = f"tools/{Path(script).name}"
    for path, lines in files.items():
        contents = "\n".join([f"# Generated by {tool} with LLVM 22. Do not edit.", *lines, ""])
        if not check:
            path.write_text(contents)
        elif path.read_text() != contents:
            sys.exit(f"{path} differs from what LLVM gives: run {tool}")


def sweep(chip: str, formats: tuple[Encoding, ...]) -> dict[str, str]:
    """Maps each line of a chip's opcode table to its line of disassembly."""
    lines = {}
    for encoding in formats:
        for opcode, code, text in samples(chip, encoding):
            name = re.sub(r"_e(32|64)$", "", text.split("::")[-1].split()[0])
            lines[f"{encoding.name} {opcode} {name}"] = f"{code.hex()} {text}"
    return lines


def main() -> None:
    """Generates all the files."""
    rdna3, rdna35 = sweep("gfx1100", GFX11), sweep("gfx1151", GFX11)
    added = {line: text for line, text in rdna35.items() if line not in rdna3}
    files = {}
    for name, lines in {"rdna3": rdna3, "rdna35": added, "rdna4": sweep("gfx1201", GFX12)}.items():
        files[ISA / f"opcodes/{name}.txt"] = list(lines)
        files[ISA / f"tests/disassembly/{name}.txt"] = list(lines.values())
    write_or_check(__file__, __doc__, files)


if __name__ == "__main__":
    main()
