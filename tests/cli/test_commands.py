import json
import signal
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

from streamdet import Detector
from tests.daemons import COMMAND, COMPILE_SECONDS, create_environment, wait_until
from tests.engine.harness import generate_faulty_rows, generate_normal_rows

ROWS = generate_faulty_rows(1500, 1200, 1260).round(4)
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture
def csv_path(tmp_path):
    frame = pl.DataFrame(ROWS, ["a", "=b", "c"]).with_columns(
        time=1767225600 + pl.int_range(len(ROWS)),
        bad=pl.int_range(len(ROWS)).is_between(1200, 1259).cast(int),
    )
    frame.write_csv(tmp_path / "rows.csv")
    return tmp_path / "rows.csv"


def test_help_does_not_import_heavy_libraries():
    run = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], "-h"], env=create_environment(), **PIPES
    )
    assert run.returncode == 0 and "replay" in run.stdout
    assert not [name for name in ("numpy", "numba", "zmq", "polars") if name in run.stderr]


@pytest.mark.parametrize(
    ("suffix", "read", "cause"),
    [
        ("csv", pl.read_csv, "'=b"),
        ("jsonl", lambda path: pl.read_ndjson(path, infer_schema_length=None), "=b"),
        ("parquet", pl.read_parquet, "=b"),
    ],
)
def test_replay_writes_the_detectors_verdicts(run_command, csv_path, suffix, read, cause):
    output = csv_path.with_name(f"out.{suffix}")
    assert run_command("replay", csv_path, "--ignore", "bad", "--output", output).exit_code == 0
    written = read(output)
    expected = Detector().process(ROWS)
    assert written.columns == ["row", "time", "stream", "score", "flag", "incident", "distance", "cause"]
    np.testing.assert_array_equal(written["score"].cast(float).to_numpy(), expected.score)
    np.testing.assert_array_equal(written["incident"].to_numpy(), expected.incident)
    assert written["cause"][1200] == cause
    assert written["time"].cast(str)[0].startswith("2026-01-01")


def test_replay_writes_the_verdicts_of_interleaved_messages_in_the_files_order(run_command, tmp_path):
    expected_streams = ["a", "b", "c"] * 1000
    path = tmp_path / "points.lp"
    path.write_text("".join(f"{name} x={index % 7}\n" for index, name in enumerate(expected_streams)))
    run_command("replay", path, "--format", "influx", "--output", tmp_path / "verdicts.csv")
    assert pl.read_csv(tmp_path / "verdicts.csv")["stream"].to_list() == expected_streams


def test_replay_with_a_label_reports_f1_and_writes_the_label_last(run_command, csv_path):
    result = run_command("replay", csv_path, "--label", "bad", "--output", csv_path.with_name("out.csv"))
    written = pl.read_csv(csv_path.with_name("out.csv"))
    assert (written.columns[-1], written["label"].sum()) == ("label", 60)
    true_positive_count = (written["flag"] * written["label"]).sum()
    expected_f1 = 2 * true_positive_count / (written["flag"].sum() + 60)
    assert result.stdout.partition("F1:")[2].split()[0] == f"{expected_f1:.3f}"


def test_replay_warns_of_a_rule_for_an_absent_field(run_command, csv_path):
    rules = ["--set", "detector.fields.bda.role=context", "--set", "detector.fields.a.direction=up"]
    stderr = run_command("replay", csv_path, *rules).stderr
    assert stderr.count("which no stream has") == 1
    assert "'bda'" in stderr and "'bad'" in stderr


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_message"),
    [
        ("replay absent.csv", 2, "absent.csv"),
        ("replay rows.csv --output rows.csv", 2, "would overwrite"),
        ("replay rows.csv --output out.xlsx", 2, "must end in"),
        ("replay rows.csv --timezone Mars/Olympus", 2, "not known"),
        ("replay rows.csv --encoding hex", 2, "not known"),
        ("replay rows.csv --set limits.fields=2", 2, "every row was refused"),
        ("send rows.csv --to localhost:5555", 2, "neither tcp://"),
        ("send absent.csv --to ipc://unused", 2, "absent.csv"),
        ("send rows.csv --to ipc://unused --timeout 0.1", 1, "is the daemon running"),
        ("tail --from nowhere", 2, "neither tcp://"),
        ("run --set detector.windw=5", 2, "did you mean 'window'"),
        ("check absent.toml", 2, "absent.toml"),
        ("freeze s --set state.dir=.", 1, "no daemon"),
    ],
)
def test_errors_set_the_exit_code_and_name_the_cause(
    run_command, csv_path, monkeypatch, arguments, exit_code, expected_message
):
    monkeypatch.chdir(csv_path.parent)
    result = run_command(*arguments.split())
    assert result.exit_code == exit_code and expected_message in result.stderr


