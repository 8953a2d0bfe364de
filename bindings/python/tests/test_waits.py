import asyncio
import math
import os
import signal
import threading

import hcq
import numpy as np
import pytest


def later(call, *arguments):
    threading.Timer(0.05, call, arguments).start()


@pytest.fixture
def gate(gpu):
    return gpu.signal()


@pytest.fixture
def parked(gpu, queue, gate):
    """The ticket of a submission that waits for the gate."""
    yield queue.submit(gpu.compute_list(), waits=[gate.at(1)])
    gate.set(1)


@pytest.fixture(params=["ticket", "signal", "queue", "any", "all", "read"])
def wait(request, gpu, queue, gate, parked):
    return {
        "ticket": parked.wait,
        "signal": lambda timeout: gate.wait(1, timeout),
        "queue": queue.synchronize,
        "any": lambda timeout: hcq.wait_any([gpu.signal().at(1), parked], timeout),
        "all": lambda timeout: hcq.wait_all([gate.at(0), parked], timeout),
        "read": queue.read(gpu.alloc(4)).numpy,
    }[request.param]


def test_a_wait_lets_another_thread_run(wait, gate):
    later(gate.set, 1)
    wait(60)
    assert gate.value == 1


def test_ctrl_c_ends_a_wait_that_has_no_other_end(wait):
    later(os.kill, os.getpid(), signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        wait(math.inf)


def test_a_timeout_tells_its_whole_length_and_the_busy_queue(wait):
    with pytest.raises(hcq.TimeoutError, match="timed out after 250ms.*compute queue") as caught:
        wait(0.25)
    assert isinstance(caught.value, TimeoutError)
    for nonsense in -1, math.nan:
        with pytest.raises(hcq.InvalidError, match="a timeout cannot be"):
            wait(nonsense)


def test_a_ticket_is_awaited_while_other_tasks_run(gate, parked):
    async def main():
        with pytest.raises(hcq.TimeoutError):
            await parked.reached(0.01)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(parked, 0.01)
        asyncio.get_running_loop().call_later(0.05, gate.set, 1)
        await parked

    asyncio.run(main())
    assert parked.is_reached()


def test_deleting_a_queue_lets_another_thread_release_its_work(gpu, gate):
    queue, done = gpu.compute_queue(timeout=60), gpu.signal()
    queue.submit(gpu.compute_list(), waits=[gate.at(1)], signals=[done.at(1)])
    later(gate.set, 1)
    del queue
    assert done.value == 1


def test_threads_share_a_queue_and_a_list(gpu, suite, queue):
    x, step = gpu.upload(np.zeros(1, np.float32)), gpu.compute_list()
    launch = step.exec(suite.kernel("add_one"), 1, 1, x, x)

    def work():
        for _ in range(100):
            step.patch_arg(launch, 0, x)
            queue.submit(step)

    threads = [threading.Thread(target=work) for _ in range(4)]
    for act in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            act(thread)
    assert queue.read(x).numpy() == 400
