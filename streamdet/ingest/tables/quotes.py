"""Puts each row of delimited text on one line, so that the text can be split at any line end."""

import re
from collections.abc import Iterator

import numpy as np

_MAX_CELL_LINES = 100
_UNCLOSED_CELL = re.compile(r'(?:^|[,;\t|]) *"(?:[^"]|"")*$')


def join_quoted_lines(texts: Iterator[str]) -> Iterator[str]:
    """Replace line breaks in quoted cells with spaces. An unmatched quote, as in `5" pipe`, becomes text."""
    pending_lines: list[str] = []
    for text in texts:
        if not pending_lines and not _has_unbalanced_line(text):
            yield text
            continue
        lines = []
        for line in text.split("\n")[:-1]:
            is_unbalanced = line.count('"') % 2
            if pending_lines and is_unbalanced:
                lines.append(" ".join([*pending_lines, line]))
                pending_lines = []
            elif pending_lines or (is_unbalanced and _UNCLOSED_CELL.search(line)):
                pending_lines.append(line)
                if len(pending_lines) > _MAX_CELL_LINES:
                    lines += [_replace_unmatched_quote(pending_lines[0]), *pending_lines[1:]]
                    pending_lines = []
            else:
                lines.append(_replace_unmatched_quote(line) if is_unbalanced else line)
        yield "\n".join([*lines, ""])
    if pending_lines:
        yield "\n".join([_replace_unmatched_quote(pending_lines[0]), *pending_lines[1:], ""])


def _has_unbalanced_line(text: str) -> bool:
    if '"' not in text:
        return False
    codes = np.frombuffer(text.encode(), np.uint8)
    quote_counts = np.flatnonzero(codes == ord('"')).searchsorted(np.flatnonzero(codes == ord("\n")))
    return bool((quote_counts % 2).any())


def _replace_unmatched_quote(line: str) -> str:
    return "\N{DOUBLE PRIME}".join(line.rsplit('"', 1))
