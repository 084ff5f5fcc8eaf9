import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from streamdet import Detector
from streamdet.integrations.river import RiverDetector
from tests.engine.harness import generate_normal_rows

THREAD_COUNT = 4


def test_concurrent_calls_give_the_verdicts_of_a_serial_order(tmp_path):
    detector = Detector()
    # New fields make the scorer reallocate its arrays.
    frames = [
        pl.DataFrame(generate_normal_rows(200, field_count=3 + seed // 8, seed=seed)) for seed in range(80)
    ]

    def process_frame(frame):
        verdicts = detector.process(frame)
        detector.save(tmp_path / "shared.snapshot")
        copy.deepcopy(detector)
        return verdicts

    with ThreadPoolExecutor(THREAD_COUNT) as threads:
        results = list(zip(frames, threads.map(process_frame, frames), strict=True))
    serial_detector = Detector()
    for frame, verdicts in sorted(results, key=lambda result: result[1].row[0]):
        expected = serial_detector.process(frame)
        np.testing.assert_array_equal(verdicts.row, expected.row)
        np.testing.assert_array_equal(verdicts.score, expected.score)


def test_river_detector_scores_while_other_threads_learn():
    model = RiverDetector()

    def score_and_learn(row):
        score = model.score_one(dict(enumerate(row)))
        model.learn_one(dict(enumerate(row)))
        return score

    with ThreadPoolExecutor(THREAD_COUNT) as threads:
        scores = np.array(list(threads.map(score_and_learn, generate_normal_rows(3000))))
    assert (scores[1000:] > 0).all() and (scores >= 1).mean() < 0.02
