"""Detects whether text is a table, JSON, line protocol, MQTT messages or a log."""

import re
from collections import Counter

from streamdet.ingest.formats.influx import is_influx_line
from streamdet.ingest.tables.csv_dialect import CellType, classify_cell
from streamdet.logs.envelopes import is_log_record
from streamdet.logs.parser import CONTROL_SEQUENCE
from streamdet.timestamps.line_parser import has_timestamp

_LOG_FILE_NAME = re.compile(r"(^|[._-])(log|syslog|messages)([._-]\d[\d-]*)?(\.(gz|bz2|zst|lz4|xz|zip))?$")
# The output of `mosquitto_sub -v`.
_TOPIC_AND_PAYLOAD = re.compile(
    r'[A-Za-z$][^\s,;]* \{".*'
    r"|(?=[A-Za-z$/])(?=\S*/)[^\s,;]+ (\w+|\(null\)|[-\d.eE+]+|[\[{].*)"
    r"|[A-Za-z$][\w-]*(/[\w-]+){2,} [A-Za-z][^\t]*"
    r'|(?=[A-Za-z$/])(?=[^{]*/)[^,;:"{\t\d][^,;:"{\t]* ([-\d.]+|\{".*)'
)


def detect_format(file_name: str, head: str) -> str:
    """Return a value of `--format` for the file that starts with `head`."""
    head = CONTROL_SEQUENCE.sub("", head[: 1 << 18])
    lines = [line.strip() for line in head.split("\n")[:1000] if line.strip()]
    records = [line for line in lines if line.startswith("{")]
    if 2 * len(records) > len(lines) or re.match(r'\s*(\{|\[\s*\{)\s*"', head):
        return "log" if 2 * sum(map(is_log_record, records)) > len(records) else "json"
    has_log_name = _LOG_FILE_NAME.search(file_name.lower())
    if not has_log_name:
        messages = [line[:4000] for line in lines[:200] if not line.startswith("#")]
        for format_name, is_match in (("influx", is_influx_line), ("mqtt", _TOPIC_AND_PAYLOAD.fullmatch)):
            if 2 * sum(bool(is_match(line)) for line in messages) > len(messages):
                return format_name
    if lines and (has_log_name or 5 * sum(map(has_timestamp, lines)) > len(lines)):
        body = lines[len(lines) // 2 :][-100:]
        if _has_mostly_words(body) and not any(_is_table(lines, body, separator) for separator in ",;\t|"):
            return "log"
    return "csv"


def _has_mostly_words(lines: list[str]) -> bool:
    """A cell such as "500 MiB" counts as one number; other cells are split into words."""
    counts: Counter[CellType] = Counter()
    for line in lines:
        for cell in re.split(r"[\t,;|]", line[:1000]):
            if classify_cell(cell.strip('" ')) is CellType.QUANTITY:
                counts[CellType.NUMBER] += 1
            else:
                counts.update(classify_cell(word.strip('"')) for word in cell.split())
    word_count = counts[CellType.TEXT] + counts[CellType.QUANTITY]
    return word_count > max(0.7 * counts[CellType.NUMBER], 1.5 * len(lines))


def _is_table(lines: list[str], body: list[str], separator: str) -> bool:
    """Return whether most `body` lines have as many separators as a header above them."""
    separator_count, line_count = Counter(line.count(separator) for line in body).most_common(1)[0]
    header = next(line for line in lines if line.count(separator) >= separator_count)
    return separator_count > 0 and line_count > 0.8 * len(body) and not has_timestamp(header)
