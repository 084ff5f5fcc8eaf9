"""Under load from `send` and `Sender`, stops and kills change no row count, state or incident."""

import json
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import click
import numpy as np

from streamdet import Detector, Sender
from streamdet.storage.snapshot import decode_stream_name
from tests.daemons import COMMAND, Daemon, create_environment, wait_until

START_TIME = 1_767_225_600
FIELDS = ["a", "b", "c", "d"]
TIMEOUT_SECONDS = 600
# For each round. Each has a fault, so that incidents span restarts.
ROW_COUNT = 2500
LINE_COUNT = 300
SENDER_STREAMS = ["single-1", "single-2", "block-1", "block-2", "interval"]
SETTINGS = {"stream": [{"match": "interval", "interval": "5s"}]}


def generate_rows(round_index, stream_index):
    random = np.random.default_rng([round_index, stream_index])
    rows = random.normal(size=(ROW_COUNT, len(FIELDS))).round(4)
    fault_start = random.integers(ROW_COUNT)
    rows[fault_start : fault_start + 150, random.integers(len(FIELDS))] += random.uniform(8, 30)
    return rows, START_TIME + round_index * ROW_COUNT + np.arange(ROW_COUNT)


def generate_json_lines(round_index):
    rows, times = generate_rows(round_index, stream_index=len(SENDER_STREAMS))
    records = (
        {"stream": "piped", "time": row_time, "seq": row_time - START_TIME, "values": row}
        for row, row_time in zip(rows.tolist(), times.tolist(), strict=True)
    )
    return "".join(f"{json.dumps(record)}\n" for record in records)


def generate_log_lines(round_index):
    """A pause precedes each round, which a restart must not make the daemon skip."""
    first_time = START_TIME + round_index * (LINE_COUNT + 60)
    timestamps = (datetime.fromtimestamp(first_time + second, UTC) for second in range(LINE_COUNT))
    return "".join(f"{timestamp:%FT%TZ} INFO request {timestamp.second} served\n" for timestamp in timestamps)


def send_round(sender, round_index):
    data = {name: generate_rows(round_index, index) for index, name in enumerate(SENDER_STREAMS)}
    for start in range(0, ROW_COUNT, 100):
        for name, (rows, times) in data.items():
            if name.startswith("single"):
                for index in range(start, start + 100):
                    sender.send(name, rows[index].tolist(), int(times[index]), fields=FIELDS)
            else:
                sender.send(name, rows[start : start + 100], times[start : start + 100], fields=FIELDS)
        time.sleep(0.005)


def interrupt_daemon(daemon, random):
    """Stop or kill it at a random moment, sometimes kill it again as it recovers, and start it."""
    time.sleep(random.uniform(0, 0.35))
    signal_number = signal.SIGKILL if random.random() < 0.6 else signal.SIGTERM
    assert daemon.stop(signal_number) in (0, -signal.SIGKILL), daemon.log
    if random.random() < 0.2:
        daemon.launch()
        wait_until(lambda: "replayed" in daemon.log or "ready" in daemon.log, TIMEOUT_SECONDS, 0.002)
        daemon.stop(signal.SIGKILL)
    # Without a pause between rounds of saving, kills also fall inside the writing of snapshots.
    daemon.arguments = [f"--set=state.save_every={random.choice(['0s', '1h'])}"]
    daemon.start()


def read_final_state(daemon):
    """Return each stream's status, the stored incidents, and the scores that each snapshot gives new rows."""
    wait_until(lambda: not daemon.get_metric("backlog_rows"), TIMEOUT_SECONDS)
    statuses = daemon.send_control_request("status", "*")
    assert daemon.stop() == 0, daemon.log
    arguments = [*COMMAND, "incidents", "--json", "--config", daemon.config]
    incidents = json.loads(subprocess.check_output(arguments, env=create_environment()))
    keys = ("id", "stream", "event", "first_row", "last_row", "flags", "peak")
    probe_rows, _ = generate_rows(round_index=10**6, stream_index=0)
    scores = {}
    for path in daemon.state.glob("streams/*.snapshot"):
        if (name := decode_stream_name(path.read_bytes())) not in ("log", "interval"):
            scores[name] = Detector.load(path).process(probe_rows).score.tobytes()
    return {
        "statuses": statuses,
        "incidents": sorted(tuple(incident[key] for key in keys) for incident in incidents),
        "scores": scores,
    }


def run_rounds(directory, round_count, random=None):
    """Send round_count rounds. If random is given, interrupt the daemon during each."""
    endpoint = f"ipc://{directory}/in"
    with ExitStack() as stack:
        daemon = stack.enter_context(Daemon(directory, input=[{"endpoint": endpoint}], **SETTINGS))
        daemon.start()

        def start_send(*options):
            arguments = [*COMMAND, "send", "-", "--to", endpoint, f"--timeout={TIMEOUT_SECONDS}", *options]
            process = subprocess.Popen(arguments, stdin=subprocess.PIPE, text=True, env=create_environment())
            stack.callback(process.kill)
            return process

        pipes = {
            start_send("--format=jsonl"): generate_json_lines,
            start_send("--format=log", "--stream=log"): generate_log_lines,
        }
        with Sender(endpoint, timeout=TIMEOUT_SECONDS) as sender, ThreadPoolExecutor() as threads:
            for round_index in range(round_count):
                futures = [threads.submit(send_round, sender, round_index)]
                for process, generate_text in pipes.items():
                    text = generate_text(round_index)
                    futures.append(threads.submit(print, text, end="", file=process.stdin, flush=True))
                if random:
                    interrupt_daemon(daemon, random)
                for future in futures:
                    future.result()
        for process in pipes:
            process.stdin.close()
            assert process.wait(TIMEOUT_SECONDS) == 0
        return read_final_state(daemon)


def compare_runs(directory, interruption_count, seed):
    """Return the final states of an unbroken and of an interrupted run."""
    expected = run_rounds(directory / "a", interruption_count)
    actual = run_rounds(directory / "b", interruption_count, np.random.default_rng(seed))
    return expected, actual


@click.command(help=__doc__)
@click.option("--interruptions", default=50, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(interruptions, seed):
    with tempfile.TemporaryDirectory() as directory:
        expected, actual = compare_runs(Path(directory), interruptions, seed)
    results = {
        "interruptions": interruptions,
        "rows": [sum(status["rows"] for status in state["statuses"]) for state in (expected, actual)],
        "incidents": [len(state["incidents"]) for state in (expected, actual)],
        "differences": [key for key in expected if actual[key] != expected[key]],
    }
    click.echo(json.dumps(results, indent=1))
    raise SystemExit(actual != expected)


if __name__ == "__main__":
    main()
