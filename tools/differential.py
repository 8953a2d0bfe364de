#!/usr/bin/env python3
"""Checks that random OpenCL C programs give the same results on a GPU as on the host.

Each program is built for the host at -O0 with UBSan and at -O2, and for the chip in wave32 and
wave64 at levels that its seed picks. A program that fails is kept, with its inputs and results.

    tools/differential.py --hcq target/release/hcq --count 1000 --chip gfx1201
"""

import argparse
import os
import shlex
import shutil
import struct
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import random_program
from random_program import GROUP_SIZE, GROUPS, OUTPUT_BYTES, OUTPUTS

BATCH = 25  # Programs in one compiler run.
DEADLINE_S = 600
LEVELS = ["-O0", "-O1", "-O2", "-O3", "-Os"]
COMMON_FLAGS = ["-w", "-ffp-contract=off", "-fno-math-errno"]
UBSAN_FLAGS = ["-fsanitize=undefined", "-fsanitize-trap=undefined"]
HOST_BUILDS = {"host-O0-ubsan": ["-O0", *UBSAN_FLAGS], "host-O2": ["-O2"]}
GPU_FLAGS = [
    *("-cl-std=CL2.0", "-cl-fp32-correctly-rounded-divide-sqrt"),
    *("-target", "amdgcn-amd-amdhsa", "-nogpulib", "-cl-no-stdinc"),
    "-Wl,--no-undefined",
]


class CommandFailed(Exception):
    pass


@dataclass(frozen=True)
class Options:
    hcq: str | None
    device: str
    chip: str
    clang: str
    all_levels: bool
    keep: Path


def run(command: list[str], stdin: bytes = b"") -> bytes:
    try:
        done = subprocess.run(
            command, input=stdin, capture_output=True, timeout=DEADLINE_S, check=False
        )
    except subprocess.TimeoutExpired:
        raise CommandFailed(f"{shlex.join(command)} ran for over {DEADLINE_S} s") from None
    if done.returncode != 0:
        said = done.stderr.decode(errors="replace").strip()[:2000]
        raise CommandFailed(f"{shlex.join(command)} ended with status {done.returncode}: {said}")
    return done.stdout


def gpu_builds(seed: int, all_levels: bool) -> list[tuple[int, str]]:
    """Wave sizes and levels. They depend on the seed alone, so one seed repeats a failure."""
    if all_levels:
        return [(wave, level) for wave in (32, 64) for level in LEVELS]
    return [(32, LEVELS[seed % len(LEVELS)]), (64, LEVELS[(seed + 2) % len(LEVELS)])]


def batches(seeds: range) -> list[list[int]]:
    alike = defaultdict(list)
    for seed in seeds:
        alike[seed % len(LEVELS)].append(seed)
    return [same[at : at + BATCH] for same in alike.values() for at in range(0, len(same), BATCH)]


def whole_source(seeds: list[int]) -> str:
    programs = [random_program.source(seed) for seed in seeds]
    return "\n".join([random_program.PRELUDE, *programs, random_program.host_main(seeds)])


def difference(expected: bytes, got: bytes) -> str:
    if len(got) != len(expected):
        return f"{len(got)} bytes of output, not {len(expected)}"
    pairs = zip(struct.iter_unpack("<Q", expected), struct.iter_unpack("<Q", got), strict=True)
    wrong = [(at, want, have) for at, ((want,), (have,)) in enumerate(pairs) if want != have]
    at, want, have = wrong[0]
    item, slot = divmod(at, OUTPUTS)
    return f"{len(wrong)} words differ; item {item}, output {slot} is {have:#x}, not {want:#x}"


