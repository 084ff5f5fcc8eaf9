"""`streamdet tail`."""

import json
from contextlib import suppress

import click

from streamdet.cli.formatting import format_message, print_message, print_warning
from streamdet.client.subscriber import receive_messages
from streamdet.config.schema import Endpoint, matches_glob


def print_published_messages(settings: Endpoint, pattern: str, *, pull: bool, as_json: bool) -> None:
    """Print the messages of the streams that match pattern, and report gaps in `seq`, until interrupted."""
    print_message(f"waiting for flags from {settings.endpoint}")
    if pull:
        print_warning("the output is PUSH, so no other reader receives the messages printed here")
    last_positions: dict[str, tuple[str, int]] = {}  # run and seq, by stream
    with suppress(KeyboardInterrupt):
        for message in receive_messages(settings, pull=pull):
            stream = message["stream"]
            if not matches_glob(stream, pattern):
                continue
            previous_run, previous_seq = last_positions.get(stream, ("", 0))
            lost_count = message["seq"] - previous_seq - 1
            if message["run"] == previous_run and lost_count > 0:
                print_message(f"{lost_count} messages about {stream} were lost")
            last_positions[stream] = (message["run"], message["seq"])
            click.echo(json.dumps(message) if as_json else format_message(message))
