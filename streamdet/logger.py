"""The package's logger, and rate limiting of repetitive messages."""

import logging
import time
from collections import Counter

THROTTLE_PERIOD_SECONDS = 60

logger = logging.getLogger("streamdet")


class LogThrottle:
    """Logs at most max_lines_per_minute messages of each category, and then the count of the omitted ones."""

    def __init__(self, max_lines_per_minute: int) -> None:
        self._max_line_count = max_lines_per_minute
        self._period_end = 0.0
        self._counts: Counter[str] = Counter()

    def log(self, level: int, category: str, message: str, **json_fields: object) -> None:
        """Log message unless its category is over the limit. json_fields are added to JSON log lines."""
        self.report_omitted()
        self._counts[category] += 1
        if self._counts[category] <= self._max_line_count:
            logger.log(level, "%s", message, extra={"json_fields": json_fields})

    def report_omitted(self) -> None:
        """If the period has ended, log how many messages it omitted, and start the next period."""
        now = time.monotonic()
        if now < self._period_end:
            return
        counts = self._counts
        self._counts = Counter()
        self._period_end = now + THROTTLE_PERIOD_SECONDS
        for category, count in counts.items():
            if (omitted_count := count - self._max_line_count) > 0:
                logger.warning("omitted %s more log lines about %s", f"{omitted_count:,}", category)
