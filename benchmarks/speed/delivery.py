"""The cost of acknowledgements, and the latency of a single row."""

import statistics
import time

import zmq

from benchmarks.speed.harness import Daemon, format_latencies, generate_rows, scale_count
from streamdet import Sender

STREAM_COUNT = 10
REPEAT_COUNT = 3
SINGLE_ROW_COUNT = 400_000
BLOCK_ROW_COUNT = 3_000_000
ROWS_PER_BLOCK = 1000


def send_single_rows(sender, rows):
    for index, row in enumerate(rows):
        sender.send(f"s{index % STREAM_COUNT}", row)


def send_blocks(sender, rows):
    for index, start in enumerate(range(0, len(rows), ROWS_PER_BLOCK)):
        sender.send(f"s{index % STREAM_COUNT}", rows[start : start + ROWS_PER_BLOCK])


def measure_rate(daemon, send_rows, rows, ack_endpoint):
    """Return rows per second, from the first send until all rows are scored and the Sender is closed."""
    expected_count = daemon.get_row_count() + len(rows)
    start_time = time.perf_counter()
    with Sender(daemon.input, timeout=None, ack_endpoint=ack_endpoint) as sender:
        send_rows(sender, rows)
    daemon.wait_for_verdicts(expected_count)
    return len(rows) / (time.perf_counter() - start_time)


def compare_rates(name, send_rows, rows):
    """Alternate between the two modes on one daemon, after a run that warms up its streams."""
    plain_rates = []
    acknowledged_rates = []
    with Daemon() as daemon:
        measure_rate(daemon, send_rows, rows, ack_endpoint="off")
        for _ in range(REPEAT_COUNT):
            plain_rates.append(measure_rate(daemon, send_rows, rows, ack_endpoint="off"))
            acknowledged_rates.append(measure_rate(daemon, send_rows, rows, ack_endpoint=None))
    plain_rate = statistics.median(plain_rates)
    acknowledged_rate = statistics.median(acknowledged_rates)
    cost = 1 - acknowledged_rate / plain_rate
    return name, f"{acknowledged_rate:,.0f} rows/s, against {plain_rate:,.0f} unacknowledged: {cost:.0%} less"


def measure_single_rows():
    yield compare_rates(
        "acknowledged single rows",
        send_single_rows,
        generate_rows(scale_count(SINGLE_ROW_COUNT)).round(5).tolist(),
    )


def measure_blocks():
    yield compare_rates(
        f"acknowledged blocks of {ROWS_PER_BLOCK:,}", send_blocks, generate_rows(scale_count(BLOCK_ROW_COUNT))
    )


def measure_latency():
    verdict_latencies = []
    ack_latencies = []
    with Daemon("output.publish=all") as daemon, Sender(daemon.input) as sender:
        reader = daemon.connect(zmq.SUB)
        reader.subscribe("ok.lone")
        reader.subscribe("flag.lone")
        time.sleep(0.5)  # ZeroMQ does not confirm a subscription
        for row in generate_rows(300).tolist():
            start_time = time.perf_counter()
            sender.send("lone", row)
            reader.recv_multipart()
            verdict_latencies.append(time.perf_counter() - start_time)
            time.sleep(0.01)
        for row in generate_rows(300).tolist():
            start_time = time.perf_counter()
            sender.send("acknowledged", row)
            sender.wait_until_delivered()
            ack_latencies.append(time.perf_counter() - start_time)
    yield "a lone row, from `Sender.send` to its verdict", format_latencies(verdict_latencies)
    yield "a lone row, from `Sender.send` to its acknowledgement", format_latencies(ack_latencies)


def run(only=""):
    for measure in (measure_single_rows, measure_blocks, measure_latency):
        if only in measure.__name__:
            for name, figure in measure():
                yield {"case": name, "result": figure}
