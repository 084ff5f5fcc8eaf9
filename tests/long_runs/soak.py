"""Streams come and go: memory must stay flat, and every row sent must be scored or refused."""

import itertools
import json
import tempfile
import time
from collections import Counter
from pathlib import Path

import click
import numpy as np
import zmq

from tests.daemons import Daemon, wait_until

STEP_SECONDS = 0.1
LIFETIME_STEPS = 300
PERMANENT_STREAM_COUNT = 5
TRANSIENT_STREAM_COUNT = 15
FIELDS = [f"sensor{number}" for number in range(8)]
MAX_MEMORY_GROWTH = 0.03


def send_step(daemon, step, random):
    """Return the row count for each stream; the key None counts those that must be refused."""
    sent = Counter()
    names = [f"permanent-{n}" for n in range(PERMANENT_STREAM_COUNT)]
    names += [
        f"transient-{n}-{(step + n * LIFETIME_STEPS // TRANSIENT_STREAM_COUNT) // LIFETIME_STEPS}"
        for n in range(TRANSIENT_STREAM_COUNT)
    ]
    for number, name in enumerate(names):
        rows = random.normal(size=(20 if number % 2 else 4, len(FIELDS)))
        rows[:, 0] += 8 * ((step + 37 * number) % 500 < 10)
        if number % 2:
            daemon.send_block(name, rows, fields=FIELDS, time=time.time(), rate=200)
        else:
            daemon.send([{"stream": name, **dict(zip(FIELDS, row, strict=True))} for row in rows.tolist()])
        sent[name] += len(rows)
    daemon.send([b"{not json", {"stream": "permanent-0", "time": "noon", "sensor0": 1}][step % 2])
    return sent + Counter({None: 1})


@click.command(help=__doc__)
@click.option("--minutes", default=15.0, show_default=True)
def main(minutes):
    settings = {"detector": {"expire_after": "20s"}, "state": {"save_every": "10s"}}
    random = np.random.default_rng(0)
    sent = Counter()
    scored_counts = {}
    memory = []
    published = 0

    def scrape_metrics():
        metrics = daemon.get_metrics()
        scored_counts.update({key[1]: value for key, value in metrics.items() if key[0] == "rows_total"})
        return metrics

    with tempfile.TemporaryDirectory() as directory, Daemon(Path(directory), **settings) as daemon:
        reader = daemon.start().subscribe()
        start_time = time.monotonic()
        for step in itertools.takewhile(lambda step: step * STEP_SECONDS < 60 * minutes, itertools.count()):
            time.sleep(max(start_time + step * STEP_SECONDS - time.monotonic(), 0))
            sent += send_step(daemon, step, random)
            while reader.poll(0, zmq.POLLIN):
                published += bool(reader.recv_multipart())
            if step % 50 == 0:
                memory.append(scrape_metrics()["process_resident_memory_bytes",] / 2**20)
        wait_until(lambda: scrape_metrics() and sum(scored_counts.values()) >= sent.total() - sent[None])
        metrics = scrape_metrics()
        files = len(list(daemon.state.glob("streams/*")))
        status = daemon.stop()

    refused = sum(value for key, value in metrics.items() if key[0] == "rejected_total")
    fifths = [round(float(np.median(part)), 1) for part in np.array_split(memory, 5)]
    results = {
        "rows sent": sent.total(),
        "rows scored": sum(scored_counts.values()),
        "rows refused": refused,
        "streams seen": len(scored_counts),
        "streams expired": metrics["expired_streams_total",],
        "snapshots at the end": files,
        "messages published": published,
        "resident MB in each fifth": fifths,
        "share of a core": round(metrics["process_cpu_seconds_total",] / (60 * minutes), 3),
        "exit status": status,
    }
    click.echo(json.dumps(results, indent=1))
    is_balanced = {**scored_counts, None: refused} == sent
    raise SystemExit(not (is_balanced and fifths[-1] <= fifths[1] * (1 + MAX_MEMORY_GROWTH) and status == 0))


if __name__ == "__main__":
    main()
