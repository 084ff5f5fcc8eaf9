"""Character encoding detection for data files and settings files. Pipes and sockets never use it."""

import chardet

_CANDIDATE_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


def detect_encoding(data: bytes) -> str:
    result = chardet.detect(
        data, max_bytes=len(data) or 1, include_encodings=_CANDIDATE_ENCODINGS, compat_names=False
    )
    return result["encoding"] or "utf-8"
