"""Reduces a trace of `hcq sim` to sentences that do not depend on addresses or signal values."""

import re
from dataclasses import dataclass, field
from pathlib import Path

IOCTL = re.compile(r"pid (\d+) ioctl (\w+) \w+ \{ (.*) \} Ok")
PACKET = re.compile(r"pid (\d+) gpu \d+ queue (\d+) (pm4|sdma)\S* \[(.*?)\] (\w+)")

# The dwords that hold an address, a value, a size or an event's id.
VARIABLE = {
    ("pm4", "ReleaseMem"): {3, 4, 5, 7},
    ("pm4", "Wait"): {2, 3, 4},
    ("pm4", "Indirect"): {1, 2},
    ("sdma", "Copy"): {1, 3, 4, 5, 6},
    ("sdma", "Fence"): {1, 2, 3},
    ("sdma", "Poll"): {1, 2, 3},
    ("sdma", "Timestamp"): {1, 2},
    ("sdma", "Trap"): {1},
}
INDIRECT_SIZE = 0xFFFFF
QUEUE_BUFFERS = {
    "ring_base_address": "ring",
    "write_pointer_address": "write pointer",
    "read_pointer_address": "read pointer",
    "eop_buffer_address": "EOP buffer",
    "ctx_save_restore_address": "save area",
}
CHOSEN_BY_KERNEL = {"doorbell_offset", "queue_id", "gpu_id"}
PGM, SCRATCH, USER_DATA = 0x20C, 0x210, 0x240
RSRC2, SCRATCH_ENABLE, TRAP_PRESENT = 0x213, 1, 1 << 6
TMPRING_SIZE = 0x218


@dataclass
class Trace:
    """One program's trace."""

    setup: set[str] = field(default_factory=set)
    """The queues' arguments, and the forms of the packets."""
    dispatches: list[set[str]] = field(default_factory=list)
    """The state that each dispatch met."""
    pm4_dwords: int = 0
    allocations: list[dict[str, int]] = field(default_factory=list)
    registers: dict[str, dict[int, int]] = field(default_factory=dict)
    invalidated: dict[str, int] = field(default_factory=dict)
    drained: dict[str, bool] = field(default_factory=dict)

    @classmethod
    def read(cls, path: Path) -> "Trace":
        trace = cls()
        for line in path.read_text().splitlines():
            if ioctl := IOCTL.match(line):
                pairs = re.findall(r"(\w+): ([0-9a-f]+)\b", ioctl[3])
                trace.add_ioctl(ioctl[2], {key: int(value, 16) for key, value in pairs})
            elif packet := PACKET.match(line):
                dwords = [int(dword, 16) for dword in packet[4].split(", ")]
                trace.add_packet(f"{packet[1]}/{packet[2]}", packet[3], packet[5], dwords)
        return trace

    def allocation_at(self, address: int) -> dict[str, int]:
        return next(
            a for a in reversed(self.allocations) if 0 <= address - a["va_addr"] < a["size"]
        )

    def memory_at(self, address: int) -> str:
        return f"memory {self.allocation_at(address)['flags']:#x}" if address else "none"

    def add_ioctl(self, name: str, args: dict[str, int]) -> None:
        if name == "ALLOC_MEMORY_OF_GPU":
            self.allocations.append(args)
        elif name == "RUNTIME_ENABLE":
            self.setup.add(f"RUNTIME_ENABLE mode {args['mode_mask']}")
        elif name == "CREATE_QUEUE":
            queue = "compute queue" if args["queue_type"] == 0 else "copy queue"
            for key, value in args.items():
                if key in QUEUE_BUFFERS:
                    self.setup.add(f"{queue} {QUEUE_BUFFERS[key]} in {self.memory_at(value)}")
                elif key not in CHOSEN_BY_KERNEL:
                    self.setup.add(f"{queue} {key} {value:#x}")
            if save_area := args["ctx_save_restore_address"]:
                self.setup.add(f"{queue} save area of {self.allocation_at(save_area)['size']:#x}")

    def add_packet(self, queue: str, engine: str, name: str, dwords: list[int]) -> None:
        if engine == "pm4":
            self.pm4_dwords += len(dwords)
        if name == "SetRegisters":
            self.registers.setdefault(queue, {}).update(enumerate(dwords[2:], dwords[1]))
            return
        if name == "Dispatch":
            self.add_dispatch(queue, dwords)
            return
        if name == "AcquireMem":
            self.invalidated[queue] = self.invalidated.get(queue, 0) | dwords[7]
        elif name == "PartialFlush":
            self.drained[queue] = True
        elif name == "Indirect":
            dwords[3] &= ~INDIRECT_SIZE
        variable = VARIABLE.get((engine, name), set())
        shown = ("*" if index in variable else f"{dword:x}" for index, dword in enumerate(dwords))
        self.setup.add(f"{engine} {name} {' '.join(shown)}")

    def add_dispatch(self, queue: str, dwords: list[int]) -> None:
        registers = dict(self.registers[queue])

        def take_pair(low: int) -> int:
            return registers.pop(low, 0) | registers.pop(low + 1, 0) << 32

        entry, scratch = take_pair(PGM) << 8, take_pair(SCRATCH) << 8
        facts = {
            f"packet {' '.join(f'{dword:x}' for dword in dwords)}",
            f"entry at page offset {entry % 4096:#x} in {self.memory_at(entry)}",
            f"arguments in {self.memory_at(take_pair(USER_DATA))}",
            f"caches invalidated before it {self.invalidated.pop(queue, 0):#x}",
            f"earlier waves have ended {self.drained.get(queue, True)}",
        }
        tmpring_size = registers.pop(TMPRING_SIZE)
        facts.add(f"trap present {bool(registers[RSRC2] & TRAP_PRESENT)}")
        registers[RSRC2] &= ~TRAP_PRESENT
        if registers[RSRC2] & SCRATCH_ENABLE:
            facts.add(f"scratch in {self.memory_at(scratch)}")
            facts.add(f"scratch waves {tmpring_size & 0xFFF}")
            facts.add(f"scratch bytes for a wave {(tmpring_size >> 12) * 256}")
        else:
            facts.add(f"unused scratch size {tmpring_size:#x}")
        facts |= {f"register {number:#x} is {value:#x}" for number, value in registers.items()}
        self.drained[queue] = False
        self.dispatches.append(facts)
