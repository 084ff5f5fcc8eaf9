"""Record layouts and metadata keys that metric agents and gateways commonly use."""

import re
from collections.abc import Set
from typing import Any

from streamdet.ingest.rows import BAD_QUALITY, Record
from streamdet.records import RejectedInputError
from streamdet.timestamps.epoch import parse_timestamp

TIME_KEYS = ("timestamp", "Timestamp", "@timestamp", "ts", "t", "date", "last_seen")
METADATA_KEYS = frozenset([*TIME_KEYS, "source_type", "q"])
QUALITY_KEYS = ("quality", "Quality")
# A number under one of TIME_KEYS is a time only between 2001 and 2100. Otherwise it is a measurement.
MIN_PLAUSIBLE_TIME = 1e9
MAX_PLAUSIBLE_TIME = 4.1e9

_METRIC_TYPES = ("gauge", "counter", "aggregated_histogram", "aggregated_summary")
_has_utc_offset = re.compile(r"\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d:?\d\d)$").search
_find_status_code = re.compile(r"\((0x[0-9a-fA-F]{1,8})\)").search
_is_integer = re.compile(r"0x[0-9a-fA-F]+|[0-9]+").fullmatch
_has_good_word = re.compile(r"(?i)(^|[\s.]|status)good|^(ok|true)\b").search
_has_bad_word = re.compile(r"(?i)(\b|status)(bad|uncertain|not\b)").search
_OPC_DA_GOOD_CODES = range(192, 256)
_OPC_UA_SEVERITY_MASK = 0xC000_0000


def is_point(record: Record) -> bool:
    """Return whether `record` is a measurement with tags and fields, as in InfluxDB and Telegraf."""
    return "name" in record and type(record.get("fields")) is dict


def is_metric_event(record: Record) -> bool:
    """Return whether `record` is one named, tagged value, as in Vector."""
    return "name" in record and record.get("kind") in ("absolute", "incremental")


def format_series(name: object, tags: Record) -> str:
    return ",".join([str(name), *sorted(f"{key}={value}" for key, value in tags.items())])


def get_point_stream(measurement: object, tags: Record, name_key: str) -> str:
    return str(tags[name_key]) if name_key in tags else format_series(measurement, tags)


def convert_point(record: Record, name_key: str, reserved_keys: Set[str]) -> Record:
    """Return a point as a plain record. Its types are explicit, so only `reserved_keys` keep a string."""
    fields = record["fields"]
    values = {key: value for key, value in fields.items() if type(value) is not str or key in reserved_keys}
    for key in QUALITY_KEYS:
        quality = fields.get(key)
        is_status_code = type(quality) is str and _find_status_code(quality)
        if is_status_code and key not in reserved_keys and not is_good_quality(quality):
            values = dict.fromkeys(values, BAD_QUALITY)
    stream = get_point_stream(record["name"], _get_tags(record), name_key)
    return {"stream": stream, "time": record.get("time", record.get("timestamp")), "values": values}


def convert_metric_event(record: Record, name_key: str) -> Record:
    """Return a metric event as a plain record: the host is the stream; the other tags name the field."""
    tags = _get_tags(record)
    stream = tags.pop(name_key if name_key in tags else "host", None)
    if record.get("namespace"):
        tags.setdefault("namespace", record["namespace"])
    values = {}
    for metric_type in _METRIC_TYPES:
        for key, suffix in (("value", ""), ("count", "_count"), ("sum", "_sum")):
            if type(record.get(metric_type)) is dict and key in record[metric_type]:
                values[format_series(f"{record['name']}{suffix}", tags)] = record[metric_type][key]
    return {"stream": stream, "time": record.get("time", record.get("timestamp")), "values": values}


def _get_tags(record: Record) -> Record:
    return record["tags"] if type(record.get("tags")) is dict else {}


def find_time_keys(record: Record) -> list[str]:
    """Return the keys of TIME_KEYS whose value in `record` is an unambiguous time."""
    return [key for key in TIME_KEYS if key in record and _is_plausible_time(record[key])]


def _is_plausible_time(value: Any) -> bool:
    if type(value) is str and not (value.isdecimal() or _has_utc_offset(value[-40:])):
        return False
    try:
        return MIN_PLAUSIBLE_TIME <= parse_timestamp(value) < MAX_PLAUSIBLE_TIME
    except RejectedInputError:
        return False


def extract_metadata(record: Record) -> None:
    """Remove from `record` the numbers that describe the message, so that they do not become fields."""
    for key in find_time_keys(record):
        time = record.pop(key)
        if record.get("time") is None:
            record["time"] = time
    if type(record.get("source_type")) is str:  # A relay added the sender's address.
        record.pop("port", None)
    if "v" in record and type(record.get("q")) is bool:  # abbreviations of value and quality
        value = record.pop("v")
        record["value"] = value if record.pop("q") else BAD_QUALITY


def is_good_quality(quality: str) -> bool:
    """Interpret an OPC UA or OPC DA quality. A status code takes precedence over the words around it."""
    if status_code := _find_status_code(quality):
        return not int(status_code[1], 16) & _OPC_UA_SEVERITY_MASK
    if _is_integer(quality):
        code = int(quality, 16 if "x" in quality else 10)
        is_opc_ua = code > 0xFFFF or quality == "0x00000000"
        return not code & _OPC_UA_SEVERITY_MASK if is_opc_ua else code in _OPC_DA_GOOD_CODES
    return bool(_has_good_word(quality)) and not _has_bad_word(quality)
