"""`interval`, `max_age` and `aggregate`."""

from math import inf, nan
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import kurtosis

from benchmarks.generated_plant import generate_vibration
from streamdet.aggregation import IntervalAggregator
from streamdet.config.detector import DetectorSettings
from streamdet.config.schema import Settings
from streamdet.config.validation import parse_section
from streamdet.engine.hints import get_single_field_warnings
from streamdet.engine.status import get_status
from streamdet.errors import SettingsError
from streamdet.ingest.decoder import MessageDecoder
from streamdet.ingest.mapping import FieldMapper
from streamdet.ingest.rows import get_row_packer
from tests.engine.harness import EngineHarness, generate_normal_rows
from tests.long_runs.other_inputs import FORMATS, SETTINGS
from tests.mutations import generate_mutated_payload

NOON = 1767268800
WAVEFORM = {"interval": "1s", "aggregate": ["rms", "peak", "kurtosis", "bands"]}


def create_aggregator(**detector_settings):
    return IntervalAggregator("s", parse_section({"interval": "10s"} | detector_settings, DetectorSettings))


def collect_rows(blocks):
    return [
        (time - NOON, {name: value for name, value in zip(block.fields, row, strict=True) if value == value})
        for block in blocks
        for time, row in zip(block.times, block.rows.tolist(), strict=True)
    ]


def add_readings(aggregator, *readings, arrival_time=None):
    results = (
        aggregator.add_rows(
            (name,), np.array([[value]], float), np.array([NOON + second], float), arrival_time
        )
        for second, name, value in readings
    )
    return [row for blocks in results for row in collect_rows(blocks)]


def test_values_are_forward_filled_until_max_age_or_bad_quality():
    readings = [
        (1, "b", 1),
        (2, "a", 2),
        (9, "a", 4),
        (12, "a", 5),
        (21, "a", inf),
        (22, "b", nan),
        (500, "a", 0),
    ]
    assert add_readings(create_aggregator(max_age="35s"), *readings) == [
        (0, {"a": 3, "b": 1}),
        (10, {"a": 5, "b": 1}),
        (20, {"b": 1}),
        (30, {"b": 1}),
    ]
    assert add_readings(create_aggregator(), *readings) == [(0, {"a": 3, "b": 1}), (10, {"a": 5})]


def test_interval_closes_without_further_input():
    timed = create_aggregator(aggregate=["last"])
    untimed = create_aggregator()
    add_readings(timed, (1, "a", 1), (2, "a", 2), arrival_time=1000.0)
    assert collect_rows(timed.advance_time(1030)) == []
    assert collect_rows(timed.advance_time(1040)) == [(0, {"a": 2})]
    add_readings(untimed, (nan, "a", 1), arrival_time=NOON + 1.0)
    assert collect_rows(untimed.advance_time(NOON + 10.5)) == [(0, {"a": 1})]


def test_one_wrong_time_does_not_stop_the_rows():
    readings = [(0, "a", 1), (1e9, "a", 1), *((10 * second, "a", second) for second in range(1, 200))]
    assert add_readings(create_aggregator(max_age="never"), *readings)[-90:] == [
        (10 * second, {"a": second}) for second in range(109, 199)
    ]


def test_partly_inactive_interval_is_inactive():
    pump = create_aggregator(active_when={"field": "speed", "above": 10})
    assert add_readings(pump, (1, "speed", 1400), (8, "speed", 0), (11, "speed", 0)) == [(0, {"speed": 0})]


def test_waveform_statistics_match_their_definitions():
    samples = 100 + np.vstack(
        [generate_vibration(np.random.default_rng(0), second, 2) for second in range(3)]
    ).astype(float)
    blocks = create_aggregator(**WAVEFORM).add_rows(
        ("x", "y"), samples, NOON + np.arange(30_000) / 10_000, None
    )
    _, row = collect_rows(blocks)[1]
    y = samples[10_000:20_000, 1]
    expected = np.sqrt(np.mean(y**2)), y.max(), kurtosis(y, fisher=False)
    np.testing.assert_allclose([row["y.rms"], row["y.peak"], row["y.kurtosis"]], expected, 1e-9)
    assert sum(value**2 for name, value in row.items() if "y.band" in name) == pytest.approx(y.var(), 0.03)
    assert row["y.band_2500-5000Hz"] ** 2 == pytest.approx(0.1, 0.1)


@settings(max_examples=8)
@given(st.integers(0, 99), st.sampled_from([{"max_age": "3s"}, WAVEFORM]))
def test_batching_late_fits_and_restarts_change_no_verdict(seed, detector_settings):
    rng = np.random.default_rng(seed)
    rate = 64 if "aggregate" in detector_settings else 1
    rows = generate_normal_rows(300 * rate, 2, seed)
    times = NOON + np.arange(300 * rate) / rate
    rows[rng.random(rows.shape) < 0.5 / rate**2] = nan
    reference, chunked = (
        EngineHarness(defers_fits, detector={"interval": "1s", "warmup": 64} | detector_settings)
        for defers_fits in (False, True)
    )
    reference.feed_rows("s", rows, times=times)
    for indices in np.split(np.arange(len(rows)), np.sort(rng.integers(len(rows), size=12))):
        chunked.feed_rows("s", rows[indices], times=times[indices])
        if rng.random() < 0.3:
            chunked.restart()
    assert chunked.verdicts == reference.verdicts and np.isfinite(reference.get_scores("s")).sum() > 200


