"""Logs through `replay`, `send` and the daemon."""

import subprocess

import polars as pl
import pytest

from benchmarks.generated_logs import HOUR, NORMAL_SOURCES, MessageSource, generate_lines
from tests.daemons import (
    ANY_PORT,
    COMMAND,
    create_environment,
    receive_messages,
    receive_verdicts,
    wait_until,
)
from tests.logs.log_harness import format_time

BURST = MessageSource("WARN", "payment {n} failed", 1.0, 1.5 * HOUR, 1.5 * HOUR + 300, follows_load=False)
LINES = generate_lines(2 * HOUR, [*NORMAL_SOURCES, BURST], seed=0)


@pytest.fixture
def log_path(tmp_path):
    (tmp_path / "app.log").write_text("\n".join(LINES))
    return tmp_path / "app.log"


def test_replay_reports_the_template_and_writes_one_per_event(run_command, log_path, tmp_path):
    run = run_command(
        "replay", log_path, "-o", tmp_path / "out.csv", "--templates", tmp_path / "templates.csv"
    )
    assert run.exit_code == 0 and 'burst "payment <*> failed"' in run.stdout
    verdicts = pl.read_csv(tmp_path / "out.csv", infer_schema_length=None)
    assert (len(verdicts), verdicts["time"][0]) == (720, "2026-03-02T00:00:00Z")
    assert set(verdicts[540:570]["cause"].drop_nulls()) == {"payment <*> failed"}
    templates = pl.read_csv(tmp_path / "templates.csv")["template"]
    assert len(templates) == sum(line.startswith("2026") for line in LINES)  # Stack traces have no time.
    assert templates.n_unique() == len(NORMAL_SOURCES)


def test_daemon_and_replay_give_the_same_scores(run_command, log_path, shared_daemon, tmp_path):
    reader = shared_daemon.subscribe("ok.sent-log")
    incidents = shared_daemon.subscribe("incident.sent-log")
    reader.subscribe("flag.sent-log")
    result = run_command("send", log_path, "--stream", "sent-log", "--to", shared_daemon.inputs[0])
    assert f"sent {len(LINES):,} lines" in result.stderr
    run_command("replay", log_path, "-o", tmp_path / "out.parquet")
    scores = [verdict["score"] for verdict in receive_verdicts(reader, 719)]
    assert scores == pl.read_parquet(tmp_path / "out.parquet")["score"][:719].to_list()
    cause = receive_messages(incidents, 1)[0]["causes"][0]
    assert cause["field"] == "payment <*> failed" and cause["value"] > 5 * cause["expected"]


def test_pipe_forwards_each_line_at_once_and_survives_a_restart(daemon, tmp_path):
    daemon.configure(input=[{"endpoint": ANY_PORT, "format": "log"}, {"endpoint": f"ipc://{tmp_path}/in"}])
    arguments = ["send", "-", "--format", "log", "--timeout", "0.5", "--to", daemon.start().inputs[1]]
    with subprocess.Popen(
        [*COMMAND, *arguments], stdin=subprocess.PIPE, env=create_environment(), bufsize=0
    ) as send:
        send.stdin.write(b"2026-01-01T00:00:00Z INFO one\n")
        wait_until(lambda: daemon.send_control_request("status", "default"))
        assert daemon.stop() == 0
        send.stdin.write(b"2026-01-01T00:00:20Z INFO two \xff\n")
        daemon.start()
        wait_until(lambda: daemon.get_row_count("default") == 2)
    assert send.returncode == 0
    daemon.send(b"other", b"Jan  5 10:00:00 host app: one\nJan  5 10:00:30 host app: two")
    wait_until(lambda: daemon.get_row_count("other") == 3)


def test_secret_reaches_neither_metrics_messages_log_nor_state(daemon, tmp_path):
    daemon.configure(input=[{"endpoint": ANY_PORT, "socket": "tcp", "format": "log", "stream": "app"}])
    incidents = daemon.start().subscribe("incident.app")
    lines = [f"<14>1 {format_time(second)} host app - - - tick" for second in range(0, 5000, 10)]
    lines.insert(480, f"<11>1 {format_time(4800)} host app - - - bad password=correcthorse for customer 7")
    # Octet-counted frames, with no newline, on a connection that stays open.
    connection = daemon.connect_tcp(0)
    connection.sendall("".join(f"{len(line)} {line}" for line in lines).encode())
    (incident,) = receive_messages(incidents, 1)
    assert incident["causes"][0]["field"] == "bad password=<*> for customer <*>"
    assert incident["causes"][0]["examples"] == ["bad password=<*> for customer 7"]
    wait_until(lambda: "bad password=<*>" in str(daemon.get_metrics()))
    assert "correcthorse" not in str(daemon.get_metrics())
    assert daemon.stop() == 0
    assert "correcthorse" not in daemon.log
    stored_files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert any(path.suffix == ".snapshot" for path in stored_files)
    assert not [path for path in stored_files if b"correcthorse" in path.read_bytes()]
