"""The decoding that JSON and MessagePack share. A document is one record or a list of records."""

from collections.abc import Callable
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

import msgspec

from streamdet.ingest.formats.batch_decoder import Codec
from streamdet.ingest.formats.layout_groups import add_row_batches
from streamdet.ingest.formats.protocol import DecodeContext, Message
from streamdet.records import RejectedInputError

# Less than both means a light load. Rows that are added one by one then have their flags published sooner.
MIN_BATCH_MESSAGES = 64
MIN_BATCH_BYTES = 1 << 16

# Returns the topic, if the message has one, and the document.
MessageParser = Callable[[Message, DecodeContext], tuple[str | None, Any]]


def decode_documents(
    messages: list[Message], context: DecodeContext, codec: Codec, parse_message: MessageParser
) -> None:
    """Decode `messages` as one batch if their records have identical keys, else one by one."""
    if _decode_as_batch(messages, context, codec):
        return
    for frames in messages:
        try:
            topic, document = parse_message(frames, context)
            records = _get_records(document, topic)
        except context.isolated_errors as error:
            context.reject_message(error)
            continue
        for record in records:
            context.add_record(record, topic, validate_keys=codec.has_non_string_keys)


def _get_records(document: Any, topic: str | None) -> list[Any]:
    if type(document) is dict:
        is_wrapper = len(document) == 1 and type(document.get("metrics")) is list
        if is_wrapper and set(map(type, document["metrics"])) == {dict}:
            return list(document["metrics"])
        return [document]
    if type(document) is not list:
        return [{"value": document} if topic else document]
    if document and type(document[0]) in (int, float):
        raise RejectedInputError("malformed", 'a list must hold objects; send numbers as {"values": [...]}')
    return document


def _decode_as_batch(messages: list[Message], context: DecodeContext, codec: Codec) -> bool:
    """Return False, having decoded nothing, if the messages do not form a batch."""
    payloads: list[Any] = [frames[-1] for frames in messages]
    are_lists = all(payload[:1] in codec.list_prefixes for payload in payloads)
    is_light_load = len(payloads) < MIN_BATCH_MESSAGES and sum(map(len, payloads)) < MIN_BATCH_BYTES
    if (is_light_load and not are_lists) or not (topics := _get_topics(messages, context)):
        return False
    if are_lists:
        try:
            lists = list(map(codec.split_list, payloads))
        except msgspec.DecodeError, RecursionError:
            return False
        payloads = list(chain(*lists))
        topics = list(chain(*map(repeat, topics, map(len, lists), strict=True)))
    remaining_indices = add_row_batches(payloads, topics, context, codec)
    if remaining_indices is None:
        return False
    for index in remaining_indices:
        try:
            record = codec.parse(bytes(payloads[index]))
        except context.isolated_errors as error:
            context.reject_message(error)
        else:
            context.add_record(record, topics[index], validate_keys=codec.has_non_string_keys)
    return True


def _get_topics(messages: list[Message], context: DecodeContext) -> list[str] | None:
    """Return each message's default stream, or None unless all have a valid topic or none has a topic."""
    frame_counts = set(map(len, messages))
    if frame_counts == {2}:
        with suppress(RejectedInputError):
            names = {topic: context.decode_topic(topic) for topic in {frames[0] for frames in messages}}
            return [names[frames[0]] for frames in messages]
    return [context.stream] * len(messages) if frame_counts == {1} else None
