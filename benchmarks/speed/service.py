"""The daemon's latency, its isolation of streams and its cost when idle.

Each case yields (description, result) pairs.
"""

import itertools
import threading
import time

import msgspec
import numpy as np
import zmq

from benchmarks.speed.harness import Daemon, format_latencies, generate_rows, measure_time
from streamdet import Sender

ROWS_PER_SECOND = 10_000
QUIET_SECONDS = 3  # Without output, after which no more verdicts are expected.


def encode_row(index, stream_count, row, **keys):
    return msgspec.json.encode({"stream": f"s{index % stream_count}", "values": row.tolist(), **keys})


def measure_latencies(daemon, stream_count, rows, rows_per_second=ROWS_PER_SECOND):
    """Send `rows` at a fixed rate, cycling through the streams. Return each published verdict's latency."""
    producer = daemon.connect(zmq.PUSH)
    subscriber = daemon.connect(zmq.SUB)
    subscriber.subscribe("flag.s")  # only the streams of `encode_row`
    subscriber.subscribe("ok.s")
    time.sleep(0.5)  # ZeroMQ does not confirm a subscription.
    latencies = []

    def receive_until(deadline):
        while (remaining_seconds := deadline - time.time()) > 0:
            try:
                subscriber.recv(zmq.DONTWAIT)
            except zmq.Again:
                time.sleep(min(remaining_seconds, 5e-5))
            else:
                latencies.append(time.time() - msgspec.json.decode(subscriber.recv())["time"])

    start_time = time.time()
    for index, row in enumerate(rows):
        scheduled_time = start_time + index / rows_per_second
        receive_until(scheduled_time)
        # The row carries its scheduled time, so that backpressure counts as latency.
        producer.send(encode_row(index, stream_count, row, time=scheduled_time))
    previous_count = -1
    while previous_count < len(latencies):
        previous_count = len(latencies)
        receive_until(time.time() + QUIET_SECONDS)
    return np.array(latencies)


def get_refit_count(daemon):
    return daemon.sum_metric("streamdet_refits_total")


def measure_restart(daemon):
    stop_seconds, _ = measure_time(daemon.stop)
    start_seconds, _ = measure_time(daemon.start)
    return f"{stop_seconds:.1f} s, then {start_seconds:.1f} s"


def measure_idle_cpu(daemon, duration_seconds=10):
    time.sleep(2)
    initial_cpu_seconds = daemon.get_cpu_seconds()
    time.sleep(duration_seconds)
    return f"{(daemon.get_cpu_seconds() - initial_cpu_seconds) / duration_seconds:.2%} of a core"


def measure_flag_latency(stream_count=10):
    with Daemon() as daemon:
        daemon.train_streams(stream_count, generate_rows(1000))
        initial_refit_count = get_refit_count(daemon)
        rows = generate_rows(20 * ROWS_PER_SECOND, seed=1)
        # A recurring spike is learnt as normal, so each is larger than the last.
        rows[::197, 0] += 100 * 1.05 ** np.arange(len(rows[::197]))
        latencies = measure_latencies(daemon, stream_count, rows)
        counts = f"{len(latencies):,} flags, {get_refit_count(daemon) - initial_refit_count:.0f} refits"
        yield f"send to flag at {ROWS_PER_SECOND:,} rows/s ({counts})", format_latencies(latencies)


def measure_simultaneous_refits(stream_count=1000):
    with Daemon("output.publish=all") as daemon:
        latencies = measure_latencies(daemon, stream_count, generate_rows(500_000))
        yield f"{stream_count:,} streams start at once", format_latencies(latencies)
    with Daemon() as daemon:
        daemon.train_streams(stream_count, generate_rows(4000))
        daemon.stop()
        daemon.start("output.publish=all")
        initial_refit_count = get_refit_count(daemon)
        # A larger change would open incidents, which postpone refits.
        latencies = measure_latencies(daemon, stream_count, 1.15 * generate_rows(1_000_000, seed=1))
        refit_count = get_refit_count(daemon) - initial_refit_count
        yield (
            f"{stream_count:,} streams drift at once ({refit_count:,.0f} refits)",
            format_latencies(latencies),
        )


