"""The exceptions that Python does not have already."""


class ConnectionClosedError(ConnectionError, EOFError):
    """This side or the peer has closed the connection. A crash is a `ConnectionResetError`."""

    __module__ = "spinwire"


class TruncatedError(BufferError):
    """A message was longer than the buffer, which holds its start. `nbytes` is its real length."""

    __module__ = "spinwire"

    def __init__(self, text: str, nbytes: int) -> None:
        super().__init__(text, nbytes)
        self.nbytes = nbytes

    def __str__(self) -> str:
        return str(self.args[0])
