"""Splits a byte stream at message boundaries. A format with other boundaries subclasses Framer."""


class Framer:
    """`pending` holds the start of an incomplete message."""

    def __init__(self) -> None:
        self.pending = bytearray()

    def feed(self, data: bytes) -> bytes:
        """Return the messages that `data` completes, concatenated."""
        end = self._find_last_boundary(data)
        if end <= 0:
            self.pending += data
            return b""
        complete = bytes(self.pending) + data[:end]
        self.pending = bytearray(data[end:])
        return complete

    def discard_pending(self) -> bool:
        """Drop the incomplete message. Return whether the next message boundary can still be found."""
        self.pending = bytearray()
        return False

    def _find_last_boundary(self, data: bytes) -> int:
        """Return the offset in `data` at which the last complete message ends; 0 or less if none does."""
        raise NotImplementedError


class LineFramer(Framer):
    _is_skipping_line = False

    def feed(self, data: bytes) -> bytes:
        if self._is_skipping_line:
            _, newline, data = data.partition(b"\n")
            self._is_skipping_line = not newline
        return self._feed_lines(data)

    def discard_pending(self) -> bool:
        super().discard_pending()
        self._is_skipping_line = True
        return True

    def _feed_lines(self, data: bytes) -> bytes:
        return super().feed(data)

    def _find_last_boundary(self, data: bytes) -> int:
        return data.rfind(b"\n") + 1


class FixedSizeFramer(Framer):
    def __init__(self, message_bytes: int) -> None:
        super().__init__()
        self._message_bytes = message_bytes

    def _find_last_boundary(self, data: bytes) -> int:
        return len(data) - (len(self.pending) + len(data)) % self._message_bytes
