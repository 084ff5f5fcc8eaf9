"""Quotes rejected input in a message, which reaches the daemon's log, `status` and the live page."""

import reprlib

from streamdet.records import RejectedInputError
lazy from streamdet.logs.redaction import redact

MAX_EXCERPT_LENGTH = 60
# repr() takes quadratic time in the nesting depth. Long strings lose their middle, beyond the excerpt.
_format_shallow_repr = reprlib.Repr(maxstring=4 * MAX_EXCERPT_LENGTH).repr


def format_excerpt(content: object) -> str:
    """Return the start of `content`, redacted, since it may be a log line sent to the wrong input."""
    if isinstance(content, bytes):
        return redact(repr(content[:MAX_EXCERPT_LENGTH]))
    return redact(_format_shallow_repr(content)[:MAX_EXCERPT_LENGTH])


def convert_to_rejection(error: Exception) -> RejectedInputError:
    """Return the rejection of a message whose decoding raised `error`."""
    if isinstance(error, RejectedInputError):
        return error
    detail = f"the decoder raised {type(error).__name__}: {format_excerpt(str(error))}"
    return RejectedInputError("malformed", detail)
