"""Spinwire for asyncio: the calls of `spinwire`, as coroutines.

A worker makes progress whenever its event loop runs. Limit a wait with `asyncio.timeout`; a cancelled
receive loses no message.
"""

import asyncio
import re
from dataclasses import dataclass
from typing import Any, Self

from . import _native
from ._driver import Driver
from ._errors import ConnectionClosedError
from ._native import SubscriberInfo, TopicMessage
from ._types import ALL_BITS, AtomicOperation, Buffer, Mode, Name, Setting, Start

__all__ = ["ActiveMessage", "Envelope", "Listener", "Peer", "Publisher", "Region", "Subscriber", "Worker"]

# `host:port`, where the host is no IP address.
_HOST_NAME = re.compile(r"[^/\[]*[A-Za-z][^/\]]*:\s*\d{1,5}\W*")


class _Wrapper:
    """A native object, whose calls return a result or an operation, and the driver that awaits those."""

    def __init__(self, native: Any, driver: Driver) -> None:
        self._native = native
        self._driver = driver

    def __repr__(self) -> str:
        return repr(self._native).replace("spinwire.", "spinwire.asyncio.", 1)

    def _envelope(self, native: _native.Envelope) -> "Envelope":
        return Envelope(Peer(native.peer, self._driver), native.tag, native.nbytes)

    async def _recv_active(self) -> "ActiveMessage":
        native = await self._driver.finish(self._native.recv_active())
        return ActiveMessage(Peer(native.peer, self._driver), native.id, native.header, native.data)


class Peer(_Wrapper):
    """A connection to one other worker."""

    @property
    def closed(self) -> bool:
        """Whether either side has closed the connection, or it has failed."""
        return bool(self._native.closed)

    @property
    def transport(self) -> str | None:
        """The name of the transport, such as `shm`, while there is one."""
        transport: str | None = self._native.transport
        return transport

    @property
    def private_data(self) -> bytes:
        """What the peer sent along when it connected."""
        return bytes(self._native.private_data)

    async def send(self, data: Buffer, tag: int = 0, *, synchronous: bool = False) -> None:
        """Sends a tagged message. A long one, or a `synchronous` one, waits for its receive."""
        await self._driver.finish(self._native.send(data, tag, synchronous=synchronous))

    async def recv(self, tag: int = 0, *, mask: int = ALL_BITS) -> memoryview:
        """Receives a tagged message of any length, as a new `memoryview`."""
        data: memoryview = await self._driver.finish(self._native.recv(tag, mask=mask))
        return data

    async def recv_into(self, buffer: Buffer, tag: int = 0, *, mask: int = ALL_BITS) -> int:
        """Receives a tagged message into `buffer`, and returns its length in bytes."""
        nbytes: int = await self._driver.finish(self._native.recv_into(buffer, tag, mask=mask))
        return nbytes

    async def send_active(self, data: Buffer, id: int = 0, *, header: Buffer | None = None) -> None:
        """Sends an active message, with a 16-bit id and a header of up to 16 bytes."""
        await self._driver.finish(self._native.send_active(data, id, header=header))

    async def recv_active(self) -> "ActiveMessage":
        """Receives this peer's next active message."""
        return await self._recv_active()

    async def put(self, data: Buffer, key: Buffer, offset: int = 0) -> None:
        """Writes into the peer's region. It takes a `flush` to know that the data is there."""
        await self._driver.finish(self._native.put(data, key, offset))

    async def get_into(self, buffer: Buffer, key: Buffer, offset: int = 0) -> None:
        """Fills `buffer` from the peer's region."""
        await self._driver.finish(self._native.get_into(buffer, key, offset))

    async def atomic(
        self, operation: AtomicOperation, value: int, key: Buffer, offset: int = 0, *, bits: int = 64
    ) -> int:
        """Updates a word of the peer's region, and returns its earlier value."""
        return int(await self._driver.finish(self._native.atomic(operation, value, key, offset, bits=bits)))

    async def compare_swap(self, expected: int, value: int, key: Buffer, offset: int = 0, *, bits: int = 64) -> int:
        """Replaces a word of the peer's region if it equals `expected`, and returns its earlier value."""
        return int(await self._driver.finish(self._native.compare_swap(expected, value, key, offset, bits=bits)))

    def fence(self) -> None:
        """Orders earlier puts, gets and atomics before all later operations."""
        self._native.fence()

    async def flush(self) -> None:
        """Waits until earlier puts are visible, and earlier messages are with the peer."""
        await self._driver.finish(self._native.flush())

    async def close(self, *, timeout: float = 10.0) -> None:
        """Closes the connection, and raises unless the peer can receive everything that was sent."""
        await self._driver.finish(self._native.close(timeout=timeout))

    def abort(self) -> None:
        """Closes the connection by force, which the peer sees as a failure."""
        self._native.abort()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_rest: object) -> None:
        if kind is None:
            await self.close()
        else:
            self.abort()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Peer) and bool(self._native == other._native)

    def __hash__(self) -> int:
        return hash(self._native)


