"""Compares what hcq and tinygrad send for the same work, by default and with HCQ_AMD=plain.

Usage: compare.py HCQ HCQ_LAUNCH KERNELS, where KERNELS holds the builds of kernels.cl for one chip
and is named after it. It fails on a difference that differences.toml does not explain, and on an
explanation that is not needed.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from explain import Observed, complaints, read_differences
from facts import Trace
from order import Packet, describe

TINYGRAD: list[str | Path] = [sys.executable, Path(__file__).with_name("tinygrad_launch.py")]
MODES = {"default": "", "plain": "plain"}

# Both drivers read these lines from standard input, and submit each as one list to the engine that
# it names. `timeline` signals a timeline. `copy-apart` touches no byte of the `copy` before it, and
# `copy-onward` reads what that wrote.
STEPS = [
    "pm4 launch signal",
    "pm4 wait",
    "pm4 signal",
    "pm4 timeline",
    "pm4 timestamp signal",
    "pm4 launch launch signal",
    "pm4 launch wait launch signal",
    "pm4 launch timestamp launch signal",
    f"pm4 {'launch ' * 40}signal",
    "sdma wait",
    "sdma signal",
    "sdma timeline",
    "sdma wait copy signal",
    "sdma copy timestamp signal",
    "sdma copy copy-apart signal",
    "sdma copy copy-onward signal",
]
# Before and after each step, they submit a list that only waits for this value.
MARK = 0x5EED
WAIT_VALUE = {"Wait": 4, "Poll": 3}


def is_mark(packet: Packet) -> bool:
    name, dwords = packet
    return name in WAIT_VALUE and dwords[WAIT_VALUE[name]] == MARK


def packets_of_steps(trace: Trace) -> list[list[Packet]]:
    """For each step, what follows its first mark, up to its second."""
    steps = []
    queues = sorted(
        trace.packets.values(), key=lambda packets: any(p[0] == "Poll" for p in packets)
    )
    for packets in queues:
        marks = [index for index, packet in enumerate(packets) if is_mark(packet)]
        steps += [packets[start + 1 : end] for start, end in zip(marks[::2], marks[1::2])]
    return steps


class Driver:
    """Runs one driver under `hcq sim`, and gathers what it sends."""

    def __init__(self, hcq: Path, kernels: Path, folder: Path, mode: str = "") -> None:
        self.hcq, self.kernels, self.folder, self.mode = hcq, kernels, folder, mode
        self.observed = Observed()
        self.reports: list[str] = []

    def trace(self, *command: str | Path, steps: str = "") -> Trace:
        path = self.folder / "trace"
        subprocess.run(
            [self.hcq, "sim", "--chip", self.kernels.name, "--trace", path, "--", *command],
            check=True,
            env=os.environ | {"HCQ_AMD": self.mode},
            input=steps.encode(),
            stdout=subprocess.DEVNULL,
        )
        trace = Trace.read(path)
        self.observed.facts |= trace.setup
        self.reports += trace.reports
        return trace

    def launch(self, title: str, *command: str | Path) -> None:
        (dispatch,) = self.trace(*command).dispatches
        self.observed.facts |= {f"{title}: {fact}" for fact in dispatch}

    def run_steps(self, *program: str | Path, closing_fences: int) -> None:
        """`closing_fences` is how many packets the driver adds to the mark's own wait."""
        plain = self.kernels / "plain-wave32.hsaco"
        trace = self.trace(*program, "steps", plain, steps="\n".join(STEPS))
        self.observed.facts |= {f"long-list: {fact}" for fact in trace.dispatches[-1]}
        self.observed.orders["start-up"] = trace.start_up()
        for step, packets in zip(STEPS, packets_of_steps(trace), strict=True):
            self.observed.orders[step] = describe(packets[closing_fences:])


def observe_tinygrad(driver: Driver) -> Observed:
    for code_object in sorted(driver.kernels.glob("*.hsaco")):
        driver.launch(code_object.stem, *TINYGRAD, "launch", code_object)
    driver.run_steps(*TINYGRAD, closing_fences=0)
    return driver.observed


def observe_hcq(driver: Driver, hcq_launch: Path) -> Observed:
    values = np.arange(256, dtype=np.uint32)
    source, result = driver.folder / "in", driver.folder / "out"
    values.tofile(source)
    options = ["--device=amd:0", "--groups=4", "--local=64"]
    options += [f"--arg=out:{values.nbytes}:{result}", f"--arg=in:{source}"]
    for code_object in sorted(driver.kernels.glob("*.hsaco")):
        driver.launch(code_object.stem, driver.hcq, "run", code_object, "run", *options)
        np.testing.assert_array_equal(np.fromfile(result, np.uint32), 3 * values + 1)
        result.unlink()
    driver.run_steps(hcq_launch, closing_fences=1)
    # HCQ_AMD=plain shares some of tinygrad's warnings, which run.sh checks.
    assert driver.mode or not driver.reports, driver.reports
    return driver.observed


def main() -> bool:
    hcq, hcq_launch, kernels = map(Path, sys.argv[1:])
    explained = True
    with tempfile.TemporaryDirectory() as folder:
        theirs = observe_tinygrad(Driver(hcq, kernels, Path(folder)))
        for mode, setting in MODES.items():
            ours = observe_hcq(Driver(hcq, kernels, Path(folder), setting), hcq_launch)
            differences = read_differences(kernels.name, mode)
            found = complaints(ours, theirs, differences)
            print(
                f"{kernels.name}, {mode}: {len(ours.facts & theirs.facts)} facts agree and "
                f"{len(ours.facts ^ theirs.facts)} differ; {len(ours.orders)} orders compared; "
                f"{len(differences)} entries apply",
                *found,
                sep="\n  ",
            )
            explained &= not found
    return explained


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