def encode_blocks(name, rows, block_row_count):
    for block in np.split(rows, len(rows) // block_row_count):
        header = {"stream": name, "dtype": "float64", "shape": block.shape}
        yield [msgspec.json.encode(header), block.tobytes()]


def encode_sparse_rows(name):
    rows = generate_rows(3000, 500)
    rows[np.random.default_rng(1).random(rows.shape) < 0.9] = np.nan
    return encode_blocks(name, rows, block_row_count=3000)


def encode_wide_rows(name):
    return encode_blocks(name, generate_rows(10_000, 1000), block_row_count=100)


def encode_log_with_gaps(name):
    lines = [f"2026-01-{day:02}T00:00:00Z INFO job finished" for day in range(1, 15)]
    yield [msgspec.json.encode({"format": "log", "stream": name}), "\n".join(lines).encode()]


def encode_new_keys(name):
    yield from encode_blocks(name, generate_rows(1000, 1), block_row_count=1000)
    for index in range(1000):
        yield [msgspec.json.encode({"stream": name, "values": {"f1": 0.0, f"key{index}": 1.0}})]


def send_messages(producer, messages):
    for frames in messages:
        producer.send_multipart(frames)


def measure_isolation(rows_per_second=500, duration_seconds=20):
    """Time a healthy stream beside each expensive one, then a stop while a second such stream is arriving."""
    for description, encode_messages in {
        "3,000 rows of 500 fields, 90% missing": encode_sparse_rows,
        "10,000 rows of 1,000 fields": encode_wide_rows,
        "14 log lines a day apart": encode_log_with_gaps,
        "1,000 rows with a new key each": encode_new_keys,
    }.items():
        with Daemon("output.publish=all", "state.save_every=2s") as daemon:
            daemon.train_streams(1, generate_rows(1000))
            producer = daemon.connect(zmq.PUSH)
            sender = threading.Timer(2, send_messages, (producer, list(encode_messages("expensive"))))
            sender.start()
            rows = generate_rows(rows_per_second * duration_seconds, seed=1)
            latencies = measure_latencies(daemon, 1, rows, rows_per_second)
            sender.join()
            save_age = time.time() - daemon.sum_metric("streamdet_last_save_timestamp_seconds")
            send_messages(producer, encode_messages("expensive-2"))
            time.sleep(1)
            stop_seconds, _ = measure_time(daemon.stop)
            yield (
                f"a healthy stream beside {description}",
                f"{len(latencies) / len(rows):.0%} of verdicts, {format_latencies(latencies)}; "
                f"last save {save_age:.0f} s old; "
                f"stop {stop_seconds:.1f} s, status {daemon.process.returncode}",
            )


def measure_isolation_from_sender(rows_per_second=500, duration_seconds=20):
    """A `Sender` supplies wide rows as fast as the daemon takes them, so the backlog stays full."""
    blocks = np.split(generate_rows(5000, field_count=1000), 50)
    is_done = threading.Event()

    def send_blocks(endpoint):
        with Sender(endpoint, timeout=None) as sender:
            for block in itertools.takewhile(lambda _: not is_done.is_set(), itertools.cycle(blocks)):
                sender.send("expensive", block)

    with Daemon("output.publish=all") as daemon:
        daemon.train_streams(1, generate_rows(1000))
        thread = threading.Thread(target=send_blocks, args=(daemon.input,))
        thread.start()
        rows = generate_rows(rows_per_second * duration_seconds, seed=1)
        latencies = measure_latencies(daemon, 1, rows, rows_per_second)
        is_done.set()
        thread.join()
        yield (
            "a healthy stream beside an endless `Sender` of 1,000 fields",
            f"{len(latencies) / len(rows):.0%} of verdicts, {format_latencies(latencies)}",
        )


def measure_idle_daemon():
    with Daemon() as daemon:
        daemon.train_streams(100, generate_rows(1000))
        yield "idle, 100 streams", measure_idle_cpu(daemon)
        yield "… a stop, then a start", measure_restart(daemon)


CASES = [
    measure_flag_latency,
    measure_simultaneous_refits,
    measure_isolation,
    measure_isolation_from_sender,
    measure_idle_daemon,
]


def run(only=""):
    for measure_case in CASES:
        if only in measure_case.__name__:
            for description, result in measure_case():
                yield {"case": description, "result": result}
