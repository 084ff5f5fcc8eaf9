"""`streamdet demo`: a real daemon on free ports and temporary state, fed and read over ZeroMQ."""

import tempfile
import threading
import time
from collections.abc import Callable

import click

from streamdet.cli.demo.plant import LOG_STREAM, PUMP_STREAMS, SERVICE_HISTORY_DAYS, TICKS_PER_SECOND, Plant
from streamdet.cli.formatting import format_message
from streamdet.client.sender import Sender
from streamdet.client.subscriber import receive_messages
from streamdet.config.schema import ACK_DISABLED, Settings
from streamdet.config.validation import parse_section
from streamdet.daemon.daemon import Daemon
from streamdet.daemon.precompile import precompile_kernels
from streamdet.transport.sockets import create_client_endpoint

EPHEMERAL_ENDPOINT = "tcp://127.0.0.1:*"
DEMO_SETTINGS = {
    "input": [{"endpoint": EPHEMERAL_ENDPOINT, "ack_endpoint": ACK_DISABLED}],
    "output": {"endpoint": EPHEMERAL_ENDPOINT},
    "http": {"listen": "127.0.0.1:0"},
    "log": {"level": "warning"},
    "stream": [{"match": LOG_STREAM, "interval": "1s"}],
}


def run_demo(duration: float | None) -> None:
    precompile_kernels(report=lambda text: click.echo(text, err=True))
    with tempfile.TemporaryDirectory() as state_directory:
        daemon = Daemon(lambda: parse_section(DEMO_SETTINGS | {"state": {"dir": state_directory}}, Settings))
        feeder = threading.Thread(target=_feed_daemon, args=[daemon, duration], daemon=True)

        def start_threads() -> None:
            _print_introduction(daemon)
            output_endpoint = daemon.worker.publisher.endpoint
            threading.Thread(target=_print_incidents, args=[output_endpoint], daemon=True).start()
            feeder.start()

        daemon.run(start_threads)
        feeder.join()


def _print_introduction(daemon: Daemon) -> None:
    click.echo(f"{len(PUMP_STREAMS)} simulated pumps each send {TICKS_PER_SECOND} rows a second.")
    click.echo(f"A web shop starts with {SERVICE_HISTORY_DAYS} days of history, and a gateway logs.")
    click.echo("Ctrl-C stops the demo.")
    click.echo(f"page:    {daemon.http_server.url}/")
    click.echo(f"metrics: {daemon.http_server.url}/metrics")
    click.echo(f"flags:   streamdet tail --from {daemon.worker.publisher.endpoint}")


def _print_incidents(endpoint: str) -> None:
    for message in receive_messages(create_client_endpoint(endpoint)):
        if "event" in message:
            is_open = message["event"] in ("opened", "escalated")
            click.secho(format_message(message), fg="red" if is_open else "green")


def _feed_daemon(daemon: Daemon, duration: float | None) -> None:
    try:
        feed_plant(
            daemon.worker.inputs[0].endpoint,
            duration,
            should_continue=lambda: daemon.worker.is_ready,
            ack_endpoint=ACK_DISABLED,
        )
    finally:
        daemon.request_stop()


def feed_plant(
    endpoint: str,
    duration: float | None,
    should_continue: Callable[[], bool] = lambda: True,
    ack_endpoint: str | None = None,
) -> None:
    """Send the history at once, then each tick at its time, for `duration` seconds."""
    start_time = time.time()
    plant = Plant(start_time)
    with Sender(endpoint, ack_endpoint=ack_endpoint) as sender:
        for stream, readings, times in plant.generate_row_history():
            sender.send(stream, readings, times)
        sender.send_lines(LOG_STREAM, plant.generate_log_history())
        for tick in plant.generate_ticks():
            if not should_continue() or (duration is not None and tick.time >= start_time + duration):
                return
            time.sleep(max(tick.time - time.time(), 0))
            for fault in tick.planted_faults:
                click.secho(f"\nplanted in {fault.stream}: {fault.description}", bold=True)
            for stream, reading in tick.readings.items():
                sender.send(stream, reading, tick.time)
            if tick.log_lines:
                sender.send_lines(LOG_STREAM, tick.log_lines)
