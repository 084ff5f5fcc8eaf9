"""A plain TCP input. Each connection has a framer that buffers its incomplete message."""

import re
from contextlib import suppress

import msgspec
import zmq

from streamdet.config.schema import InputSettings
from streamdet.daemon.inputs.base import MAX_READ_MESSAGES, InputResources, Message, RejectInput
from streamdet.daemon.inputs.zeromq import ZmqInput
from streamdet.ingest.excerpts import convert_to_rejection, format_excerpt
from streamdet.ingest.formats import get_format
from streamdet.ingest.formats.blocks import BatchHeader
from streamdet.ingest.framing import Framer
from streamdet.records import RejectedInputError

MAX_TCP_READ_BYTES = 1 << 18
MAX_BUFFERED_FACTOR = 8  # times limits.message_mb, for the incomplete messages of all connections
# An HTTP request, which any web page can make a browser send to loopback, or a ZeroMQ greeting.
_FOREIGN_PROTOCOL = re.compile(rb"(?:POST|PUT|OPTIONS) /\S* HTTP/1\.[01]\r\n|\xff\0{7}.\x7f", re.DOTALL)


class TcpInput(ZmqInput):
    """Reads a STREAM socket, which delivers an empty chunk when a connection opens and when it closes."""

    def __init__(self, settings: InputSettings, resources: InputResources) -> None:
        super().__init__(settings, resources)
        self._header_frames = []
        if settings.format != "samples":
            header = BatchHeader(settings.format, timezone=settings.timezone, date_order=settings.date_order)
            self._header_frames = [msgspec.json.encode(header)]
        self._framers: dict[bytes, Framer] = {}  # by peer
        self._new_peers: set[bytes] = set()  # that have sent nothing yet
        self._buffered_bytes = 0

    def receive_messages(self, max_message_bytes: int, reject_input: RejectInput) -> list[Message]:
        """Return the complete messages of all connections, concatenated into at most one."""
        parts = []
        total_size = 0
        with suppress(zmq.Again):
            for _ in range(MAX_READ_MESSAGES):
                peer = self._socket.recv(zmq.DONTWAIT)
                chunk = self._socket.recv(zmq.DONTWAIT)
                try:
                    parts.append(self._add_chunk(peer, chunk) if chunk else self._open_or_close(peer))
                except Exception as error:
                    reject_input(convert_to_rejection(error))
                    self._disconnect_peer(peer)
                self._enforce_size_limit(peer, max_message_bytes, reject_input)
                total_size += len(chunk)
                if total_size >= MAX_TCP_READ_BYTES:
                    break
        if not (payload := b"".join(parts)):
            return []
        is_line_format = self.settings.format not in ("msgpack", "samples")
        self.message_count += payload.count(b"\n") if is_line_format else 1
        return [[*self._header_frames, payload]]

    def _add_chunk(self, peer: bytes, chunk: bytes) -> bytes:
        """Return the messages that chunk completes."""
        if peer in self._new_peers:
            self._new_peers.remove(peer)
            if _FOREIGN_PROTOCOL.match(chunk):
                detail = 'socket = "tcp" expects plain messages, but received HTTP or ZeroMQ'
                raise RejectedInputError("malformed", detail)
        if (framer := self._framers.get(peer)) is None:
            return b""
        previous_size = len(framer.pending)
        messages = framer.feed(chunk)
        self._buffered_bytes += len(framer.pending) - previous_size
        return messages

    def _open_or_close(self, peer: bytes) -> bytes:
        """Register a new peer, or remove a known one and return its unterminated last line."""
        if peer not in self._framers:
            self._framers[peer] = get_format(self.settings.format).create_framer(self.settings)
            self._new_peers.add(peer)
            return b""
        if not (remainder := self._remove_peer(peer)):
            return b""
        # A truncated JSON object fails to parse, but a truncated number would be read as another value.
        is_json_document = self.settings.format == "json" and remainder.endswith((b"}", b"]"))
        if not (is_json_document or self.settings.format == "log"):
            detail = f"a connection closed within a message: {format_excerpt(remainder)}"
            raise RejectedInputError("malformed", detail)
        return remainder + b"\n"

    def _enforce_size_limit(self, peer: bytes, max_message_bytes: int, reject_input: RejectInput) -> None:
        """Discard peer's incomplete message if it is too large, or the largest if their total is."""
        if self._buffered_bytes > MAX_BUFFERED_FACTOR * max_message_bytes:
            peer = max(self._framers, key=lambda candidate: len(self._framers[candidate].pending))
        elif peer not in self._framers or len(self._framers[peer].pending) <= max_message_bytes:
            return
        size = len(self._framers[peer].pending)
        detail = f"no end of message within {size:,} bytes; limits.message_mb = {max_message_bytes >> 20}"
        reject_input(RejectedInputError("too_large", detail))
        self._buffered_bytes -= size
        if not self._framers[peer].discard_pending():
            self._disconnect_peer(peer)

    def _remove_peer(self, peer: bytes) -> bytes:
        """Return the peer's incomplete message."""
        self._new_peers.discard(peer)
        remainder = bytes(self._framers.pop(peer).pending)
        self._buffered_bytes -= len(remainder)
        return remainder

    def _disconnect_peer(self, peer: bytes) -> None:
        if peer in self._framers:
            self._remove_peer(peer)
            with suppress(zmq.ZMQError):  # the peer may already have closed the connection
                self._socket.send_multipart([peer, b""], zmq.DONTWAIT)
