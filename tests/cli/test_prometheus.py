import signal
import subprocess
import time
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest
import requests
import zmq
from msgspec.structs import replace

from streamdet import Sender
from streamdet.cli.polling import PollCheckpoint, Poller
from streamdet.cli.send import ChunkSender
from streamdet.client.prometheus import PrometheusReader
from streamdet.config.schema import PrometheusSettings
from streamdet.ingest.files import FileOptions
from tests.daemons import COMMAND, ROOT, create_environment, receive_messages, wait_until
from tests.monitoring import find_unused_port, require_programs, run_bare_prometheus, run_victoria_metrics

pytestmark = require_programs("prometheus", "promtool")
STEP_SECONDS = 0.25
PAST_STEP_COUNT = 12_000  # More than one range query may return.
FUTURE_STEP_COUNT = 1200
FIELDS = ["a", "b", "c"]
OPTIONS = [
    *(f"--query={name}=sensor_{name}" for name in FIELDS),
    *("--stream-label=job", "--step=250ms", "--set=prometheus.delay=0s"),
]


def format_samples(series):
    """Return the text exposition of (name, labels, times, values) tuples."""
    return "".join(
        f"{name}{{{labels}}} {value!r} {timestamp}\n"
        for name, labels, times, values in series
        for timestamp, value in zip(times.tolist(), values.tolist(), strict=True)
    )


def store_series(directory, series):
    """Write series to the storage that run_bare_prometheus(directory) serves."""
    directory.mkdir(exist_ok=True)
    (directory / "samples").write_text(format_samples(series) + "# EOF\n")
    arguments = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "samples", "series"]
    subprocess.run(arguments, cwd=directory, check=True, capture_output=True)


@pytest.fixture
def stored_table(tmp_path):
    """Two streams, one with a fault. The last rows are in the future, so that polling finds new steps."""
    times = round(time.time()) + STEP_SECONDS * np.arange(-PAST_STEP_COUNT, FUTURE_STEP_COUNT)
    random = np.random.default_rng(0)
    rows_by_job = {job: random.normal(size=(len(times), len(FIELDS))) for job in ("api", "db")}
    rows_by_job["api"][9000:9100, 1] += 10
    series = [
        (f"sensor_{name}", f'job="{job}"', times, rows[:, column])
        for column, name in enumerate(FIELDS)
        for job, rows in rows_by_job.items()
    ]
    store_series(tmp_path, series)
    frames = [
        pl.DataFrame(rows, FIELDS).with_columns(time=times, stream=pl.lit(job))
        for job, rows in rows_by_job.items()
    ]
    return pl.concat(frames).sort("time", "stream")


def run_replay(run_command, directory, *arguments):
    result = run_command("replay", *arguments, "--output", directory / "verdicts.parquet")
    assert result.exit_code == 0, result.stderr
    return pl.read_parquet(directory / "verdicts.parquet")


def replay_table(run_command, directory, table):
    table.write_parquet(directory / "table.parquet")
    return run_replay(run_command, directory, directory / "table.parquet")


def read_rows(reader):
    return np.concatenate([block.rows for chunk in reader for block in chunk.blocks])


@pytest.mark.parametrize("options", [[], ["--query.max-samples=5000"]], ids=["default", "sample limit"])
def test_replay_gives_the_same_verdicts_as_a_file(options, stored_table, run_command, tmp_path):
    with run_bare_prometheus(tmp_path, 0, *options) as url:
        verdicts = run_replay(run_command, tmp_path, "--prometheus", url, *OPTIONS, "--since", "2h")
    assert len(verdicts) >= 2 * PAST_STEP_COUNT
    assert verdicts["incident"].sum() > 50
    assert verdicts.equals(replay_table(run_command, tmp_path, stored_table).head(len(verdicts)))


def test_polling_has_no_gap_or_duplicate_when_any_process_restarts(
    stored_table, daemon, run_command, tmp_path
):
    port = find_unused_port()
    log_path = tmp_path / "send.log"
    output_endpoint = f"ipc://{tmp_path}/out"
    daemon.configure(
        input=[{"endpoint": f"ipc://{tmp_path}/in"}],
        output={"endpoint": output_endpoint, "socket": "push", "publish": "all"},
    )
    output_socket = daemon.start().create_socket(zmq.PULL, output_endpoint, rcvhwm=0)
    verdicts = []

    @contextmanager
    def run_poller():
        arguments = ["send", "--prometheus", f"http://me:secret@127.0.0.1:{port}", *OPTIONS, "--since=2h"]
        with log_path.open("a") as log_file:
            process = subprocess.Popen(
                [*COMMAND, *arguments, "--config", daemon.config], stderr=log_file, env=create_environment()
            )
        try:
            yield
        finally:
            process.terminate()
            assert process.wait(30) == 0, log_path.read_text()

    def receive_verdicts_until_now():
        now = time.time()
        while not verdicts or verdicts[-1]["time"] < now:
            verdicts.extend(
                message for message in receive_messages(output_socket, 1) if "event" not in message
            )

    with run_poller():
        with run_bare_prometheus(tmp_path, port):
            receive_verdicts_until_now()
        wait_until(lambda: "retrying" in log_path.read_text().partition("polling")[2])
        with run_bare_prometheus(tmp_path, port):
            receive_verdicts_until_now()
    with run_bare_prometheus(tmp_path, port):
        assert daemon.stop() == 0
        with run_poller():
            wait_until(lambda: "waiting for a daemon" in log_path.read_text())
        with run_poller():
            daemon.start()
            receive_verdicts_until_now()

    expected = replay_table(run_command, tmp_path, stored_table)
    for job in ("api", "db"):
        scores = [verdict["score"] for verdict in verdicts if verdict["stream"] == job]
        assert len(scores) > PAST_STEP_COUNT
        assert scores == expected.filter(stream=job)["score"].head(len(scores)).to_list()
    assert "secret" not in log_path.read_text()


