"""One module for each input format. To add one, define its FORMAT and list it in `records.FormatName`."""

from functools import cache
from importlib import import_module

from streamdet.ingest.formats.protocol import InputFormat
from streamdet.records import FormatName


@cache
def get_format(name: FormatName) -> InputFormat:
    input_format: InputFormat = import_module(f"{__name__}.{name}").FORMAT
    return input_format
