"""Topics with plain-text payloads, as MQTT gateways publish them."""

import re
from functools import lru_cache

from streamdet.ingest.excerpts import format_excerpt
from streamdet.ingest.rows import BAD_QUALITY, BOOLEAN_WORDS
from streamdet.records import RejectedInputError
lazy from streamdet.logs.redaction import contains_credentials, redact

MAX_TOPIC_BYTES = 1024  # of a topic that is checked for log text; bounds the cache and the cost of redaction

_WORD_VALUES = BOOLEAN_WORDS | {"unavailable": BAD_QUALITY, "unknown": BAD_QUALITY, "nan": float("nan")}
_NUMBER = r"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?+"
_UNIT = r"(?!(?i:on|off|true|false|unavailable|unknown|nan)$)(?:[^\W\d]|[%°\ufffd])[^\s-]{0,11}"
_match_quantity = re.compile(rf"({_NUMBER})(?: ?{_UNIT})?").fullmatch
_is_decimal_comma = re.compile(r"[-+]?\d+,\d+(?: \S+)?").fullmatch
_has_control_character = re.compile(r"[\x00-\x08\x0e-\x1a]").search
_is_hierarchical = re.compile(r"(?!\d+/\d+/\d+)[^\s/\"]*+/").match  # but not a date

_JSON_START_BYTES = b'{[" \t\r\n'
_may_be_log_text = re.compile(rb"[\s=:]").search
_find_json_payload = re.compile(rb" (?:\{|\[(?![A-Za-z]))").search
# A topic may contain spaces, so the payload is the last word unless the line has one of these forms.
_has_phrase_payload = re.compile(
    rf"[^\s/]*+/\S++(?= {_NUMBER} {_UNIT}$)"  # a number with a unit
    r"|(?:[^\s/]*+/)++(?:[a-z_]++(?= [A-Z][a-z][^/]*$)|[^\s/]++(?=(?: [^\s/]++){4}))"  # a sentence
).match


def is_gateway_topic(topic: str) -> bool:
    """Return whether `topic` has MQTT's levels. Such topics mix status messages with measurements."""
    return bool(_is_hierarchical(topic))


def split_topic(line: bytes) -> list[bytes]:
    """Split `topic payload`, as `mosquitto_sub -v` prints it, into frames; [line] if it has no topic."""
    if line[:1] in _JSON_START_BYTES:
        return [line]
    if json_payload := _find_json_payload(line):
        end = json_payload.start()
    else:
        line = line.rstrip()
        has_phrase = line.count(b" ") > 1 and _has_phrase_payload(line.decode(errors="replace"))
        end = line.find(b" ") if has_phrase else line.rfind(b" ")
    if end <= 0:
        return [line]
    topic = line[:end]
    if _may_be_log_text(topic) and (end > MAX_TOPIC_BYTES or _is_log_text(topic)):
        return [line]
    return [topic, line[end + 1 :]]


@lru_cache(maxsize=4096)
def _is_log_text(words: bytes) -> bool:
    """Return whether `words` start a log line, which must not become a stream's name, and not a topic."""
    text = words.decode(errors="replace").rstrip()
    if len(text.split()) == 1:
        return contains_credentials(text)
    return not is_gateway_topic(text) or redact(text) != text


def parse_text_payload(payload: bytes, topic: str) -> float | None:
    """Return the value in a payload that is not JSON, or None if it is status text."""
    text = payload.decode("utf-8-sig", "replace").strip()
    if text.lower() in _WORD_VALUES:
        return _WORD_VALUES[text.lower()]
    if is_gateway_topic(topic) and not (_has_control_character(text) or _is_decimal_comma(text)):
        quantity = _match_quantity(text)
        return float(quantity[1]) if quantity else None
    raise RejectedInputError(
        "malformed", f"the payload {format_excerpt(payload)} is neither JSON nor a number"
    )