@pytest.mark.parametrize("defers_fits", [False, True])
@pytest.mark.parametrize(("later_value", "incident_count"), [(nan, 0), (0.1, 1)])
def test_repeated_value_is_stuck_but_forward_filled_value_is_not(later_value, incident_count, defers_fits):
    rows = generate_normal_rows(3000)
    rows[2500, 1] = 0.1
    rows[2501:, 1] = later_value
    harness = EngineHarness(defers_fits, detector={"interval": "1s", "max_age": "1h"})
    harness.feed_rows("s", rows, times=NOON + np.arange(3000.0))
    assert [incident.causes[0].field for incident in harness.incidents["s"]] == ["f2"] * incident_count


def test_new_tone_is_the_cause_and_lost_buffer_is_no_fault():
    rng = np.random.default_rng(0)
    harness = EngineHarness(detector=WAVEFORM)
    for second in range(560):
        samples = generate_vibration(rng, second, 3, tone=1 if second >= 540 else None).astype(float)
        received_slices = [
            slice(0, 3000),
            slice(3000 + {480: 100, 490: 2000, 500: 130}.get(second, 0), 10_000),
        ]
        for row_slice in received_slices:
            first_sample = 10_000 * second + row_slice.start
            times = NOON + (first_sample + np.arange(len(samples[row_slice]))) / 10_000
            harness.feed_rows("card", samples[row_slice], times=times, seq=first_sample)
    assert harness.engine.lost_rows == 2230 and (harness.get_scores("card")[475:505] < 1).all()
    opened, *later = harness.incidents["card"]
    assert opened.causes[0].field == "f2.band_1250-2500Hz"
    assert all(
        incident.event == "escalated" and incident.causes[0].field.startswith("f2.") for incident in later
    )


def test_changing_interval_resets_the_stream_but_changing_max_age_does_not():
    harness = EngineHarness(detector={"interval": "1s"})
    times = NOON + np.arange(600.0)
    harness.feed_rows("s", generate_normal_rows(600), times=times)
    harness.restart(detector={"interval": "1s", "max_age": "5s"})
    assert harness.feed_rows("s", generate_normal_rows(1), times=times[-1:] + 60).scorer.row_count == 605
    assert harness.engine.streams["s"].scorer.get_status().is_ready
    harness.restart(detector={"interval": "off"})
    assert not harness.feed_rows("s", generate_normal_rows(10)).scorer.get_status().is_ready
    assert len(harness.verdicts["s"]) == 615


def test_rows_without_times_or_over_the_field_limit_are_rejected():
    harness = EngineHarness(detector=WAVEFORM, limits={"fields": 30})
    harness.feed_rows("untimed", generate_normal_rows(5, 2))
    harness.feed_rows("wide", generate_normal_rows(7, 3), times=np.arange(7.0))
    assert harness.get_rejection_counts() == {"bad_time": 5, "too_many_fields": 7}


@pytest.mark.parametrize(
    "detector_settings", [{"max_age": "1h"}, {"aggregate": ["rms"]}, {"interval": "1s", "bands": [0, 5]}]
)
def test_ineffective_setting_is_an_error_that_names_it(detector_settings):
    with pytest.raises(SettingsError, match=list(detector_settings)[-1]):
        parse_section({"detector": detector_settings}, Settings)


def test_status_suggests_settings_for_single_value_messages():
    harness = EngineHarness()
    for field in ["flow", "amps", "speed"] * 5:
        harness.engine.add_row((f"plant/p1/{field}", ("value",), get_row_packer(1)(1), nan, None))
        harness.engine.add_row(("p2", (field,), get_row_packer(1)(1), nan, None))
    harness.drain_backlog()
    (warning,) = get_single_field_warnings(harness.engine.streams.values())
    assert "mapping.pattern" in warning and "plant/{stream}/{field}" in warning
    assert "detector.interval" in get_status(harness.engine.streams["p2"]).notes[-1]


@pytest.mark.parametrize("format_name", FORMATS)
def test_mutated_payloads_of_any_format_are_decoded_or_rejected(format_name):
    rng = Random(0)
    harness = EngineHarness(**SETTINGS)
    settings = harness.engine.registry.settings
    decoder = MessageDecoder(settings.input[FORMATS.index(format_name)])
    harness.engine.now = float(NOON)
    for _ in range(100):
        messages = [[generate_mutated_payload(format_name, rng)] for _ in range(rng.choice([1, 30]))]
        decoder.decode(messages, harness.engine, FieldMapper(settings.mapping), NOON)
    assert harness.get_rejection_counts() or format_name == "log"
    harness.restart()
    assert harness.verdicts
