"""Measures what the same launches cost in hcq and in tinygrad: dwords, and the host's time.

Usage: measure.py dwords|times HCQ HCQ_LAUNCH KERNELS, where KERNELS holds the builds of
kernels.cl. It fails unless hcq sends fewer dwords. Times are only shown.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from facts import Trace

CHAINS = {"one kernel": ["plain"], "two kernels in turn": ["plain", "lds"]}
TIMES = {
    "record": "record a launch",
    "record_and_submit": "record and submit it, in a new list",
    "resubmit": "resubmit a list of one signal",
}
# The clients take turns, so that a change in the machine's speed meets both.
ROUNDS = 3


class Client:
    def __init__(self, hcq: Path, kernels: Path, *program: str | Path) -> None:
        self.hcq, self.kernels, self.program = hcq, kernels, program
        self.samples: dict[str, list[float]] = {row: [] for row in TIMES}

    def run(self, job: str, kernels: list[str], *options: str | Path) -> bytes:
        objects = [self.kernels / f"{kernel}-wave32.hsaco" for kernel in kernels]
        command = [self.hcq, "sim", *options, "--", *self.program, job, *objects]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout

    def dwords(self, kernels: list[str]) -> float:
        with tempfile.TemporaryDirectory() as folder:
            self.run("chain", kernels, "--trace", Path(folder, "trace"))
            trace = Trace.read(Path(folder, "trace"))
        return trace.pm4_dwords / len(trace.dispatches)

    def time(self) -> None:
        for row, samples in json.loads(self.run("time", ["plain"])).items():
            self.samples[row] += samples


def show(what: str, ours: float, theirs: float) -> None:
    print(f"{what:<48}{ours:>10.1f}{theirs:>12.1f}{theirs / ours:>10.1f}", flush=True)


def compare_dwords(ours: Client, theirs: Client) -> None:
    for title, chain in CHAINS.items():
        dwords = ours.dwords(chain), theirs.dwords(chain)
        show(f"dwords a launch, {title}", *dwords)
        if dwords[0] >= dwords[1]:
            sys.exit("hcq must send fewer dwords than tinygrad")


def compare_times(ours: Client, theirs: Client) -> None:
    # From another core the virtual GPU would keep taking the doorbell's cache line; a card does not.
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for client in [ours, theirs] * ROUNDS:
        client.time()
    for row, title in TIMES.items():
        show(f"ns to {title}", *(statistics.median(side.samples[row]) for side in (ours, theirs)))


def main() -> None:
    compare = {"dwords": compare_dwords, "times": compare_times}[sys.argv[1]]
    hcq, hcq_launch, kernels = map(Path, sys.argv[2:])
    ours = Client(hcq, kernels, hcq_launch)
    theirs = Client(hcq, kernels, sys.executable, Path(__file__).with_name("tinygrad_launch.py"))
    print(f"{'on the virtual GPU':<48}{'hcq':>10}{'tinygrad':>12}{'ratio':>10}")
    compare(ours, theirs)


if __name__ == "__main__":
    main()
