"""The command line: the commands that set up and run a daemon, and the exit statuses."""

import sys
from pathlib import Path

import click

from streamdet.cli.formatting import print_message
from streamdet.cli.input_commands import INPUT_COMMANDS
from streamdet.cli.operator_commands import OPERATOR_COMMANDS
from streamdet.cli.options import parse_shard_option, settings_options
from streamdet.errors import ServiceError, SettingsError, UnreadableFileError
lazy from streamdet.cli.demo.command import feed_plant, run_demo
lazy from streamdet.cli.reshard import move_snapshots
lazy from streamdet.config.loader import load_settings
lazy from streamdet.daemon.daemon import Daemon
lazy from streamdet.sharding import Shard
lazy from streamdet.transport.curve import load_allowed_keys, write_key_pair


@click.group(
    commands=[*INPUT_COMMANDS, *OPERATOR_COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="streamdet")
def commands() -> None:
    """Find anomalies in sensor and log streams, and say which field is wrong."""


@commands.command()
@click.option("--duration", type=click.FloatRange(0), metavar="SECONDS", help="Stop after this long.")
@click.option("--to", "endpoint", metavar="ENDPOINT", help="Only feed the plant to a daemon that runs there.")
def demo(duration: float | None, endpoint: str | None) -> None:
    """Watch faults being caught in a simulated plant and its log."""
    if endpoint:
        feed_plant(endpoint, duration)
    else:
        run_demo(duration)


@commands.command()
@click.option(
    "--shard",
    default="0/1",
    metavar="I/N",
    callback=parse_shard_option,
    help="Serve shard I of N; I counts from 0.",
)
@settings_options
def run(shard: tuple[int, int], config: str | None, overrides: tuple[str, ...]) -> None:
    """Run the daemon. SIGHUP reloads the settings."""
    Daemon(lambda: load_settings(config, overrides), Shard(*shard)).run()


@commands.command()
@click.argument("shards", nargs=-1, required=True, metavar="DIR...", type=click.Path(path_type=Path))
@click.option(
    "--retire",
    multiple=True,
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Empty this directory into the others; repeatable.",
)
def reshard(shards: tuple[Path, ...], retire: tuple[Path, ...]) -> None:
    """Move saved streams to their shards. Name each shard's state directory, in order."""
    move_snapshots(shards, retire)


@commands.command()
@click.argument("file", required=False)
@settings_options
def check(file: str | None, config: str | None, overrides: tuple[str, ...]) -> None:
    """Validate settings without opening a socket."""
    settings = load_settings(file or config, overrides)
    for endpoint in (*settings.input, settings.output):
        load_allowed_keys(endpoint)
    click.echo("the settings are valid")


@commands.command()
@click.argument("name", default="streamdet")
def keygen(name: str) -> None:
    """Write a CURVE key pair: NAME.key and NAME.key_secret."""
    public_path, secret_path = write_key_pair(Path(name))
    click.echo(f"public key: {public_path}\nsecret key: {secret_path}")


def main() -> None:
    try:
        commands(prog_name="streamdet")
    except (SettingsError, UnreadableFileError, ServiceError, OSError) as error:
        print_message(f"error: {error}")
        sys.exit(2 if isinstance(error, SettingsError | UnreadableFileError) else 1)
