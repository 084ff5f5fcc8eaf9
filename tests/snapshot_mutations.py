"""Snapshots with one value changed behind a correct checksum, for the tests and the long runs."""

import math
import struct

import msgspec

from streamdet.storage.envelope import unwrap_body, wrap_body
from streamdet.storage.format_2 import FORMAT_NUMBER

INTEGERS = [-(2**63), -(10**7), -2, -1, 0, 1, 2, 33, 1000, 10**7, 2**31, 2**62, 2**63 - 1, 2**64 - 1]
FLOATS = [math.nan, math.inf, -math.inf, -1e300, -1.0, 0.0, 1e-300, 0.5, 1e7, 1e18, 1e300]
OTHER_VALUES = [None, True, "", "text", b"", [], {}, 7, 0.5]
MAX_LIST_ITEMS = 12  # so that a long list does not take most of the mutations


def mutate_snapshot(data, random):
    """Return the mutated snapshot and a description of the change."""
    format_number, encoded = unwrap_body(data, FORMAT_NUMBER)
    body = msgspec.msgpack.decode(encoded)
    parent, key, path = random.choice(list(_walk_values(body, "")))
    parent[key] = _mutate_value(parent[key], random)
    return wrap_body(format_number, msgspec.msgpack.encode(body)), f"{path} = {parent[key]!r:.60}"


def _walk_values(container, path):
    keys = container if isinstance(container, dict) else range(min(len(container), MAX_LIST_ITEMS))
    for key in keys:
        # An array's data is where most indices are, so it gets more mutations than a scalar.
        weight = 6 if isinstance(container[key], bytes) else 1
        yield from [(container, key, f"{path}/{key}")] * weight
        if isinstance(container[key], dict | list):
            yield from _walk_values(container[key], f"{path}/{key}")


def _mutate_value(value, random):
    if random.random() < 0.1:
        return random.choice(OTHER_VALUES)
    match value:
        case bool():
            return not value
        case int():
            return random.choice([*INTEGERS, max(value - 1, 0), min(value + 1, 2**63)])
        case float():
            return random.choice(FLOATS)
        case bytes() if len(value) >= 8 and random.random() < 0.8:
            return _overwrite_words(value, random)
        case bytes() | list() | str():
            return random.choice([value[: len(value) // 2], value[:-1], value + value])
        case dict():
            return dict(list(value.items())[1:])
    return random.choice(INTEGERS + FLOATS)


def _overwrite_words(data, random):
    """Replace one 64-bit word, or all of them."""
    word = random.choice(
        [struct.pack("<d", random.choice(FLOATS)), struct.pack("<q", random.choice(INTEGERS[:-1]))]
    )
    word_count = len(data) // 8
    if random.random() < 0.3:
        return word * word_count + data[8 * word_count :]
    offset = 8 * random.randrange(word_count)
    return data[:offset] + word + data[offset + 8 :]
