"""The one worker of each event loop, and its connections."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator

from ..asyncio import Listener, Peer, Worker
from .connection import Channel, Connection, spawn

_hubs: dict[asyncio.AbstractEventLoop, "Hub"] = {}


class Hub:
    """Lives for as long as it has a listener, a connection, or a call that connects."""

    def __init__(self) -> None:
        # Dask's other threads need the CPU and the GIL, so the loop never spins.
        self._worker = Worker(spin=0, peers=4096, listeners=1024, grows=True)
        self._users = 0
        self._outgoing: dict[Peer, Connection] = {}

    @classmethod
    def of_running_loop(cls) -> "Hub":
        for loop, hub in list(_hubs.items()):
            if loop.is_closed():
                _hubs.pop(loop, None)
                hub._worker.abort()
        loop = asyncio.get_running_loop()
        if loop not in _hubs or _hubs[loop]._worker.closed:
            _hubs[loop] = cls()
        return _hubs[loop]

    def _hold(self) -> None:
        self._users += 1

    def _let_go(self, *_: object) -> None:
        self._users -= 1
        if self._users == 0:
            self._worker.abort()

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        self._hold()
        try:
            yield
        finally:
            self._let_go()

    def _serve(self, peer: Peer, accept: Callable[[Channel, str], bool] | None) -> Connection:
        connection = Connection(peer, accept)
        self._hold()
        connection.reader.add_done_callback(self._let_go)
        return connection

    async def open_channel(self, name: str, own_address: str) -> Channel:
        with self._held():
            # Connecting to a name again gives the same peer, until that is being closed.
            peer = await self._worker.connect(name)
            while (connection := self._outgoing.get(peer)) and not connection.is_open:
                await asyncio.wait([connection.reader])
                peer = await self._worker.connect(name)
            if connection is None:
                connection = self._outgoing[peer] = self._serve(peer, None)
                connection.reader.add_done_callback(lambda _: self._outgoing.pop(peer))
            return await connection.open_channel(own_address)

    def listen(self, name: str, accept: Callable[[Channel, str], bool]) -> Listener:
        with self._held():
            listener = self._worker.listen(name)
            self._hold()
            spawn(self._accept_all(listener, accept)).add_done_callback(self._let_go)
            return listener

    async def _accept_all(self, listener: Listener, accept: Callable[[Channel, str], bool]) -> None:
        # A closed listener raises `ValueError`.
        with listener, contextlib.suppress(ValueError):
            while True:
                self._serve(await listener.accept(), accept)
