"""Seeded logs of a simulated web shop, with daily and weekly seasons, releases and injected faults."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

START_TIME = 1_772_409_600  # midnight before a Monday
HOUR = 3600
DAY = 86_400
USER_NAMES = ["ann", "bob", "chen", "dora", "emil", "farah", "gus", "hana", "ivan", "jo"]
TABLE_NAMES = ["basket", "search", "invoice", "coupon", "review", "stock", "banner", "wishlist"]
OPERATIONS = ["rebuilt", "warmed", "indexed", "checked", "exported", "synced", "pruned", "loaded"]


class MessageSource(NamedTuple):
    """Emits `text` at `rate` events per second at mean load, from second `start` until second `end`."""

    level: str
    text: str
    rate: float
    start: float = 0
    end: float = np.inf
    follows_load: bool = True


NORMAL_SOURCES = [
    MessageSource("INFO", "GET /api/items/{n} answered in {n} ms request={id}", 1.0),
    MessageSource("INFO", "user {name} signed in from 10.0.{n}.7", 0.2),
    MessageSource("INFO", "payment {n} succeeded", 0.3),
    MessageSource("WARN", "payment {n} failed", 0.01),
    MessageSource("DEBUG", "cache hit for key item:{n}", 0.6),
    MessageSource("INFO", "queue depth is {n}", 0.2, follows_load=False),
    MessageSource("WARN", "slow query took {n} ms", 0.03),
    MessageSource(
        "ERROR", "upstream timed out\njava.io.IOException: timeout\n\tat shop.Api.call(Api.java:{n})", 0.004
    ),
]


def generate_releases(day_count: int, seed: int) -> list[MessageSource]:
    """Return the sources of a daily release, in office hours, that replaces two INFO messages."""
    rng = np.random.default_rng(seed)
    times = [0, *(day * DAY + rng.uniform(9, 17) * HOUR for day in range(day_count)), np.inf]
    texts = [f"{table} table {operation} in {{n}} ms" for table in TABLE_NAMES for operation in OPERATIONS]
    shuffled_texts = iter(rng.permutation(texts))
    return [
        MessageSource("INFO", str(next(shuffled_texts)), rng.choice([0.02, 0.1, 0.5]), start, end)
        for start, end in pairwise(times)
        for _ in range(2)
    ]


def generate_service_log(
    duration: int,
    sources: list[MessageSource],
    seed: int,
    scale: float = 1.0,
    is_muted: Callable[[MessageSource, np.ndarray], np.ndarray] | None = None,
) -> Iterator[list[str]]:
    """Yield each hour's lines. `is_muted(source, seconds)` marks the seconds in which a source is silent."""
    rng = np.random.default_rng(seed)
    log_drift = 0.0
    for hour_start in range(0, duration, HOUR):
        seconds = np.arange(hour_start, min(hour_start + HOUR, duration))
        drift_by_minute = [log_drift := 0.8 * log_drift + rng.normal(0, 0.06) for _ in range(60)]
        load = 1 - 0.7 * np.cos(2 * np.pi * (seconds / DAY - 0.1))
        load *= np.where(seconds // DAY % 7 > 4, 0.6, 1)
        load *= np.exp(np.repeat(drift_by_minute, 60)[: len(seconds)])
        timestamps = np.datetime_as_string((START_TIME + seconds).astype("datetime64[s]")).tolist()
        events = []
        for source in sources:
            rates = scale * source.rate * (load if source.follows_load else 1)
            rates = rates * ((source.start <= seconds) & (seconds < source.end))
            counts = rng.poisson(rates * ~is_muted(source, seconds) if is_muted else rates)
            indices = np.repeat(np.arange(len(seconds)), counts).tolist()
            for index, number in zip(indices, rng.integers(2**62, size=len(indices)).tolist(), strict=True):
                name = USER_NAMES[number % len(USER_NAMES)]
                text = source.text.format(n=number % 251, id=f"{number:016x}", name=name)
                header = f"{timestamps[index]}.{number % 1000:03}Z {source.level} [worker-{number % 8}]"
                events.append(f"{header} {text}")
        yield [line for event in sorted(events) for line in event.split("\n")]


def generate_lines(duration: int, sources: list[MessageSource], seed: int, **options) -> list[str]:
    return [line for lines in generate_service_log(duration, sources, seed, **options) for line in lines]
