"""The commands `replay` and `send`, which read files, pipes or a Prometheus server."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from streamdet.cli.formatting import print_message, print_warning
from streamdet.cli.options import (
    create_file_options,
    create_prometheus_reader,
    file_options,
    key_options,
    pass_settings,
    prometheus_options,
)
lazy from streamdet.cli.polling import PollCheckpoint, Poller
lazy from streamdet.cli.replay.command import ReplayOptions, run_replay
lazy from streamdet.cli.send import ChunkSender, get_default_endpoints, send_files
lazy from streamdet.client.sender import Sender
lazy from streamdet.config.loader import get_state_directory
lazy from streamdet.config.schema import Settings
lazy from streamdet.ingest.files import FileReader

_create_path_option = partial(click.option, type=click.Path(path_type=Path))


@click.command()
@file_options
@_create_path_option(
    "--output", "-o", metavar="FILE", help="Write each row's verdict: .csv, .jsonl or .parquet."
)
@click.option("--label", metavar="COLUMN", help="Backtest against this column, in which 0 is healthy.")
@click.option(
    "--exclude",
    multiple=True,
    metavar="FROM/TO",
    help="Score, but do not learn, this ISO 8601 interval; repeatable.",
)
@click.option("--sweep", is_flag=True, help="Compare several values of false_alarm_rate.")
@_create_path_option("--report", metavar="FILE.html", help="Write the incidents and their plots as one page.")
@_create_path_option("--templates", metavar="FILE.csv", help="Write the template of each event of a log.")
@_create_path_option(
    "--save-state", metavar="DIR", help="Save what was learnt, and the incidents, for a daemon."
)
@prometheus_options
@pass_settings
def replay(files: tuple[str, ...], settings: Settings, **input_options: Any) -> None:
    """Score files, or a Prometheus's history, as the daemon would. `-` is standard input."""
    replay_options = ReplayOptions(
        **{name: input_options.pop(name) for name in ReplayOptions.__annotations__}
    )
    source = create_prometheus_reader(files, input_options, settings)
    options = create_file_options(input_options, settings)
    readers = [source] if source else [FileReader(path, options) for path in files]
    run_replay(readers, settings, replay_options)


@click.command()
@file_options
@click.option(
    "--to",
    "endpoints",
    metavar="ENDPOINT",
    multiple=True,
    help="Repeat it for each shard, in order.  [default: the first PULL input of the settings]",
)
@click.option(
    "--ack-endpoint",
    "ack_endpoints",
    metavar="ENDPOINT",
    multiple=True,
    help="One for each --to, or `off`.  [default: the input's port plus 1000]",
)
@click.option(
    "--rate", type=click.FloatRange(0, 1e9, min_open=True), help="Rows a second.  [default: no limit]"
)
@click.option(
    "--timeout",
    type=click.FloatRange(0.1),
    default=10,
    show_default=True,
    help="Seconds to wait for the daemon.",
)
@prometheus_options
@key_options
@pass_settings
def send(
    files: tuple[str, ...],
    endpoints: tuple[str, ...],
    ack_endpoints: tuple[str, ...],
    rate: float | None,
    timeout: float,
    secret_key: str | None,
    server_key: str | None,
    settings: Settings,
    **input_options: Any,
) -> None:
    """Feed files, a pipe (`-`) or a Prometheus's series to a daemon."""
    source = create_prometheus_reader(files, input_options, settings)
    options = create_file_options(input_options, settings)
    ack_endpoint = ack_endpoints[0] if len(ack_endpoints) == 1 else ack_endpoints or None
    if not endpoints:
        default_endpoint, default_ack_endpoint = get_default_endpoints(settings)
        endpoints = (default_endpoint,)
        ack_endpoint = ack_endpoint or default_ack_endpoint
    with Sender(
        endpoints,
        timeout=timeout,
        secret_key=secret_key,
        server_key=server_key,
        ack_endpoint=ack_endpoint,
        on_warning=print_warning,
    ) as sender:
        chunk_sender = ChunkSender(sender, options, rate)
        if source:
            checkpoint = PollCheckpoint(get_state_directory(settings), source.get_source_key(), endpoints[0])
            Poller(source, chunk_sender, checkpoint).run_forever()
        send_files(files, options, chunk_sender)
    print_message(f"sent {chunk_sender.format_summary()} to {', '.join(endpoints)}")


INPUT_COMMANDS = [replay, send]
