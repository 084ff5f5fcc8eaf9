"""The detector as a river estimator."""

import math
import struct
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from river import base

from streamdet.detection.verdicts import Verdicts
from streamdet.errors import SettingsError
from streamdet.incidents.events import Cause
from streamdet.ingest.rows import get_row_packer
from streamdet.numerics.array_types import Float64Array
from streamdet.records import DEFAULT_STREAM, FieldNames
from streamdet.single_stream import SingleStreamEngine, parse_detector_settings

Features = Mapping[Hashable, Any]


class RiverDetector(base.AnomalyDetector):
    """Takes any key of the `[detector]` settings. A score of 1 or more is a flag; it is 0 during warm-up.

    Features may come in any order, appear and go. One that is not a number is a missing value.

    >>> rows = np.random.default_rng(0).normal(size=(1000, 2))
    >>> model = RiverDetector()
    >>> for flow, amps in rows:
    ...     model.learn_one({"flow": flow, "amps": amps})
    >>> model.score_one({"flow": 0.1, "amps": 0.2}) < 1 < model.score_one({"flow": 0.1, "amps": 15})
    True
    >>> model.causes_one({"flow": 0.1, "amps": 15})[0].field
    'amps'
    """

    def __init__(self, method: str = "adaptive", seed: int | None = 0, **settings: Any) -> None:
        # river's `clone` reads these attributes.
        self.method = method
        self.seed = seed
        self.settings = settings
        detector_settings = parse_detector_settings({"method": method, "seed": seed or 0, **settings})
        if detector_settings.get_interval_seconds():
            raise SettingsError("interval leaves rows without a score of their own; use streamdet.Detector")
        self._engine = SingleStreamEngine(DEFAULT_STREAM, detector_settings)

    def learn_one(self, x: Features) -> None:
        with self._engine.lock:
            fields = self._engine.fields
            row = _pack_row(x, fields)
            if row is None:
                values = _convert_keys(x)
                new_fields = (
                    name for name in values.keys() - fields if not math.isnan(_convert_number(values[name]))
                )
                fields += tuple(sorted(new_fields))
                row = _convert_row(values, fields)
            if fields and self._engine.stream is None:
                self._engine.settings.check_active_field(fields)
            if fields:
                self._engine.process(fields, row, None)

    def score_one(self, x: Features) -> float:
        """Return the score that `x` would get as the next row, without modifying the model."""
        verdicts = self._preview(x)
        score = float(verdicts.score[0]) if verdicts else math.nan
        return 0.0 if math.isnan(score) else score

    def causes_one(self, x: Features) -> list[Cause]:
        """Return the causes that a flag of `x` would have, the leading one first."""
        verdicts = self._preview(x)
        return verdicts.causes(0) if verdicts else []

    def _preview(self, x: Features) -> Verdicts | None:
        with self._engine.lock:
            stream = self._engine.stream
            if stream is None:
                return None
            row = _pack_row(x, stream.fields)
            if row is None:
                row = _convert_row(_convert_keys(x), stream.fields)
            return self._engine.preview(row, None)


def _convert_keys(x: Features) -> dict[str, Any]:
    return dict(zip(map(str, x), x.values(), strict=True))


def _pack_row(x: Features, fields: FieldNames) -> Float64Array | None:
    """Return a table of one row, or None unless `x` has exactly the keys `fields`, each with a number."""
    if len(x) != len(fields):
        return None
    try:
        packed = get_row_packer(len(fields))(*map(x.get, fields))
    except struct.error, OverflowError:
        return None
    return np.ndarray((1, len(fields)), buffer=bytearray(packed))


def _convert_row(values: dict[str, Any], fields: FieldNames) -> Float64Array:
    return np.array([[_convert_number(values.get(name)) for name in fields]])


def _convert_number(value: Any) -> float:
    try:
        return float(value)
    except TypeError, ValueError, OverflowError:
        return math.nan
