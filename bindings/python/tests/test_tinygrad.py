"""What is particular to this backend. tools/clients/tinygrad_checks.py has tinygrad's everyday work."""

import numpy as np
import pytest

pytest.importorskip("tinygrad")

import hcq.tinygrad  # noqa: F401 (it adds the device)
from tinygrad import Context, Device, Tensor, TinyJit, Variable
from tinygrad.engine.realize import graph_cache
from tinygrad.uop.ops import Ops


@pytest.fixture(autouse=True)
def backend(gpu):
    with Context(DEV=f"{gpu.info.name.partition(':')[0].upper()}+HCQ"):
        yield Device["HCQ"]
        Device["HCQ"].synchronize()


def graphed(jit):
    """The kinds of call that a JIT replays as graphs."""
    graphs = [graph_cache[it.src[0]] for it in jit.captured.linear.src if it.src[0] in graph_cache]
    return [ast.op for graph in graphs for _, ast, _, _ in graph.calls]


def test_the_client_checks_pass(gpu, root, run_python):
    family = gpu.info.name.partition(":")[0].upper()
    output = run_python(root / "tools/clients/tinygrad_checks.py", DEV=f"{family}+HCQ")
    assert "pass  training" in output


def test_an_upload_neither_waits_for_the_gpu_nor_overtakes_it(gpu, backend):
    def double(value):
        return (Tensor(np.full(300, value, np.float32)) * 2).realize()

    double(0).numpy()
    gate = gpu.signal()
    backend.queue.submit(backend.nothing, waits=[gate.at(1)])
    results = [double(value) for value in range(8)]
    assert not backend.queue.is_idle()
    gate.set(1)
    assert [set(result.numpy()) for result in results] == [{2 * value} for value in range(8)]


def test_a_graph_is_patched_with_inputs_variables_and_sizes():
    @TinyJit
    def step(x):
        left, right = (x + 1).contiguous(), (x * 2).contiguous()
        return (left * right).sum(1).realize()

    for length in 3, 9, 1, 16, 5:
        data = np.random.default_rng(length).random((4, 16), np.float32)
        x = Tensor(data).realize()[:, : Variable("length", 1, 16).bind(length)]
        expected = ((data + 1) * data * 2)[:, :length].sum(1)
        np.testing.assert_allclose(step(x).numpy(), expected, rtol=1e-5)
    assert graphed(step) == [Ops.PROGRAM] * 3


def test_a_graph_copies_between_devices(backend):
    if backend.count() < 2:
        pytest.skip("needs two GPUs")
    step = TinyJit(lambda x: ((x.to("HCQ:1") + 1).to("HCQ") * x).realize())
    for value in range(5):
        assert set(step(Tensor(np.full(100, value, np.int32)).realize()).numpy()) == {
            value**2 + value
        }
    assert graphed(step).count(Ops.COPY) == 2


def test_kernels_are_timed(capsys):
    with Context(DEBUG=2):
        (Tensor.ones(64).contiguous() + 1).realize()
    assert "GFLOPS" in capsys.readouterr().out
