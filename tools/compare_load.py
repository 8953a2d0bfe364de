#!/usr/bin/env python3
"""Measures `hcq checkpoint load` on cuda:0 beside other loaders, and prints Markdown tables.

    pip install torch safetensors fastsafetensors==0.5.0 instanttensor==0.2.2
    tools/compare_load.py target/release/hcq FOLDER figures.json

It writes three files of 4 GiB to FOLDER, and one of 40 GiB with --tenfold, and removes them.
A load is timed from the path to tensors on the device, allocation included, in a process whose
CUDA context exists. The contestants take turns, each in a new process, for several rounds.
"""

import argparse
import gc
import importlib
import json
import multiprocessing
import os
import signal
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

torch: Any = importlib.import_module("torch")

GIB = 1 << 30
SIZE = 4 * GIB
LATER_LOADS = 5
DEADLINE_S = 300
# As in hcq: the driver clears freed memory in the background, which would slow the next load.
PAUSE_S = 0.1

Loader = Callable[[Any, str], dict[str, Any]]


def by_safetensors(module: Any, path: str) -> dict[str, Any]:
    return dict(module.load_file(path, device="cuda:0"))


def by_fastsafetensors(module: Any, path: str) -> dict[str, Any]:
    with module.fastsafe_open([path], device="cuda:0", nogds=True) as file:
        return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def by_instanttensor(module: Any, path: str) -> dict[str, Any]:
    with module.safe_open(path, framework="pt", device=0) as file:
        return dict(file.tensors())


