"""Process-wide facilities: log output, systemd notifications and memory."""

import ctypes
import gc
import json
import logging
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from streamdet.config.schema import LogSettings
from streamdet.escaping import escape_control_characters
from streamdet.logger import logger

_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only in glibc


class _SingleLineFormatter(logging.Formatter):
    """Formats a record as exactly one line of text or JSON, whatever characters its message contains."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        timestamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(record.created))
        level = record.levelname.lower()
        message = record.getMessage()
        if record.exc_info:
            message += "\n" + self.formatException(record.exc_info)
        if self._as_json:
            json_fields = getattr(record, "json_fields", {})
            return json.dumps({"time": timestamp, "level": level, "message": message, **json_fields})
        return f"{timestamp} {level:<7} {escape_control_characters(message)}"


def configure_logging(settings: LogSettings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_SingleLineFormatter(as_json=settings.format == "json"))
    logger.handlers = [handler]
    logger.propagate = False
    logger.setLevel(settings.level.upper())


def notify_systemd(state: str) -> None:
    """Send an sd_notify message such as READY=1, if NOTIFY_SOCKET is set."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    if address.startswith("@"):  # the abstract namespace
        address = "\0" + address[1:]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as connection, suppress(OSError):
        connection.sendto(state.encode(), socket.MSG_DONTWAIT, address)


@contextmanager
def exempt_from_garbage_collection() -> Iterator[None]:
    """Enclose the creation of many long-lived objects, which each collection would traverse in vain."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def trim_heap() -> None:
    """Return freed memory to the system. glibc otherwise retains what a burst of messages allocated."""
    if _malloc_trim:
        _malloc_trim(0)
