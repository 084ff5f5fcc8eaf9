"""InfluxDB line protocol: `measurement,tag=text field=1.5,other=2i 1767225600000000000`.

Lines without escapes or strings are rewritten as JSON, which msgspec parses many times as fast.
"""

import re
from contextlib import suppress
from functools import lru_cache

import msgspec

from streamdet.ingest.conventions import get_point_stream
from streamdet.ingest.excerpts import format_excerpt
from streamdet.ingest.formats.json import JSON_CODEC
from streamdet.ingest.formats.layout_groups import add_row_batches
from streamdet.ingest.formats.protocol import DecodeContext, InputFormat, Message
from streamdet.ingest.framing import LineFramer
from streamdet.ingest.rows import Record
from streamdet.records import RejectedInputError

MAX_SERIES_BYTES = 2048
MAX_STRING_BYTES = 1 << 16  # InfluxDB's limit; an unclosed string delays no more input than this

_KEY = r"(?:[^\\,= ]++|\\.)++"
_VALUE = r'"(?:[^"\\]++|\\.)*+"|[^," ]++'
_FIELD = f"{_KEY}=(?:{_VALUE})"
_TAG_VALUE = r"(?:[^\\,]++|\\.)++"
_match_line = re.compile(
    rf"((?:[^\\ ]++|\\.)++) +({_FIELD}(?:,{_FIELD})*+)(?: +(-?[0-9]{{1,19}}))?"
).fullmatch
_match_series = re.compile(rf"({_TAG_VALUE})((?:,{_KEY}={_TAG_VALUE})*+)").fullmatch
_find_fields = re.compile(f"({_KEY})=({_VALUE})").findall
_find_tags = re.compile(f",({_KEY})=({_TAG_VALUE})").findall
_match_number = re.compile(
    r"([-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?)|(-?[0-9]++)i|([0-9]++)u"
).fullmatch
# A string may contain newlines. An unclosed one ends before the next line that starts like a point.
_find_points = re.compile(
    rb'(?=.)(?:[^\n=]++|="(?:[^"\\\n]++|\\[^\n]|\n(?![^\s="]++(?:=\S++)?+ [^\s="]++=))*+(?:"|(\Z))?|=)*+\n?',
    re.DOTALL,
).finditer
_BOOLEANS = dict.fromkeys(["t", "T", "true", "True", "TRUE"], 1.0)
_BOOLEANS |= dict.fromkeys(["f", "F", "false", "False", "FALSE"], 0.0)


def is_influx_line(line: str) -> bool:
    return (match := _match_line(line)) is not None and "=" not in match[1].partition(",")[0]


def split_points(buffer: bytes) -> list[bytes]:
    if b'"' not in buffer:
        return buffer.splitlines(keepends=True)
    return [point[0] for point in _find_points(buffer)]


class InfluxFramer(LineFramer):
    """Holds back a point whose string continues on a line that has not arrived."""

    def _feed_lines(self, data: bytes) -> bytes:
        lines = super()._feed_lines(data)
        if b'"' in lines:
            *_, last_point = _find_points(lines)
            is_unclosed = last_point[1] is not None
            if is_unclosed and len(last_point[0]) < MAX_STRING_BYTES:
                self.pending[:0] = last_point[0]
                return lines[: last_point.start()]
        return lines


def decode_buffer(buffer: bytes, context: DecodeContext) -> None:
    lines = [line for line in map(bytes.strip, split_points(buffer)) if line and not line.startswith(b"#")]
    is_plain = b"\\" not in buffer and b'"' not in buffer
    payloads, streams = _rewrite_as_json(lines, context.mapper.stream_tag) if is_plain else ([], [])
    remaining_indices = add_row_batches(payloads, streams, context, JSON_CODEC)
    for index in range(len(lines)) if remaining_indices is None else remaining_indices:
        record = None
        if payloads:
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                record = msgspec.json.decode(payloads[index]) | {"stream": streams[index]}
        try:
            context.add_record(record or _parse_point(lines[index]))
        except context.isolated_errors as error:
            context.reject_message(error)


def decode_messages(messages: list[Message], context: DecodeContext) -> None:
    """Topics are ignored, since each point names its own stream."""
    decode_buffer(b"\n".join([frames[-1] for frames in messages]), context)


def _rewrite_as_json(lines: list[bytes], stream_tag: str) -> tuple[list[bytes], list[str]]:
    """Return each line's JSON payload and stream; empty lists if the lines differ in form."""
    try:
        series, field_sets, *time_columns = zip(*(line.split(b" ") for line in lines), strict=True)
        streams = {key: _get_stream(key, stream_tag) for key in set(series)}
    except ValueError, RejectedInputError:
        return [], []
    if len(time_columns) > 1 or not all(b"".join(times).isdigit() for times in time_columns):
        return [], []
    text = b",\n".join((*field_sets, b"")).replace(b"i,", b",").replace(b"u,", b",")
    members = text.replace(b"=", b'":').replace(b",", b',"').split(b',"\n')[:-1]
    template = b'{"values":{"%b},"time":%b}' if time_columns else b'{"values":{"%b}}'
    payloads = list(map(template.__mod__, zip(members, *time_columns, strict=True)))
    return payloads, list(map(streams.__getitem__, series))


def _parse_point(line: bytes) -> Record:
    if (match := _match_line(line.decode("utf-8-sig", "replace"))) is None:
        raise RejectedInputError("malformed", f"not InfluxDB line protocol: {format_excerpt(line)}")
    series, field_set, time = match.groups()
    measurement, tags = _parse_series(series.encode())
    fields = {_unescape(key): _parse_value(text) for key, text in _find_fields(field_set)}
    return {"name": measurement, "tags": tags, "fields": fields, "time": time and int(time)}


@lru_cache(maxsize=16_384)
def _get_stream(series: bytes, stream_tag: str) -> str:
    return get_point_stream(*_parse_series(series), stream_tag)


@lru_cache(maxsize=1024)
def _parse_series(series: bytes) -> tuple[str, dict[str, str]]:
    if len(series) > MAX_SERIES_BYTES:
        raise RejectedInputError(
            "bad_name", f"the series {format_excerpt(series)}… exceeds {MAX_SERIES_BYTES} bytes"
        )
    if (match := _match_series(series.decode("utf-8-sig", "replace"))) is None:
        raise RejectedInputError("malformed", f"{format_excerpt(series)} is not a measurement with tags")
    return _unescape(match[1]), {_unescape(key): _unescape(value) for key, value in _find_tags(match[2])}


def _parse_value(text: str) -> float | str:
    if text[0] == '"':
        return _unescape(text[1:-1])
    if number := _match_number(text):
        return float(number[number.lastindex or 0])
    if text not in _BOOLEANS:
        raise RejectedInputError("malformed", f"{text!r:.60} is not a number, a boolean or a quoted string")
    return _BOOLEANS[text]


def _unescape(text: str) -> str:
    return re.sub(r'\\([,= "\\])', r"\1", text) if "\\" in text else text


FORMAT = InputFormat(decode_buffer, decode_messages, split_points, lambda _: InfluxFramer())