KEEP_BUFFER = {"INSTANTTENSOR_CACHE_BUFFER": "1"}
# The module, the loader, its settings, and the cases that those settings are the best for.
PEERS: dict[str, tuple[str, Loader, dict[str, str], list[str]]] = {
    "safetensors": ("safetensors.torch", by_safetensors, {}, ["warm", "cold"]),
    "fastsafetensors, buffered": (
        "fastsafetensors",
        by_fastsafetensors,
        {"FASTSAFETENSORS_ODIRECT": "0"},
        ["warm"],
    ),
    "fastsafetensors, direct": (
        "fastsafetensors",
        by_fastsafetensors,
        {"FASTSAFETENSORS_ODIRECT": "1"},
        ["cold"],
    ),
    "InstantTensor, mmap": (
        "instanttensor",
        by_instanttensor,
        {**KEEP_BUFFER, "INSTANTTENSOR_BACKEND": "MMAP"},
        ["warm"],
    ),
    "InstantTensor, direct": ("instanttensor", by_instanttensor, KEEP_BUFFER, ["cold"]),
}


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    """This process never starts CUDA, so it can fork, which saves importing PyTorch again."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function, *arguments).result()


def time_peer(name: str, path: Path, loads: int) -> list[float]:
    module_name, loader, settings, _ = PEERS[name]
    signal.alarm(DEADLINE_S)
    os.environ.update(settings)
    module = importlib.import_module(module_name)
    torch.zeros(1, device="cuda:0").cpu()
    rates = []
    for _ in range(loads):
        gc.collect()
        torch.cuda.empty_cache()
        time.sleep(PAUSE_S)
        start = time.perf_counter()
        tensors = loader(module, str(path))
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        rates.append(sum(tensor.nbytes for tensor in tensors.values()) / seconds / 1e9)
        del tensors
    return rates


def convert(source: Path, target: Path) -> None:
    torch.save(importlib.import_module("safetensors.torch").load_file(source), target)


class Contest:
    def __init__(self, hcq: Path, output: Path) -> None:
        self.hcq, self.output = hcq, output
        self.readings: dict[str, list[float]] = defaultdict(list)

    def ask(self, *arguments: object) -> Any:
        command = [str(word) for word in [self.hcq, "--json", *arguments]]
        done = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=DEADLINE_S)
        return json.loads(done.stdout)

    def make(self, path: Path, size: int, tensors: int) -> Path:
        self.ask("checkpoint", "make", path, "--size", size, "--tensors", tensors)
        return path

    def time_hcq(self, name: str, path: Path, loads: int, route: str) -> list[float]:
        report = self.ask("checkpoint", "load", path, "--device", "cuda:0", "--repeat", loads)
        if any(load[route] < 0.99 * report["bytes"] for load in report["loads"]):
            raise RuntimeError(f"not {route}: {report['loads']}")
        self.readings[f"{name}: memory"].append(report["peak_host_bytes"] / (1 << 20))
        return [report["bytes"] / load["time_ns"] for load in report["loads"]]

    def measure(self, name: str, path: Path, case: str) -> None:
        if case == "cold":
            # It fails unless the whole file has left the page cache.
            self.ask("checkpoint", "evict", path)
        loads = 1 if case == "cold" else 1 + LATER_LOADS
        if name in PEERS:
            first, *later = in_new_process(time_peer, name, path, loads)
        else:
            first, *later = self.time_hcq(
                name, path, loads, "direct_bytes" if case == "cold" else "cached_bytes"
            )
        self.readings[f"{name}: {'cold' if case == 'cold' else 'first'}"].append(first)
        self.readings[f"{name}: later"] += later
        self.output.write_text(json.dumps(self.readings, indent=1) + "\n")

    def run(self, files: dict[str, Path], rounds: int) -> None:
        """Runs all warm rounds first, since a cold one empties the cache."""
        for path in set(files.values()):
            with path.open("rb", buffering=0) as file:
                chunk = bytearray(64 << 20)
                while file.readinto(chunk):
                    pass
                os.fsync(file.fileno())
        for case in ["warm", "cold"]:
            for _ in range(rounds):
                if case == "warm":
                    self.measure_link()
                for name, path in files.items():
                    try:
                        if name not in PEERS or case in PEERS[name][3]:
                            self.measure(name, path, case)
                    except Exception as error:  # noqa: BLE001 (a peer can raise anything)
                        print(f"FAILED: {name}, {case}: {error!r}")

    def measure_link(self) -> None:
        report = self.ask("bench", "host-copy", "--device", "cuda:0", "--sizes", GIB // 4)
        rates = {row["name"]: row["median"] for row in report["results"]}
        self.readings["pinned"].append(rates["h2d_pinned"])

    def cell(self, key: str) -> str:
        values = self.readings.get(key)
        if not values:
            return ""
        if key.endswith("memory"):
            return f"{max(values):.0f}"
        return f"{statistics.median(values):.1f} ({min(values):.1f} to {max(values):.1f})"

    def report(self) -> None:
        print(f"Pinned copies: {self.cell('pinned')} GB/s\n")
        print("| GB/s | warm, later | warm, first | cold | peak host MiB |\n|---|--:|--:|--:|--:|")
        for name in dict.fromkeys(key.split(": ")[0] for key in self.readings if ": " in key):
            cells = [self.cell(f"{name}: {case}") for case in ["later", "first", "cold", "memory"]]
            print(f"| {' | '.join([name, *cells])} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("hcq", type=Path)
    parser.add_argument("folder", type=Path, help="on the disk that is to be measured")
    parser.add_argument("output", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tenfold", action="store_true", help="also load a file of 40 GiB")
    options = parser.parse_args()
    contest = Contest(options.hcq.resolve(), options.output)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        large = contest.make(folder / "large.safetensors", SIZE, 64)
        small = contest.make(folder / "small.safetensors", SIZE, 10_000)
        in_new_process(convert, large, folder / "large.pth")
        files = {"hcq": large, "hcq, .pth": folder / "large.pth", "hcq, 10,000 tensors": small}
        contest.run(files | dict.fromkeys(PEERS, large), options.rounds)
        if options.tenfold:
            for path in files.values():
                path.unlink()
            contest.run({"hcq, 40 GiB": contest.make(large, 10 * SIZE, 640)}, 1)
    contest.report()


if __name__ == "__main__":
    main()
