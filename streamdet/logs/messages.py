"""Reduces the text after a line's timestamp to a level and masked words, without host, thread or logger."""

import re
from functools import lru_cache
from http import HTTPStatus
from typing import NamedTuple

from streamdet.logs.levels import ERROR, INFO, LEVELS_BY_NAME, convert_syslog_priority, infer_level
from streamdet.logs.masking import mask_words, normalize_numbers
from streamdet.logs.redaction import redact_and_mask

MAX_WORD_COUNT = 48
# A line's role in a stack trace: none, possibly its first or last line, or certainly inside it.
NOT_IN_TRACE, EXCEPTION_LINE, FRAME_LINE = range(3)

_LEVEL_NAMES = "|".join(name for name in LEVELS_BY_NAME if len(name) > 1)
_LEVEL = (
    rf"(?P<level>(?:{_LEVEL_NAMES.upper()})\b|(?<=[\[<:=\"|])(?i:{_LEVEL_NAMES})(?=[\]>\"|])|(?<=level=)\w+"
    rf"|^(?i:{_LEVEL_NAMES})(?=[:\t]|  )|(?<=\d )[VDIWEF](?= ))"
)
_find_level = re.compile(rf"(?<![\w./-]){_LEVEL}[\]>\"]?:?").search
_contains_prose = re.compile(r"(?<!\S)[A-Za-z]+ [a-z]+ ").search
_BRACKETED = r"\[(?:[^\[\]]|\[[^\[\]]*\])*\]"
_SOURCE_PATTERN = re.compile(  # thread, process, logger and source location
    rf"^(?:[\s:|,-]+|{_BRACKETED}|\d+ ---|\d+#\d+:(?: \*\d+)?|(?:\d+ )?\S+:\d+\]"
    r"|[\w$]+(?:\.[\w$]+)+ *(?::| - |(?= \[)))*"
)
_match_priority = re.compile(r"(?:\d+ )?<(\d{1,3})>").match
_match_syslog_tag = re.compile(r" [^\s:\[]+(?:\[\d+\])?: ").match
_match_syslog_header = re.compile(r" [\w.-]+ [^\s:\[]+(?: [^\s:\[]+)?(?:\[\d+\])?(?: \([^)]*\))?: ?").match
_match_http_request = re.compile(r' "(?:([A-Z]{3,8}) )?[^"]*" (\d{3}) ').match
_HTTP_STATUS_NAMES = {str(status.value): status.name for status in HTTPStatus}

_is_frame_line = re.compile(
    r"(?:\s|#011)*(?:at \S+ ?\(.*\)|at \S+:\d+|File \".*\", line \d|\.\.\. \d+ (?:more|common)|Caused by: "
    r"|During handling of the above|The above exception was|goroutine \d+ \[|created by \S+\.)"
).match
_is_continuation_line = re.compile(r"[ \t]|[\w./*()-]+\.\w+\(.*\)$|[\])}]+[,;]?$").match
_is_exception_line = re.compile(
    r"Traceback \(most|[\w.$]*(?:Error|Exception|Interrupt|Exit|Throwable)(?::|$)|[a-z]\w*(?:\.\w+)+(?::|$)"
).match


class Message(NamedTuple):
    level: int
    words: tuple[str, ...]
    trace_role: int


def parse_structured_message(text: str, level: int | None) -> Message:
    """Parse a message that is known to have no header."""
    return _create_message(normalize_numbers(text), level, NOT_IN_TRACE)


def parse_untimed_line(text: str, level: int | None) -> Message:
    if _is_continuation_line(text):
        return _create_message(normalize_numbers(text), level, FRAME_LINE)
    if priority := _match_priority(text):
        level = convert_syslog_priority(int(priority[1]))
        text = text[priority.end() :]
    return _parse_normalized_line(normalize_numbers(text), level, has_timestamp=False)


def parse_timed_line(prefix: str, text: str, level: int | None) -> Message:
    """`prefix` and `text` precede and follow the timestamp. `level` applies unless the line states one."""
    if prefix:
        if request := _match_http_request(text):
            method, status = request.groups()
            words = method or "BAD", "request:", _HTTP_STATUS_NAMES.get(status, "UNKNOWN")
            return Message(ERROR if status >= "500" else INFO, words, NOT_IN_TRACE)
        if priority := _match_priority(prefix):
            level = convert_syslog_priority(int(priority[1]))
            if (tag := _match_syslog_tag(text)) and not _find_level(tag[0]):
                text = text[tag.end() :]
        elif level_match := _find_level(prefix):
            level = LEVELS_BY_NAME.get(level_match["level"].lower())
        elif len(prefix) == 1:
            level = LEVELS_BY_NAME.get(prefix.lower())
    return _parse_normalized_line(normalize_numbers(text), level, True)  # A keyword slows the cache.


@lru_cache(maxsize=8192)
def _parse_normalized_line(normalized: bytes, level: int | None, has_timestamp: bool) -> Message:
    level, text = _strip_header(normalized.decode(), level, has_timestamp=has_timestamp)
    role = (
        FRAME_LINE if _is_frame_line(text) else EXCEPTION_LINE if _is_exception_line(text) else NOT_IN_TRACE
    )
    return _create_message(text.encode(), level, role)


def _strip_header(text: str, level: int | None, *, has_timestamp: bool) -> tuple[int | None, str]:
    if has_timestamp and (header := _match_syslog_header(text)) and not _find_level(header[0]):
        text = text[header.end() :]
        level_match = _find_level(text, endpos=12)
    else:
        text = text.lstrip(", ")
        level_match = _find_level(text, endpos=100 if has_timestamp else 24)
    if level_match and not _contains_prose(text[: level_match.start()]):
        level = LEVELS_BY_NAME.get(level_match["level"].lower(), level)
        text = text[level_match.end() :]
    elif level is None or not has_timestamp:
        return level, text
    return level, _SOURCE_PATTERN.sub("", text, count=1) or text


@lru_cache(maxsize=8192)
def _create_message(normalized: bytes, level: int | None, trace_role: int) -> Message:
    text = normalized.decode()
    if level is None:
        level = infer_level(" ".join(mask_words(text)[:MAX_WORD_COUNT]))
    return Message(level, tuple(redact_and_mask(text)[:MAX_WORD_COUNT]), trace_role)
