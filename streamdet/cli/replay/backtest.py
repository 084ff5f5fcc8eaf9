"""Matches incidents to labelled faults. A fault is a maximal run of a stream's rows with a nonzero label."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from statistics import median

import polars as pl

from streamdet.incidents.record import IncidentRecord
from streamdet.timestamps.durations import format_duration

TOLERANCE_ROWS = 10  # an incident that opens this soon after a fault's last row still catches it
IS_FAULTY = (pl.col("label").fill_nan(None) != 0).fill_null(False)


@dataclass(slots=True)
class Fault:
    stream: str
    first_row: int
    last_row: int
    first_time: float | None
    last_time: float | None
    peak: float | None  # None if none of its rows was scored
    incident: IncidentRecord | None = None  # the first that caught it

    @property
    def delay_rows(self) -> int | None:
        """From the fault's first row to the opening of its incident; 0 if that was open already."""
        return max(self.incident.opened_row - self.first_row, 0) if self.incident else None

    @property
    def delay_seconds(self) -> float | None:
        if self.incident is None or self.incident.opened_time is None or self.first_time is None:
            return None
        return max(self.incident.opened_time - self.first_time, 0.0)


def is_caught_by(record: IncidentRecord, first_row: int, last_row: int) -> bool:
    """Whether the incident opened by `last_row` + TOLERANCE_ROWS, and has a flag from `first_row` on."""
    return record.opened_row <= last_row + TOLERANCE_ROWS and record.incident.last_row >= first_row


def format_delay(row_count: float, seconds: float | None) -> str:
    rows = f"{row_count:,g} row{'' if row_count == 1 else 's'}"
    return f"{rows} ({format_duration(seconds)})" if seconds else rows


class Backtest:
    def __init__(self) -> None:
        self.faults_by_stream: dict[str, list[Fault]] = {}  # each list by row number
        self.true_incident_ids: set[str] = set()

    @property
    def faults(self) -> list[Fault]:
        return [fault for faults in self.faults_by_stream.values() for fault in faults]

    @property
    def caught_faults(self) -> list[Fault]:
        return [fault for fault in self.faults if fault.incident]

    def add_verdicts(self, verdicts: pl.DataFrame) -> None:
        # Consecutive rows of a stream have the same difference between row number and rank.
        run_key = pl.col("row") - pl.int_range(pl.len()).over("stream")
        runs = (
            verdicts.filter(IS_FAULTY)
            .group_by("stream", run=run_key, maintain_order=True)
            .agg(
                first_row=pl.first("row"),
                last_row=pl.last("row"),
                first_time=pl.first("time"),
                last_time=pl.last("time"),
                peak=pl.max("score"),
            )
        )
        for run in runs.drop("run").iter_rows(named=True):
            self._add_fault(Fault(**run))

    def match_incidents(self, records: Iterable[IncidentRecord]) -> None:
        """`records` are in order of opening. An incident is true if it catches or overlaps a fault."""
        for record in records:
            faults = self.faults_by_stream.get(record.stream, [])
            incident = record.incident
            start = bisect_left(faults, incident.first_row - TOLERANCE_ROWS, key=attrgetter("last_row"))
            end = bisect_right(faults, incident.last_row, key=attrgetter("first_row"))
            for fault in faults[start:end]:
                is_caught = is_caught_by(record, fault.first_row, fault.last_row)
                if is_caught and fault.incident is None:
                    fault.incident = record
                if is_caught or fault.last_row >= incident.first_row:
                    self.true_incident_ids.add(record.id)

    def format_median_delay(self) -> str:
        faults = self.caught_faults
        if not faults:
            return "-"
        delays_seconds = [fault.delay_seconds for fault in faults if fault.delay_seconds is not None]
        median_rows = median(fault.delay_rows or 0 for fault in faults)
        return format_delay(median_rows, median(delays_seconds) if delays_seconds else None)

    def _add_fault(self, fault: Fault) -> None:
        faults = self.faults_by_stream.setdefault(fault.stream, [])
        if not faults or faults[-1].last_row + 1 != fault.first_row:
            faults.append(fault)
            return
        continued = faults[-1]  # from the previous chunk
        continued.last_row = fault.last_row
        continued.last_time = fault.last_time
        continued.peak = max(
            (peak for peak in (continued.peak, fault.peak) if peak is not None), default=None
        )
