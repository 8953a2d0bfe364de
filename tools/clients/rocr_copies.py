"""Has ROCr's copy engines take data from the host to a GPU, on to a second GPU, and back."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_int, c_int64, c_size_t, c_uint64, c_void_p

import numpy as np
from library import Library

POOL_SEGMENT, POOL_FLAGS, GLOBAL, COARSE_GRAINED = 0, 1, 0, 4
TIMEOUT_TICKS = 60 * 10**9
# The last is longer than one packet on gfx942.
SIZES = [1, 4099, 9_000_000]
hsa = Library("libhsa-runtime64.so.1")


def listed_by(iterate: Callable[..., None], *arguments: object) -> list[c_uint64]:
    handles = []

    def visit(handle: int, _: object) -> int:
        handles.append(c_uint64(handle))
        return 0

    iterate(*arguments, ctypes.CFUNCTYPE(c_int, c_uint64, c_void_p)(visit), None)
    return handles


def pool_info(pool: c_uint64, attribute: int) -> int:
    value = c_int()
    hsa.hsa_amd_memory_pool_get_info(pool, attribute, byref(value))
    return value.value


def allocate(owner: c_uint64, users: list[c_uint64]) -> c_void_p:
    pool = next(
        pool
        for pool in listed_by(hsa.hsa_amd_agent_iterate_memory_pools, owner)
        if pool_info(pool, POOL_SEGMENT) == GLOBAL and pool_info(pool, POOL_FLAGS) & COARSE_GRAINED
    )
    memory = c_void_p()
    hsa.hsa_amd_memory_pool_allocate(pool, c_size_t(max(SIZES)), 0, byref(memory))
    hsa.hsa_amd_agents_allow_access(len(users), (c_uint64 * len(users))(*users), None, memory)
    return memory


def copy_along(places: list[tuple[c_void_p, c_uint64]], size: int) -> None:
    """All the copies are queued before the first may start, so each waits on its engine."""
    signals = [c_uint64() for _ in places]
    for signal in signals:
        hsa.hsa_signal_create(c_int64(1), 0, None, byref(signal))
    for source, to, before, done in zip(places, places[1:], signals, signals[1:]):
        hsa.hsa_amd_memory_async_copy(*to, *source, c_size_t(size), 1, byref(before), done)
    hsa.library.hsa_signal_store_screlease(signals[0], c_int64(0))
    # Waiting for it to equal 0 gives its last value, which is 0 as a status is.
    hsa.hsa_signal_wait_scacquire(signals[-1], 0, c_int64(0), c_uint64(TIMEOUT_TICKS), 0)


def main() -> None:
    hsa.hsa_init()
    hsa.hsa_amd_profiling_async_copy_enable(True)
    cpu, *gpus = listed_by(hsa.hsa_iterate_agents)
    places = [(allocate(owner, gpus[:2]), owner) for owner in [cpu, *gpus[:2], cpu]]
    for size in SIZES:
        data = np.random.default_rng(size).bytes(size)
        ctypes.memmove(places[0][0], data, size)
        copy_along(places, size)
        assert ctypes.string_at(places[-1][0], size) == data
        print(f"pass  {size} bytes", flush=True)


if __name__ == "__main__":
    main()
