"""The demo's simulated sources: pumps, a web service and a gateway's log."""

import math

import numpy as np

from streamdet.timestamps.durations import SECONDS_PER_DAY
from streamdet.timestamps.epoch import format_rfc3339

type Reading = dict[str, float]


class Pump:
    """Every field but the vibration follows a load, which is an AR(1) process."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._load = 0.0

    def generate_reading(self) -> Reading:
        noise = self._random.normal(size=6).tolist()
        self._load = 0.8 * self._load + 0.6 * noise[0]
        return {
            "flow": 32 + 2 * self._load + 0.3 * noise[1],
            "pressure": 4.1 - 0.2 * self._load + 0.04 * noise[2],
            "amps": 11.5 + 0.8 * self._load + 0.12 * noise[3],
            "temperature": 61 + 0.5 * self._load + 0.3 * noise[4],
            "vibration": 1.8 + 0.1 * noise[5],
        }


class WebService:
    """Its traffic has a daily season, whose peak is at the time of day of `peak_time`."""

    def __init__(self, peak_time: float) -> None:
        self._random = np.random.default_rng(0)
        self._peak_time = peak_time

    def compute_daily_cycle(self, time: float) -> float:
        """Return a value from -1 at the trough to 1 at the peak."""
        return math.cos(2 * math.pi * (time - self._peak_time) / SECONDS_PER_DAY)

    def generate_reading(self, time: float) -> Reading:
        noise = self._random.normal(size=3).tolist()
        requests = (500 + 400 * self.compute_daily_cycle(time)) * (1 + 0.03 * noise[0])
        return {"requests": requests, "cpu": 5 + 0.06 * requests + noise[1], "latency": 40 + 2 * noise[2]}


class Gateway:
    """The log of the program that polls the pumps."""

    TEMPLATES = (
        "INFO polled pump-{pump} in {number} ms",
        "INFO stored {number} readings",
        "INFO uploaded batch {number}",
        "DEBUG queue depth is {number}",
    )

    def __init__(self) -> None:
        self._random = np.random.default_rng(0)

    def generate_lines(self, time: float, *extra_messages: str) -> list[str]:
        """Return the lines of one second."""
        draws = self._random.integers(1000, size=self._random.poisson(6)).tolist()
        messages = [self.TEMPLATES[draw % 4].format(pump=draw % 3 + 1, number=draw // 4) for draw in draws]
        return [f"{format_rfc3339(time)} {message}" for message in (*messages, *extra_messages)]
