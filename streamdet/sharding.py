"""Assigns streams to shards. Producers and saved state depend on this rule, so it must never change."""

import hashlib
from functools import lru_cache
from typing import NamedTuple


@lru_cache(maxsize=1 << 17)
def get_shard_index(stream: str, shard_count: int) -> int:
    """Jump consistent hashing (Lamping and Veach, 2014) of the first 8 bytes of the name's SHA-256.

    >>> [get_shard_index("pump-1", count) for count in (1, 2, 3, 10, 1000)]
    [0, 1, 2, 6, 89]
    """
    key = int.from_bytes(hashlib.sha256(stream.encode(errors="replace")).digest()[:8], "big")
    shard_index = 0
    next_index = 0
    while next_index < shard_count:
        shard_index = next_index
        key = (key * 2862933555777941757 + 1) % 2**64
        next_index = int((shard_index + 1) * (2**31 / ((key >> 33) + 1)))
    return shard_index


class Shard(NamedTuple):
    number: int = 0
    of: int = 1

    def owns(self, stream: str) -> bool:
        return self.of == 1 or get_shard_index(stream, self.of) == self.number


UNSHARDED = Shard()
