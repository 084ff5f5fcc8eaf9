import tracemalloc

import numpy as np
import pytest

from streamdet.dashboard import incident_history, score_history, views
from streamdet.dashboard.incident_history import IncidentHistory
from streamdet.dashboard.plots import build_incident_plot, build_plot_data, encode_plot
from streamdet.dashboard.samples import CONTEXT_ROWS
from streamdet.dashboard.score_history import ScoreHistory
from streamdet.engine.status_table import STATES, StatusTable
from streamdet.incidents.registry import IncidentRegistry
from tests.engine.harness import EngineHarness, generate_faulty_rows, generate_normal_rows

NOW = 1e9


class HistoryHarness(EngineHarness):
    context_rows = CONTEXT_ROWS

    def __init__(self, **options):
        super().__init__(**options)
        self.stored_plots = {}
        self.create_history()

    def create_history(self, stored_records=()):
        self.score_history = ScoreHistory()
        self.history = IncidentHistory(
            self.engine.streams, IncidentRegistry(stored_records), self.score_history
        )

    def flush(self):
        output = super().flush()
        for record, excerpt in self.history.add_output(output, NOW):
            if plot := build_incident_plot(record, excerpt, self.stored_plots.get(record.id)):
                self.stored_plots[record.id] = encode_plot(plot)
        return output

    def get_record(self, stream):
        return self.history.refresh_record(self.history.registry.latest[stream], NOW)

    def get_plot(self, stream):
        record, excerpt = self.history.create_update(self.get_record(stream))
        return build_incident_plot(record, excerpt, self.stored_plots.get(record.id))


def generate_correlated_rows(row_count):
    """The first two fields are correlated."""
    return generate_normal_rows(row_count) @ [[1, 2, 0], [0, 0.3, 0], [0, 0, 1]] + [10, 1e6, 0]


@pytest.mark.parametrize(("batch_size", "defers_fits"), [(1, False), (37, True), (1020, True), (5000, False)])
def test_plot_has_the_incidents_own_rows_for_any_batching(batch_size, defers_fits):
    harness = HistoryHarness(defers_fits=defers_fits)
    rows = generate_faulty_rows(1400, 1000, 1080)
    for start in range(0, len(rows), batch_size):
        harness.feed_rows("other", generate_normal_rows(1, field_count=5, seed=start))
        harness.feed_rows("s", rows[start : start + batch_size])
    incident = harness.get_record("s").incident
    plot = harness.get_plot("s")
    expected_rows = np.arange(incident.first_row - CONTEXT_ROWS, incident.row + 1)
    assert incident.event == "closed"
    assert plot["rows"] == expected_rows.tolist()
    assert np.allclose(plot["scores"], harness.get_scores("s")[expected_rows], rtol=0.01)
    assert np.allclose(plot["fields"][0]["values"], rows[expected_rows, 1], atol=1e-5)


@pytest.mark.parametrize("method", ["classic", "adaptive"])
@pytest.mark.parametrize("missing_fraction", [0, 0.2])
def test_plot_expects_what_the_cause_expected(method, missing_fraction):
    harness = HistoryHarness(detector={"method": method})
    rows = generate_correlated_rows(6000)
    rows[np.random.default_rng(1).random(len(rows)) < missing_fraction, 0] = np.nan
    rows[5950:, 1] += 30
    harness.feed_rows("s", rows)
    cause = harness.get_record("s").incident.causes[0]
    field = harness.get_plot("s")["fields"][0]
    index = np.abs(np.array(field["values"]) - cause.value).argmin()
    assert field["name"] == "f2"
    assert field["expected"][index] == pytest.approx(cause.expected, abs=0.3)


def test_broken_relation_shows_the_correlated_field_outside_the_ellipse():
    harness = HistoryHarness()
    rows = generate_correlated_rows(3100)
    rows[3000:, 1] = 2e6 - rows[3000:, 1]
    harness.feed_rows("s", rows)
    plot = harness.get_plot("s")
    assert {field["name"] for field in plot["relation"]} == {"f1", "f2"}
    outline = np.array([field["ellipse"][1:] for field in plot["relation"]])
    offsets = np.array([field["values"] for field in plot["relation"]]) - outline.mean(axis=1, keepdims=True)
    is_outside = (offsets * np.linalg.solve(2 * np.cov(outline, bias=True), offsets)).sum(axis=0) > 1
    is_faulty = np.array(plot["rows"]) >= 3000
    assert is_outside[~is_faulty].mean() < 0.05
    assert is_outside[is_faulty].mean() > 0.5