@dataclass(frozen=True, slots=True)
class Envelope:
    """Where a tagged message came from, and what it was."""

    peer: Peer
    tag: int
    nbytes: int


@dataclass(frozen=True, slots=True)
class ActiveMessage:
    """A message that was sent with `send_active`."""

    peer: Peer
    id: int
    header: bytes
    data: memoryview


class _Closing(_Wrapper):
    """Closes without waiting, so both forms of `with` work."""

    def close(self) -> None:
        """Stops listening, or unsubscribes."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        self.close()


class Listener(_Closing):
    """Takes connections under a name."""

    @property
    def name(self) -> str:
        """The name, which has the real port if it was given port 0."""
        return str(self._native.name)

    async def accept(self) -> Peer:
        """Waits for the next connection."""
        return Peer(await self._driver.finish(self._native.accept()), self._driver)


class Region(_Wrapper):
    """A buffer that is registered for peers to reach, until this or its worker is closed."""

    @property
    def key(self) -> bytes:
        """What a peer needs to reach the region: 32 bytes."""
        return bytes(self._native.key)

    async def close(self) -> None:
        """Makes the key stale, and waits until no peer can reach the buffer."""
        await self._driver.finish(self._native.close())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()


class Publisher(_Wrapper):
    """Publishes a topic."""

    @property
    def name(self) -> str:
        """The topic's name, with the real port if any free one was asked for."""
        return str(self._native.name)

    async def publish(self, data: Buffer, tag: int = 0) -> int:
        """Publishes a copy of `data`, and returns its sequence number. It waits for reliable subscribers."""
        return int(await self._driver.finish(self._native.publish(data, tag)))

    def subscribers(self) -> list[SubscriberInfo]:
        """The subscribers, in the order in which they joined."""
        return list(self._native.subscribers())

    def evict(self, id: int) -> bool:
        """Ends the subscription with this id, and says whether it was still there."""
        return bool(self._native.evict(id))

    async def close(self, *, timeout: float = 10.0) -> None:
        """Closes the topic, and waits until the subscribers on other hosts have everything."""
        async with asyncio.timeout(timeout):
            await self._driver.finish(self._native.close())

    def abort(self) -> None:
        """Ends the topic by force, which its subscribers see as a failure."""
        self._native.abort()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_rest: object) -> None:
        if kind is None:
            await self.close()
        else:
            self.abort()


class Subscriber(_Closing):
    """Reads a topic. `async for` gives its messages until it is closed."""

    async def wait_joined(self) -> None:
        """Waits until a publisher has let it in, after which it is sure to hear of later messages."""
        await self._driver.finish(self._native.wait_joined())

    async def recv(self) -> TopicMessage:
        """Waits for the next message."""
        message: TopicMessage = await self._driver.finish(self._native.recv())
        return message

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> TopicMessage:
        try:
            return await self.recv()
        except ConnectionClosedError:
            raise StopAsyncIteration from None


