"""The options that several commands share, and their conversion to settings and readers."""

import re
import time
from collections.abc import Callable
from functools import wraps
from typing import Any, get_args

import click

# `--help` needs none of these.
lazy from msgspec.structs import asdict

lazy from streamdet.client.prometheus import PrometheusReader
lazy from streamdet.config.loader import load_settings
lazy from streamdet.config.schema import PrometheusSettings, Settings
lazy from streamdet.config.validation import parse_section
lazy from streamdet.ingest.files import FileOptions
lazy from streamdet.ingest.mapping import create_field_mapper
lazy from streamdet.records import FormatName
lazy from streamdet.timestamps.durations import parse_duration
lazy from streamdet.timestamps.zones import load_timezone

Command = Callable[..., None]
Decorator = Callable[[Command], Command]
MAX_DURATION_SECONDS = 1e10  # stands for `never`, since JSON cannot represent infinity
FORMATS = ["csv", "tsv", "json", "jsonl", "parquet", "log", "influx", "mqtt", "msgpack", "samples"]


def combine_decorators(*decorators: Decorator) -> Decorator:
    def apply_decorators(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply_decorators


def _create_name_validator(lookup: Callable[[str], object]) -> Callable[..., str | None]:
    """Return an option callback that rejects a name for which lookup raises an error."""

    def validate_name(_context: click.Context, _parameter: click.Parameter, name: str | None) -> str | None:
        if name is not None:
            try:
                lookup(name)
            except LookupError, ValueError, OSError:
                raise click.BadParameter(f"{name!r} is not known") from None
        return name

    return validate_name


def parse_duration_option(_context: click.Context, _parameter: click.Parameter, duration: str) -> float:
    try:
        return min(parse_duration(duration), MAX_DURATION_SECONDS)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def parse_shard_option(_context: click.Context, _parameter: click.Parameter, text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{1,6})/(\d{1,6})", text)
    if not match or int(match[1]) >= int(match[2]):
        raise click.BadParameter(f"expected I/N with I < N, got {text!r}; two shards are 0/2 and 1/2")
    return int(match[1]), int(match[2])


def _parse_query_options(
    _context: click.Context, _parameter: click.Parameter, raw_values: tuple[str, ...]
) -> dict[str, str] | None:
    queries = {}
    for raw_value in raw_values:
        if not (match := re.fullmatch(r"\s*([\w.:-]+)\s*=\s*([^=~].*)", raw_value, re.DOTALL)):
            raise click.BadParameter(f"{raw_value!r} is not NAME=PROMQL")
        name, query = match.groups()
        if name in queries:
            raise click.BadParameter(f"two queries are named {name!r}")
        queries[name] = query
    return queries or None


def _parse_header_options(
    _context: click.Context, _parameter: click.Parameter, raw_values: tuple[str, ...]
) -> dict[str, str] | None:
    headers = {}
    for raw_value in raw_values:
        name, colon, value = raw_value.partition(":")
        if not colon:  # The value may be a credential, so the message does not repeat it.
            raise click.BadParameter("expected 'NAME: VALUE'")
        headers[name.strip()] = value.strip()
    return headers or None


settings_options = combine_decorators(
    click.option("--config", "-c", metavar="FILE", help="A TOML file of settings."),
    click.option(
        "--set", "overrides", metavar="SECTION.KEY=VALUE", multiple=True, help="Override a setting."
    ),
)
file_options = combine_decorators(
    click.argument("files", nargs=-1, metavar="[FILE]..."),
    click.option("--stream", help="The stream of rows with no stream name.  [default: default]"),
    click.option("--ignore", multiple=True, metavar="COLUMN", help="Exclude a column; repeatable."),
    click.option(
        "--format",
        metavar=f"[{'|'.join(FORMATS)}]",
        callback=_create_name_validator(lambda name: [*FORMATS, *get_args(FormatName)].index(name)),
        help="[default: detected]",
    ),
    click.option(
        "--encoding",
        callback=_create_name_validator(lambda name: "".encode(name)),
        help="[default: detected]",
    ),
    click.option(
        "--timezone",
        callback=_create_name_validator(lambda name: load_timezone(name)),
        help="For times with no UTC offset.  [default: UTC]",
    ),
    click.option(
        "--date-order", type=click.Choice(["dmy", "mdy", "ymd"]), help="Disambiguates dates like 01/02/27."
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="Disambiguates numbers like 1,234."),
    click.option(
        "--header-row",
        type=click.IntRange(min=1),
        metavar="N",
        help="The line of the column names.  [default: detected]",
    ),
    click.option("--sheet", metavar="NAME", help="A workbook's sheet.  [default: the one with data]"),
)
prometheus_options = combine_decorators(
    click.option("--prometheus", "url", metavar="URL", help="Read from a Prometheus instead of files."),
    click.option(
        "--query",
        "queries",
        metavar="NAME=PROMQL",
        multiple=True,
        callback=_parse_query_options,
        help="One field; repeatable.",
    ),
    click.option(
        "--header",
        "headers",
        metavar="'NAME: VALUE'",
        multiple=True,
        callback=_parse_header_options,
        help="An HTTP request header, such as a tenant ID; repeatable.",
    ),
    click.option(
        "--stream-label", metavar="LABEL", help="The label that names the stream.  [default: instance]"
    ),
    click.option("--step", metavar="DURATION", help="The time between two rows.  [default: 1m]"),
    click.option("--since", metavar="DURATION", help="How much history to read.  [default: 1d]"),
)
key_options = combine_decorators(
    click.option("--secret-key", metavar="FILE", help="This client's CURVE key pair."),
    click.option("--server-key", metavar="FILE", help="The daemon's public CURVE key."),
)
optional_pattern_argument = click.argument("pattern", default="*", metavar="[STREAM]")


def pass_settings(command: Command) -> Command:
    """Add `settings_options` to a command, which receives the loaded result as `settings`."""

    @wraps(command)
    def load_and_call(config: str | None, overrides: tuple[str, ...], **options: Any) -> None:
        command(settings=load_settings(config, overrides), **options)

    return settings_options(load_and_call)


def create_file_options(input_options: dict[str, Any], settings: Settings) -> FileOptions:
    input_options = {
        key: value for key, value in input_options.items() if key in FileOptions.__dataclass_fields__
    }
    samples_input = next((source for source in settings.input if source.format == "samples"), None)
    if samples_input and input_options["format"] == "samples":
        input_options["samples"] = samples_input.get_sample_layout()
        input_options["stream"] = input_options["stream"] or samples_input.stream
    return FileOptions(**input_options, mapping=create_field_mapper(settings.mapping), now=time.time())


def create_prometheus_reader(
    files: tuple[str, ...], input_options: dict[str, Any], settings: Settings
) -> PrometheusReader | None:
    """Return None if the command reads files instead."""
    overrides = {
        key: input_options[key] for key in PrometheusSettings.__struct_fields__ if input_options.get(key)
    }
    if files:
        if overrides:
            raise click.UsageError("FILE cannot be combined with --prometheus or its options")
        return None
    prometheus_settings = parse_section(
        asdict(settings.prometheus) | overrides, PrometheusSettings, "prometheus"
    )
    if not prometheus_settings.url:
        raise click.UsageError("expected a FILE, `-` for standard input, or --prometheus URL")
    if input_options.get("label") or input_options["ignore"] or input_options["format"]:
        raise click.UsageError("--label, --ignore and --format require a FILE")
    return PrometheusReader(prometheus_settings, create_file_options(input_options, settings))
