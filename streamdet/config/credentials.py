"""Keeps credentials out of the error messages that quote a setting."""

import re

_CREDENTIAL = re.compile(r"(?<=://).*(?=@)|((?:authorization|cookie|api.?key|token)\W+)\w.*", re.IGNORECASE)


def mask_credentials(text: str) -> str:
    """Mask a URL's user and password, and everything after the name of a credential header."""
    return _CREDENTIAL.sub(r"\1***", text)
