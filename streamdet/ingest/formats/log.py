"""Log lines. The engine parses them, because that needs each log's own state."""

import re

from streamdet.ingest.formats.protocol import DecodeContext, InputFormat
from streamdet.ingest.framing import LineFramer
from streamdet.records import LogLines

_OCTET_COUNT = rb"([1-9][0-9]{0,7}) (?=<[0-9]{1,3}>)"
_match_octet_count = re.compile(_OCTET_COUNT).match
_find_octet_count = re.compile(rb"(?m)^" + _OCTET_COUNT).search
_MAX_PREFIX_BYTES = 16  # of an octet count with the priority after it


class SyslogFramer(LineFramer):
    """Accepts both framings of RFC 6587, lines and `LENGTH <PRIORITY>...`, and returns lines."""

    def _feed_lines(self, data: bytes) -> bytes:
        searched = bytes(self.pending[:_MAX_PREFIX_BYTES]) + data
        if b" <" not in searched or not _find_octet_count(searched):
            return super()._feed_lines(data)
        self.pending += data
        lines = []
        start = 0
        while (end := self._find_message_end(start)) > start:
            # The further lines of a counted message, such as a stack trace, belong to the same event.
            lines.append(self.pending[start:end].partition(b"\n")[0] + b"\n")
            start = end
        del self.pending[:start]
        return b"".join(lines)

    def _find_message_end(self, start: int) -> int:
        """Return the end offset of the message at `start` in `pending`, or 0 if it is incomplete."""
        if octet_count := _match_octet_count(self.pending, start):
            end = octet_count.end() + int(octet_count[1])
            if end > len(self.pending):
                return 0
            # A count that ends inside a word is wrong, and the newline decides instead.
            if not self.pending[end - 1 : end + 1].ljust(2).isalpha():
                return end
        return self.pending.find(b"\n", start) + 1


def split_log_lines(buffer: bytes) -> list[str]:
    return buffer.decode("utf-8-sig", "replace").split("\n")


def decode_buffer(buffer: bytes, context: DecodeContext) -> None:
    lines = split_log_lines(buffer)
    context.sink.add_lines(LogLines(context.stream, lines, context.timezone, context.date_order))


FORMAT = InputFormat(decode_buffer, create_framer=lambda _: SyslogFramer())
