"""Mutated messages in any format, with memory capped, neither crash the daemon nor affect a healthy stream.

At the end the daemon is killed, and must replay the mutated messages in its journal.
"""

import json
import resource
import signal
import tempfile
from pathlib import Path
from random import Random

import click
import numpy as np

from streamdet import Detector, Sender
from tests.daemons import Daemon, receive_verdicts, wait_until
from tests.long_runs.other_inputs import SETTINGS, MutatedTraffic
from tests.mutations import generate_mutated_message

MESSAGES_PER_ROUND = 2000
MESSAGES_PER_HEALTHY_ROW = 20
PROCESS_LIMIT_MB = 1024
STREAMS_LIMIT_MB = 256


def limit_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (PROCESS_LIMIT_MB << 20, PROCESS_LIMIT_MB << 20))


def send_mutated_message(daemon, traffic, random):
    choice = random.random()
    if choice < 0.6:
        traffic.send_payload()
    elif choice < 0.8:
        daemon.send(*generate_mutated_message(random))
    else:
        traffic.clients[0].send_message(generate_mutated_message(random))


def score_beside_mutations(daemon, rows, random):
    """Return the published scores of rows."""
    reader = daemon.subscribe("ok.healthy")
    reader.subscribe("flag.healthy")
    traffic = MutatedTraffic(daemon, random)
    scores = []
    round_count = max(len(rows) * MESSAGES_PER_HEALTHY_ROW // MESSAGES_PER_ROUND, 1)
    with Sender(daemon.inputs[0], timeout=60) as sender:
        for round_rows in np.array_split(rows, round_count):
            for row in round_rows.tolist():
                sender.send("healthy", row)
                for _ in range(MESSAGES_PER_HEALTHY_ROW):
                    send_mutated_message(daemon, traffic, random)
            scores += [verdict["score"] for verdict in receive_verdicts(reader, len(round_rows))]
            for client in traffic.clients:
                client.wait_for_acknowledgement()
    return np.array(scores, float)


def get_error_lines(daemon):
    return [line for line in daemon.log.splitlines() if line.split()[1:2] not in (["info"], ["warning"])]


@click.command(help=__doc__)
@click.option("--messages", default=1_000_000, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(messages, seed):
    rows = np.random.default_rng(seed).normal(size=(messages // MESSAGES_PER_HEALTHY_ROW, 5))
    rows[np.arange(len(rows)) % 3000 > 2950, 1] += 7
    settings = SETTINGS | {"output": {"publish": "all"}, "limits": {"memory_mb": STREAMS_LIMIT_MB}}
    error_lines = []
    with tempfile.TemporaryDirectory() as directory, Daemon(Path(directory), **settings) as daemon:
        try:
            scores = score_beside_mutations(daemon.start(preexec_fn=limit_memory), rows, Random(seed))
            metrics = daemon.get_metrics()
            daemon.stop(signal.SIGKILL)
            error_lines += get_error_lines(daemon)
            daemon.start(preexec_fn=limit_memory)
            wait_until(lambda: not daemon.get_metric("backlog_rows"))
            recovered_count = daemon.get_row_count("healthy")
            exit_code = daemon.stop()
        finally:
            error_lines += get_error_lines(daemon)
            click.echo("\n".join(error_lines[-40:]), err=True)
    is_unchanged = np.isclose(scores, Detector().process(rows).score, rtol=0, atol=0, equal_nan=True)
    results = {
        "mutated messages": len(rows) * MESSAGES_PER_HEALTHY_ROW,
        "refused": {key[1]: value for key, value in metrics.items() if key[0] == "rejected_total"},
        "repeats dropped": metrics["duplicate_messages_total",],
        "streams": metrics["streams",],
        "fits": metrics["refits_total",],
        "failed fits": metrics["refit_failures_total",],
        "healthy verdicts": len(scores),
        "healthy verdicts changed": int((~is_unchanged).sum()),
        "healthy rows after the kill": recovered_count,
        "resident MB at the end": round(metrics["process_resident_memory_bytes",] / 2**20),
        "errors logged": len(error_lines),
        "exit status": exit_code,
    }
    click.echo(json.dumps(results, indent=1))
    has_passed = is_unchanged.all() and recovered_count == len(rows) and exit_code == 0 and not error_lines
    raise SystemExit(not has_passed)


if __name__ == "__main__":
    main()
