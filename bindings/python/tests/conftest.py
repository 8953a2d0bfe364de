"""The tests run on sim:0, or on the device that HCQ_TEST_DEVICE names."""

import os
import subprocess
import sys
from pathlib import Path

import hcq
import pytest

ROOT = Path(__file__).resolve().parents[3]


@pytest.fixture
def gpu():
    gpu = hcq.open(os.environ.get("HCQ_TEST_DEVICE", "sim:0"))
    yield gpu
    assert gpu.reports() == []


@pytest.fixture
def amd(gpu):
    if gpu.info.vendor != "amd":
        pytest.skip("needs an AMD GPU")
    return gpu


@pytest.fixture
def cuda(gpu):
    if gpu.info.vendor != "nvidia":
        pytest.skip("needs an NVIDIA GPU")
    return gpu


@pytest.fixture
def torch(cuda):
    return pytest.importorskip("torch")


@pytest.fixture
def queue(gpu):
    return gpu.compute_queue()


@pytest.fixture
def root():
    return ROOT


@pytest.fixture
def load(gpu):
    """Loads one of the programs in kernels/, as built for the device."""
    endings = {"gfx11": "hsaco", "gfx12": "gfx12.hsaco"}
    ending = endings.get(gpu.info.target[:5], "ptx")
    return lambda name: gpu.load((ROOT / f"kernels/{name}.{ending}").read_bytes())


@pytest.fixture
def suite(load):
    return load("suite")


@pytest.fixture
def run_python():
    """Runs Python in a new process, which must succeed, and gives what it printed."""

    def run(*arguments, **settings):
        command, env = [sys.executable, *arguments], os.environ | settings
        return subprocess.check_output(command, env=env, text=True, timeout=600)

    return run