class Batch:
    """Programs that are compiled together, in a folder of their own."""

    def __init__(self, seeds: list[int], options: Options, folder: Path) -> None:
        self.seeds, self.options, self.folder = seeds, options, folder
        self.source = folder / "programs.cl"
        self.inputs = {seed: random_program.inputs(seed) for seed in seeds}
        self.expected: dict[int, bytes] = {}
        self.failures: list[tuple[int, str]] = []

    def check(self) -> None:
        self.source.write_text(whole_source(self.seeds))
        builds = dict(HOST_BUILDS)
        if self.options.all_levels:
            builds |= {f"host{level}": [level] for level in LEVELS}
        for name, flags in builds.items():
            self.check_host(name, flags)
        for wave, level in gpu_builds(self.seeds[0], self.options.all_levels):
            self.check_gpu(wave, level)

    def compile(self, name: str, flags: list[str]) -> Path:
        built = self.folder / name
        run([self.options.clang, *COMMON_FLAGS, *flags, str(self.source), "-o", str(built)])
        return built

    def check_host(self, name: str, flags: list[str]) -> None:
        program = self.compile(name, ["-x", "c", "-std=c2x", *flags, "-Wl,--no-as-needed", "-lm"])
        results = run([str(program)], b"".join(self.inputs.values()))
        for index, seed in enumerate(self.seeds):
            got = results[index * OUTPUT_BYTES : (index + 1) * OUTPUT_BYTES]
            self.expected.setdefault(seed, got)
            self.compare(seed, program, got)

    def check_gpu(self, wave: int, level: str) -> None:
        flags = [*GPU_FLAGS, f"-mcpu={self.options.chip}", level]
        flags += ["-mwavefrontsize64"] if wave == 64 else []
        built = self.compile(f"wave{wave}{level}.hsaco", flags)
        if self.options.hcq is None:
            return
        given, result = self.folder / "in.bin", self.folder / "out.bin"
        for seed in self.seeds:
            given.write_bytes(self.inputs[seed])
            result.write_bytes(b"")
            command = [self.options.hcq, "run", str(built), f"program_{seed}"]
            command += ["--device", self.options.device]
            command += ["--groups", f"{GROUPS},1,1", "--local", f"{GROUP_SIZE},1,1"]
            command += ["--arg", f"in:{given}", "--arg", f"out:{OUTPUT_BYTES}:{result}"]
            try:
                run(command)
            except CommandFailed as failure:
                self.fail(seed, built, b"", str(failure))
            else:
                self.compare(seed, built, result.read_bytes())

    def compare(self, seed: int, built: Path, got: bytes) -> None:
        if got != self.expected[seed]:
            self.fail(seed, built, got, difference(self.expected[seed], got))

    def fail(self, seed: int, built: Path, got: bytes, reason: str) -> None:
        kept = keep_program(seed, self.options)
        shutil.copy(built, kept)
        (kept / "expected.bin").write_bytes(self.expected[seed])
        (kept / f"{built.stem}.bin").write_bytes(got)
        self.failures.append((seed, f"{built.stem}: {reason}"))


def keep_program(seed: int, options: Options) -> Path:
    kept = options.keep / str(seed)
    kept.mkdir(parents=True, exist_ok=True)
    (kept / "program.cl").write_text(whole_source([seed]))
    (kept / "in.bin").write_bytes(random_program.inputs(seed))
    return kept


def check(seeds: list[int], options: Options) -> list[tuple[int, str]]:
    """The seeds that fail, each with a reason."""
    with tempfile.TemporaryDirectory(prefix="hcq-differential-") as folder:
        batch = Batch(seeds, options, Path(folder))
        try:
            batch.check()
        except CommandFailed as failure:
            if len(seeds) == 1:
                keep_program(seeds[0], options)
                return [*batch.failures, (seeds[0], str(failure))]
            # A compiler or a host build failed for the whole batch: find which program did it.
            alone = [found for seed in seeds for found in check([seed], options)]
            return alone or [(seed, f"fails only in its batch: {failure}") for seed in seeds]
        return batch.failures


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("--hcq", help="the hcq binary")
    mode.add_argument("--no-gpu", action="store_true", help="build for the GPU but do not run")
    parser.add_argument("--count", type=int, default=100, help="programs (default 100)")
    parser.add_argument("--seed", type=int, default=0, help="the first program's seed (default 0)")
    parser.add_argument("--device", default="sim:0", help="default sim:0")
    parser.add_argument("--chip", default="gfx1100", help="the device's chip (default gfx1100)")
    parser.add_argument("--clang", default="clang-19", help="default clang-19")
    parser.add_argument("--all-levels", action="store_true", help=f"build at {' '.join(LEVELS)}")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="batches at once")
    parser.add_argument("--keep", default="target/differential", help="the folder for failures")
    arguments = parser.parse_args()
    if arguments.count < 1 or arguments.jobs < 1 or arguments.seed < 0:
        parser.error("--count and --jobs must be positive, and --seed not negative")
    for program in (arguments.clang, arguments.hcq):
        if program is not None and shutil.which(program) is None:
            parser.error(f"cannot find the program {program}")
    return arguments


def main() -> int:
    given = parse_arguments()
    options = Options(
        given.hcq, given.device, given.chip, given.clang, given.all_levels, Path(given.keep)
    )
    # A virtual GPU becomes that chip, and keeps its other settings.
    os.environ["HCQ_SIM"] = f"{os.environ.get('HCQ_SIM', '')},chip={given.chip}".lstrip(",")
    work = batches(range(given.seed, given.seed + given.count))
    failed = set()
    with ThreadPoolExecutor(given.jobs) as pool:
        for failures in pool.map(lambda seeds: check(seeds, options), work):
            for seed, reason in failures:
                print(f"seed {seed}: {reason}", flush=True)
                failed.add(seed)
    gpu = f"{options.device} ({options.chip})"
    where = f"on {gpu} and the host" if options.hcq else "between host builds (no GPU run)"
    print(f"{given.count - len(failed)} of {given.count} programs agree {where}")
    if failed:
        print(f"Failures are in {options.keep}; repeat one with --seed {min(failed)} --count 1")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