def test_poller_killed_before_its_checkpoint_sends_no_step_twice(stored_table, shared_daemon, tmp_path):
    settings = PrometheusSettings(queries={"a": "sensor_a"}, stream_label="job", step="250ms", since="45m")

    class KilledCheckpoint(PollCheckpoint):
        """Ends the poller after delivery_count chunks, just before the last is recorded."""

        def __init__(self, delivery_count):
            super().__init__(tmp_path, "source", "endpoint")
            self.delivery_count = delivery_count

        def write_state(self, state):
            if isinstance(state, int):
                self.delivery_count -= 1
                if not self.delivery_count:
                    raise SystemExit(state)
            super().write_state(state)

    def poll_until_killed(url, delivery_count):
        reader = PrometheusReader(replace(settings, url=url), FileOptions())
        with pytest.raises(SystemExit) as exit_info, Sender(shared_daemon.inputs[0]) as sender:
            Poller(
                reader, ChunkSender(sender, FileOptions(), None), KilledCheckpoint(delivery_count)
            ).run_forever()
        wait_until(lambda: not shared_daemon.get_metric("backlog_rows"))
        return exit_info.value.code, shared_daemon.get_row_count("api")

    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with run_bare_prometheus(tmp_path) as url:
            next_step, row_count = poll_until_killed(url, delivery_count=2)
            assert row_count > 0
            assert poll_until_killed(url, delivery_count=1) == (next_step, row_count)
            later_step, later_count = poll_until_killed(url, delivery_count=2)
            assert later_count - row_count == later_step - next_step > 0
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def test_sum_over_two_servers_is_missing_while_the_remote_one_is_down(tmp_path):
    times = round(time.time()) + 60.0 * np.arange(-30, 5)
    for name in ("local", "remote"):
        store_series(tmp_path / name, [("load", f'site="{name}"', times, np.ones(len(times)))])
    port = find_unused_port()
    remote_read = [{"url": f"http://127.0.0.1:{port}/api/v1/read", "read_recent": True}]
    with run_bare_prometheus(tmp_path / "local", settings={"remote_read": remote_read}) as url:
        settings = PrometheusSettings(
            url=url, queries={"total": "sum(load)", "other": "vector(7)"}, since="10m"
        )
        reader = PrometheusReader(settings, FileOptions(stream="fleet"))
        np.testing.assert_array_equal(read_rows(reader), [[np.nan, 7]] * 11)
        [warning] = reader.diagnostics.format_warnings()
        assert "'total'" in warning and "partial" in warning and str(port) in warning
        with run_bare_prometheus(tmp_path / "remote", port):
            np.testing.assert_array_equal(read_rows(reader), [[2, 7]] * 11)


@require_programs("victoria-metrics")
def test_victoria_metrics_gives_exact_rows_despite_its_latency_offset_and_limits(tmp_path):
    times = round(time.time()) + np.arange(-900, 300)
    with run_victoria_metrics(tmp_path, "-search.maxPointsPerTimeseries=100") as url:
        samples = format_samples([("clock", 'instance="api"', 1000 * times, times)])
        requests.post(f"{url}/api/v1/import/prometheus", samples).raise_for_status()
        requests.get(f"{url}/internal/force_flush").raise_for_status()
        wait_until(lambda: requests.get(f"{url}/api/v1/query?query=clock&nocache=1").json()["data"]["result"])
        settings = PrometheusSettings(url=url, queries={"clock": "clock"}, step="1s", since="10m")
        blocks = [block for chunk in PrometheusReader(settings, FileOptions()) for block in chunk.blocks]
    assert sum(len(block.rows) for block in blocks) == 601
    for block in blocks:
        np.testing.assert_array_equal(block.rows[:, 0], block.times)


def test_example_settings_run_and_errors_name_their_cause(run_command, tmp_path):
    times = round(time.time()) + 60.0 * np.arange(-600, 0)
    metrics = ["process_cpu_seconds_total", "process_resident_memory_bytes", "process_open_fds"]
    counters = np.random.default_rng(0).random((len(times), len(metrics))).cumsum(axis=0)
    series = [
        (name, f'job="api",instance="{host}"', times, counters[:, column])
        for column, name in enumerate(metrics)
        for host in "ab"
    ]
    store_series(tmp_path, series)
    with run_bare_prometheus(tmp_path) as url:
        command = ["replay", "--config", ROOT / "config/services.toml", "--prometheus", url]
        assert "cpu, memory, open_files" in run_command(*command, "--header", "X-Scope-OrgID: 1").stdout
        warnings = run_command(*command, "--query=a=max(process_open_fds)", "--query=b=typo").stderr
        assert "b=typo" in warnings and "no label 'job'" in warnings
        for arguments, expected_message in [
            (["--query", "x=process_open_fds"], "several series for the stream 'api'"),
            (["--query", "x=sum("], "parse error"),
            (["--query", "x=absent_metric"], "has no values"),
            (["--query", 'up{job="api"}'], "NAME=PROMQL"),
            (["--header", "tenant"], "NAME: VALUE"),
            (["--set", "prometheus.token_file=absent"], "token_file"),
            (["--step", "often"], "duration"),
            (["--prometheus", f"{url}/graph"], "without a Prometheus API response"),
            (["rows.csv"], "FILE cannot be combined"),
        ]:
            result = run_command(*command, *arguments)
            assert result.exit_code == 2, result.stderr
            assert expected_message in result.stderr
    assert run_command(*command).exit_code == 1
