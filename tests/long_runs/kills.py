"""After `kill -9` at a random moment under load, the next start must score every stream's first row."""

import json
import signal
import tempfile
import time
from pathlib import Path

import click
import numpy as np

from tests.daemons import Daemon, receive_verdicts, wait_until

STREAMS = [f"pump-{number}" for number in range(12)]
FIELD_COUNT = 6


def can_score_immediately(daemon, random):
    daemon.configure(output={"publish": "all"})
    reader = daemon.start().subscribe()
    probe_time = time.time()  # identifies the new rows among the verdicts of a restored backlog
    for name in STREAMS:
        daemon.send_block(name, random.normal(size=(1, FIELD_COUNT)), time=probe_time)
    scores = {}
    while len(scores) < len(STREAMS):
        (verdict,) = receive_verdicts(reader, 1)
        if verdict["time"] == probe_time:
            scores[verdict["stream"]] = verdict["score"]
    reader.close()
    return None not in scores.values() and daemon.get_metric("damaged_snapshots") == 0


def kill_under_load(daemon, random):
    """Saving never pauses, so that kills fall inside writes. Return whether this one did."""
    daemon.configure(state={"save_every": "0s", "max_write_mb_per_second": 1000})
    assert daemon.reload()
    deadline = time.monotonic() + random.uniform(0.05, 0.8)
    while time.monotonic() < deadline:
        for name in STREAMS:
            daemon.send_block(name, random.normal(size=(50, FIELD_COUNT)))
        time.sleep(0.005)
    daemon.stop(signal.SIGKILL)
    return any(daemon.state.glob("streams/*.partial"))


@click.command(help=__doc__)
@click.option("--kills", default=100, show_default=True)
def main(kills):
    random = np.random.default_rng(0)
    success_count = 0
    mid_write_count = 0
    with tempfile.TemporaryDirectory() as directory:
        with Daemon(Path(directory), state={"save_every": "0s"}) as daemon:
            daemon.start()
            for name in STREAMS:
                daemon.feed_rows(name, random.normal(size=(1000, FIELD_COUNT)))
            feed_time = time.time()
            wait_until(lambda: daemon.get_metric("last_save_timestamp_seconds") > feed_time + 1)
            mid_write_count += kill_under_load(daemon, random)
        for kill_number in range(1, kills + 1):
            with Daemon(Path(directory)) as daemon:
                success_count += can_score_immediately(daemon, random)
                row_count = sum(map(daemon.get_row_count, STREAMS))
                mid_write_count += kill_number < kills and kill_under_load(daemon, random)
    results = {
        "kills": kills,
        "scored at once": success_count,
        "kills inside a write": mid_write_count,
        "rows kept": row_count,
    }
    click.echo(json.dumps(results, indent=1))
    raise SystemExit(success_count != kills)


if __name__ == "__main__":
    main()
