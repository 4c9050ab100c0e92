"""Dask's interfaces, over channels. Addresses are `host:port`, as for `tcp://`."""

import asyncio
import contextlib
import logging
import weakref
from collections.abc import Awaitable, Callable
from typing import Any

import dask
from dask.utils import parse_bytes
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.core import BaseListener, Comm, CommClosedError, Connector
from distributed.comm.tcp import BaseTCPBackend
from distributed.comm.utils import ensure_concrete_host, from_frames, to_frames
from distributed.utils import ensure_memoryview, get_ip

from ..asyncio import Listener
from .connection import Channel, spawn
from .hub import Hub

PREFIX = "spinwire://"

logger = logging.getLogger("distributed.comm.spinwire")


def _refuse_encryption(address: str, connection_args: dict[str, Any]) -> None:
    if connection_args.get("require_encryption"):
        raise RuntimeError(f"Dask's configuration requires encryption, which {PREFIX}{address} does not have")


def _close_soon(loop: asyncio.AbstractEventLoop, channel: Channel) -> None:
    """Any thread may call this, even once the loop is closed."""
    with contextlib.suppress(RuntimeError):
        loop.call_soon_threadsafe(channel.connection.close_channel, channel)


class SpinwireComm(Comm):
    def __init__(self, channel: Channel, local_address: str, peer_address: str, deserialize: bool) -> None:
        super().__init__(deserialize=deserialize)
        self._channel = channel
        # Dask reads these two by name.
        self._local_addr = local_address
        self._peer_addr = peer_address
        self._is_closed = False
        self._shard_bytes = parse_bytes(dask.config.get("distributed.comm.shard"))
        self._finalizer = weakref.finalize(self, _close_soon, asyncio.get_running_loop(), channel)

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    @property
    def extra_info(self) -> dict[str, Any]:
        return {"transport": self._channel.connection.peer.transport}

    async def read(self, deserializers: Any = None) -> Any:
        frames = await self._abort_on_failure(self._channel.read)
        try:
            return await from_frames(
                frames, deserialize=self.deserialize, deserializers=deserializers, allow_offload=self.allow_offload
            )
        except EOFError as error:
            self.abort()
            raise CommClosedError(f"in {self!r}: a message was truncated") from error

    async def write(self, msg: Any, serializers: Any = None, on_error: str | None = "message") -> int:
        if self.closed():
            raise CommClosedError(f"in {self!r}: the comm is closed")
        serialized = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context={"sender": self.local_info, "recipient": self.remote_info, **self.handshake_options},
            frame_split_size=self._shard_bytes,
        )
        frames = [ensure_memoryview(frame) for frame in serialized]
        await self._abort_on_failure(lambda: self._channel.write(frames))
        return sum(frame.nbytes for frame in frames)

    async def _abort_on_failure(self, transfer: Callable[[], Awaitable[Any]]) -> Any:
        """After a cancellation too, since nobody knows then whether the message got through."""
        if self._is_closed:
            raise CommClosedError(f"in {self!r}: the comm is closed")
        try:
            return await transfer()
        except BaseException as error:
            self.abort()
            if isinstance(error, OSError):
                raise CommClosedError(f"in {self!r}: {error}") from error
            raise

    async def close(self) -> None:
        self._is_closed = True
        self._finalizer.detach()
        if telling := self._channel.connection.close_channel(self._channel):
            # A peer that is stopped must not hold up the caller. It hears of the close later.
            await asyncio.wait([telling], timeout=1)

    def abort(self) -> None:
        self._is_closed = True
        self._finalizer()

    def closed(self) -> bool:
        return self._is_closed or self._channel.end is not None


class SpinwireConnector(Connector):
    async def connect(self, address: str, deserialize: bool = True, **connection_args: Any) -> SpinwireComm:
        _refuse_encryption(address, connection_args)
        host, port = parse_host_port(address)
        # A connection has no port of its own. The host tells Dask whether both ends share it.
        local_address = PREFIX + unparse_host_port(get_ip(host, port), 0)
        try:
            channel = await Hub.of_running_loop().open_channel(unparse_host_port(host, port), local_address)
        except (OSError, ValueError) as error:
            # Dask tries again after this, as it does while a host's name is not known yet.
            raise CommClosedError(f"cannot connect to {PREFIX}{address}: {error}") from error
        return SpinwireComm(channel, local_address, PREFIX + address, deserialize)


class SpinwireListener(BaseListener):
    # Dask reads this by name.
    prefix = PREFIX

    def __init__(
        self,
        address: str,
        comm_handler: Callable[[Comm], Awaitable[None] | None],
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **connection_args: Any,
    ) -> None:
        super().__init__()
        _refuse_encryption(address, connection_args)
        self._host, self._port = parse_host_port(address, default_port)
        self._comm_handler = comm_handler
        self._deserialize = deserialize
        self._allow_offload = allow_offload
        self._default_host = default_host
        self._listener: Listener | None = None

    async def start(self) -> None:
        self._listener = Hub.of_running_loop().listen(unparse_host_port(self._host, self._port), self._accept)
        self._host, self._port = parse_host_port(self._listener.name)

    def stop(self) -> None:
        listener, self._listener = self._listener, None
        if listener is not None:
            listener.close()

    def get_host_port(self) -> tuple[str, int]:
        return self._host, self._port

    @property
    def listen_address(self) -> str:
        return PREFIX + unparse_host_port(self._host, self._port)

    @property
    def contact_address(self) -> str:
        return PREFIX + unparse_host_port(ensure_concrete_host(self._host, self._default_host), self._port)

    def _accept(self, channel: Channel, peer_address: str) -> bool:
        if self._listener is None:
            return False
        comm = SpinwireComm(channel, self.contact_address, peer_address, self._deserialize)
        comm.allow_offload = self._allow_offload
        spawn(self._handle(comm, channel))
        return True

    async def _handle(self, comm: SpinwireComm, channel: Channel) -> None:
        try:
            await channel.write([])
            if self._listener is None:
                raise CommClosedError("the listener has stopped")
            await self.on_connection(comm)
        except OSError:
            logger.info("Connection from %s closed before handshake completed", comm.peer_address)
            return comm.abort()
        if (handling := self._comm_handler(comm)) is not None:
            await handling


class SpinwireBackend(BaseTCPBackend):
    """Hosts and ports are parsed and resolved as Dask does for TCP."""

    _connector_class = SpinwireConnector
    _listener_class = SpinwireListener
