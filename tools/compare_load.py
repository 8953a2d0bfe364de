#!/usr/bin/env python3
"""Measures `hcq checkpoint load` on cuda:0 beside other loaders, and prints Markdown tables.

    pip install torch safetensors fastsafetensors==0.5.0 instanttensor==0.2.2
    tools/compare_load.py target/release/hcq FOLDER figures.json

It writes three files of 4 GiB to FOLDER, then files of transposed, permuted and sliced tensors, with
--tenfold also ones of ten times the size, and removes them. A peer that is not installed is left out.
A load is timed from the path to tensors on the device, allocation included, in a process whose
CUDA context exists. The contestants take turns, each in a new process, for several rounds.
"""

import argparse
import gc
import hashlib
import importlib
import importlib.util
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
from typing import Any, NamedTuple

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


def by_pytorch(module: Any, path: str) -> dict[str, Any]:
    tensors = module.load(path, mmap=True, map_location="cuda")
    return {name: tensor.contiguous() for name, tensor in tensors.items()}


def random(*shape: int) -> Any:
    return torch.randn(shape, dtype=torch.bfloat16, device="cuda:0").cpu()


# Tensors that their file does not hold row-major, under the shapes that they are loaded in.
VIEWS: dict[str, Callable[[], list[Any]]] = {
    "8 transposed, 4096 × 11,008": lambda: [random(11_008, 4096).T for _ in range(8)],
    "transposed, 4096 × 128,256": lambda: [random(128_256, 4096).T],
    "transposed, 128,256 × 4096": lambda: [random(4096, 128_256).T],
    "transposed bytes, 28,672 × 32,000": lambda: [random(32_000, 14_336).view(torch.uint8).T],
    "permuted, 2048 × 64 × 4096": lambda: [random(64, 4096, 2048).permute(2, 0, 1)],
    "40 channels-last, 1024 × 1024 × 3 × 3": lambda: [
        random(1024, 3, 3, 1024).permute(0, 3, 1, 2) for _ in range(40)
    ],
    "half of each row, 65,536 × 4096": lambda: [random(65_536, 8192)[:, :4096]],
}
TENFOLD_VIEWS: dict[str, Callable[[], list[Any]]] = {
    "80 transposed, 4096 × 11,008": lambda: [random(11_008, 4096).T for _ in range(80)],
    "transposed, 4096 × 1,282,560": lambda: [random(1_282_560, 4096).T],
}

