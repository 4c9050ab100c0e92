"""Types that the annotations share."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

if TYPE_CHECKING:
    from typing_extensions import Buffer as _Buffer

    class _Array(Protocol):
        """NumPy declares its arrays as buffers only from Python 3.12 on."""

        @property
        def __array_interface__(self) -> dict[str, Any]: ...

    Buffer: TypeAlias = _Buffer | _Array
else:
    Buffer = Any

AtomicOperation: TypeAlias = Literal["add", "and", "or", "xor", "swap"]
Mode: TypeAlias = Literal["lossy", "reliable", "latest"]
Start: TypeAlias = Literal["next", "oldest"] | int
Name: TypeAlias = str | os.PathLike[str]
Setting: TypeAlias = bool | float | str | Iterable[str] | None

ALL_BITS = (1 << 64) - 1
