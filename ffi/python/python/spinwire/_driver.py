"""Runs a native worker in an asyncio event loop."""

import asyncio
from typing import Any

from ._native import Operation, Reactor


class Driver:
    """Takes the worker's turns: one in each round of the loop while it spins, and else when it is woken."""

    def __init__(self, loop: asyncio.AbstractEventLoop, reactor: Reactor) -> None:
        self._loop = loop
        self._reactor = reactor
        self._waiters: dict[int, asyncio.Future[None]] = {}
        self._next_turn: asyncio.Handle | None = loop.call_soon(self._turn)
        for descriptor in reactor.descriptors():
            loop.add_reader(descriptor, self._on_readable)

    def _on_readable(self) -> None:
        if self._next_turn is None:
            self._turn()

    def _turn(self) -> None:
        is_turn_due, woken = self._reactor.turn()
        for number in woken:
            self._wake(number)
        self._next_turn = self._loop.call_soon(self._turn) if is_turn_due else None

    def _wake(self, number: int) -> None:
        waiter = self._waiters.get(number)
        if waiter is not None and not waiter.done():
            waiter.set_result(None)

    async def finish(self, started: Any) -> Any:
        """Takes what a native call returned, which is its result or an operation, and returns the result."""
        if type(started) is not Operation:
            return started
        number = started.number
        try:
            if asyncio.get_running_loop() is not self._loop:
                raise RuntimeError("the worker belongs to another event loop")
            while True:
                waiter = self._waiters[number] = self._loop.create_future()
                await waiter
                if (result := started.poll()) is not started:
                    return result
        finally:
            self._waiters.pop(number, None)
            started.cancel()

    def stop(self) -> None:
        """Leaves the loop. The worker must end before that runs again, so that each wait gets its exception."""
        if self._loop.is_closed():
            return
        for descriptor in self._reactor.descriptors():
            self._loop.remove_reader(descriptor)
        for number in self._waiters:
            self._wake(number)
