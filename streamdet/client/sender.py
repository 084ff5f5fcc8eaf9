"""The producer's client."""

import atexit
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache
from types import TracebackType
from typing import Any, Self

import numpy as np

from streamdet.client.connection import SendError, ShardConnection
from streamdet.client.rejections import RejectionCounter
from streamdet.config.schema import ACK_DISABLED
from streamdet.errors import SettingsError
from streamdet.escaping import escape_control_characters
from streamdet.ingest.batches import batch_lines
from streamdet.ingest.formats.blocks import BatchHeader
from streamdet.logger import logger
from streamdet.numerics.array_types import Float64Array
from streamdet.records import Block
from streamdet.sharding import get_shard_index
from streamdet.timestamps.epoch import convert_to_epoch_seconds
from streamdet.transport.delivery import get_default_ack_endpoint
from streamdet.transport.sockets import create_client_endpoint

# polars is slow to import, and few producers need it.
lazy from streamdet.ingest.tables.dataframes import FrameReader

MAX_FRAME_READERS = 1024


def _log_warning(message: str) -> None:
    logger.warning("%s", escape_control_characters(message))


class Sender:
    """Sends rows to a daemon in batches, and keeps them until the daemon has made them durable. Thread-safe.

    `endpoint` is the daemon's PULL input, or a list of the shards' inputs in order. `ack_endpoint` has the
    same form, and is needed only if the daemon's is not the default; "off" disables acknowledgements.

    `send` blocks while its buffer is full, and raises `ConnectionError` after `timeout` seconds without
    progress (None waits indefinitely). `close`, or leaving a `with` block, waits in the same way for the
    remaining rows. Rows that the daemon refuses are reported to `on_warning`, and make `close` raise
    `RejectedRowsError`.
    """

    def __init__(
        self,
        endpoint: str | Sequence[str] = "tcp://127.0.0.1:5555",
        *,
        timeout: float | None = 10.0,
        secret_key: str | None = None,
        server_key: str | None = None,
        ack_endpoint: str | Sequence[str] | None = None,
        on_warning: Callable[[str], object] = _log_warning,
    ) -> None:
        endpoints = [endpoint] if isinstance(endpoint, str) else list(endpoint)
        if not endpoints or len(set(endpoints)) < len(endpoints):
            raise SettingsError(f"endpoint must name each shard exactly once; got {endpoints}")
        shard_settings = [create_client_endpoint(address, secret_key, server_key) for address in endpoints]
        ack_settings = [
            create_client_endpoint(address, secret_key, server_key) if address else None
            for address in _resolve_ack_endpoints(endpoints, ack_endpoint, on_warning)
        ]
        timeout_seconds = math.inf if timeout is None else timeout
        self.rejections = RejectionCounter(on_warning)
        self.connections = [
            ShardConnection(settings, shard_ack_settings, timeout_seconds, self.rejections, on_warning)
            for settings, shard_ack_settings in zip(shard_settings, ack_settings, strict=True)
        ]
        self._get_frame_reader = lru_cache(maxsize=MAX_FRAME_READERS)(lambda _stream: FrameReader())
        self._is_closed = False
        atexit.register(self.close)

    def send(self, stream: str, rows: Any, time: Any = None, *, fields: Sequence[str] | None = None) -> None:
        """Send one row (a dict or a flat sequence), or many (a list of rows, a 2-D array or a data frame).

        `time` is the row's time, a sequence with one for each row, or the name of a frame's column. By
        default a frame's time column is detected. `fields` names the values of sequences and arrays.
        """
        if type(rows) is not dict:
            if hasattr(type(rows), "columns"):
                fields, rows, frame_times = self._get_frame_reader(stream).read(rows, time, ())
                time = time if frame_times is None else frame_times
            if isinstance(rows, Mapping) or hasattr(rows, "keys"):
                rows = dict(rows)
            elif not len(rows):
                return
            elif isinstance(rows[0], Mapping):
                for row, row_time in zip(rows, [None] * len(rows) if time is None else time, strict=True):
                    self.send(stream, row, row_time)
                return
            elif hasattr(rows[0], "__len__"):
                self._send_table(stream, np.asarray(rows, np.float64), time, fields)
                return
            elif fields is not None:
                rows = dict(zip(fields, rows, strict=True))
        if type(rows) is not dict or "values" in rows or fields is not None:
            record = {"stream": stream, "values": rows}
        else:
            record = {**rows, "stream": stream}
        if time is not None:
            record["time"] = time
        self.get_connection(stream).send_record(record)

    def send_lines(
        self, stream: str, lines: Sequence[str], *, timezone: str | None = None, date_order: str | None = None
    ) -> None:
        """Send lines of a log. `timezone` and `date_order` apply to timestamps that are ambiguous."""
        for batch in batch_lines(lines, BatchHeader("log", stream, timezone, date_order)):
            self.get_connection(stream).send_batch(batch.header, batch.data)

    def get_connection(self, stream: str) -> ShardConnection:
        connections = self.connections
        return connections[0 if len(connections) == 1 else get_shard_index(str(stream), len(connections))]

    def flush(self) -> None:
        """Send the current batches now, without waiting for their acknowledgement."""
        for connection in self.connections:
            connection.flush()

    def wait_until_delivered(self) -> None:
        """Wait until every row sent so far is durable."""
        self.flush()
        for connection in self.connections:
            connection.wait_until_delivered()

    def close(self) -> None:
        """Wait until every row is durable. If one shard is unreachable, the others still get their rows."""
        if not self._is_closed:
            self._close_connections(failed_endpoint=None)
            self.rejections.raise_if_any()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, _type: type[BaseException] | None, error: BaseException | None, _traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.close()
        else:
            self._close_connections(error.endpoint if isinstance(error, SendError) else None)

    def _close_connections(self, failed_endpoint: str | None) -> None:
        """Do not wait for failed_endpoint, whose timeout has just expired."""
        self._is_closed = True
        atexit.unregister(self.close)
        with ExitStack() as stack:
            for connection in self.connections:
                stack.callback(connection.close, wait=connection.endpoint != failed_endpoint)

    def _send_table(self, stream: str, table: Float64Array, time: Any, fields: Sequence[str] | None) -> None:
        if table.ndim != 2 or (fields is not None and len(fields) != table.shape[1]):
            raise ValueError(f"rows must be 2-D with one column for each of fields; got shape {table.shape}")
        field_names = None if fields is None else tuple(fields)
        times = None if time is None else convert_to_epoch_seconds(time, len(table))
        self.get_connection(stream).send_block(Block(stream, field_names, table, times))


def _resolve_ack_endpoints(
    endpoints: list[str], ack_endpoint: str | Sequence[str] | None, warn: Callable[[str], object]
) -> list[str | None]:
    """Return each shard's ack endpoint, or None for a shard without acknowledgements."""
    if ack_endpoint is None:
        defaults = list(map(get_default_ack_endpoint, endpoints))
        if None in defaults:
            warn(f"{endpoints[defaults.index(None)]} has no default ack_endpoint; sending unacknowledged")
        return defaults
    if ack_endpoint == ACK_DISABLED:
        return [None] * len(endpoints)
    ack_endpoints = [ack_endpoint] if isinstance(ack_endpoint, str) else list(ack_endpoint)
    if len(ack_endpoints) != len(endpoints):
        raise SettingsError(f"expected one ack_endpoint for each of {endpoints}; got {ack_endpoints}")
    return [None if address == ACK_DISABLED else address for address in ack_endpoints]
