"""Low-latency messages, remote memory and topics between processes and hosts.

The calls here block. `spinwire.asyncio` has the same ones as coroutines.
"""

from ._errors import ConnectionClosedError, TruncatedError
from ._native import (
    ActiveMessage,
    Envelope,
    Listener,
    Peer,
    Publisher,
    Region,
    Subscriber,
    SubscriberInfo,
    TopicMessage,
    Worker,
)

__all__ = [
    "ActiveMessage",
    "ConnectionClosedError",
    "Envelope",
    "Listener",
    "Peer",
    "Publisher",
    "Region",
    "Subscriber",
    "SubscriberInfo",
    "TopicMessage",
    "TruncatedError",
    "Worker",
]
