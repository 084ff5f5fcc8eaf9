"""Grouping accuracy on a directory of `*.templates.csv` (columns Content and EventId), and lines per second.

python -m benchmarks.log_grouping DIRECTORY [SYSTEM...]
"""

import csv
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.generated_logs import DAY, HOUR, NORMAL_SOURCES, START_TIME, generate_lines
from streamdet.config.schema import Settings
from streamdet.engine.engine import Engine
from streamdet.logs import LogAggregator
from streamdet.records import LogLines


def assign_templates(lines: list[str]) -> list[str]:
    """Return the final template of each event in `lines`."""
    log = LogAggregator("log")
    log.event_templates = []
    list(log.add_lines(lines))
    list(log.finish())
    return [template.text for template in log.event_templates]


def compute_grouping_accuracy(path: Path) -> float:
    """Return the fraction of lines whose group is exactly their true group."""
    with path.open(newline="") as file:
        records = list(csv.DictReader(file))
    labels = [record["EventId"] for record in records]
    templates = assign_templates([record["Content"] for record in records])
    label_counts = Counter(labels)
    template_counts = Counter(templates)
    correct_count = sum(
        count
        for (label, template), count in Counter(zip(labels, templates, strict=True)).items()
        if count == label_counts[label] == template_counts[template]
    )
    return correct_count / len(labels)


def measure_line_rate(hour_count: int, scale: float) -> float:
    lines = generate_lines(hour_count * HOUR, NORMAL_SOURCES, seed=0, scale=scale)
    list(LogAggregator("precompile").add_lines(lines[:10_000]))
    start_time = time.process_time()
    list(LogAggregator("log").add_lines(lines))
    return len(lines) / (time.process_time() - start_time)


def measure_gap_seconds(line_count: int) -> float:
    """Return the CPU time for which lines that are a day apart occupy an engine."""
    timestamps = [np.datetime64(START_TIME + day * DAY, "s") for day in range(line_count)]
    lines = [f"{timestamp}Z INFO tick" for timestamp in timestamps]
    engine = Engine(Settings())
    engine.process(LogLines("precompile", lines))
    start_time = time.process_time()
    engine.process(LogLines("log", lines))
    return time.process_time() - start_time


if __name__ == "__main__":
    directory, *systems = sys.argv[1:]
    for path in sorted(Path(directory).glob("*.templates.csv")):
        system = path.name.split(".")[0]
        if system in systems or not systems:
            print(f"{system:12} {compute_grouping_accuracy(path):.3f}")
    print(f"busy log:  {measure_line_rate(hour_count=3, scale=30):,.0f} lines/s")
    print(f"quiet log: {measure_line_rate(hour_count=24, scale=1):,.0f} lines/s")
    print(f"14 lines a day apart: {1000 * measure_gap_seconds(line_count=14):.0f} ms")
