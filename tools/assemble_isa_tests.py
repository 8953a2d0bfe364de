#!/usr/bin/env python3
"""Assembles every instruction that the interpreter's tests use, so that they run without LLVM.

Writes src/sim/isa/tests/encodings/, with a file for each generation of what is valid there.
Needs Debian's llvm-22.
"""

import re
import sys
from collections.abc import Iterator

from gen_opcodes import ISA, encodings, llvm_mc, write_or_check

TESTS = ISA / "tests"
# A string literal in Rust that starts like an instruction with operands, or is s_endpgm.
SOURCE = re.compile(r'"((?:(?:s|v|ds|global|scratch)_\w+ |s_endpgm\b)[^"]*)"')


def programs() -> Iterator[str]:
    """Each piece of assembly: instructions that are separated by semicolons."""
    for path in TESTS.glob("*.rs"):
        yield from SOURCE.findall(path.read_text())
    for path in TESTS.glob("cases/*.txt"):
        lines = path.read_text().splitlines()
        yield from (line.split(" | ")[0] for line in lines if line[:1].isalpha())


def assemble(chip: str, texts: list[str]) -> dict[str, bytes]:
    """The machine code of those of the instructions that the chip has."""
    output = llvm_mc(chip, "\n".join(texts))
    refused = {int(line) for line in re.findall(r"<stdin>:(\d+):\d+: error", output.stderr)}
    accepted = [text for line, text in enumerate(texts, 1) if line not in refused]
    return dict(zip(accepted, (code for code, _ in encodings(output.stdout)), strict=True))


def main() -> None:
    """Writes the files, or with --check fails if they are out of date."""
    texts = sorted({text.strip() for program in programs() for text in program.split(";")})
    known = {"gfx11": assemble("gfx1151", texts), "gfx12": assemble("gfx1201", texts)}
    if invalid := set(texts).difference(*known.values()):
        sys.exit(f"no chip has these instructions: {sorted(invalid)}")
    files = {
        TESTS / f"encodings/{name}.txt": [f"{code.hex()} {text}" for text, code in codes.items()]
        for name, codes in known.items()
    }
    write_or_check(__file__, __doc__, files)


if __name__ == "__main__":
    main()
