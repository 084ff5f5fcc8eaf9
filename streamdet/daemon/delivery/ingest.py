"""Passes the messages of acknowledged inputs to the engine and the journal, and acknowledges them."""

import time
from collections.abc import Container
from functools import partial

import zmq

from streamdet.daemon.backpressure import Backpressure
from streamdet.daemon.delivery.replay import apply_entry, encode_decoder_settings
from streamdet.daemon.inputs.ack_endpoint import AckEndpoint, QueuedMessage
from streamdet.daemon.inputs.base import Input, Message, create_size_rejection
from streamdet.daemon.inputs.pull import get_ack_endpoints
from streamdet.daemon.journal import ClientState, Journal, JournalEntry
from streamdet.engine.engine import Engine
from streamdet.records import RejectedInputError
from streamdet.transport.delivery import Progress, RejectionSummary
from streamdet.transport.sockets import Socket

MAX_REJECTION_MESSAGE_LENGTH = 500


class DurableIngest:
    def __init__(self, engine: Engine, journal: Journal, backpressure: Backpressure) -> None:
        self.outage_end_time = time.time()  # when the daemon last began to read after a start or a pause
        self.duplicate_count = 0
        self._engine = engine
        self._journal = journal
        self._backpressure = backpressure
        self._clients_to_acknowledge: dict[str, ClientState] = {}
        self._unchecked_streams: dict[str, set[str]] = {}  # by client; see `Engine.unchecked_stream_names`

    def get_poll_items(self, inputs: list[Input]) -> list[tuple[Socket, int]]:
        return [
            (endpoint.socket, zmq.POLLIN) for endpoint in get_ack_endpoints(inputs) if endpoint.has_capacity()
        ]

    def has_queued_messages(self, inputs: list[Input]) -> bool:
        return any(
            any(map(self._backpressure.admits, endpoint.queues)) for endpoint in get_ack_endpoints(inputs)
        )

    def serve_clients(self, inputs: list[Input], ready: Container[object], *, can_process: bool) -> None:
        """Read the ack endpoints whose sockets are in ready, and process a bounded amount from each queue."""
        for source in inputs:
            for endpoint in get_ack_endpoints([source]):
                endpoint.journal = self._journal
                if endpoint.socket in ready:
                    endpoint.set_max_message_bytes(self._engine.registry.settings.limits.message_mb << 20)
                    endpoint.receive_requests(self._engine.reject_input)
                if can_process:
                    self._process_client_messages(source, endpoint)

    def process_input_messages(self, source: Input, messages: list[Message]) -> None:
        """Process what a durable input has just received. Its producer may wait for each acknowledgement."""
        entry = JournalEntry(
            encode_decoder_settings(source.settings), messages, time.time(), self.outage_end_time
        )
        entry.receipt = source.get_receipt()
        apply_entry(entry, source.decoder, self._engine)
        self._journal.append_entry(entry, source.get_commit_callback())
        self._journal.request_commit()

    def _process_client_messages(self, source: Input, endpoint: AckEndpoint) -> None:
        for client_id, queued_messages in endpoint.take_messages(self._backpressure.admits):
            client = self._journal.register_client(client_id)
            client.send_reply = client.send_reply or endpoint.create_reply_sender(
                queued_messages[-1].routing_id
            )
            if new_messages := self._select_new_messages(client, queued_messages):
                source.message_count += len(new_messages)
                with self._backpressure.attribute_growth(client_id):
                    self._apply_messages(source, client_id, client, new_messages, endpoint.max_message_bytes)
            if not all(message.request.offset for message in queued_messages):
                self._journal.request_commit()  # the client has asked for a reply

    def report_late_rejections(self, rejections: list[RejectedInputError]) -> None:
        """Pass rejections from a stream's backlog to the clients that have unchecked rows in it."""
        streams = self._engine.streams
        for client_id, names in list(self._unchecked_streams.items()):
            late_rejections = [rejection for rejection in rejections if rejection.backlog_stream in names]
            names -= {
                name for name in names if name not in streams or not streams[name].has_deferred_field_change
            }
            if not names:
                del self._unchecked_streams[client_id]
            if late_rejections or not names:
                offset = self._journal.register_client(client_id).applied.offset
                entry = JournalEntry(decoder_settings=b"{}", messages=[], arrival_time=time.time())
                self._append_progress(client_id, entry, offset, late_rejections)

    def send_acknowledgements(self) -> None:
        """Send one reply to each client whose messages have become durable."""
        while self._clients_to_acknowledge:
            _, client = self._clients_to_acknowledge.popitem()
            if client.send_reply:
                client.send_reply(client.durable)

    def _select_new_messages(self, client: ClientState, messages: list[QueuedMessage]) -> list[QueuedMessage]:
        """Drop repeats, and messages after a gap, which the client resends after reconnecting."""
        new_messages = []
        last_offset = client.applied.offset
        for message in messages:
            request = message.request
            # `acknowledged` is ahead if the client was forgotten, or the state directory was replaced.
            if request.offset == max(last_offset, request.acknowledged) + 1:
                new_messages.append(message)
                last_offset = request.offset
            else:
                self.duplicate_count += 0 < request.offset <= last_offset
        return new_messages

    def _apply_messages(
        self,
        source: Input,
        client_id: str,
        client: ClientState,
        messages: list[QueuedMessage],
        max_message_bytes: int,
    ) -> None:
        engine = self._engine
        # A client that was already sending before an outage has kept its messages, so none was lost.
        is_new_client = client.start_time >= self.outage_end_time
        entry = JournalEntry(
            encode_decoder_settings(source.settings),
            [message.frames for message in messages if message.frames],
            arrival_time=time.time(),
            outage_end_time=self.outage_end_time if is_new_client else 0.0,
        )
        earlier_count = len(engine.pending_rejections)
        engine.unchecked_stream_names.clear()
        apply_entry(entry, source.decoder, engine)
        if engine.unchecked_stream_names:
            self._unchecked_streams.setdefault(client_id, set()).update(engine.unchecked_stream_names)
        for message in messages:
            if message.size_bytes and not message.frames:
                engine.reject_input(create_size_rejection(message.size_bytes, max_message_bytes))
        self._append_progress(
            client_id, entry, messages[-1].request.offset, engine.pending_rejections[earlier_count:]
        )

    def _append_progress(
        self, client_id: str, entry: JournalEntry, offset: int, rejections: list[RejectedInputError]
    ) -> None:
        client = self._journal.register_client(client_id)
        entry.client_id = client_id
        entry.progress = Progress(
            offset,
            _add_rejections(client.applied.rejections, rejections),
            is_final=client_id not in self._unchecked_streams,
        )
        client.applied = entry.progress
        self._journal.append_entry(entry, partial(self._mark_durable, client_id, client, entry.progress))

    def _mark_durable(self, client_id: str, client: ClientState, progress: Progress) -> None:
        client.durable = progress
        self._clients_to_acknowledge[client_id] = client


def _add_rejections(
    summaries: dict[str, RejectionSummary], rejections: list[RejectedInputError]
) -> dict[str, RejectionSummary]:
    summaries = dict(summaries)
    for rejection in rejections:
        previous = summaries.get(rejection.reason)
        row_count = rejection.row_count + (previous.rows if previous else 0)
        # A message may quote a name with a lone surrogate, which JSON and MessagePack cannot encode.
        message = str(rejection)[:MAX_REJECTION_MESSAGE_LENGTH].encode(errors="replace").decode()
        summaries[rejection.reason] = RejectionSummary(row_count, message)
    return summaries