def test_send_with_a_rate_delivers_every_row(run_command, csv_path, shared_daemon):
    result = run_command(
        "send", csv_path, "--stream", "paced", "--rate", 5000, "--to", shared_daemon.inputs[0]
    )
    assert result.exit_code == 0 and "sent 1,500 rows" in result.stderr
    wait_until(lambda: shared_daemon.get_row_count("paced") == 1500)


def test_send_reports_refused_rows_and_exits_with_1(run_command, shared_daemon, tmp_path):
    shared_daemon.feed_rows("refusing", np.eye(3))
    records = [{"stream": "refusing", "values": [index] * (3 if index == 20 else 2)} for index in range(21)]
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, records)))
    result = run_command("send", tmp_path / "rows.jsonl", "--to", shared_daemon.inputs[0])
    assert result.exit_code == 1
    assert "20 refused (wrong_width)" in result.stderr and "sent" not in result.stderr
    assert shared_daemon.get_row_count("refusing") == 4


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_send_keeps_the_seq_of_a_file(run_command, shared_daemon, tmp_path, suffix):
    path = tmp_path / f"rows.{suffix}"
    frame = pl.DataFrame({"stream": f"seq-{suffix}", "seq": [0, 1, 5, 6, 10], "a": [0.5, 2, 1, 4, 3]})
    (frame.write_csv if suffix == "csv" else frame.write_ndjson)(path)
    previous_count = shared_daemon.get_metric("lost_rows_total")
    assert run_command("send", path, "--to", shared_daemon.inputs[0], "--rate", 150).exit_code == 0
    assert shared_daemon.get_metric("lost_rows_total") == previous_count + 6


def test_send_forwards_each_line_of_a_pipe_immediately(shared_daemon):
    arguments = [*COMMAND, "send", "-", "--to", shared_daemon.inputs[0]]
    with subprocess.Popen(arguments, env=create_environment(), **PIPES) as send:
        for count in (1, 2):
            print(json.dumps({"stream": "piped", "a": count}), file=send.stdin, flush=True)
            wait_until(lambda count=count: shared_daemon.get_row_count("piped") == count)
        send.communicate(timeout=30)
    assert send.returncode == 0


@pytest.mark.parametrize(
    ("option", "expected_text"),
    [("--json", '"event": "opened"'), ("--set=log.level=info", "INCIDENT opened")],
)
def test_tail_prints_matching_streams_until_interrupted(shared_daemon, tmp_path, option, expected_text):
    name = f"tailed\x1b[2J{option}"
    output_path = tmp_path / "out"
    with output_path.open("w") as file:
        arguments = [*COMMAND, "tail", "tailed*", "--from", shared_daemon.output, option]
        tail = subprocess.Popen(arguments, env=create_environment(), stdout=file)
    try:
        wait_until(
            lambda: (
                shared_daemon.feed_rows("tailed-first", generate_normal_rows(1)) or output_path.read_text()
            ),
            poll_seconds=0.1,
        )
        shared_daemon.feed_rows("unmatched", generate_normal_rows(1))
        shared_daemon.feed_rows(name, ROWS)
        wait_until(lambda: expected_text in output_path.read_text())
        tail.send_signal(signal.SIGINT)
        assert tail.wait(30) == 0
    finally:
        tail.kill()
    assert "unmatched" not in output_path.read_text() and "\x1b" not in output_path.read_text()


def test_demo_detects_its_first_fault_and_ignores_the_state_directory(tmp_path):
    variables = create_environment(STATE_DIRECTORY=str(tmp_path), STREAMDET_STATE_DIR=str(tmp_path))
    run = subprocess.run(
        [*COMMAND, "demo", "--duration", "4"], env=variables, timeout=COMPILE_SECONDS, **PIPES
    )
    assert run.returncode == 0, run.stderr
    assert "planted in pump-1" in run.stdout and "pump-1  INCIDENT opened" in run.stdout
    assert not list(tmp_path.iterdir())
