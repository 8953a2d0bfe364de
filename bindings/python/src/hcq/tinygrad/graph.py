"""A stretch of tinygrad's JIT, as lists that are recorded once and patched for each call."""

from dataclasses import dataclass
from typing import Any

from tinygrad.device import Device, MultiBuffer
from tinygrad.engine.jit import MultiGraphRunner
from tinygrad.uop.ops import Ops, UOp

import hcq


@dataclass
class Batch:
    """One submission."""

    device: Any
    # The device whose memory it reads, which is its own unless it is a copy from a peer.
    source: Any
    commands: hcq.List
    # Its last call that waits for all before it. Later ones overlap unless they share memory.
    last_barrier: int


class HCQGraph(MultiGraphRunner):
    @staticmethod
    def supports_uop(batch_devs: list[Any], new_call: UOp) -> bool:
        if not MultiGraphRunner.supports_uop(batch_devs, new_call):
            return False
        devices = MultiGraphRunner._all_devs([], new_call)
        is_copy = new_call.src[0].op is Ops.COPY
        return not is_copy or all(one.reaches(other) for one in devices for other in devices)

    def __init__(self, linear: UOp, input_uops: tuple[UOp, ...] = ()) -> None:
        super().__init__(linear, input_uops)
        self.batches: list[Batch] = []
        # For each call: its batch, its slot, and the memory that it now names.
        self.recorded: list[tuple[Batch, hcq.Slot, list[hcq.Buffer]]] = []
        growing: dict[Any, Batch] = {}
        for index, (_, ast, buffers, _) in enumerate(self.calls):
            device = Device[buffers[0].device]
            source = Device[buffers[1].device] if ast.op is Ops.COPY else device
            # A copy between devices orders their queues, so it ends the batch of each.
            if source is not device or device not in growing:
                growing[device] = Batch(device, source, device.gpu.compute_list(), index)
                self.batches.append(growing[device])
            batch, memory = growing[device], [buffer._buf for buffer in buffers]
            if source is not device:
                del growing[device]
                growing.pop(source, None)
            self.recorded.append((batch, self.record(index, batch, memory), memory))
        self.inputs = [(index, *pair) for index, it in enumerate(self.uop_replace) for pair in it]

    def record(self, index: int, batch: Batch, memory: list[hcq.Buffer]) -> hcq.Slot:
        _, ast, buffers, device_vars = self.calls[index]
        written = [0] if ast.op is Ops.COPY else ast.arg.outs
        needs = self._access_resources([buffer.base for buffer in buffers], written, index)
        overlaps = ast.op is Ops.PROGRAM and max(needs, default=-1) < batch.last_barrier < index
        if not overlaps:
            batch.last_barrier = index
        if ast.op is Ops.COPY:
            memory[1].share_with(batch.device.gpu)
            return batch.commands.copy(*memory)
        program = self.runtimes[index]
        args: list[hcq.Buffer | bytes] = [memory[position] for position in ast.arg.globals]
        for variable in ast.arg.vars:
            args.append(program.pack(len(args), device_vars.get(variable.expr, 0)))
        # Each call patches the sizes that depend on a variable.
        groups, size = (1, 1) if index in self.launch_dims_replace else ast.arg.launch_dims({})
        return batch.commands.exec(program.kernel, groups, size or 1, *args, independent=overlaps)

    def patch_input(self, index: int, position: int, given: Any) -> None:
        lane, ast, _, _ = self.calls[index]
        batch, slot, memory = self.recorded[index]
        buffer = (given.bufs[lane] if isinstance(given, MultiBuffer) else given).ensure_allocated()
        if memory[position] is buffer._buf:
            return
        memory[position] = buffer._buf
        if ast.op is Ops.COPY:
            memory[1].share_with(batch.device.gpu)
            batch.commands.patch_copy(slot, *memory)
        elif position in ast.arg.globals:
            batch.commands.patch_arg(slot, ast.arg.globals.index(position), memory[position])

    def patch_variables(self, var_vals: dict[str, int]) -> None:
        for index, variable, value in self.updated_vars(var_vals):
            batch, slot, _ = self.recorded[index]
            position = len(self.calls[index][1].arg.globals) + variable
            batch.commands.patch_arg(slot, position, self.runtimes[index].pack(position, value))
        for index, groups, size in self.updated_launch_dims(var_vals):
            batch, slot, _ = self.recorded[index]
            batch.commands.patch_grid(slot, groups, size)

    def submit(self) -> None:
        for batch in self.batches:
            batch.device.submit(batch.commands, batch.source)

    def __call__(
        self, input_uops: tuple[UOp, ...], var_vals: dict[str, int], wait: bool = False
    ) -> float | None:
        for index, position, given in self.inputs:
            self.patch_input(index, position, input_uops[given].buffer)
        if var_vals:
            self.patch_variables(var_vals)
        if wait:
            return float(self.batches[-1].device.time(self.submit))
        self.submit()
        return None
