"""Unit suffixes of table cells, such as "48.0 Mb/s"."""

import re
from functools import lru_cache
from typing import NamedTuple

_MULTIPLIERS = {
    "k": 1e3,
    "K": 1e3,
    "M": 1e6,
    "G": 1e9,
    "T": 1e12,
    "P": 1e15,
    "Mil": 1e6,
    "Bil": 1e9,
    "Tri": 1e12,
}
_MULTIPLIERS |= {f"{letter}i": 1024.0**power for power, letter in enumerate("KMGTP", start=1)}
_PREFIXES = _MULTIPLIERS | {"n": 1e-9, "u": 1e-6, "μ": 1e-6, "m": 1e-3, "c": 1e-2, "h": 1e2, "": 1.0}
_BASE_UNITS = "W|Wh|V|A|Ah|VA|VAr|var|Hz|Pa|bar|B|b|bit|bps|Bps|p|pps|s|m|g|L|l|J|N|Nm|Ω|S|Sv|lx|°[CF]?"
_SECONDS_PER_UNIT = {"min": 60, "h": 3600, "hour": 3600, "day": 86_400, "week": 604_800}
_PREFIXED_UNIT = re.compile(rf"({'|'.join(_PREFIXES)})((?:{_BASE_UNITS})(?:/.+)?)")


class Unit(NamedTuple):
    base: str  # Without a prefix; "" for a plain number.
    factor: float


@lru_cache(maxsize=1024)
def parse_known_unit(text: str) -> Unit | None:
    """Split a unit into its base unit and the factor of its SI or binary prefix.

    >>> parse_known_unit("Mb/s"), parse_known_unit("K req/s"), parse_known_unit("psi")
    (Unit(base='b/s', factor=1000000.0), Unit(base='req/s', factor=1000.0), None)
    """
    if (seconds := _SECONDS_PER_UNIT.get(text.removesuffix("s"))) is not None:
        return Unit("s", seconds)
    multiplier, _, base = text.partition(" ")
    if multiplier in _MULTIPLIERS:
        return Unit(base, _MULTIPLIERS[multiplier])
    match = _PREFIXED_UNIT.fullmatch(text)
    return Unit(match[2], _PREFIXES[match[1]]) if match else None


def parse_unit_suffix(suffix: str) -> Unit | None:
    """Parse the text after a number. An unknown unit must follow a space, so "5f" is no quantity."""
    text = suffix.strip()
    is_word = not text or (suffix.startswith(" ") and " " not in text)
    return parse_known_unit(text) or (Unit(text, 1.0) if is_word else None)
