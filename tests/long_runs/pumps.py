"""Sends a pump fleet through mosquitto and the MQTT input, restarting the broker and the daemon on the way.

The verdicts must equal those of `replay` on the same readings as a historian's export.
"""

import json
import socket
import subprocess
import tempfile
import time
import tomllib
from pathlib import Path

import click
import polars as pl
import zmq

from benchmarks.generated_plant import MINUTES_PER_DAY, START, Fault, encode_payloads, generate_readings
from tests.brokers import Broker
from tests.daemons import COMMAND, ROOT, Daemon, create_environment, receive_messages, wait_until

CONFIG = ROOT / "config/pumps.toml"
MAX_BATCH_SIZE = 20_000
MIN_BATCH_COUNT = 6
FAULT_MINUTES = 120
CONNECT_PACKET = b"\x10\x0d\x00\x04MQTT\x04\x02\x00\x00\x00\x01p"  # MQTT 3.1.1, clean session, no keepalive
ACKNOWLEDGEMENT_BYTES = 4  # Of CONNACK and of PUBACK.
MARKER_TOPIC = "batches"


def encode_publish_packet(packet_id, topic, payload):
    body = len(topic).to_bytes(2) + topic.encode() + packet_id.to_bytes(2) + payload.encode()
    assert len(body) < 128
    return bytes([0x32, len(body)]) + body


def publish_batch(broker, batch):
    """Publish the readings and a marker at QoS 1. Pipelining raw packets is many times faster than paho."""
    messages = [*zip(batch["tag"], encode_payloads(batch), strict=True), (MARKER_TOPIC, "1")]
    packets = [encode_publish_packet(packet_id, *message) for packet_id, message in enumerate(messages, 1)]
    expected_size = ACKNOWLEDGEMENT_BYTES * (len(packets) + 1)
    with socket.create_connection(("127.0.0.1", broker.port)) as connection:
        connection.sendall(CONNECT_PACKET + b"".join(packets))
        assert len(connection.recv(expected_size, socket.MSG_WAITALL)) == expected_size


def run_through_broker(table, directory):
    """Return the daemon's output messages and its number of rejections."""
    output_endpoint = f"ipc://{directory}/out"
    batches = list(table.iter_slices(min(MAX_BATCH_SIZE, len(table) // MIN_BATCH_COUNT + 1)))
    messages = []
    rejection_count = 0
    with Broker(directory / "broker") as broker, Daemon(directory / "daemon") as daemon:
        settings = tomllib.loads(CONFIG.read_text())
        settings["input"] = [
            {"socket": "mqtt", "endpoint": broker.endpoint, "topics": ["plant/#", MARKER_TOPIC]}
        ]
        daemon.configure(**settings, output={"endpoint": output_endpoint, "socket": "push", "publish": "all"})
        output_socket = daemon.start().create_socket(zmq.PULL, output_endpoint, rcvhwm=0)
        wait_until(lambda: "subscribed to" in daemon.log)

        def wait_for_batches(count):
            wait_until(
                lambda: daemon.get_row_count(MARKER_TOPIC) >= count, timeout_seconds=300, poll_seconds=0.1
            )

        def count_rejections():
            return sum(value for key, value in daemon.get_metrics().items() if key[0] == "rejected_total")

        for index, batch in enumerate(batches):
            publish_batch(broker, batch)
            if index == len(batches) // 3:
                broker.restart()
            elif index == 2 * len(batches) // 3:
                rejection_count += count_rejections()
                daemon.restart()
            wait_for_batches(index)
        wait_for_batches(len(batches))
        rejection_count += count_rejections()
        assert daemon.stop() == 0
        while output_socket.poll(200):
            messages += receive_messages(output_socket, 1)
    return [message for message in messages if message["stream"] != MARKER_TOPIC], rejection_count


def run_replay(table, directory):
    """Return the scored verdicts, without each stream's last two intervals, which a daemon leaves open."""
    export = table.sort("tag", maintain_order=True).with_columns(pl.from_epoch("time"))
    export.write_csv(directory / "export.csv", datetime_format="%Y-%m-%d %H:%M:%S")
    arguments = ["replay", "export.csv", "--config", CONFIG, "--output", "verdicts.parquet"]
    subprocess.run(
        [*COMMAND, *arguments], cwd=directory, env=create_environment(), check=True, capture_output=True
    )
    verdicts = pl.read_parquet(directory / "verdicts.parquet").with_columns(pl.col("time").dt.epoch("s"))
    return verdicts.filter(
        pl.col("score").is_finite(), pl.col("time") < pl.col("time").max().over("stream") - 120
    )


def compare_with_replay(pump_count, day_count, seed, directory):
    last_weekday = day_count - 1 - max((day_count - 1) % 7 - 3, 0)
    fault_minute = last_weekday * MINUTES_PER_DAY + 720
    faults = (
        Fault(17 % pump_count, "flow", 0.9, fault_minute, fault_minute + FAULT_MINUTES),
        Fault(0, "amps", 1.1, fault_minute, fault_minute + FAULT_MINUTES),
    )
    table = generate_readings(pump_count, day_count, seed, faults)
    start_time = time.monotonic()
    messages, rejection_count = run_through_broker(table, directory)
    elapsed_seconds = time.monotonic() - start_time

    scores = {
        (message["stream"], message["time"]): message["score"]
        for message in messages
        if "event" not in message
    }
    expected_scores = run_replay(table, directory).select("stream", "time", "score").rows()
    fault_fields = {(f"p{fault.pump}", fault.field) for fault in faults}
    detected_fields = set()
    false_incidents = []
    for message in messages:
        if message.get("event") == "opened":
            field = (message["stream"], message["causes"][0]["field"])
            if field in fault_fields and 0 <= (message["time"] - START) / 60 - fault_minute < FAULT_MINUTES:
                detected_fields.add(field)
            else:
                false_incidents.append((*field, message["time"]))
    return {
        "readings": len(table),
        "seconds": round(elapsed_seconds),
        "scored rows": len(expected_scores),
        "rejections": rejection_count,
        "rows lost or different": sum(
            scores.get((stream, epoch)) != score for stream, epoch, score in expected_scores
        ),
        "missed faults": len(fault_fields - detected_fields),
        "false incidents": false_incidents,
    }


def find_failures(results):
    failures = [name for name in ("rejections", "rows lost or different", "missed faults") if results[name]]
    return failures + ["false incidents"] * (len(results["false incidents"]) > 2)


@click.command(help=__doc__)
@click.option("--pumps", "pump_count", default=20, show_default=True)
@click.option("--days", "day_count", default=14, show_default=True)
@click.option("--seed", default=0, show_default=True)
def main(pump_count, day_count, seed):
    with tempfile.TemporaryDirectory() as directory:
        results = compare_with_replay(pump_count, day_count, seed, Path(directory))
    click.echo(json.dumps(results, indent=1))
    raise SystemExit(bool(find_failures(results)))


if __name__ == "__main__":
    main()