class Worker(_Wrapper):
    """Connects, listens and moves data in the running event loop, which keeps it until it is closed.

    After work it keeps the loop spinning for `spin` seconds. The other keywords are Spinwire's settings.
    """

    def __init__(self, *, spin: float = 0.0001, **settings: Setting) -> None:
        loop = asyncio.get_running_loop()
        native, reactor = _native.Worker._for_event_loop(spin, settings)
        super().__init__(native, Driver(loop, reactor))

    @property
    def address(self) -> str:
        """What a peer needs to connect to this worker. Whoever has it may connect."""
        return str(self._native.address)

    @property
    def closed(self) -> bool:
        """Whether the worker is closed, as a forked child's copy is."""
        return bool(self._native.closed)

    async def connect(self, target: Name, *, timeout: float | None = None, private_data: Buffer | None = None) -> Peer:
        """Connects to a worker's address or a listener's name. With a `timeout` it keeps trying for that long."""
        needs_lookup = isinstance(target, str) and _HOST_NAME.fullmatch(target)
        resolved = await asyncio.to_thread(_native.Target, target) if needs_lookup else target
        started = self._native.connect(resolved, timeout=timeout, private_data=private_data)
        return Peer(await self._driver.finish(started), self._driver)

    def listen(self, name: Name) -> Listener:
        """Takes connections under a local name, a socket path or `host:port`."""
        return Listener(self._native.listen(name), self._driver)

    async def recvfrom(self, tag: int = 0, *, mask: int = ALL_BITS) -> tuple[memoryview, Envelope]:
        """Receives a tagged message from any peer, and returns a new `memoryview` and an `Envelope`."""
        data, envelope = await self._driver.finish(self._native.recvfrom(tag, mask=mask))
        return data, self._envelope(envelope)

    async def recvfrom_into(self, buffer: Buffer, tag: int = 0, *, mask: int = ALL_BITS) -> Envelope:
        """Receives a tagged message from any peer into `buffer`, and returns its `Envelope`."""
        return self._envelope(await self._driver.finish(self._native.recvfrom_into(buffer, tag, mask=mask)))

    async def recv_active(self) -> ActiveMessage:
        """Receives the next active message of any peer."""
        return await self._recv_active()

    def allocate_shared(self, nbytes: int) -> memoryview:
        """Zeroed memory that peers on this host reach directly."""
        memory: memoryview = self._native.allocate_shared(nbytes)
        return memory

    def register(self, buffer: Buffer, access: str = "rw") -> Region:
        """Opens a buffer to peers that have its key: for reading (r), writing (w) and atomics (a)."""
        return Region(self._native.register(buffer, access), self._driver)

    def publisher(
        self,
        name: Name,
        *,
        ring_bytes: int = 1048576,
        max_subscribers: int = 256,
        allow_reliable: bool = True,
        evict_after: float | None = None,
        multicast: str | None = None,
    ) -> Publisher:
        """Opens a topic. Under `host:port` it serves other hosts too."""
        native = self._native.publisher(
            name,
            ring_bytes=ring_bytes,
            max_subscribers=max_subscribers,
            allow_reliable=allow_reliable,
            evict_after=evict_after,
            multicast=multicast,
        )
        return Publisher(native, self._driver)

    def subscriber(
        self,
        name: Name,
        *,
        mode: Mode = "lossy",
        start: Start | None = None,
        tag: int | None = None,
        mask: int = ALL_BITS,
        rejoin: bool = False,
    ) -> Subscriber:
        """Subscribes to a topic, whose publisher may come later."""
        native = self._native.subscriber(name, mode=mode, start=start, tag=tag, mask=mask, rejoin=rejoin)
        return Subscriber(native, self._driver)

    async def close(self, *, timeout: float = 10.0) -> None:
        """Closes every connection, gracefully if that takes no longer than `timeout`, and then the worker."""
        started = self._native.close(timeout=timeout)
        try:
            await self._driver.finish(started)
        finally:
            self.abort()

    def abort(self) -> None:
        """Closes the worker at once, which its peers see as a failure."""
        if not self.closed:
            self._driver.stop()
            self._native.abort()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_rest: object) -> None:
        if kind is None:
            await self.close()
        else:
            self.abort()
