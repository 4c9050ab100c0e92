"""Many of Dask's comms, as channels of one Spinwire connection.

Dask keeps dozens of comms between two processes, and a connection has rings and credit of its own. So
each comm is a numbered channel, which only the connecting side opens.

A message is one active message: its kind as the id, its channel in the header, and its short frames as
the data. Each long frame follows as a tagged message, straight from and into its own memory. One task
reads everything as it comes, so that a channel that nobody reads holds up no other.
"""

import asyncio
import contextlib
import enum
import itertools
import struct
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar

from distributed.protocol.utils import host_array

from ..asyncio import ActiveMessage, Peer

T = TypeVar("T")
Frames = list[memoryview]

# The channel, and the tag of the message's long frames.
HEADER = struct.Struct("<QQ")
# A longer frame gets memory of its own, which an array made from it can keep without keeping the others.
SHORT_FRAME_BYTES = 8192

_tasks: set[asyncio.Task[Any]] = set()


class Kind(enum.IntEnum):
    OPEN = 1
    DATA = 2
    CLOSE = 3


def spawn(coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Starts a task that nobody needs to keep or await. A connection's failure is reported by its reader."""

    def forget(task: asyncio.Task[T]) -> None:
        _tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not isinstance(error, OSError):
            task.get_loop().call_exception_handler({"message": "a Spinwire comm failed", "exception": error})

    task = asyncio.create_task(coroutine)
    _tasks.add(task)
    task.add_done_callback(forget)
    return task


def pack(frames: Sequence[memoryview]) -> tuple[bytes, Frames]:
    """The count of frames, their lengths and the short ones, in one piece; and the long ones."""
    lengths = struct.pack(f"<{len(frames) + 1}Q", len(frames), *(frame.nbytes for frame in frames))
    short = (frame for frame in frames if frame.nbytes <= SHORT_FRAME_BYTES)
    return b"".join([lengths, *short]), [frame for frame in frames if frame.nbytes > SHORT_FRAME_BYTES]


def unpack(data: memoryview) -> tuple[Frames, Frames]:
    """All the frames, and those among them that are still to be filled."""
    (count,) = struct.unpack_from("<Q", data)
    offset = 8 * (count + 1)
    frames: Frames = []
    for length in struct.unpack_from(f"<{count}Q", data, 8):
        if length > SHORT_FRAME_BYTES:
            frames.append(host_array(length))
        else:
            frames.append(data[offset : offset + length])
            offset += length
    if offset != data.nbytes:
        raise ValueError("the frames' lengths do not add up")
    return frames, [frame for frame in frames if frame.nbytes > SHORT_FRAME_BYTES]


class Channel:
    """An ordered stream of messages in each direction, each a list of frames."""

    def __init__(self, connection: "Connection", number: int) -> None:
        self.connection = connection
        self.number = number
        # Why it has ended. The messages that came before that can still be read.
        self.end: str | None = None
        self._inbox: asyncio.Queue[tuple[Frames, asyncio.Task[None] | None] | None] = asyncio.Queue()

    def deliver(self, frames: Frames, filling: asyncio.Task[None] | None = None) -> None:
        self._inbox.put_nowait((frames, filling))

    def finish(self, reason: str) -> None:
        if self.end is None:
            self.end = reason
            self._inbox.put_nowait(None)

    async def read(self) -> Frames:
        """Raises `OSError` at the end. If it is cancelled, a message may be lost."""
        message = await self._inbox.get()
        if message is None:
            self._inbox.put_nowait(None)
            raise ConnectionError(self.end)
        frames, filling = message
        if filling is not None:
            await asyncio.shield(filling)
        return frames

    async def write(self, frames: Sequence[memoryview]) -> None:
        if self.end is not None:
            raise ConnectionError(self.end)
        await self.connection.send_frames(self.number, frames)


class Connection:
    """The channels to one peer. `accept` is shown each that the peer opens, with its address, and may refuse it."""

    def __init__(self, peer: Peer, accept: Callable[[Channel, str], bool] | None = None) -> None:
        self.peer = peer
        self.is_open = True
        self._accept = accept
        self._channels: dict[int, Channel] = {}
        self._numbers = itertools.count()
        self._transfers: set[asyncio.Task[None]] = set()
        self.reader = spawn(self._read_all())

    async def open_channel(self, own_address: str) -> Channel:
        number = next(self._numbers)
        channel = self._channels[number] = Channel(self, number)
        try:
            await self._send(Kind.OPEN, number, own_address.encode())
            # An empty message says that it was accepted.
            await channel.read()
        except BaseException:
            self.close_channel(channel)
            raise
        return channel

    def close_channel(self, channel: Channel) -> asyncio.Task[None] | None:
        """Ends a channel now, and returns the task that tells the peer."""
        channel.finish("the comm is closed")
        if self._channels.pop(channel.number, None) is None:
            return None
        return self._transfer(self._send(Kind.CLOSE, channel.number))

    async def send_frames(self, number: int, frames: Sequence[memoryview]) -> None:
        data, long_frames = pack(frames)
        if not long_frames:
            return await self._send(Kind.DATA, number, data)
        # The peer waits for every frame that it was told of, so a cancelled write goes on.
        await asyncio.shield(self._transfer(self._send_long(number, data, long_frames)))

    async def _send_long(self, number: int, data: bytes, long_frames: Frames) -> None:
        tag = next(self._numbers)
        await self._send(Kind.DATA, number, data, tag)
        for frame in long_frames:
            await self.peer.send(frame, tag)

    async def _send(self, kind: Kind, number: int, data: bytes = b"", tag: int = 0) -> None:
        await self.peer.send_active(data, kind, header=HEADER.pack(number, tag))

    def _transfer(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = spawn(work)
        self._transfers.add(task)
        task.add_done_callback(self._end_transfer)
        return task

    def _end_transfer(self, task: asyncio.Task[None]) -> None:
        self._transfers.discard(task)
        self._close_if_unused()

    def _close_if_unused(self) -> None:
        # Only the side that opens channels knows that none is on its way.
        if self.is_open and self._accept is None and not self._channels and not self._transfers:
            self.is_open = False
            self.reader.cancel()

    async def _read_all(self) -> None:
        reason = "the connection is closed"
        try:
            while True:
                self._take(await self.peer.recv_active())
        except (OSError, ValueError, MemoryError, struct.error) as error:
            reason = str(error)
        finally:
            was_open, self.is_open = self.is_open, False
            for channel in self._channels.values():
                channel.finish(reason)
            self._channels.clear()
            # Frames that arrived whole can be received until the connection is closed.
            if was_open and self.peer.closed and self._transfers:
                await asyncio.wait(self._transfers)
            with contextlib.suppress(OSError):
                await self.peer.close()

    def _take(self, message: ActiveMessage) -> None:
        kind, (number, tag) = Kind(message.id), HEADER.unpack(message.header)
        channel = self._channels.get(number)
        if kind is Kind.DATA:
            frames, unfilled = unpack(message.data)
            filling = self._transfer(self._fill(unfilled, tag)) if unfilled else None
            if channel is not None:
                channel.deliver(frames, filling)
        elif kind is Kind.OPEN:
            channel = self._channels[number] = Channel(self, number)
            if self._accept is None or not self._accept(channel, str(message.data, "utf-8")):
                self.close_channel(channel)
        elif kind is Kind.CLOSE and channel is not None:
            del self._channels[number]
            channel.finish("the peer closed the comm, or no longer listens")
            self._close_if_unused()

    async def _fill(self, frames: Frames, tag: int) -> None:
        for frame in frames:
            if await self.peer.recv_into(frame, tag) != frame.nbytes:
                raise ConnectionError("a frame is shorter than its sender said")
