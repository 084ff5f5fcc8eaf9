"""Runs each kernel of `detection` once, in groups that do not need each other's kernels."""

import numpy as np

from streamdet.config.detector import DetectorSettings
from streamdet.detection.clock import CLOCK, advance_clock
from streamdet.detection.incident_state import INCIDENT_POLICY, INCIDENT_STATE, step_incident
from streamdet.detection.row_scorer import create_record
from streamdet.detection.seasonal_baseline import fit_seasonal_baseline
from streamdet.detection.state.stream_state import StreamState
from streamdet.detection.state.validation import validate_state
from streamdet.detection.verdicts import VerdictBatch
from streamdet.detection.windowed import calibration, pool
from streamdet.detection.windowed.fit_job import FitInputs, FitJob
from streamdet.detection.windowed.summary import summarize_model
from streamdet.records import create_default_field_names

FIT_SHAPES = {"adaptive": (500, 16), "classic": (1000, 3)}  # The former has more than one block.


def precompile_scoring() -> None:
    fields = create_default_field_names(1)
    state = StreamState(len(fields), window_size=2)
    validate_state(state)
    batch = VerdictBatch([""], [fields], np.zeros(1, np.int64), np.empty(0), np.empty(0))
    pool.score_batch(np.array([state.address]), batch, on_pause=lambda _: None)
    calibration.refresh_thresholds(state)
    calibration.rescale_calibration(state, state.model_fields)
    clock = create_record(CLOCK)  # as a `RowScorer` calls them
    advance_clock(clock, 0.0)
    step_incident(
        create_record(INCIDENT_STATE), create_record(INCIDENT_POLICY), clock, 0, 0.0, False, 0.0, 0.0
    )
    state.stream.is_ready = True
    no_rows = np.empty((0, 1))
    summarize_model(state, fields).compute_expected(no_rows, np.empty(0), no_rows, [0])


def precompile_fits() -> None:
    for method, (row_count, field_count) in FIT_SHAPES.items():
        rows = np.random.default_rng(0).normal(size=(row_count, field_count))
        inputs = FitInputs(rows, np.zeros(field_count), first_normal_index=0, needs_reference=True)
        FitJob(create_default_field_names(field_count), DetectorSettings(method=method), inputs).run()


def precompile_seasons() -> None:
    means = np.zeros((3, 24, 1))
    fit_seasonal_baseline(means, half_ranges=means, weekdays=np.arange(len(means)))
