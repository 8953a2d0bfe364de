"""Drives tinygrad's queues by hand, with code objects of kernels.cl.

Usage: tinygrad_launch.py launch|chain|time|steps OBJECT...; compare.py describes the steps.
"""

import gc
import itertools
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tinygrad import Device
from tinygrad.device import TinyELF
from tinygrad.helpers import Target

GRID, GROUP = (4, 1, 1), (64, 1, 1)
BATCH, WARM_UP, SAMPLES = 1000, 20, 15
MARK = 0x5EED


class Work:
    def __init__(self, code_objects: list[Path]) -> None:
        self.gpu: Any = Device["AMD"]
        target = Target("AMD", arch=self.gpu.arch)
        self.kernels = [
            self.gpu.runtime(TinyELF(path.read_bytes(), "run", target, ())) for path in code_objects
        ]
        self.input = np.arange(GRID[0] * GROUP[0], dtype=np.uint32)
        self.buffers = [self.gpu.allocator.alloc(self.input.nbytes) for _ in range(3)]
        self.gpu.allocator._copyin(self.buffers[1], self.input.data.cast("B"))
        self.gpu.synchronize()

    def finish(self, queue: Any) -> None:
        queue.signal(self.gpu.timeline_signal, self.gpu.next_timeline()).submit(self.gpu)
        self.gpu.synchronize()

    def record_chain(self) -> Any:
        """A new queue of launches, in which the kernels take turns."""
        queue = self.gpu.hw_compute_queue_t().memory_barrier()
        for kernel in itertools.islice(itertools.cycle(self.kernels), BATCH):
            self.record_launch(queue, kernel)
        return queue

    def record_launch(self, queue: Any, kernel: Any) -> None:
        queue.exec(kernel, kernel.fill_kernargs(self.buffers[:2]), (1, 1, 1), GROUP)

    def check_output(self, count: int) -> None:
        output = np.zeros_like(self.input)
        self.gpu.allocator._copyout(output.data.cast("B"), self.buffers[0])
        np.testing.assert_array_equal(output[:count], 3 * self.input[:count] + 1)

    def launch(self) -> None:
        self.kernels[0](*self.buffers[:2], global_size=GRID, local_size=GROUP, wait=True)
        self.check_output(len(self.input))

    def steps(self) -> None:
        ready, signal = self.gpu.new_signal(value=MARK), self.gpu.new_signal()
        # A bound queue must outlive its run.
        submitted = []
        for engine, *commands in map(str.split, sys.stdin):
            kind = self.gpu.hw_copy_queue_t if engine == "sdma" else self.gpu.hw_compute_queue_t
            queue = kind()
            self.record_step(queue, commands, ready, signal)
            if len(commands) > 20:
                queue.bind(self.gpu)
            for each in [kind().wait(ready, MARK), queue, kind().wait(ready, MARK)]:
                each.submit(self.gpu)
            submitted.append(queue)
            self.finish(kind())
        self.check_output(GROUP[0])

    def record_step(self, queue: Any, commands: list[str], ready: Any, signal: Any) -> None:
        """As tinygrad's own launcher and graphs do, it puts a barrier after waiting for data."""
        _, source, spare = self.buffers
        barrier_due = True
        for command in commands:
            match command:
                case "wait":
                    queue.wait(ready, 1)
                    barrier_due = True
                case "signal":
                    queue.signal(signal, 1)
                case "timeline":
                    queue.signal(self.gpu.timeline_signal, self.gpu.next_timeline())
                case "timestamp":
                    queue.timestamp(signal)
                case "launch":
                    if barrier_due:
                        queue.memory_barrier()
                    barrier_due = False
                    self.record_launch(queue, self.kernels[0])
                case "copy":
                    queue.copy(spare, source, 64)
                case "copy-apart":
                    queue.copy(spare.offset(64), source.offset(64), 64)
                case "copy-onward":
                    queue.copy(spare.offset(128), spare, 64)
                case _:
                    sys.exit(f"there is no command called {command}")

    def chain(self) -> None:
        self.finish(self.record_chain())
        self.check_output(GROUP[0])

    def samples(self, batch: Callable[[], object]) -> list[float]:
        """Nanoseconds for one operation of `batch`, in each sample. The queue is parked meanwhile."""
        samples = []
        for _ in range(WARM_UP + SAMPLES):
            gate = self.gpu.new_signal()
            self.gpu.hw_compute_queue_t().wait(gate, 1).submit(self.gpu)
            start = time.thread_time_ns()
            freed_afterwards = batch()
            samples.append((time.thread_time_ns() - start) / BATCH)
            gate.value = 1
            self.finish(self.gpu.hw_compute_queue_t())
            del freed_afterwards
        return samples[WARM_UP:]

    def time(self) -> None:
        """Does what hcq_launch.rs does. The queue is bound and the collector off, to spare tinygrad."""
        gc.disable()
        signal = self.gpu.new_signal()
        bound = self.gpu.hw_compute_queue_t().signal(signal, 1).bind(self.gpu)

        def resubmit() -> None:
            for _ in range(BATCH):
                bound.submit(self.gpu)

        rows = {
            "record": self.samples(self.record_chain),
            "record_and_submit": self.samples(lambda: self.record_chain().submit(self.gpu)),
            "resubmit": self.samples(resubmit),
        }
        assert signal.value == 1
        self.check_output(GROUP[0])
        print(json.dumps(rows))


if __name__ == "__main__":
    getattr(Work([Path(name) for name in sys.argv[2:]]), sys.argv[1])()
