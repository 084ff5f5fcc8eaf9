"""Extracts the text from the envelope that a structured logger, container runtime or log shipper adds."""

import re
from typing import Any, NamedTuple

import msgspec

from streamdet.logs.levels import INFO, LEVELS_BY_NAME, LEVELS_BY_NUMBER, convert_syslog_priority

MAX_RECORD_LENGTH = 1 << 20
DOCKER_CHUNK_BYTES = 16_384  # Docker splits a longer line into several records.

_MESSAGE_KEYS = ("message", "msg", "MESSAGE", "event", "log", "@mt", "@m", "Message", "body", "text")
_LEVEL_KEYS = ("level", "severity", "levelname", "log.level", "lvl", "@l", "Level", "LogLevel", "s")
_PRIORITY_KEYS = ("PRIORITY", "pri")
_TIME_KEYS = (
    *("time", "timestamp", "@timestamp", "ts", "__REALTIME_TIMESTAMP"),
    *("asctime", "@t", "Timestamp", "t", "date"),
)
_decode_record = msgspec.json.Decoder(dict[str, Any]).decode

_CRI = r"(?P<cri_time>\d{4}-\S++) (?P<channel>stdout|stderr) (?P<flag>[FP])(?::\S*+)?(?: |$)"
_STRUCTURED_DATA = r'-|(?:\[(?:[^\]\\"]++|\\.|"(?:[^"\\]++|\\.)*+")*+\])++'
_RFC_5424 = (
    rf"(?:\d++ )?<(?P<priority>\d{{1,3}})>1 (?P<time>\S++)(?: \S++){{4}} (?:{_STRUCTURED_DATA}) ?\ufeff?"
)
_match_header = re.compile(f"{_CRI}|{_RFC_5424}").match
_STRING = r'(?:[^"\\]++|\\.)*+'
_TEXT_FIELD_START = '(?:message|value)="'
_match_line_protocol = re.compile(
    r"[\w.-]++(?P<tags>,(?:[^\\ ]++|\\.)++)? "
    rf'(?:(?!{_TEXT_FIELD_START})\w++=(?:"{_STRING}"|[^," ]++),)*+'
    rf'{_TEXT_FIELD_START}(?P<text>{_STRING})"(?:,.*)? (?P<time>\d{{10,19}})\r?'
).fullmatch
_find_severity_tag = re.compile(r",(?:severity|level)=(\w+)").search


class Envelope(NamedTuple):
    """The content and metadata of one layer around a log message.

    Attributes:
        text: The content; None if the record states that it has none.
        timestamp: The time as written, a string or an epoch number.
        is_structured: Whether `text` is only a message. Otherwise it is a line that may have a header.
        channel: The output, such as stdout, whose partial lines are joined.
        is_partial: Whether `text` continues in the next envelope of `channel`.
    """

    text: str | None
    timestamp: Any
    level: int | None = None
    is_structured: bool = False
    channel: str = ""
    is_partial: bool = False


def parse_envelope(line: str) -> Envelope | None:
    """Return the outermost envelope of `line`, or None if it is bare text."""
    if line.startswith("{"):
        record = _parse_record(line)
        return None if record is None else _unwrap_record(record)
    if (" std" in line or ">1 " in line) and (header := _match_header(line)):
        text = line[header.end() :]
        if header["channel"]:
            return Envelope(
                text, header["cri_time"], channel=header["channel"], is_partial=header["flag"] == "P"
            )
        return Envelope(text or None, header["time"], convert_syslog_priority(int(header["priority"])))
    if 'e="' in line and (point := _match_line_protocol(line)):
        severity = _find_severity_tag(point["tags"] or "")
        level = LEVELS_BY_NAME.get(severity[1].lower()) if severity else None
        text = re.sub(r'\\(["\\n])', lambda escape: escape[1].replace("n", "\n"), point["text"])
        return Envelope(text, int(point["time"]), level)
    return None


def is_log_record(line: str) -> bool:
    """Return whether `line` is a JSON object with a message, and either a level or no measurement."""
    record = _parse_record(line)
    if record is None:
        return False
    record = _flatten_point(record)
    if "MESSAGE" not in record and not isinstance(_get_first(record, _MESSAGE_KEYS), str):
        return False
    numeric_keys = {key for key, value in record.items() if type(value) in (int, float, dict, list)}
    has_level = _get_level(record) is not None or _get_priority_level(record) is not None
    return has_level or numeric_keys <= {*_TIME_KEYS, "kubernetes"}


def _parse_record(line: str) -> dict[str, Any] | None:
    try:
        return _decode_record(line) if len(line) <= MAX_RECORD_LENGTH else None
    except msgspec.DecodeError, ValueError, RecursionError:
        return None


def _flatten_point(record: dict[str, Any]) -> dict[str, Any]:
    """Move `tags` and `fields` to the top level. A point's only text field may be named `value`."""
    fields = record.get("fields")
    if type(fields) is not dict or type(_get_first(record, _MESSAGE_KEYS)) is str:
        return record
    tags = record["tags"] if type(record.get("tags")) is dict else {}
    text = _get_first(fields, (*_MESSAGE_KEYS, "value"))
    if type(text) is not str:
        return record
    return fields | tags | {key: record[key] for key in record.keys() - {"fields", "tags"}} | {"log": text}


def _unwrap_record(record: dict[str, Any]) -> Envelope:
    if "fields" in record:
        record = _flatten_point(record)
    text = _get_first(record, _MESSAGE_KEYS)
    if type(text) is list:  # journald's encoding of a message that is not valid UTF-8
        text = bytes(byte % 256 for byte in text if type(byte) is int).decode(errors="replace")
    elif text is None and not record.keys().isdisjoint(_MESSAGE_KEYS):
        pass  # an event with no text
    elif type(text) is not str:
        text = " ".join(record) or "{}"  # The keys identify the kind of event.
    timestamp = _get_first(record, _TIME_KEYS)
    if type(timestamp) is dict:
        timestamp = timestamp.get("$date")
    level = _get_level(record)
    if level is not None and "log" not in record and "PRIORITY" not in record:
        return Envelope(text or None, timestamp, level, is_structured=True)

    is_partial = _get_first(record, ("_p", "logtag")) == "P" or (
        "log" in record
        and text is not None
        and not text.endswith("\n")
        and len(text.encode(errors="replace")) == DOCKER_CHUNK_BYTES
    )
    channel = "stderr" if record.get("stream") == "stderr" else "stdout"
    level = _get_priority_level(record) if level is None else level
    if level == INFO and "PRIORITY" in record:
        level = None  # journald's default for all that a service prints
    return Envelope(text, timestamp, level, channel=channel, is_partial=is_partial)


def _get_first(record: dict[str, Any], keys: tuple[str, ...]) -> Any:
    for key in keys:
        if key in record:
            return record[key]
    return None


def _get_level(record: dict[str, Any]) -> int | None:
    level = _get_first(record, _LEVEL_KEYS)
    if type(level) is str:
        return LEVELS_BY_NAME.get(level.lower())
    return LEVELS_BY_NUMBER.get(level) if type(level) is int else None


def _get_priority_level(record: dict[str, Any]) -> int | None:
    priority = _get_first(record, _PRIORITY_KEYS)
    if type(priority) is str and re.fullmatch(r"[0-9]{1,3}", priority):
        priority = int(priority)
    return convert_syslog_priority(priority) if type(priority) is int and 0 <= priority < 192 else None
