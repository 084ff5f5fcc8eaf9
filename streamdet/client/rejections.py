"""Reports the rows that the daemon refused."""

import threading
from collections import Counter
from collections.abc import Callable

from streamdet.errors import ServiceError


class RejectedRowsError(ServiceError):
    """Some rows were refused; all others were delivered. `row_counts` has their number for each reason."""

    def __init__(self, message: str, row_counts: dict[str, int]) -> None:
        super().__init__(message)
        self.row_counts = row_counts


class RejectionCounter:
    """Counts rejections from any thread. It warns each time that a reason's count reaches a power of two."""

    def __init__(self, warn: Callable[[str], object]) -> None:
        self.row_counts = Counter[str]()
        self._latest_messages: dict[str, str] = {}
        self._warn = warn
        self._lock = threading.Lock()

    def add_rejection(self, reason: str, row_count: int, message: str) -> None:
        with self._lock:
            previous_count = self.row_counts[reason]
            total_count = previous_count + row_count
            self.row_counts[reason] = total_count
            self._latest_messages[reason] = message
        if total_count.bit_length() > previous_count.bit_length():
            self._warn(f"{total_count:,} refused so far ({reason}): {message}")

    def raise_if_any(self) -> None:
        if self.row_counts:
            summaries = [
                f"{row_count:,} refused ({reason}): {self._latest_messages[reason]}"
                for reason, row_count in self.row_counts.items()
            ]
            raise RejectedRowsError("; ".join(summaries), dict(self.row_counts))
