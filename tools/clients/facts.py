"""Reduces a trace of `hcq sim` to sentences that do not depend on addresses or signal values."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from order import Packet

IOCTL = re.compile(r"pid (\d+) ioctl (\w+) \w+ \{ (.*) \} Ok")
PACKET = re.compile(r"pid (\d+) gpu \d+ queue (\d+) (pm4|sdma)\S* \[(.*?)\] (\w+)")

# The dwords that hold an address, a value, a size or an event's id.
VARIABLE = {
    ("pm4", "ReleaseMem"): {3, 4, 5, 7},
    ("pm4", "Wait"): {2, 3, 4},
    ("pm4", "Indirect"): {1, 2},
    ("pm4", "Dma"): {2, 3, 4, 5},
    ("sdma", "Copy"): {1, 3, 4, 5, 6},
    ("sdma", "Fence"): {1, 2, 3},
    ("sdma", "Poll"): {1, 2, 3},
    ("sdma", "Timestamp"): {1, 2},
    ("sdma", "Trap"): {1},
}
# The dwords that hold a size beside other fields, and the size's bits.
SIZES = {("pm4", "Indirect"): (3, 0xFFFFF), ("pm4", "Dma"): (6, 0x3FFFFFF)}
START_UP = {"ACQUIRE_VM", "RUNTIME_ENABLE", "CREATE_EVENT", "CREATE_QUEUE"}
# Whether a program has to sleep depends on the host's timing.
SOMETIMES = {"WAIT_EVENTS"}
VRAM = 1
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
    """The ioctls, the queues' arguments, and the forms of the packets."""
    dispatches: list[set[str]] = field(default_factory=list)
    """The state that each dispatch met."""
    reports: list[str] = field(default_factory=list)
    pm4_dwords: int = 0
    allocations: list[dict[str, int]] = field(default_factory=list)
    registers: dict[str, dict[int, int]] = field(default_factory=dict)
    ioctls: list[str] = field(default_factory=list)
    packets: dict[str, list[Packet]] = field(default_factory=dict)
    """Each queue's packets, in order."""
    live_queues: dict[int, tuple[int, str]] = field(default_factory=dict)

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
            elif line.startswith(("warning", "error")):
                trace.reports.append(line)
        return trace

    def start_up(self) -> str:
        return " ".join(dict.fromkeys(name for name in self.ioctls if name in START_UP))

    def allocation_at(self, address: int) -> dict[str, int]:
        return next(
            a for a in reversed(self.allocations) if 0 <= address - a["va_addr"] < a["size"]
        )

    def memory_at(self, address: int) -> str:
        return f"memory {self.allocation_at(address)['flags']:#x}" if address else "none"

    def add_ioctl(self, name: str, args: dict[str, int]) -> None:
        self.ioctls.append(name)
        if name not in SOMETIMES:
            self.setup.add(f"calls {name}")
        if name == "DESTROY_QUEUE":
            self.live_queues.pop(args["id"])
        elif name == "ALLOC_MEMORY_OF_GPU":
            self.allocations.append(args)
        elif name == "RUNTIME_ENABLE":
            self.setup.add(f"RUNTIME_ENABLE mode {args['mode_mask']}")
        elif name == "CREATE_QUEUE":
            queue = "compute queue" if args["queue_type"] == 0 else "copy queue"
            if (args["gpu_id"], queue) in self.live_queues.values():
                self.setup.add(f"more than one {queue} on a GPU")
            self.live_queues[args["queue_id"]] = (args["gpu_id"], queue)
            for key, value in args.items():
                if key in QUEUE_BUFFERS:
                    self.setup.add(f"{queue} {QUEUE_BUFFERS[key]} in {self.memory_at(value)}")
                elif key not in CHOSEN_BY_KERNEL:
                    self.setup.add(f"{queue} {key} {value:#x}")
            if save_area := args["ctx_save_restore_address"]:
                self.setup.add(f"{queue} save area of {self.allocation_at(save_area)['size']:#x}")

    def add_packet(self, queue: str, engine: str, name: str, dwords: list[int]) -> None:
        self.packets.setdefault(queue, []).append((name, dwords.copy()))
        if engine == "pm4":
            self.pm4_dwords += len(dwords)
        if name == "SetRegisters":
            self.registers.setdefault(queue, {}).update(enumerate(dwords[2:], dwords[1]))
            return
        if name == "Dispatch":
            self.add_dispatch(queue, dwords)
            return
        if (engine, name) == ("sdma", "Copy"):
            for low in (3, 5):
                flags = self.allocation_at(dwords[low] | dwords[low + 1] << 32)["flags"]
                if not flags & VRAM:
                    self.setup.add(f"copies meet the host in memory {flags:#x}")
        if size := SIZES.get((engine, name)):
            dwords[size[0]] &= ~size[1]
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
        self.dispatches.append(facts)
