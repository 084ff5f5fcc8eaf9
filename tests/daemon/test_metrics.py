import os
import re
import subprocess
import time
import urllib.error
from pathlib import Path

import polars as pl
import pytest

from tests.daemons import fetch_text, receive_verdicts, wait_until
from tests.engine.harness import generate_faulty_rows, generate_normal_rows
from tests.monitoring import require_programs, run_prometheus

GOLDEN_PATH = Path(__file__).with_name("metrics.txt")
SPECIAL_NAMES = [
    'q"} 1\nstreamdet_forged{a="\\',
    "../../outside",
    "\x1b[2J\r\x00\u202e",
    "=1+1",
    "Kühler 泵 %s {0}",
]
requires_prometheus = require_programs("prometheus")


def test_metrics_match_the_golden_file(daemon):
    """Set UPDATE_GOLDEN=1 to write verdict again."""
    daemon.start().send(b"{")
    daemon.feed_rows("pump-1", generate_normal_rows(10))
    exposition = "".join(
        line for line in fetch_text(f"{daemon.http}/metrics").splitlines(True) if "streamdet_" in line
    )
    exposition = re.sub(
        r"(?m)^(streamdet_(last_save_timestamp_seconds|idle_seconds_total|streams_bytes)) .*",
        r"\1 VARIES",
        exposition,
    )
    exposition = re.sub(r'(input|version)=".*?"', r'\1="VARIES"', exposition)
    if os.environ.get("UPDATE_GOLDEN"):
        GOLDEN_PATH.write_text(exposition)
    assert exposition == GOLDEN_PATH.read_text()


def test_peak_score_is_not_reset_by_a_scrape(shared_daemon):
    shared_daemon.feed_rows("spike", generate_faulty_rows(1500, 1000, 1001))
    assert shared_daemon.get_metric("score", "spike") == shared_daemon.get_metric("score", "spike") > 1


def test_http_serves_probes_and_rejects_other_methods(shared_daemon):
    assert (
        fetch_text(f"{shared_daemon.http}/-/healthy") == fetch_text(f"{shared_daemon.http}/-/ready") == "ok\n"
    )
    for path, method, status in (
        ("/metrics", "POST", 405),
        ("/-/ready", "DELETE", 405),
        ("/state", "GET", 404),
    ):
        with pytest.raises(urllib.error.HTTPError, match=str(status)):
            fetch_text(shared_daemon.http + path, method=method)


def feed_special_names(daemon):
    for name in SPECIAL_NAMES:
        daemon.feed_rows(name, generate_faulty_rows(1050, 1000, 1050), fields=SPECIAL_NAMES[:3])


def test_special_characters_are_escaped_in_metrics_logs_terminals_and_paths(daemon, run_command):
    feed_special_names(daemon.start())
    metrics = daemon.get_metrics()
    table = run_command("status", "--config", daemon.config).stdout
    assert {key[1] for key in metrics if key[0] == "rows_total"} == set(SPECIAL_NAMES)
    assert not [key for key in metrics if "forged" in key[0]]
    assert daemon.stop() == 0
    assert daemon.log.count("incident opened") == table.count("incident open since") == len(SPECIAL_NAMES)
    assert all(re.match(r"\d{4}-", line) for line in daemon.log.split("\n")[:-1])
    assert (daemon.log + table).replace("\n", "").isprintable()
    snapshot_directories = [path.parent for path in daemon.state.parents[1].rglob("*.snapshot")]
    assert snapshot_directories == [daemon.state / "streams"] * len(SPECIAL_NAMES)


@requires_prometheus
def test_prometheus_accepts_metrics_with_special_characters(shared_daemon, tmp_path):
    feed_special_names(shared_daemon)
    exposition = fetch_text(f"{shared_daemon.http}/metrics").encode()
    lint = subprocess.run(["promtool", "check", "metrics"], input=exposition, capture_output=True)
    assert (lint.returncode, lint.stdout + lint.stderr) == (0, b"")
    with run_prometheus(shared_daemon.http, tmp_path) as server:
        assert wait_until(
            lambda: server.query_by_stream("streamdet_incident_open == 1"), poll_seconds=0.2
        ).keys() >= set(SPECIAL_NAMES)


@requires_prometheus
def test_sent_export_gives_the_verdicts_of_replay_and_prometheus_scrapes_them(
    shared_daemon, run_command, public_data, tmp_path
):
    file_arguments = (
        public_data / "exports/skab_valve1_0.csv",
        "--ignore",
        "anomaly",
        "--ignore",
        "changepoint",
    )
    assert run_command("replay", *file_arguments, "--output", tmp_path / "replay.parquet").exit_code == 0
    replayed = pl.read_parquet(tmp_path / "replay.parquet")
    reader = shared_daemon.subscribe()
    with run_prometheus(shared_daemon.http, tmp_path) as server:
        assert (
            run_command(
                "send", *file_arguments, "--stream", "skab", "--to", shared_daemon.inputs[0]
            ).exit_code
            == 0
        )
        live_verdicts = [
            (verdict["row"], verdict["flag"], verdict["score"])
            for verdict in receive_verdicts(reader, len(replayed))
        ]
        assert live_verdicts == replayed.select("row", "flag", "score").rows()
        assert replayed["flag"].sum() > 0
        wait_until(
            lambda: server.query_by_stream("streamdet_flags_total").get("skab") == replayed["flag"].sum(),
            poll_seconds=0.2,
        )


def test_cause_metrics_persist_across_a_restart_and_after_the_incident(daemon):
    daemon.start().feed_rows("pump", generate_faulty_rows(1050, 1000, 1050))

    def get_cause_metrics():
        metrics = daemon.get_metrics()
        return {key[0]: value for key, value in metrics.items() if key[1:] == ("f2", "pump")}

    before = get_cause_metrics()
    daemon.restart()
    for causes in (before, get_cause_metrics()):
        assert causes["cause_share"] > 0.7
        assert causes["cause_value"] > 7 and abs(causes["cause_expected"]) < 1
        assert abs(causes["incident_opened_timestamp_seconds"] - time.time()) < 600
    daemon.feed_rows("pump", generate_normal_rows(200, seed=1))
    assert daemon.get_metric("incident_open", "pump") == 0 and get_cause_metrics().keys() == causes.keys()


def test_change_is_unconfirmed_until_accepted(shared_daemon):
    shared_daemon.feed_rows("moved", generate_faulty_rows(2500, 1000, 2500))
    assert shared_daemon.get_metric("change_unconfirmed", "f2", "moved") == 1
    shared_daemon.send_control_request("accept", "moved")
    shared_daemon.send_control_request("silence", "moved", seconds=60)
    assert shared_daemon.get_metric("change_unconfirmed", "f2", "moved") is None
    assert shared_daemon.get_metric("stream_silenced", "moved") == 1
