"""The throughput of each input format relative to JSON, through a real daemon.

Rates are per CPU second of the daemon or of `replay`, which excludes the producer's work.
"""

import contextlib
import resource
import socket
import tempfile
import time
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import zmq

from benchmarks.generated_logs import HOUR, NORMAL_SOURCES, generate_lines
from benchmarks.generated_plant import START, generate_vibration
from benchmarks.speed.harness import Daemon, run_command, scale_count, select_cases
from benchmarks.speed.throughput import generate_records

ROW_COUNT = 300_000
STREAM_COUNT = 10
FIELD_COUNT = 16
SAMPLE_RATE = 10_000
SAMPLE_SETTINGS = [
    "input.format=samples",
    "input.dtype=float32",
    "input.width=16",
    f"input.rate={SAMPLE_RATE}",
]
WAVEFORM_SETTINGS = ["detector.interval=1s", "detector.aggregate=['rms', 'peak', 'kurtosis', 'bands']"]
POLL_SECONDS = 0.3


def encode_json(stream, values, second):
    return msgspec.json.encode({"stream": stream, "time": second, "values": values})


def encode_msgpack(stream, values, second):
    return msgspec.msgpack.encode({"stream": stream, "time": second, "values": values})


def encode_influx(stream, values, second):
    fields = ",".join(f"{name}={value}" for name, value in values.items())
    return f"plant,stream={stream} {fields} {second}000000000".encode()


def encode_topic_and_json(stream, values, second):
    return stream.encode() + b" " + msgspec.json.encode({"time": second, **values})


def generate_timed_rows(row_count):
    for index, (stream, values) in enumerate(generate_records(row_count, FIELD_COUNT, STREAM_COUNT)):
        yield stream, values, START + index // STREAM_COUNT


def measure_cpu_seconds(messages, verdict_count, *overrides):
    """Return the daemon's CPU time from the first message to the last verdict."""
    with Daemon(*overrides) as daemon, contextlib.ExitStack() as stack:
        initial_cpu_seconds = daemon.get_cpu_seconds()
        if "input.socket=tcp" in overrides:
            address = "127.0.0.1", int(daemon.input.rpartition(":")[2])
            send = stack.enter_context(socket.create_connection(address)).sendall
        else:
            send = daemon.connect(zmq.PUSH).send
        for message in messages:
            send(message)
        daemon.wait_for_verdicts(verdict_count, POLL_SECONDS)
        return daemon.get_cpu_seconds() - initial_cpu_seconds


def measure_rows(format_name, encode, *, socket_type="pull"):
    row_count = scale_count(ROW_COUNT)
    messages = [encode(*row) for row in generate_timed_rows(row_count)]
    if socket_type == "tcp":
        messages = [(b"" if format_name == "msgpack" else b"\n").join([*messages, b""])]
    overrides = f"input.format={format_name}", f"input.socket={socket_type}"
    return row_count / measure_cpu_seconds(messages, row_count, *overrides)


def measure_single_values():
    row_count = STREAM_COUNT * scale_count(ROW_COUNT // FIELD_COUNT // STREAM_COUNT)
    lines = [
        f'plant/{stream}/{field} {{"value":{value},"time":{second}}}\n'
        for stream, values, second in generate_timed_rows(row_count)
        for field, value in values.items()
    ]
    overrides = "input.socket=tcp", "mapping.pattern=plant/{stream}/{field}", "detector.interval=1s"
    return len(lines) / measure_cpu_seconds(["".join(lines).encode()], row_count - STREAM_COUNT, *overrides)


def measure_samples():
    buffer_count = scale_count(4000)
    samples = np.random.default_rng(0).standard_normal((1024 * buffer_count, FIELD_COUNT), np.float32)
    buffers = [buffer.tobytes() for buffer in np.split(samples, buffer_count)]
    return len(samples) / measure_cpu_seconds(buffers, len(samples), *SAMPLE_SETTINGS)


def measure_aggregated_samples(duration=5):
    """Send the warm-up at full speed, then measure buffers of 10 ms in real time."""
    duration = min(scale_count(duration), duration)
    warm_up_seconds = scale_count(1200)
    rng = np.random.default_rng(0)
    seconds = [generate_vibration(rng, second) for second in range(40)]
    with Daemon(*SAMPLE_SETTINGS, *WAVEFORM_SETTINGS) as daemon:
        send = daemon.connect(zmq.PUSH).send
        for second in range(warm_up_seconds):
            send(np.roll(seconds[second % len(seconds)], second, axis=1).tobytes())
        daemon.wait_for_verdicts(warm_up_seconds - 1, POLL_SECONDS)
        start_time = time.monotonic()
        initial_cpu_seconds = daemon.get_cpu_seconds()
        for index, buffer in enumerate(np.split(np.vstack(seconds[:duration]), 100 * duration)):
            time.sleep(max(start_time + index / 100 - time.monotonic(), 0))
            send(buffer.tobytes())
        return SAMPLE_RATE * duration / (daemon.get_cpu_seconds() - initial_cpu_seconds)


def generate_dense_log():
    """Return the lines, and the number of seconds that they span."""
    duration = scale_count(2 * HOUR)
    return generate_lines(duration, NORMAL_SOURCES, seed=0, scale=120), duration


def generate_sparse_log():
    duration = scale_count(7 * 24 * HOUR)
    return generate_lines(duration, NORMAL_SOURCES, seed=0, scale=0.05), duration


def measure_daemon_log():
    lines, duration = generate_dense_log()
    messages = [line.encode() for line in lines]
    return len(lines) / measure_cpu_seconds(messages, duration // 10 - 1, "input.format=log")


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure_replayed_log(generate_log):
    lines, _ = generate_log()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "app.log")
        path.write_text("\n".join(lines))
        initial_cpu_seconds = get_child_cpu_seconds()
        run_command("replay", path)
        return len(lines) / (get_child_cpu_seconds() - initial_cpu_seconds)


measure_tcp_rows = partial(measure_rows, socket_type="tcp")
WORKLOADS = {
    "JSON over ZeroMQ, a row a message": partial(measure_rows, "json", encode_json),
    "MessagePack over ZeroMQ": partial(measure_rows, "msgpack", encode_msgpack),
    "line protocol over ZeroMQ": partial(measure_rows, "influx", encode_influx),
    "JSON over plain TCP": partial(measure_tcp_rows, "json", encode_json),
    "MessagePack over plain TCP": partial(measure_tcp_rows, "msgpack", encode_msgpack),
    "line protocol over plain TCP": partial(measure_tcp_rows, "influx", encode_influx),
    "topics and JSON, as from MQTT": partial(measure_tcp_rows, "json", encode_topic_and_json),
    "single values, joined by `interval`": measure_single_values,
    "samples, each scored as a row": measure_samples,
    "samples of a 16-channel, 10 kHz card, aggregated": measure_aggregated_samples,
    "log lines in the daemon, a line a message": measure_daemon_log,
    "log lines in `replay`, start included": partial(measure_replayed_log, generate_dense_log),
    "a week of a sparse log in `replay`": partial(measure_replayed_log, generate_sparse_log),
}


def run(only=""):
    json_name, measure_json_rate = next(iter(WORKLOADS.items()))
    json_rate = measure_json_rate()
    for name, measure_rate in select_cases(WORKLOADS, only):
        rate = json_rate if name == json_name else measure_rate()
        yield {"workload": name, "per CPU second": f"{rate:,.0f}", "× JSON": f"{rate / json_rate:.2f}"}
