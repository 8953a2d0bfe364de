"""tinygrad's device, its memory and its kernels. All of a device's work goes to one queue."""

import functools
import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from tinygrad.device import BufferSpec, Compiled, LRUAllocator, Program, TinyELF
from tinygrad.helpers import DEV, select_by_name, select_first_inited
from tinygrad.renderer.cstyle import CUDARenderer, HIPRenderer, NVCCRenderer
from tinygrad.renderer.llvmir import AMDLLVMRenderer
from tinygrad.renderer.ptx import PTXRenderer

import hcq

from .graph import HCQGraph

# For each vendor, the device that tinygrad's renderers take it for, and those renderers by preference.
RENDERERS = {
    "amd": ("AMD", {"LLVM": AMDLLVMRenderer, "HIP": HIPRenderer}),
    "nvidia": ("CUDA", {"CUDA": CUDARenderer, "PTX": PTXRenderer, "NVCC": NVCCRenderer}),
}
# A training step can queue minutes of work.
TIMEOUT_S = 600.0


class HCQDevice(Compiled):
    def __init__(self, device: str) -> None:
        index = int(device.partition(":")[2] or 0)
        family = DEV.target("HCQ").interface.lower()
        self.gpu = hcq.open(family or None)
        self.family = self.gpu.info.name.partition(":")[0]
        if index:
            self.gpu = hcq.open(f"{self.family}:{index}")
        self.queue = self.gpu.compute_queue(timeout=TIMEOUT_S)
        self.nothing = self.gpu.compute_list()
        runtime, arch = HCQProgram, self.gpu.info.target
        super().__init__(device, HCQAllocator(self), [], runtime, HCQGraph, arch=arch)

    @functools.cached_property
    def renderer(self) -> Any:
        device, renderers = RENDERERS[self.gpu.info.vendor]
        target = replace(DEV.target("HCQ", arch=self.arch), device=device, interface="")
        names = select_by_name(list(renderers), str, target.renderer, "HCQ has no such renderer")
        candidates = [renderers[name] for name in names]
        return select_first_inited(candidates, "No renderer for HCQ", None, target)

    def count(self) -> int:
        return len(hcq.devices(self.family))

    def synchronize(self) -> None:
        self.queue.synchronize(TIMEOUT_S)

    def submit(self, commands: hcq.List, source: "HCQDevice") -> None:
        """Submits a list that may read the memory of another device, in order with that one's work."""
        if source is self:
            self.queue.submit(commands)
            return
        written = source.queue.submit(source.nothing)
        read = self.queue.submit(commands, waits=[written])
        source.queue.submit(source.nothing, waits=[read])

    @functools.cache  # noqa: B019 (tinygrad never closes a device)
    def reaches(self, peer: "HCQDevice") -> bool:
        try:
            peer.gpu.alloc(1).share_with(self.gpu)
        except hcq.UnsupportedError:
            return False
        return True

    def time(self, enqueue: Callable[[], object]) -> float:
        """The seconds that the GPU takes for what `enqueue` submits."""
        start, end = self.gpu.timestamp(), self.gpu.timestamp()
        before, after = self.gpu.compute_list(), self.gpu.compute_list()
        before.timestamp(start)
        after.timestamp(end)
        self.queue.submit(before)
        enqueue()
        self.queue.submit(after).wait(TIMEOUT_S)
        return (end.nanoseconds - start.nanoseconds) / 1e9


class HCQAllocator(LRUAllocator):
    def _alloc(self, size: int, options: BufferSpec) -> hcq.Buffer:
        if options.external_ptr is not None:
            raise hcq.UnsupportedError("HCQ cannot make a tensor of a raw pointer")
        buffer: hcq.Buffer = self.dev.gpu.alloc(size, host=options.host or options.cpu_access)
        if options.zero:
            zeroing = self.dev.gpu.compute_list()
            zeroing.fill(buffer, 0)
            self.dev.queue.submit(zeroing)
        return buffer

    def _offset(self, buffer: hcq.Buffer, size: int, offset: int) -> hcq.Buffer:
        return buffer[offset : offset + size]

    def _copyin(self, to: hcq.Buffer, data: memoryview) -> None:
        # tinygrad reuses a buffer while a kernel still reads it, so the write takes its turn.
        self.dev.queue.write(to, data)

    def _copyout(self, out: memoryview, source: hcq.Buffer) -> None:
        self.dev.synchronize()
        source.read_into(out)
        self.dev.gpu.check()

    def _transfer(
        self, to: hcq.Buffer, source: hcq.Buffer, size: int, src_dev: HCQDevice, dest_dev: HCQDevice
    ) -> None:
        if not dest_dev.reaches(src_dev):
            dest_dev.queue.write(to, src_dev.queue.read(source[:size]).numpy(TIMEOUT_S))
            return
        source.share_with(dest_dev.gpu)
        copy = dest_dev.gpu.compute_list()
        copy.copy(to[:size], source[:size])
        dest_dev.submit(copy, src_dev)


class HCQProgram(Program):
    def __init__(self, dev: HCQDevice, code: TinyELF) -> None:
        self.dev = dev
        self.kernel = dev.gpu.load(code.lib).kernel(code.name)
        self.dtypes = [dtype for _, _, dtype, _ in code.signature]

    def pack(self, index: int, value: int) -> bytes:
        """A variable's value as argument `index`, whose type only tinygrad knows."""
        return struct.pack(self.dtypes[index].fmt, value)

    def __call__(
        self,
        *buffers: hcq.Buffer,
        global_size: tuple[int, ...] = (1, 1, 1),
        local_size: tuple[int, ...] | None = None,
        vals: tuple[int, ...] = (),
        wait: bool = False,
        **_: object,
    ) -> float | None:
        values = [self.pack(index, value) for index, value in enumerate(vals, len(buffers))]

        def launch() -> None:
            self.dev.queue.launch(self.kernel, global_size, local_size or 1, *buffers, *values)

        if wait:
            return self.dev.time(launch)
        launch()
        return None
