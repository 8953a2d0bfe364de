#!/usr/bin/env python3
"""Measures hcq on cuda:0 beside PyTorch and plain CUDA calls, and prints Markdown tables.

    tools/compare_cuda.py measure target/release/hcq figures.json    # needs PyTorch and nvcc
    tools/compare_cuda.py plot figures.json docs/host-copy.svg       # needs Matplotlib

The contestants take turns for several rounds. A figure is the median of the turns' medians.
"""

import argparse
import importlib
import json
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
COPY_SIZES = [16 * MIB, 64 * MIB, 256 * MIB, GIB]
# The odd ones are where staging is weakest: it has just begun, or still has one thread.
HOST_SIZES = [KIB * size for size in (4, 5, 8, 16, 64, 256, 512, 1024, 1088, 1984, 2048, 4096)]
HOST_SIZES += [16 * MIB, 64 * MIB, 256 * MIB, GIB]
DIRECTIONS = {"h2d": "to the GPU", "d2h": "from the GPU"}
ROUTES = {"pinned": "pinned", "staged": "hcq, pageable", "pageable": "CUDA driver, pageable"}
# As in `hcq bench copy`.
SAMPLES, BYTES_PER_SAMPLE, MAX_REPEATS = 10, GIB, 64
# In each round. On a shared host the link's rate dips by a tenth for a second at a time.
COPY_TURNS = 4

Figures = dict[str, float]
Readings = Iterator[tuple[str, float]]


def output_of(*command: object) -> Any:
    words = [str(word) for word in command]
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE, timeout=600).stdout)


def bench(hcq: Path, name: str, sizes: list[int]) -> list[dict[str, Any]]:
    """The command fails if any row's data is wrong."""
    options = ["--sizes", ",".join(map(str, sizes))] if sizes else []
    return list(output_of(hcq, "bench", name, "--device", "cuda:0", "--json", *options)["results"])


def medians(hcq: Path, name: str, sizes: list[int]) -> Readings:
    for row in bench(hcq, name, sizes):
        yield f"{row['name']} {row.get('bytes', '')}".strip(), row["median"]


def measure_round(hcq: Path, plain: Path) -> Readings:
    yield from output_of(plain, ROOT / "kernels/suite.ptx").items()
    yield from medians(hcq, "latency", [])
    for _ in range(COPY_TURNS):
        yield from medians(hcq, "copy", COPY_SIZES)
        yield from measure_torch()
    yield from medians(hcq, "host-copy", HOST_SIZES)
    # A process of its own, in which nothing has been staged yet.
    first = bench(hcq, "host-copy", [GIB])[0]
    yield "first_call", first["first_call_ns"]
    yield "later_call", first["blocked_ns"]


