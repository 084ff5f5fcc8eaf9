"""streamdet and its peers behind one signature: `detect(rows, times, first_judged_row) -> Detections`."""

from functools import partial
from typing import NamedTuple

import numpy as np
lazy import pandas as pd
lazy from krcf import RandomCutForest
lazy from river import anomaly, preprocessing

lazy from streamdet import Detector

# The peers have no thresholds or incidents. A row is flagged above this quantile of the earlier scores,
PEER_FLAG_QUANTILE = 0.99
# and an incident lasts from PEER_OPEN_FLAGS flags in PEER_OPEN_ROWS rows until PEER_CLOSE_ROWS rows later.
PEER_OPEN_FLAGS = 3
PEER_OPEN_ROWS = 5
PEER_CLOSE_ROWS = 30


class Detections(NamedTuple):
    """One entry for each row."""

    score: np.ndarray
    flag: np.ndarray
    incident: np.ndarray


def find_opening_rows(incident):
    return np.flatnonzero(np.diff(incident.astype(int), prepend=0) == 1)


def run_streamdet(rows, times, first_judged_row, **settings):
    verdicts = Detector(**settings).process(rows, times)
    return Detections(verdicts.score, verdicts.flag, verdicts.incident)


def _count_recent(mask, row_count):
    return np.convolve(mask, np.ones(row_count))[: len(mask)]


def _run_peer(score_row, learn_row, rows):
    scores = np.empty(len(rows))
    for index, row in enumerate(rows):
        scores[index] = score_row(row)
        learn_row(row)
    thresholds = pd.Series(scores).expanding().quantile(PEER_FLAG_QUANTILE).shift().to_numpy()
    flags = scores > thresholds
    is_triggered = _count_recent(flags, PEER_OPEN_ROWS) >= PEER_OPEN_FLAGS
    return Detections(scores, flags, incident=_count_recent(is_triggered, PEER_CLOSE_ROWS) > 0)


def run_half_space_trees(rows, times, first_judged_row):
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    return _run_peer(model.score_one, model.learn_one, [dict(enumerate(row)) for row in rows.tolist()])


def run_random_cut_forest(rows, times, first_judged_row):
    """The fields are standardized on the rows before `first_judged_row`."""
    field_count = rows.shape[1]
    training_rows = rows[:first_judged_row]
    scale = training_rows.std(axis=0)
    standardized = (rows - training_rows.mean(axis=0)) / np.where(scale > 1e-12, scale, 1)
    forest = RandomCutForest(
        {
            "dimensions": field_count,
            "shingle_size": int(np.clip(32 // field_count, 1, 8)),
            "internal_shingling": True,
            "num_trees": 50,
            "sample_size": 256,
            "lambda": 1 / 2560,
            "parallel_execution_enabled": False,
            "random_seed": 0,
        }
    )
    return _run_peer(forest.score, forest.update, standardized.tolist())


DETECTORS = {
    "streamdet": run_streamdet,
    "classic": partial(run_streamdet, method="classic"),
    "half-space-trees": run_half_space_trees,
    "random-cut-forest": run_random_cut_forest,
}
