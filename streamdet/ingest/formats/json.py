"""JSON documents, optionally under a topic, where a plain-text value is accepted too."""

import json
from codecs import BOM_UTF8
from typing import Any

import msgspec

from streamdet.ingest.excerpts import format_excerpt
from streamdet.ingest.formats.batch_decoder import Codec
from streamdet.ingest.formats.documents import decode_documents
from streamdet.ingest.formats.protocol import DecodeContext, InputFormat, Message
from streamdet.ingest.rows import NestingTooDeepError
from streamdet.ingest.topics import parse_text_payload, split_topic
from streamdet.records import RejectedInputError

_decode_strict_json = msgspec.json.Decoder().decode


def parse_json(payload: bytes) -> Any:
    try:
        try:
            return _decode_strict_json(payload)
        except msgspec.DecodeError, UnicodeDecodeError:
            # msgspec rejects a BOM, invalid UTF-8, and the NaN and Infinity that Python's encoder writes.
            return json.loads(payload.decode("utf-8-sig", "replace"))
    except RecursionError:
        raise NestingTooDeepError from None
    except ValueError as error:
        raise RejectedInputError("malformed", f"invalid JSON ({error}): {format_excerpt(payload)}") from None


JSON_CODEC = Codec(
    parse=parse_json,
    create_decoder=msgspec.json.Decoder,
    split_list=msgspec.json.Decoder(list[msgspec.Raw]).decode,
    list_prefixes=frozenset([b"["]),
    has_non_string_keys=False,
)


def _parse_message(frames: Message, context: DecodeContext) -> tuple[str | None, Any]:
    if len(frames) == 1:
        frames = split_topic(frames[0].removeprefix(BOM_UTF8))
    if len(frames) == 1:
        return None, parse_json(frames[0])
    topic = context.decode_topic(frames[0])
    payload = frames[1]
    try:
        try:
            return topic, parse_json(payload)
        except RejectedInputError:
            if payload.lstrip().startswith((b"{", b"[{")):
                raise
            value = parse_text_payload(payload, topic)
            return topic, [] if value is None else value
    except RejectedInputError as rejection:
        raise RejectedInputError(rejection.reason, f"topic {format_excerpt(topic)}: {rejection}") from None


def decode_messages(messages: list[Message], context: DecodeContext) -> None:
    decode_documents(messages, context, JSON_CODEC, _parse_message)


def decode_buffer(buffer: bytes, context: DecodeContext) -> None:
    lines = filter(None, map(bytes.strip, buffer.removeprefix(BOM_UTF8).split(b"\n")))
    decode_messages(list(map(split_topic, lines)), context)


FORMAT = InputFormat(decode_buffer, decode_messages)
