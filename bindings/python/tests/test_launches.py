import ctypes
import struct

import hcq
import numpy as np
import pytest


def words(gpu, *values):
    return gpu.upload(np.array(values, np.uint32))


def test_a_list_is_patched_between_submissions(gpu, suite, queue):
    x, y = words(gpu, 1, 2, 3, 4), words(gpu, 0, 0, 0, 0)
    step = gpu.compute_list()
    launch = step.exec(suite.kernel("multiply_add"), 1, 2, x, x, np.uint32(2), np.uint32(0))
    queue.submit(step)
    step.patch_arg(launch, 3, np.uint32(1))
    step.patch_grid(launch, (2,), [2, 1])
    queue.submit(step)
    step.patch_args(launch, y, x, ctypes.c_uint32(10), struct.pack("I", 7))
    queue.submit(step).wait()
    assert (x.numpy().tolist(), y.numpy().tolist()) == ([5, 9, 7, 9], [57, 97, 77, 97])


@pytest.mark.parametrize("kind", ["compute", "copy"])
def test_every_other_command_runs_and_is_patched(gpu, kind):
    commands, queue = getattr(gpu, f"{kind}_list")(), getattr(gpu, f"{kind}_queue")()
    a, b, c = (words(gpu, 0, 0) for _ in range(3))
    gate, done, first, second = gpu.signal(1), gpu.timeline(), gpu.timestamp(), gpu.timestamp()
    wait, fill, copy = commands.wait(gate, 1), commands.fill(a, 5), commands.copy(b, a)
    time, signal = commands.timestamp(first), commands.signal(done, 1)
    queue.submit(commands).wait()
    commands.patch_wait(wait, gate, 2)
    commands.patch_fill(fill, a[1:], 6)
    commands.patch_copy(copy, c, a)
    commands.patch_timestamp(time, second)
    commands.patch_signal(signal, done, 9)
    ticket = queue.submit(commands)
    assert not ticket.is_reached() and not queue.is_idle()
    gate.set(2)
    queue.synchronize()
    assert (b.numpy().tolist(), c.numpy().tolist(), done.value) == ([5, 5], [5, 6], 9)
    assert second.nanoseconds > first.nanoseconds and len(commands) == 5


def test_launches_writes_and_reads_keep_the_queues_order(gpu, suite, queue):
    x, add_one = gpu.alloc(64, np.float32), suite.kernel("add_one")
    gate, hold = gpu.signal(), gpu.compute_list()
    update = hold.update(x, np.float32(0))
    hold.patch_update(update, x, np.float32(1))
    queue.submit(hold, waits=[gate.at(1)])
    reads = []
    for start in range(3):
        queue.write(x, np.full(64, 100 * start, np.float32))
        for _ in range(50):
            queue.launch(add_one, 1, 64, x, x)
        reads.append(queue.read(x))
    gate.set(1)
    assert [set(read.numpy()) for read in reads] == [{50}, {150}, {250}]


def test_a_python_number_takes_the_type_that_the_kernel_declares(amd, suite, queue):
    x = words(amd, 3)
    queue.launch(suite.kernel("multiply_add"), 1, 1, x.address, x, True, 2**32 - 1)
    assert queue.read(x).numpy().tolist() == [2]


@pytest.mark.parametrize(
    "value, reason",
    [
        (2**32, "4294967296 does not fit"),
        (-1, "-1 does not fit"),
        (2**200, "does not fit"),
        (2.0, "2.0 does not fit"),
        (np.float32(2), "would misread a float32"),
        (np.uint64(2), "takes 4 bytes, not 8"),
        (None, "null pointer"),
        ("2", "not a buffer, a number or bytes"),
        (np.ones(1, np.uint32), "this is an array"),
    ],
)
def test_a_value_is_never_cut_or_misread(amd, suite, value, reason):
    x, step = words(amd, 3), amd.compute_list()
    with pytest.raises(hcq.InvalidError, match=f"argument 3 of multiply_add .*{reason}"):
        step.exec(suite.kernel("multiply_add"), 1, 1, x, x, value, 0)
    assert len(step) == 0


def test_a_float_is_rounded_but_not_to_zero_or_infinity(amd, root, queue):
    if not amd.info.target.startswith("gfx11"):
        pytest.skip("the kernel is built for gfx1100")
    store = amd.load((root / "tests/data/launches/numbers.hsaco").read_bytes()).kernel("store")
    out = amd.alloc(4, np.float64)
    queue.launch(store, 1, 1, out, 0.1, 3, -(2**63), -128)
    assert queue.read(out).numpy().tolist() == [np.float32(0.1), 3, -(2**63), -128]
    for misfit in 1e39, 1e-50, 2**24 + 1:
        with pytest.raises(hcq.InvalidError, match="argument 2 .* does not fit"):
            queue.launch(store, 1, 1, out, misfit, 0, 0, 0)


def test_a_python_number_is_refused_where_the_type_is_not_known(gpu, load, queue):
    scale, x = load("examples").kernel("scale"), gpu.upload(np.ones(2, np.float32))
    with pytest.raises(hcq.InvalidError, match=r"argument 2 of scale .*np.float32\(3\)"):
        queue.launch(scale, 1, 2, x, 3, np.uint32(2))
    queue.launch(scale, 1, 2, x, np.float32(3), np.uint32(2))
    assert queue.read(x).numpy().tolist() == [3, 3]


def test_misuses_of_lists_are_named(gpu, suite, queue):
    x, step, kernel = words(gpu, 0), gpu.compute_list(), suite.kernel("add_one")
    fill, launch = step.fill(x, 0), step.exec(kernel, 1, 1, x, x)
    for misuse, reason in [
        (lambda: step.exec(kernel, 1, 1, x, x, 1), "takes 2 arguments, not 3"),
        (lambda: step.exec(kernel, (1, 1, 1, 1), 1, x, x), "one to three whole numbers"),
        (lambda: step.exec(kernel, 2**32, 1, x, x), "one to three whole numbers"),
        (lambda: step.patch_arg(fill, 0, x), "a slot that `exec` gave"),
        (lambda: gpu.compute_list().patch_arg(launch, 0, x), "another list"),
        (lambda: gpu.copy_list().exec(kernel, 1, 1, x, x), "only a compute list"),
        (lambda: queue.submit(gpu.copy_list()), "a copy list a copy queue"),
    ]:
        with pytest.raises(hcq.InvalidError, match=reason):
            misuse()
    assert len(step) == 2


def test_a_triton_kernel_runs_with_neither_rocm_nor_pytorch(gpu, root, run_python):
    pytest.importorskip("triton")
    example = root / "bindings/python/examples/triton_softmax.py"
    assert "matches NumPy" in run_python(example, gpu.info.name)
