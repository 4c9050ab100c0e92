"""Measures an 8-byte ping-pong under asyncio between CPUs 0 and 1: on Spinwire, and on pyzmq over ipc://."""

import asyncio
import contextlib
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable

import zmq.asyncio

import spinwire.asyncio

ROUND_TRIPS = 3000
REPEATS = 5
MESSAGE = bytes(8)

Steps = tuple[Callable[[], Awaitable[object]], Callable[[], Awaitable[object]]]
Opener = Callable[[str, bool], contextlib.AbstractAsyncContextManager[Steps]]


@contextlib.asynccontextmanager
async def on_spinwire(path: str, is_first: bool) -> AsyncIterator[Steps]:
    async with spinwire.asyncio.Worker() as worker:
        peer = await (worker.listen(path).accept() if is_first else worker.connect(path, timeout=60))
        yield (lambda: peer.send(MESSAGE)), peer.recv


@contextlib.asynccontextmanager
async def on_pyzmq(path: str, is_first: bool) -> AsyncIterator[Steps]:
    context = zmq.asyncio.Context()
    with context.socket(zmq.PAIR) as socket:
        (socket.bind if is_first else socket.connect)(f"ipc://{path}")
        yield (lambda: socket.send(MESSAGE)), socket.recv
    context.term()


def run_side(opener: Opener, path: str, is_first: bool) -> float:
    async def bounce() -> float:
        async with opener(path, is_first) as steps:
            first, second = steps if is_first else reversed(steps)
            for count in ROUND_TRIPS // 10, ROUND_TRIPS:
                start = time.perf_counter()
                for _ in range(count):
                    await first()
                    await second()
            return (time.perf_counter() - start) / ROUND_TRIPS / 2 * 1e6

    os.sched_setaffinity(0, {int(is_first)})
    return asyncio.run(bounce())


def one_way_us(opener: Opener) -> float:
    with tempfile.TemporaryDirectory() as folder:
        other = multiprocessing.Process(target=run_side, args=[opener, f"{folder}/socket", False])
        other.start()
        time_us = run_side(opener, f"{folder}/socket", True)
        other.join()
        return time_us


if __name__ == "__main__":
    runs = [(one_way_us(on_spinwire), one_way_us(on_pyzmq)) for _ in range(REPEATS)]
    ours, theirs = map(statistics.median, zip(*runs, strict=True))
    print(f"Spinwire {ours:.1f} us, pyzmq {theirs:.1f} us, ratio {statistics.median(a / b for a, b in runs):.3f}")