def test_long_incident_keeps_its_onset_and_peak_in_bounded_memory():
    harness = HistoryHarness(detector={"accept_after": "never"})
    rows = generate_faulty_rows(60_000, 1000, 60_000)
    rows[33_333, 1] = 1e4
    harness.feed_rows("s", rows)
    plot = harness.get_plot("s")
    assert len(plot["rows"]) <= 640
    assert plot["rows"][0] < 900
    assert max(plot["fields"][0]["values"]) == 1e4


def test_new_field_during_an_incident_does_not_shift_its_plot():
    harness = HistoryHarness()
    harness.feed_rows("s", generate_faulty_rows(1050, 1000, 1050), ("a", "b", "c"))
    harness.feed_rows("s", np.tile([500.0, 0, 9, 0], (20, 1)), ("new", "a", "b", "c"))
    field = harness.get_plot("s")["fields"][0]
    assert field["name"] == "b"
    assert field["values"][-20:] == [9] * 20


def test_plot_continues_across_a_restart():
    harness = HistoryHarness()
    rows = generate_faulty_rows(1300, 1000, 1100)
    harness.feed_rows("s", rows[:1050])
    record = harness.get_record("s")
    harness.restart()
    harness.create_history([record])
    harness.history.restore_stream(harness.engine.streams["s"], NOW)
    harness.feed_rows("s", rows[1050:])
    plot = harness.get_plot("s")
    expected_rows = np.arange(
        record.incident.first_row - CONTEXT_ROWS, harness.get_record("s").incident.row + 1
    )
    assert harness.get_record("s").id == record.id
    assert plot["rows"] == expected_rows.tolist()
    assert np.allclose(plot["fields"][0]["values"], rows[expected_rows, 1], atol=1e-5)


def test_incident_beyond_the_memory_limit_is_plotted_up_to_its_opening_batch(monkeypatch):
    monkeypatch.setattr(incident_history, "MAX_SAMPLE_BYTES", 60_000)
    harness = HistoryHarness()
    rows = generate_faulty_rows(1100, 1000, 1100)
    for part in (rows[:1050], rows[1050:]):
        harness.feed_rows("first", part)
        harness.feed_rows("second", part)
    assert [harness.get_plot(stream)["rows"][-1] for stream in ("first", "second")] == [1099, 1049]


def test_low_resolution_stream_takes_under_6_kb():
    harness = HistoryHarness()
    for number in range(score_history.HIGH_RESOLUTION_STREAM_COUNT):
        harness.feed_rows(f"early-{number}", generate_normal_rows(1))
    tracemalloc.start(3)
    for number in range(100):
        harness.feed_rows(f"s{number}", generate_normal_rows(1))
    dashboard_filter = tracemalloc.Filter(True, "*/streamdet/dashboard/*", all_frames=True)
    traces = tracemalloc.take_snapshot().filter_traces([dashboard_filter]).traces
    tracemalloc.stop()
    assert 3000 < sum(trace.size for trace in traces) / 100 < 6000


@pytest.mark.parametrize("row_count", [1, 399, 3000])
def test_degenerate_fields_and_times_can_be_plotted(row_count):
    harness = HistoryHarness()
    rows = generate_normal_rows(row_count, field_count=6)
    rows[:, 0] = 5
    rows[:, 1] = np.nan
    rows[:, 2] = np.arange(row_count) % 1000
    rows[:, 3] = rows[:, 4]
    rows[-1, 5] = 1e300
    stream = harness.feed_rows("s", rows, times=np.full(row_count, 1e15))
    plot = build_plot_data(views.create_latest_excerpt(stream, harness.score_history), cause_fields=None)
    assert plot["times"] is None
    assert plot["rows"][-1] == row_count - 1
    assert [field["name"] for field in plot["fields"]][:4] == ["f1", "f3", "f4", "f5"]


def test_status_table_gives_each_stream_its_most_severe_state():
    harness = EngineHarness(stream=[{"match": "off", "active_when": {"field": "f1", "above": 100}}])
    rows = {
        "incident": generate_faulty_rows(1050, 1000, 1050),
        "changed": generate_faulty_rows(2500, 1000, 2500),
        "warming up": generate_normal_rows(9),
    }
    streams = {
        state: harness.feed_rows(state, rows.get(state, generate_normal_rows(500))) for state in STATES
    }
    for state in ("quiet", "incident", "silenced"):
        streams[state].counters.idle_seconds = 1e4
    harness.engine.apply_command(streams["silenced"], "silence")
    assert [STATES[index] for index in StatusTable(streams.values()).get_state_indices()] == list(STATES)