KEEP_BUFFER = {"INSTANTTENSOR_CACHE_BUFFER": "1"}
# The module, the loader, its settings, and the cases that those settings are the best for.
PEERS: dict[str, tuple[str, Loader, dict[str, str], list[str]]] = {
    "PyTorch": ("torch", by_pytorch, {}, ["warm", "cold"]),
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


def save_views(label: str, path: Path) -> str:
    """Returns the SHA-256 of the last tensor in row-major order."""
    tensors = (VIEWS | TENFOLD_VIEWS)[label]()
    torch.save({str(index): tensor for index, tensor in enumerate(tensors)}, path)
    last = tensors[-1].cuda().contiguous().view(torch.uint8).cpu()
    return hashlib.sha256(last.numpy()).hexdigest()


class Entry(NamedTuple):
    """A row of the table."""

    name: str
    # A build of hcq, or the name of a peer.
    loader: Path | str
    path: Path
    # How hcq must report that it read the file, if not by the state of the page cache.
    route: str | None = None


class Contest:
    def __init__(self, hcq: Path, output: Path) -> None:
        self.hcq, self.output = hcq, output
        self.readings: dict[str, list[float]] = defaultdict(list)

    def ask(self, *arguments: object, hcq: Path | None = None) -> Any:
        command = [str(word) for word in [hcq or self.hcq, "--json", *arguments]]
        done = subprocess.run(command, check=True, stdout=subprocess.PIPE, timeout=DEADLINE_S)
        return json.loads(done.stdout)

    def make(self, path: Path, size: int, tensors: int) -> Path:
        self.ask("checkpoint", "make", path, "--size", size, "--tensors", tensors)
        return path

    def time_hcq(self, name: str, hcq: Path, path: Path, loads: int, route: str) -> list[float]:
        words = ["checkpoint", "load", path, "--device", "cuda:0", "--repeat", loads]
        report = self.ask(*words, hcq=hcq)
        if any(load[route] < 0.99 * report["bytes"] for load in report["loads"]):
            raise RuntimeError(f"not {route}: {report['loads']}")
        self.readings[f"{name}: memory"].append(report["peak_host_bytes"] / (1 << 20))
        return [report["bytes"] / load["time_ns"] for load in report["loads"]]

    def measure(self, entry: Entry, case: str) -> None:
        name, loader, path, route = entry
        if case == "cold":
            # It fails unless the whole file has left the page cache.
            self.ask("checkpoint", "evict", path)
        loads = 1 if case == "cold" else 1 + LATER_LOADS
        if isinstance(loader, str):
            first, *later = in_new_process(time_peer, loader, path, loads)
        else:
            route = route or ("direct_bytes" if case == "cold" else "cached_bytes")
            first, *later = self.time_hcq(name, loader, path, loads, route)
        self.readings[f"{name}: {'cold' if case == 'cold' else 'first'}"].append(first)
        self.readings[f"{name}: later"] += later
        self.output.write_text(json.dumps(self.readings, indent=1) + "\n")

    def run(self, entries: list[Entry], rounds: int) -> None:
        """Runs all warm rounds first, since a cold one empties the cache."""
        for path in {entry.path for entry in entries}:
            with path.open("rb", buffering=0) as file:
                chunk = bytearray(64 << 20)
                while file.readinto(chunk):
                    pass
                os.fsync(file.fileno())
        for case in ["warm", "cold"]:
            for _ in range(rounds):
                for entry in entries:
                    try:
                        if not isinstance(entry.loader, str) or case in PEERS[entry.loader][3]:
                            self.measure(entry, case)
                    except Exception as error:  # noqa: BLE001 (a peer can raise anything)
                        print(f"FAILED: {entry.name}, {case}: {error!r}")

    def plain(self, folder: Path, baseline: Path | None, rounds: int, tenfold: bool) -> None:
        large = self.make(folder / "large.safetensors", SIZE, 64)
        files = {
            "": large,
            ", .pth": folder / "large.pth",
            ", 10,000 tensors": self.make(folder / "small.safetensors", SIZE, 10_000),
        }
        in_new_process(convert, large, files[", .pth"])
        builds = {"hcq": self.hcq} | ({"baseline": baseline} if baseline else {})
        entries = [
            Entry(build + label, hcq, path)
            for label, path in files.items()
            for build, hcq in builds.items()
        ]
        for name, (module, *_) in PEERS.items():
            if importlib.util.find_spec(module.partition(".")[0]):
                entries.append(Entry(name, name, files[", .pth" if name == "PyTorch" else ""]))
        self.run(entries, rounds)
        for path in files.values():
            path.unlink()
        if tenfold:
            self.run([Entry("hcq, 40 GiB", self.hcq, self.make(large, 10 * SIZE, 640))], 1)
            large.unlink()

    def view(self, label: str, path: Path, rounds: int) -> None:
        expected = in_new_process(save_views, label, path)
        *_, last = self.ask("checkpoint", "list", path)["tensors"]
        words = ["checkpoint", "load", path, "--device", "cuda:0", "--sha256", "--only", last]
        if self.ask(*words)["tensors"][last]["sha256"] != expected:
            raise RuntimeError(f"hcq and PyTorch give different bytes for {label}")
        ours = Entry(f"hcq, {label}", self.hcq, path, "converted_bytes")
        self.run([ours, Entry(f"PyTorch, {label}", "PyTorch", path)], rounds)
        path.unlink()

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
    parser.add_argument("--tenfold", action="store_true", help="also load ten times as much")
    parser.add_argument("--only", choices=["plain", "views"])
    parser.add_argument("--baseline", type=Path, help="another build, to load the plain files too")
    options = parser.parse_args()
    contest = Contest(options.hcq.resolve(), options.output)
    with tempfile.TemporaryDirectory(dir=options.folder) as name:
        folder = Path(name)
        contest.measure_link()
        if options.only != "views":
            baseline = options.baseline and options.baseline.resolve()
            contest.plain(folder, baseline, options.rounds, options.tenfold)
        if options.only != "plain":
            for label in VIEWS | (TENFOLD_VIEWS if options.tenfold else {}):
                contest.view(label, folder / "views.pth", options.rounds if label in VIEWS else 1)
    contest.report()


if __name__ == "__main__":
    main()
