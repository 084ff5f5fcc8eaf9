"""Row-level quality of the scores against labels, in memory that does not grow with the row count."""

import numpy as np

from streamdet.numerics.array_types import Float64Array

# A histogram of log(score), clipped to ±MAX_LOG_SCORE. A score of 1 starts the bin THRESHOLD_BIN.
MAX_LOG_SCORE = 8
BINS_PER_LOG_UNIT = 10_000
THRESHOLD_BIN = MAX_LOG_SCORE * BINS_PER_LOG_UNIT


class RowMetrics:
    def __init__(self) -> None:
        # One of the healthy rows, and one of the faulty rows.
        self._histograms = np.zeros((2, 2 * THRESHOLD_BIN + 1), np.int64)

    def add_rows(self, scores: Float64Array, labels: Float64Array) -> None:
        is_evaluated = ~np.isnan(scores) & ~np.isnan(labels)
        log_scores = np.log(scores[is_evaluated].clip(min=1e-9))
        bins = np.floor(log_scores * BINS_PER_LOG_UNIT).clip(-THRESHOLD_BIN, THRESHOLD_BIN).astype(int)
        is_faulty = labels[is_evaluated] != 0
        np.add.at(self._histograms, (is_faulty.astype(int), bins + THRESHOLD_BIN), 1)

    def format_properties(self) -> dict[str, str]:
        healthy_count, faulty_count = self._histograms.sum(axis=1)
        false_positive_count, true_positive_count = self._histograms[:, THRESHOLD_BIN:].sum(axis=1)
        properties = {}
        if faulty_count:
            descending = self._histograms[:, ::-1]
            counts_above = descending.cumsum(axis=1)
            precisions = counts_above[1] / counts_above.sum(axis=0).clip(min=1)
            average_precision = precisions @ descending[1] / faulty_count
            f1 = 2 * true_positive_count / (true_positive_count + false_positive_count + faulty_count)
            recall = true_positive_count / faulty_count
            properties["average precision"] = f"{average_precision:.3f}"
            properties["F1"] = f"{f1:.3f} ({recall:.1%} of faulty rows flagged)"
        false_alarm_rate = false_positive_count / max(healthy_count, 1)
        properties["false alarms"] = f"{false_alarm_rate:.2%} of {healthy_count:,} healthy rows"
        return properties
