"""Decodes a byte stream to text segments that end at line ends."""

import codecs
import io
import unicodedata
from collections.abc import Callable, Iterator

from streamdet.encoding import detect_encoding
from streamdet.errors import UnreadableFileError
from streamdet.ingest.chunks import ReadDiagnostics

READ_BYTES = 4 << 20
MAX_LINE_BYTES = 16 << 20
_REPLACEMENTS = {"\ufeff": "", "\0": "", "\xa0": " ", "\u202f": " "}


def read_text(
    read: Callable[[int], bytes], encoding: str | None, diagnostics: ReadDiagnostics, *, is_live: bool
) -> Iterator[str]:
    """Translate line ends and replace invalid bytes. Unless `is_live`, a short read is the last one."""
    is_detecting = encoding is None
    decoder = None
    newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
    partial_line = ""
    while data := read(READ_BYTES):
        if decoder is None or (is_detecting and not data.isascii()):
            diagnostics.properties["encoding"] = name = encoding or detect_encoding(data)
            is_detecting = is_detecting and name == "ascii"  # ASCII leaves the choice to later data.
            decoder = codecs.getincrementaldecoder(name)(errors="replace")
        is_last = len(data) < READ_BYTES and not is_live
        text = partial_line + newline_decoder.decode(decoder.decode(data, is_last), is_last)
        if is_last and not text.endswith("\n"):
            text += "\n"
        lines, newline, partial_line = text.rpartition("\n")
        if len(partial_line) > MAX_LINE_BYTES:
            raise UnreadableFileError(f"a line is longer than {MAX_LINE_BYTES >> 20} MB")
        if newline:
            yield normalize_text(lines + newline)
    if partial_line:
        yield normalize_text(partial_line + "\n")


def normalize_text(text: str) -> str:
    """Compose accents, replace no-break spaces, and remove byte order marks and NUL padding."""
    for character, replacement in _REPLACEMENTS.items():
        text = text.replace(character, replacement)
    return unicodedata.normalize("NFC", text)