def measure_torch() -> Readings:
    torch: Any = importlib.import_module("torch")
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for size in COPY_SIZES:
        first = torch.randint(256, (size,), dtype=torch.uint8, device="cuda")
        second, pinned = torch.zeros_like(first), torch.zeros(size, dtype=torch.uint8).pin_memory()
        repeats = min(max(BYTES_PER_SAMPLE // size, 1), MAX_REPEATS)
        copies = [("d2h", pinned, first), ("h2d", second, pinned), ("d2d", second, first)]
        for name, target, source in copies:
            rates = []
            for _ in range(1 + SAMPLES):
                start.record()
                for _ in range(repeats):
                    target.copy_(source, non_blocking=True)
                end.record()
                end.synchronize()
                rates.append(size * repeats / start.elapsed_time(end) / 1e6)
            if not torch.equal(target.cuda(), first):
                raise SystemExit(f"PyTorch's {name} copy of {size} bytes is wrong")
            yield f"torch_{name} {size}", statistics.median(rates[1:])


def measure(hcq: Path, rounds: int) -> Iterator[dict[str, Any]]:
    """Gives the results so far after each round."""
    info = output_of(hcq, "info", "--device", "cuda:0", "--json")["devices"][0]
    torch_version = importlib.import_module("torch").__version__
    readings = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        plain = Path(folder, "plain_cuda")
        source = ROOT / "tools/plain_cuda.cpp"
        subprocess.run(["nvcc", "-O2", str(source), "-lcuda", "-o", str(plain)], check=True)
        for _ in range(rounds):
            for name, value in measure_round(hcq, plain):
                readings[name].append(value)
            yield {
                "setup": f"{info['product']}, {info['driver']}, PyTorch {torch_version}",
                "figures": {name: statistics.median(values) for name, values in readings.items()},
                "rounds": readings,
            }


def size_name(size: int) -> str:
    unit, name = next(
        pair for pair in [(GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")] if size % pair[0] == 0
    )
    return f"{size // unit} {name}"


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print()
    for cells in [header, ["---"] + ["--:"] * (len(header) - 1), *rows]:
        print(f"| {' | '.join(cells)} |")


def versus(ours: float, theirs: float, digits: int) -> list[str]:
    return [f"{ours:.{digits}f}", f"{theirs:.{digits}f}", f"{ours / theirs:.3f}"]


def report(figures: Figures) -> None:
    for direction, title in DIRECTIONS.items():
        rows = []
        for size in HOST_SIZES:
            pinned, staged, pageable = (figures[f"{direction}_{route} {size}"] for route in ROUTES)
            numbers = [staged, pageable, pinned, staged / pageable, staged / pinned]
            rows.append([size_name(size), *(f"{number:.2f}" for number in numbers)])
        print_table([f"GB/s {title}", "hcq", "driver", "pinned", "of driver", "of pinned"], rows)
    first, later = figures["first_call"] / 1e6, figures["later_call"] / 1e6
    print(f"\nThe first write of 1 GiB in a process takes {first:.0f} ms, later ones {later:.0f}.")

    rows = [
        [f"{name}, {size_name(size)}"]
        + versus(figures[f"{name} {size}"], figures[f"torch_{name} {size}"], 1)
        for name in ["h2d", "d2h", "d2d"]
        for size in COPY_SIZES
    ]
    print_table(["GB/s", "hcq", "PyTorch", "ratio"], rows)

    pairs = [
        ("a kernel of 2,000, against a graph", "dispatch_chain", "graph_chain"),
        ("the same, against stream launches", "dispatch_chain", "stream_chain"),
        ("a signal's round trip", "signal_round_trip", "round_trip"),
    ]
    rows = [[title, *versus(figures[ours], figures[theirs], 0)] for title, ours, theirs in pairs]
    print_table(["ns", "hcq", "plain CUDA", "ratio"], rows)


def plot(results: dict[str, Any], path: Path) -> None:
    pyplot: Any = importlib.import_module("matplotlib.pyplot")
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "hcq"})
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.6), sharey=True, layout="constrained")
    for panel, (direction, title) in zip(panels, DIRECTIONS.items(), strict=True):
        for route, label in ROUTES.items():
            rates = {
                size: results["figures"].get(f"{direction}_{route} {size}") for size in HOST_SIZES
            }
            sizes = [size for size in HOST_SIZES if rates[size]]
            panel.semilogx(sizes, [rates[size] for size in sizes], marker=".", label=label)
        ticks = [4 * KIB, 64 * KIB, MIB, 16 * MIB, GIB]
        panel.set_xticks(ticks, map(size_name, ticks))
        panel.minorticks_off()
        panel.set_title(f"Copies {title}")
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("GB/s")
    panels[0].legend(fontsize="small")
    figure.supxlabel(results["setup"], fontsize="small")
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["measure", "plot"])
    parser.add_argument("input", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if options.action == "plot":
        plot(json.loads(options.input.read_text()), options.output)
        return
    for results in measure(options.input.resolve(), max(options.rounds, 1)):
        options.output.write_text(json.dumps(results, indent=1) + "\n")
    print(results["setup"])
    report(results["figures"])


if __name__ == "__main__":
    main()
