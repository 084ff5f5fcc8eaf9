"""The three severity levels, and the names and numbers that loggers use for them."""

import re

INFO, WARNING, ERROR = range(3)

_NAMES_BY_LEVEL = {
    INFO: "trace debug dbg fine finer finest verbose info inf information notice note log i d v",
    WARNING: "warn warning wrn w",
    ERROR: "error err severe fatal ftl crit critical alert emerg emergency panic e f",
}
LEVELS_BY_NAME = {name: level for level, names in _NAMES_BY_LEVEL.items() for name in names.split()}
LEVELS_BY_NUMBER = {10: INFO, 20: INFO, 30: INFO, 40: WARNING, 50: ERROR, 60: ERROR}  # pino and Bunyan
_mentions_error = re.compile(r"error|exception|\bfail|fatal|panic|traceback|segfault|out of memory").search


def convert_syslog_priority(priority: int) -> int:
    severity = priority % 8
    return ERROR if severity < 4 else WARNING if severity == 4 else INFO


def infer_level(text: str) -> int:
    """Return the level of a message that states none."""
    return ERROR if _mentions_error(text.lower()) else INFO
