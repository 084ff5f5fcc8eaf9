"""The online detectors that streamdet is compared with. Each scores and learns rows in process."""

import itertools
import time
from functools import cache

from krcf import RandomCutForest
from river import anomaly, preprocessing

from benchmarks.speed.harness import generate_rows

WARM_UP_ROW_COUNT = 300  # More than river's window of 250 rows and the forest's sample of 256.
DISTINCT_ROW_COUNT = 1500
MEASURED_SECONDS = 0.5


def _measure_rate(score_row, learn_row, rows):
    for row in rows[:WARM_UP_ROW_COUNT]:
        learn_row(row)
    start_time = time.perf_counter()
    for row_count, row in enumerate(itertools.cycle(rows[WARM_UP_ROW_COUNT:]), 1):
        score_row(row)
        learn_row(row)
        if (elapsed_seconds := time.perf_counter() - start_time) >= MEASURED_SECONDS:
            return row_count / elapsed_seconds


def measure_river_rate(field_count=16):
    """Return the rows per second of river's scaled HalfSpaceTrees."""
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    rows = [dict(enumerate(row)) for row in generate_rows(DISTINCT_ROW_COUNT, field_count).tolist()]
    return _measure_rate(model.score_one, model.learn_one, rows)


@cache  # At 1,000 fields, its warm-up takes seconds.
def measure_random_cut_forest_rate(field_count=16):
    """Return the rows per second of a Random Cut Forest of 50 trees, on one thread and without shingling."""
    options = {"dimensions": field_count, "shingle_size": 1, "num_trees": 50, "sample_size": 256}
    forest = RandomCutForest(options | {"parallel_execution_enabled": False, "random_seed": 0})
    return _measure_rate(forest.score, forest.update, generate_rows(DISTINCT_ROW_COUNT, field_count).tolist())


def compare_with_peers(name, field_count, measure_rate):
    """Return the table row of one case. river runs before and after it, since a machine's speed drifts."""
    river_rate_before = measure_river_rate(field_count)
    rate = measure_rate()
    river_rate = (river_rate_before + measure_river_rate(field_count)) / 2
    forest_rate = measure_random_cut_forest_rate(field_count)
    return {
        "case": name,
        "rows/s": f"{rate:,.0f}",
        "river": f"{river_rate:,.0f}",
        "× river": f"{rate / river_rate:.1f}",
        "RCF": f"{forest_rate:,.0f}",
        "× RCF": f"{rate / forest_rate:.1f}",
    }
