"""The parameters of an API request, and the errors that become its 400 and 404 responses."""

import math
from collections.abc import Sequence
from urllib.parse import parse_qsl

from streamdet.records import RejectedInputError
from streamdet.timestamps.epoch import parse_timestamp

MAX_INTEGER = 2**62


class BadQueryError(Exception):
    pass


class NotFoundError(Exception):
    pass


class Query:
    """Each method returns None for a parameter that is absent or empty."""

    def __init__(self, query_string: str) -> None:
        self._parameters = dict(parse_qsl(query_string))

    def get_text(self, name: str) -> str | None:
        return self._parameters.get(name)

    def get_choice(self, name: str, choices: Sequence[str]) -> str | None:
        text = self.get_text(name)
        if text is not None and text not in choices:
            raise BadQueryError(f"{name} must be one of {', '.join(choices)}; got {text!r:.60}")
        return text

    def get_integer(self, name: str, minimum: int = 0, maximum: int = MAX_INTEGER) -> int | None:
        if (text := self.get_text(name)) is None:
            return None
        if not (text.isdecimal() and len(text) <= len(str(maximum)) and minimum <= int(text) <= maximum):
            raise BadQueryError(f"{name} must be an integer from {minimum} to {maximum}; got {text!r:.60}")
        return int(text)

    def get_time(self, name: str) -> float | None:
        text = self.get_text(name)
        try:
            seconds = parse_timestamp(text)
        except RejectedInputError:
            raise BadQueryError(
                f"{name} must be an RFC 3339 time or epoch seconds; got {text!r:.60}"
            ) from None
        return None if math.isnan(seconds) else seconds
