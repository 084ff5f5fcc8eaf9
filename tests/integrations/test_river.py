import pickle
from datetime import datetime

import numpy as np
import pytest
from river import anomaly, checks, datasets, preprocessing

from streamdet import Detector
from streamdet.integrations.river import RiverDetector

NAMES = ["amps", "flow", "heat"]


class GeneratedCards:
    """Stands in for river's CreditCard, which its checks would download. It has the same columns."""

    def take(self, count):
        random = np.random.default_rng(0)
        for number in range(count):
            fraud = number % 200 == 141
            parts = random.standard_t(6, 28) + 6 * fraud * (random.random(28) < 0.3)
            features = {f"V{index}": value for index, value in enumerate(parts.tolist(), 1)}
            yield {"Time": float(number // 2), **features, "Amount": random.lognormal(3, 1)}, int(fraud)


def generate_faulty_rows(count=2000):
    rows = np.random.default_rng(1).normal(size=(count, 3))
    rows[1500:1600, 1] += 8
    return rows


def score_and_learn(model, rows):
    scores = []
    for row in rows.tolist():
        scores.append(model.score_one(x := dict(zip(NAMES, row, strict=True))))
        model.learn_one(x)
    return np.array(scores)


@pytest.mark.parametrize("method", ["adaptive", "classic"])
def test_river_estimator_checks_pass(method, monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", GeneratedCards)
    model = RiverDetector(method)
    assert not model._unit_test_skips()
    checks.check_estimator(model)


@pytest.mark.parametrize("method", ["adaptive", "classic"])
def test_scores_equal_those_of_detector(method):
    rows = generate_faulty_rows()
    rows[::17, 2] = rows[1::170, 0] = np.nan
    rows[0] = 0
    expected = np.nan_to_num(Detector(method).process(rows).score)
    np.testing.assert_array_equal(score_and_learn(RiverDetector(method), rows), expected)


def test_rows_outside_active_when_score_0():
    rows, rule = generate_faulty_rows(), {"field": "f3", "above": -50}
    rows[900:1000] = -100
    expected = np.nan_to_num(Detector(active_when=rule).process(rows).score)
    np.testing.assert_array_equal(
        score_and_learn(RiverDetector(active_when=rule | {"field": "heat"}), rows), expected
    )
    assert expected[899] and not expected[900:1000].any()


def test_score_one_does_not_modify_the_model():
    model = RiverDetector()
    score_and_learn(model, generate_faulty_rows()[:1550])
    before = pickle.dumps(model)
    for x in [{"amps": 1e9, "new": 1}, {}, {"flow": None}, {"amps": 0, "flow": 8, "heat": 0}] * 50:
        assert np.isfinite(model.score_one(x))
    assert pickle.dumps(model) == before


def test_non_numeric_features_are_missing():
    clean, model = RiverDetector(), RiverDetector()
    for a, b in np.random.default_rng(0).normal(size=(500, 2)):
        clean.learn_one({"0": a, "b": b})
        model.learn_one({"site": "north", "b": str(b), 0: a, "at": datetime(2026, 1, 1), "spare": None})
    assert model.score_one({0: 9, "b": "ERR"}) == clean.score_one({"0": 9}) > 1


@pytest.mark.parametrize("protect", [True, False])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model, protect: anomaly.ThresholdFilter(model, 1, protect),
        lambda model, protect: anomaly.QuantileFilter(model, 0.99, protect),
    ],
)
def test_a_pipeline_inside_a_filter_finds_the_fault(wrap, protect):
    model = wrap(preprocessing.StandardScaler() | RiverDetector(), protect)
    rows = generate_faulty_rows()
    healthy = score_and_learn(model, rows[:1500])[1000:]
    assert np.mean([model.classify(score) for score in healthy]) < 0.1
    assert model.classify(score_and_learn(model, rows[1500:1501])[0])


def test_clone_keeps_the_settings_and_an_unknown_key_raises():
    model = RiverDetector(warmup=50).clone({"false_alarm_rate": 0.01})
    assert np.flatnonzero(score_and_learn(model, generate_faulty_rows()[:60]))[0] == 50
    with pytest.raises(ValueError, match="did you mean 'window'"):
        RiverDetector(windw=5)
