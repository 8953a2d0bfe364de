#!/usr/bin/env python3
"""Measures hcq's Python package on cuda:0 beside its peers, and prints a Markdown table.

    pip install ./bindings/python torch cupy-cuda13x safetensors tinygrad==0.14.0 instanttensor==0.2.2
    tools/compare_python.py FOLDER

It writes a file of 4 GiB to FOLDER, checks hcq's tensors against safetensors', and removes the file.
The contestants of a row take turns. A figure is the median of the turns.
"""

import argparse
import gc
import importlib
import os
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import triton
import triton.language as tl
from compare_load import KEEP_BUFFER, PAUSE_S, by_instanttensor, by_safetensors

hcq, torch, cupy = map(importlib.import_module, ["hcq", "torch", "cupy"])

PTX = Path(__file__).resolve().parent.parent / "kernels/suite.ptx"
MIB = 1 << 20
# Few enough that no launch waits for room in a stream.
CALLS = 200

Work = Callable[[], object]


def contest(
    contestants: dict[str, tuple[Work, Work]], turns: int, calls: int = 1
) -> dict[str, float]:
    """The seconds of each one's work. Its second function follows each turn, and is not timed."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(1 + turns):
        for name, (work, settle) in contestants.items():
            start = time.perf_counter()
            for _ in range(calls):
                work()
            times[name].append((time.perf_counter() - start) / calls)
            settle()
    return {name: statistics.median(all_turns[1:]) for name, all_turns in times.items()}


def show(
    work: str, figures: dict[str, float], unit: str, convert: Callable[[float], float]
) -> None:
    cells = [f"{name} {convert(seconds):.3g}" for name, seconds in figures.items()]
    print(f"| {work}, {unit} | {', '.join(cells)} |", flush=True)


def microseconds(seconds: float) -> float:
    return seconds * 1e6


def add_one_in_triton(out: tl.tensor, x: tl.tensor) -> None:
    index = tl.arange(0, 64)
    tl.store(out + index, tl.load(x + index) + 1)


def launches(gpu: Any) -> None:
    kernel, queue = gpu.load(PTX.read_bytes()).kernel("add_one"), gpu.compute_queue()
    x, step = gpu.upload(np.zeros(64, np.float32)), gpu.compute_list()
    array, tensor = cupy.zeros(64, cupy.float32), torch.zeros(64, device="cuda")
    by_cupy = cupy.RawModule(path=str(PTX)).get_function("add_one")
    by_triton = triton.jit(add_one_in_triton)[(1,)]
    turns = 200
    contestants: dict[str, tuple[Work, Work]] = {
        "hcq, recorded": (lambda: step.exec(kernel, (1,), (64,), x, x), step.clear),
        "hcq, at once": (lambda: queue.launch(kernel, (1,), (64,), x, x), queue.synchronize),
        "CuPy": (lambda: by_cupy((1,), (64,), (array, array)), torch.cuda.synchronize),
        "Triton": (lambda: by_triton(tensor, tensor), torch.cuda.synchronize),
    }
    show("a launch of two buffers", contest(contestants, turns, CALLS), "µs", microseconds)
    assert x.numpy()[0] == array[0].item() == tensor[0].item() == (1 + turns) * CALLS

    del contestants["hcq, recorded"]
    show("the first after a wait", contest(contestants, 10 * turns), "µs", microseconds)


def allocations(gpu: Any) -> None:
    contestants: dict[str, tuple[Work, Work]] = {
        "hcq": (lambda: gpu.alloc(MIB), gpu.check),
        "PyTorch": (lambda: torch.empty(MIB, dtype=torch.uint8, device="cuda"), gpu.check),
    }
    show("allocate and free 1 MiB", contest(contestants, 50, 1000), "µs", microseconds)


def checkpoint(gpu: Any, folder: Path) -> None:
    safetensors, path = importlib.import_module("safetensors.torch"), folder / "large.safetensors"
    weights = [torch.randn(4096, 8192, dtype=torch.bfloat16, device="cuda") for _ in range(64)]
    size = sum(it.nbytes for it in weights)
    safetensors.save_file({f"layer.{index}": it for index, it in enumerate(weights)}, path)
    del weights
    os.environ.update(KEEP_BUFFER, INSTANTTENSOR_BACKEND="MMAP")
    instanttensor = importlib.import_module("instanttensor")
    loaders: dict[str, Callable[[], dict[str, Any]]] = {
        "hcq": lambda: {
            name: torch.from_dlpack(it) for name, it in hcq.load_checkpoint(path, gpu).items()
        },
        "InstantTensor": lambda: by_instanttensor(instanttensor, str(path)),
        "safetensors": lambda: by_safetensors(safetensors, str(path)),
    }
    held: list[object] = []

    def timed(load: Callable[[], object]) -> Work:
        return lambda: held.extend([load(), torch.cuda.synchronize()])

    def free() -> None:
        held.clear()
        gc.collect()
        torch.cuda.empty_cache()
        time.sleep(PAUSE_S)

    try:
        with path.open("rb") as file:
            os.fsync(file.fileno())
        ours, theirs = loaders["hcq"](), loaders["safetensors"]()
        assert ours.keys() == theirs.keys() and all(ours[it].equal(theirs[it]) for it in ours)
        del ours, theirs
        figures = contest({name: (timed(load), free) for name, load in loaders.items()}, 5)
        show("a warm 4 GiB checkpoint", figures, "GB/s", lambda seconds: size / seconds / 1e9)
    finally:
        path.unlink()


def with_tinygrad() -> None:
    # Its NV backend, which it would try first, changes the card's clocks.
    os.environ.update(DEV="CUDA;CUDA+HCQ", PARALLEL="0")
    tinygrad = importlib.import_module("tinygrad")
    importlib.import_module("hcq.tinygrad")
    Tensor, devices = tinygrad.Tensor, {"hcq": "HCQ", "its CUDA backend": "CUDA"}
    data = np.random.default_rng(1).integers(0, 255, 256 * MIB, np.uint8)

    def awaited(device: str, work: Callable[[str], Work]) -> tuple[Work, Work]:
        enqueue, synchronize = work(device), tinygrad.Device[device].synchronize
        return lambda: (enqueue(), synchronize()), synchronize

    def upload(device: str) -> Work:
        assert np.array_equal(Tensor(data, device=device).numpy(), data)
        return lambda: Tensor(data, device=device).realize()

    def copy(device: str) -> Work:
        buffer = Tensor(data, device=device).realize().uop.buffer
        return lambda: buffer.allocator._copyin(buffer._buf, data.data)

    def replay(device: str) -> Work:
        def chain(x: Any) -> Any:
            for _ in range(200):
                x = (x + 1).contiguous()
            return x.realize()

        step, x = tinygrad.TinyJit(chain), Tensor(np.zeros(64, np.float32), device=device).realize()
        assert all(step(x).numpy()[0] == 200 for _ in range(5))
        return lambda: step(x)

    for label, work, turns in [
        ("a tensor of 256 MiB", upload, 15),
        ("its copy alone", copy, 15),
        ("a JIT of 200 kernels", replay, 2000),
    ]:
        figures = contest({name: awaited(it, work) for name, it in devices.items()}, turns)
        show(f"tinygrad: {label}", figures, "ms", lambda seconds: seconds * 1e3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    gpu = hcq.open("cuda:0")
    print(f"| work, on one {torch.cuda.get_device_name()} | figures |\n|---|---|")
    launches(gpu)
    allocations(gpu)
    checkpoint(gpu, folder)
    with_tinygrad()


if __name__ == "__main__":
    main()
