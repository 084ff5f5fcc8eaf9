"""Detection quality on labelled series, by incidents and by rows, with no point adjustment.

A detector gets each series whole and in order, without its labels. A labelled fault is caught if an incident
opens between TOLERANCE_ROWS before its start and TOLERANCE_ROWS after its end. Incident precision is faults
caught over incidents opened, so a second incident for one fault counts against it.
"""

import json
from functools import cache
from typing import NamedTuple

import numpy as np
import polars as pl
from sklearn.metrics import average_precision_score
lazy import pandas as pd

from benchmarks.detectors import DETECTORS, find_opening_rows
from streamdet import Detector

TOLERANCE_ROWS = 10
HELD_BACK_MODULUS = 3  # The last of every three series is held back from tuning.
UNTIMED_START = np.datetime64("2026-01-05", "s")  # of a set that gives only its row interval


class Series(NamedTuple):
    name: str
    rows: np.ndarray
    times: np.ndarray | None
    is_faulty: np.ndarray
    first_judged_row: int
    is_held_back: bool


class Outcome(NamedTuple):
    """Of the judged rows of one series."""

    fault_count: int
    caught_count: int
    incident_count: int
    healthy_row_count: int
    false_flag_count: int
    average_precision: float  # NaN without a fault


class Quality(NamedTuple):
    incident_recall: float
    incident_precision: float
    incident_f1: float
    average_precision: float
    false_alarm_rate: float

    def format_cells(self):
        return {
            "incident recall": f"{self.incident_recall:.2f}",
            "incident precision": f"{self.incident_precision:.2f}",
            "incident F1": f"{self.incident_f1:.3f}",
            "AP": f"{self.average_precision:.3f}",
            "false alarms": f"{self.false_alarm_rate:.1%}",
        }


def list_set_directories(root, set_names=()):
    return [root / name for name in set_names] or sorted(
        path.parent for path in root.glob("*/judged_from.json")
    )


def _read_times(table, directory):
    if "time" in table:
        return table["time"].to_numpy()
    if (interval_path := directory / "row_interval.txt").exists():
        interval = pd.Timedelta(interval_path.read_text().strip()).to_timedelta64()
        return UNTIMED_START + interval * np.arange(len(table))
    return None


@cache
def read_set(directory):
    first_judged_rows = json.loads((directory / "judged_from.json").read_text())
    series = []
    for index, (name, first_judged_row) in enumerate(first_judged_rows.items()):
        table = pl.read_csv(directory / f"{name}.csv.gz", try_parse_dates=True, infer_schema_length=None)
        series.append(
            Series(
                name=name,
                rows=table.drop("time", "label", strict=False).cast(pl.Float64).to_numpy(),
                times=_read_times(table, directory),
                is_faulty=table["label"].to_numpy() == 1,
                first_judged_row=first_judged_row,
                is_held_back=index % HELD_BACK_MODULUS == HELD_BACK_MODULUS - 1,
            )
        )
    return series


def evaluate_series(series, detect):
    detections = detect(series.rows, series.times, series.first_judged_row)
    judged = slice(series.first_judged_row, None)
    is_faulty = series.is_faulty[judged]
    opening_rows = find_opening_rows(detections.incident) - series.first_judged_row
    opening_rows = opening_rows[opening_rows >= 0]
    fault_bounds = np.flatnonzero(np.diff(is_faulty, prepend=False, append=False)).reshape(-1, 2)
    caught_count = sum(
        ((opening_rows >= start - TOLERANCE_ROWS) & (opening_rows < stop + TOLERANCE_ROWS)).any()
        for start, stop in fault_bounds
    )
    scores = np.nan_to_num(detections.score[judged], posinf=1e300)
    return Outcome(
        fault_count=len(fault_bounds),
        caught_count=caught_count,
        incident_count=max(len(opening_rows), caught_count),  # One incident may catch adjacent faults.
        healthy_row_count=np.count_nonzero(~is_faulty),
        false_flag_count=np.count_nonzero(detections.flag[judged] & ~is_faulty),
        average_precision=average_precision_score(is_faulty, scores) if is_faulty.any() else np.nan,
    )


def summarize_outcomes(outcomes):
    """Counts are pooled over the series, and AP is their mean."""
    total = Outcome(*np.nansum(outcomes, axis=0))
    return Quality(
        incident_recall=total.caught_count / total.fault_count,
        incident_precision=total.caught_count / max(total.incident_count, 1),
        incident_f1=2 * total.caught_count / (total.fault_count + total.incident_count),
        average_precision=np.nanmean([outcome.average_precision for outcome in outcomes]),
        false_alarm_rate=total.false_flag_count / total.healthy_row_count,
    )


def evaluate_sets(directories, detect):
    """Return the `Quality` of each set, by subset of its series. A subset without a fault is omitted."""
    qualities = {"all": {}, "tuning": {}, "held back": {}}
    for directory in directories:
        outcomes = {subset: [] for subset in qualities}
        for series in read_set(directory):
            outcome = evaluate_series(series, detect)
            outcomes["all"].append(outcome)
            outcomes["held back" if series.is_held_back else "tuning"].append(outcome)
        for subset, subset_outcomes in outcomes.items():
            if any(outcome.fault_count for outcome in subset_outcomes):
                qualities[subset][directory.name] = summarize_outcomes(subset_outcomes)
    return qualities


def average_qualities(quality_by_set):
    return Quality(*np.mean(list(quality_by_set.values()), axis=0))


def create_comparison_tables(directories, detector_names):
    """Yield a table of means over the sets, then one table by set for all series and for the held-back."""
    results = {name: evaluate_sets(directories, DETECTORS[name]) for name in detector_names}
    yield [
        {"detector": name, "series": subset, **average_qualities(results[name][subset]).format_cells()}
        for subset in ("all", "tuning", "held back")
        for name in detector_names
        if results[name][subset]
    ]
    for subset in ("all", "held back"):
        yield [
            {f"set ({subset})": set_name, "detector": name, **results[name][subset][set_name].format_cells()}
            for set_name in results[detector_names[0]][subset]
            for name in detector_names
        ]


def create_cause_table(directories):
    """In each labelled fault with a flag, check the leading cause of the row with the highest score."""
    for directory in directories:
        is_correct = []
        for series in read_set(directory):
            if not (causes_path := directory / f"{series.name}.causes.txt").exists():
                continue
            verdicts = Detector().process(series.rows, series.times)
            for line in causes_path.read_text().split():
                row_range, field_numbers = line.split(":")
                first_row, last_row = (series.first_judged_row + int(row) for row in row_range.split("-"))
                if verdicts.flag[first_row : last_row + 1].any():
                    peak_row = first_row + int(verdicts.score[first_row : last_row + 1].argmax())
                    field_number = verdicts.causes(peak_row)[0].field.removeprefix("f")
                    is_correct.append(field_number in field_numbers.split(","))
        if is_correct:
            yield {
                "set": directory.name,
                "faults flagged": str(len(is_correct)),
                "leading cause correct": f"{np.mean(is_correct):.0%}",
            }
