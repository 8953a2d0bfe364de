"""Writes a run of packets as a line of words, so that two drivers' lines can be compared."""

from itertools import groupby

ARGUMENTS = set(range(0x240, 0x250))
SCRATCH = {0x210, 0x211, 0x218}
# Where the grid starts, the group's size, the code, its resources and the limit on waves.
KERNEL = {*range(0x204, 0x20A), 0x20C, 0x20D, 0x212, 0x213, 0x215, *range(0x21B, 0x21E), 0x228}
GL2_WRITE_BACK = 1 << 21
LONGEST_CYCLE = 8

Packet = tuple[str, list[int]]


def describe(packets: list[Packet]) -> str:
    words: list[str] = []
    for sets_registers, run in groupby(packets, lambda packet: packet[0] == "SetRegisters"):
        if sets_registers:
            words += register_groups([dwords for _, dwords in run])
        else:
            words += [word(*packet) for packet in run]
    return " ".join(words)


def register_groups(packets: list[list[int]]) -> list[str]:
    """The order within a run of register writes does not matter, so only their kinds are named."""
    written = {dwords[1] + index for dwords in packets for index in range(len(dwords) - 2)}
    groups = {"Scratch": SCRATCH, "Kernel": KERNEL, "Arguments": ARGUMENTS}
    names = [name for name, group in groups.items() if written & group]
    return ["PartOfKernel" if name == "Kernel" and KERNEL - written else name for name in names]


def word(name: str, dwords: list[int]) -> str:
    if name == "AcquireMem":
        return f"Acquire:{dwords[7]:x}"
    if name == "CacheControl":
        return f"CacheControl:{dwords[2] >> 16:x}"
    if name != "ReleaseMem":
        return name
    data, interrupt = dwords[2] >> 29, dwords[2] >> 24 & 7
    if interrupt == 2:
        return "Interrupt"
    if data == 3:
        return "Timestamp"
    return "FlushAndStore" if dwords[1] & GL2_WRITE_BACK else "Store"


def shortened(line: str) -> str:
    """Turns `A B A B A B` into `3x(A B)`."""
    words, result, start = line.split(), [], 0
    while start < len(words):
        for length in range(1, LONGEST_CYCLE + 1):
            cycle, count = words[start : start + length], 1
            while words[start + count * length :][:length] == cycle:
                count += 1
            if count >= 3:
                result.append(f"{count}x({' '.join(cycle)})")
                start += count * length
                break
        else:
            result.append(words[start])
            start += 1
    return " ".join(result)
