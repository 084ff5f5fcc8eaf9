"""The output socket, which publishes flags, incident events and, under publish = "all", every verdict."""

import math
import secrets
import time
from collections import Counter, deque
from itertools import groupby
from typing import Any

import msgspec
import zmq

from streamdet.config.schema import OutputSettings
from streamdet.detection.verdicts import VerdictBatch
from streamdet.transport.curve import CurveAuthenticator
from streamdet.transport.sockets import Context, bind_or_connect, create_socket

BURST_SECONDS = 10  # the capacity of a stream's token bucket, in seconds at max_flags_per_second
MAX_QUEUED_MESSAGES = 100_000  # for each reader
LINGER_SECONDS = 2
_FIRST_FRAME = int(zmq.DONTWAIT | zmq.SNDMORE)
_LAST_FRAME = int(zmq.DONTWAIT)


class FlagRateLimiter:
    """A token bucket for each stream."""

    def __init__(self) -> None:
        self.suppressed_count = 0
        self._buckets: dict[str, tuple[float, float]] = {}  # token count and update time, by stream

    def acquire_tokens(self, stream_name: str, requested_count: int, tokens_per_second: int) -> int:
        """Return how many of requested_count flags may be published now."""
        now = time.monotonic()
        capacity = tokens_per_second * BURST_SECONDS
        token_count, update_time = self._buckets.get(stream_name, (capacity, now))
        token_count = min(token_count + tokens_per_second * (now - update_time), capacity)
        granted_count = min(requested_count, int(token_count))
        self._buckets[stream_name] = (token_count - granted_count, now)
        self.suppressed_count += requested_count - granted_count
        return granted_count

    def remove_stream(self, stream_name: str) -> None:
        self._buckets.pop(stream_name, None)


class Publisher:
    def __init__(self, context: Context, settings: OutputSettings, authenticator: CurveAuthenticator) -> None:
        self.settings = settings
        self.rate_limiter = FlagRateLimiter()
        self.unsent_messages: deque[tuple[bytes, bytes]] = deque()  # only a PUSH socket blocks
        self.dropped_count = 0
        self._run_id = secrets.token_hex(3)
        self._next_seq: Counter[str] = Counter()  # by stream
        self._linger_remaining_seconds = float(LINGER_SECONDS)
        self.socket = create_socket(
            context,
            zmq.PUB if settings.socket == "pub" else zmq.PUSH,
            settings,
            authenticator,
            sndhwm=MAX_QUEUED_MESSAGES,
            linger=1000 * LINGER_SECONDS,
            maxmsgsize=4096,
        )
        self.endpoint = bind_or_connect(self.socket, settings)

    def publish_verdicts(self, batch: VerdictBatch) -> None:
        publishes_all = self.settings.publish == "all"
        row_indices = range(len(batch)) if publishes_all else batch.flag.nonzero()[0].tolist()
        for run_index, run_rows in groupby(row_indices, batch.get_run_index):
            stream_name = batch.streams[run_index]
            indices = list(run_rows)
            if not publishes_all:
                rate = self.settings.max_flags_per_second
                indices = indices[: self.rate_limiter.acquire_tokens(stream_name, len(indices), rate)]
            for index in indices:
                score = batch.score.item(index)
                row_time = batch.time.item(index)
                verdict = {
                    "row": batch.row.item(index),
                    "time": time.time() if math.isnan(row_time) else row_time,
                    "flag": score >= 1,
                    "score": score,
                    "distance": batch.distance.item(index),
                    "channel": batch.get_channel(index),
                    "causes": batch.get_causes(index),
                }
                self.publish_message("flag" if score >= 1 else "ok", stream_name, verdict)

    def remove_stream(self, stream_name: str) -> None:
        self._next_seq.pop(stream_name, None)
        self.rate_limiter.remove_stream(stream_name)

    def send_queued(self) -> None:
        """Send unsent_messages until the socket would block."""
        while self.unsent_messages:
            topic, body = self.unsent_messages[0]
            try:
                self.socket.send(topic, _FIRST_FRAME)
                self.socket.send(body, _LAST_FRAME)
            except zmq.Again:
                return
            self.unsent_messages.popleft()

    def send_or_drop_queued(self) -> None:
        """Empty unsent_messages at shutdown. All calls together wait at most LINGER_SECONDS for a reader."""
        self.send_queued()
        while self.unsent_messages and self._linger_remaining_seconds > 0:
            start_time = time.monotonic()
            self.socket.poll(math.ceil(1000 * self._linger_remaining_seconds), zmq.POLLOUT)
            self._linger_remaining_seconds -= time.monotonic() - start_time
            self.send_queued()
        self.dropped_count += len(self.unsent_messages)
        self.unsent_messages.clear()

    def publish_message(self, topic_prefix: str, stream_name: str, content: dict[str, Any]) -> None:
        seq = self._next_seq[stream_name]
        self._next_seq[stream_name] = seq + 1
        body = msgspec.json.encode({"run": self._run_id, "seq": seq, "stream": stream_name, **content})
        self.unsent_messages.append((f"{topic_prefix}.{stream_name}".encode(), body))
        if len(self.unsent_messages) == 1:
            self.send_queued()
