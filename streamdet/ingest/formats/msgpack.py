"""MessagePack documents, including the [time, record] events of Fluent Bit and Fluentd."""

import struct
from itertools import pairwise
from typing import Any

import msgpack
import msgspec

from streamdet.ingest.excerpts import format_excerpt
from streamdet.ingest.formats.batch_decoder import Codec
from streamdet.ingest.formats.documents import decode_documents
from streamdet.ingest.formats.protocol import DecodeContext, InputFormat, Message
from streamdet.ingest.framing import Framer
from streamdet.ingest.rows import NestingTooDeepError
from streamdet.records import RejectedInputError

_EVENT_TIME = struct.Struct(">II")  # Fluentd's extension type 0: seconds and nanoseconds


def _decode_extension(code: int, data: memoryview) -> float | None:
    if code != 0 or len(data) != _EVENT_TIME.size:
        return None
    seconds, nanoseconds = _EVENT_TIME.unpack(data)
    return float(seconds + nanoseconds / 1e9)


_decode_msgpack = msgspec.msgpack.Decoder(ext_hook=_decode_extension).decode


def parse_msgpack(payload: bytes) -> Any:
    try:
        document = _decode_msgpack(payload)
    except RecursionError:
        raise NestingTooDeepError from None
    except (msgspec.DecodeError, ValueError, TypeError, OverflowError) as error:
        raise RejectedInputError("malformed", f"{error}: {format_excerpt(payload)}") from None
    match document:
        case [[int() | float() as time, dict()] | (int() | float() as time), dict() as record]:
            return {"time": time} | record
    return document


MSGPACK_CODEC = Codec(
    parse=parse_msgpack,
    create_decoder=msgspec.msgpack.Decoder,
    split_list=msgspec.msgpack.Decoder(list[msgspec.Raw]).decode,
    list_prefixes=frozenset(bytes([marker]) for marker in (*range(0x90, 0xA0), 0xDC, 0xDD)),
    has_non_string_keys=True,
)


class MsgpackFramer(Framer):
    """Reads each byte once. `feed` raises RejectedInputError for bytes that are not MessagePack."""

    def __init__(self) -> None:
        super().__init__()
        self._unpacker = msgpack.Unpacker(max_buffer_size=0, read_size=4096)
        self._fed_bytes = 0

    def find_boundaries(self, data: bytes) -> list[int]:
        """Return the offsets in `data` at which objects end."""
        data_offset = self._fed_bytes
        self._fed_bytes += len(data)
        self._unpacker.feed(data)
        boundaries = []
        try:
            while True:
                self._unpacker.skip()
                boundaries.append(self._unpacker.tell() - data_offset)
        except msgpack.OutOfData:
            return boundaries
        except msgpack.UnpackException, ValueError:
            if boundaries:
                return boundaries  # The next call reports the invalid bytes.
            raise RejectedInputError("malformed", "the bytes are not MessagePack") from None

    def _find_last_boundary(self, data: bytes) -> int:
        return max(self.find_boundaries(data), default=0)


def split_msgpack_objects(buffer: bytes) -> list[bytes]:
    """Trailing bytes that are no complete object are returned as one more item, to be rejected later."""
    boundaries = [0, *MsgpackFramer().find_boundaries(buffer), len(buffer)]
    return [buffer[start:end] for start, end in pairwise(boundaries) if start < end]


def _parse_message(frames: Message, context: DecodeContext) -> tuple[str | None, Any]:
    return context.decode_topic(frames[0]) if len(frames) == 2 else None, parse_msgpack(frames[-1])


def decode_messages(messages: list[Message], context: DecodeContext) -> None:
    decode_documents(messages, context, MSGPACK_CODEC, _parse_message)


def decode_buffer(buffer: bytes, context: DecodeContext) -> None:
    decode_messages([[payload] for payload in split_msgpack_objects(buffer)], context)


FORMAT = InputFormat(decode_buffer, decode_messages, split_msgpack_objects, lambda _: MsgpackFramer())
