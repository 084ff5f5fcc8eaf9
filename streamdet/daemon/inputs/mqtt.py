"""An MQTT input: a persistent QoS 1 subscription whose messages are acknowledged once they are durable.

paho's network thread connects, reconnects and runs the `_on_*` callbacks. It passes messages to the worker's
loop through a bounded queue, and stops reading while that queue is full.
"""

import queue
import socket
import ssl
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from streamdet.config.schema import InputSettings
from streamdet.daemon.inputs.base import (
    MAX_READ_BYTES,
    MAX_READ_MESSAGES,
    Input,
    InputResources,
    Message,
    RejectInput,
    create_size_rejection,
)
from streamdet.daemon.inputs.mqtt_session import MAX_UNACKNOWLEDGED_MESSAGES, MqttSession
from streamdet.encoding import detect_encoding
from streamdet.errors import SettingsError
from streamdet.logger import logger

KEEPALIVE_SECONDS = 30
MAX_RECONNECT_DELAY_SECONDS = 5
SESSION_EXPIRY_SECONDS = 7 * 86_400


class _Delivery(NamedTuple):
    message: paho.MQTTMessage
    connection_number: int  # A packet ID may be acknowledged only on the connection that delivered it.


class MqttInput(Input):
    is_durable = True

    def __init__(self, settings: InputSettings, resources: InputResources) -> None:
        super().__init__(settings)
        self.endpoint = settings.endpoint
        self._session = MqttSession(settings, resources.state_directory)
        self._client = _create_client(settings, self._session.client_id)
        self._queue: queue.Queue[_Delivery] = queue.Queue(settings.queue)
        self._last_batch: list[_Delivery] = []
        self._uncommitted_count = 0
        self._has_connected = not self._session.is_new
        self._ignores_retained = False
        self._last_problem: str | None = None

        self._is_wakeup_pending = threading.Event()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_reader.setblocking(False)
        self.poll_target = self._wakeup_reader.fileno()

        self._client.on_connect = self._on_connect
        self._client.on_connect_fail = self._on_connect_fail
        self._client.on_disconnect = self._on_disconnect
        self._client.on_subscribe = self._on_subscribe
        self._client.on_message = self._on_message
        self._client.loop_start()

    def receive_messages(self, max_message_bytes: int, reject_input: RejectInput) -> list[Message]:
        with suppress(BlockingIOError):
            self._wakeup_reader.recv(4096)
        self._is_wakeup_pending.clear()

        messages = []
        total_size = 0
        self._last_batch = []
        while not self._queue.empty():
            if len(self._last_batch) >= MAX_READ_MESSAGES or total_size >= MAX_READ_BYTES:
                self._wake_worker()
                break
            delivery = self._queue.get_nowait()
            self._last_batch.append(delivery)
            message = delivery.message
            total_size += len(message.payload)
            if not self._session.register_message(message) or not message.payload:
                continue  # An empty payload only clears the topic's retained message.
            self.message_count += 1
            if len(message.payload) > max_message_bytes:
                reject_input(create_size_rejection(len(message.payload), max_message_bytes))
            else:
                messages.append([message.topic.encode(), bytes(message.payload)])
        self._uncommitted_count += len(self._last_batch)
        return messages

    def get_commit_callback(self) -> Callable[[], None]:
        batch = self._last_batch

        def acknowledge_batch() -> None:
            self._uncommitted_count -= len(batch)
            for message, connection_number in batch:
                if connection_number == self.disconnect_count:
                    self._client.ack(message.mid, message.qos)

        return acknowledge_batch

    def get_receipt(self) -> bytes:
        return self._session.encode_receipt(delivery.message for delivery in self._last_batch)

    def restore_receipt(self, receipt: bytes) -> None:
        self._session.restore_receipt(receipt)

    def check_connection(self) -> None:
        """The network thread reconnects by itself."""

    def stop_listening(self) -> bool:
        return False  # The broker keeps the unacknowledged messages for the next connection.

    def close(self) -> None:
        self._queue.shutdown()
        self._client.on_disconnect = None
        self._client.disconnect()
        self._client.loop_stop()
        self._wakeup_reader.close()
        self._wakeup_writer.close()
        if self._uncommitted_count == 0:
            with suppress(OSError):  # At worst, a redelivered message is scored again.
                self._session.save()

    def _wake_worker(self) -> None:
        if not self._is_wakeup_pending.is_set():
            self._is_wakeup_pending.set()
            self._wakeup_writer.send(b"\0")

    def _report_problem(self, problem: str) -> None:
        if problem != self._last_problem:
            logger.warning("MQTT broker %s: %s; retrying", self.endpoint, problem)
        self._last_problem = problem

    def _on_connect(
        self, client: paho.Client, _: Any, flags: paho.ConnectFlags, reason: ReasonCode, __: Any
    ) -> None:
        if reason.is_failure:
            self._report_problem(f"connection refused ({reason})")
            return
        if self._has_connected and not flags.session_present:
            logger.warning(
                "MQTT broker %s has no session for client %s; messages published meanwhile are lost",
                self.endpoint,
                self._session.client_id,
            )
        self._has_connected = True
        self._last_problem = None
        if self._session.obsolete_topics:
            client.unsubscribe(self._session.obsolete_topics)
        if self.settings.mqtt_version == "5":
            options = SubscribeOptions(qos=1, retainHandling=SubscribeOptions.RETAIN_SEND_IF_NEW_SUB)
            client.subscribe([(topic, options) for topic in self.settings.topics])
        else:
            # An MQTT 3.1.1 broker sends the retained messages again for every subscription request.
            self._ignores_retained = flags.session_present
            client.subscribe([(topic, 1) for topic in self.settings.topics])

    def _on_connect_fail(self, *_: Any) -> None:
        self._report_problem(f"cannot connect ({sys.exception()})")  # paho calls this in its except block.

    def _on_disconnect(self, *_: Any) -> None:
        self.disconnect_count += 1
        if self._last_problem is None:
            self._report_problem("connection closed")

    def _on_subscribe(
        self, _client: Any, _userdata: Any, _packet_id: int, reasons: list[ReasonCode], _: Any
    ) -> None:
        for topic, reason in zip(self.settings.topics, reasons, strict=False):
            if reason.is_failure:
                logger.error("MQTT broker %s rejected the topic %r: %s", self.endpoint, topic, reason)
            else:
                logger.info("subscribed to %r at %s", topic, self.endpoint)

    def _on_message(self, _client: Any, _userdata: Any, message: paho.MQTTMessage) -> None:
        if message.retain and self._ignores_retained:
            message.payload = b""  # It is still queued, because acknowledgements must keep their order.
        with suppress(queue.ShutDown):
            self._queue.put(_Delivery(message, self.disconnect_count))
            self._wake_worker()


def _create_client(settings: InputSettings, client_id: str) -> paho.Client:
    """Return a client that connects once its loop is started."""
    host, port = settings.get_broker_address()
    if settings.mqtt_version == "5":
        client = paho.Client(CallbackAPIVersion.VERSION2, client_id, protocol=paho.MQTTv5, manual_ack=True)
        properties = Properties(PacketTypes.CONNECT)
        properties.SessionExpiryInterval = SESSION_EXPIRY_SECONDS
        properties.ReceiveMaximum = MAX_UNACKNOWLEDGED_MESSAGES
        client.connect_async(host, port, KEEPALIVE_SECONDS, clean_start=False, properties=properties)
    else:
        client = paho.Client(CallbackAPIVersion.VERSION2, client_id, clean_session=False, manual_ack=True)
        client.connect_async(host, port, KEEPALIVE_SECONDS)
    client.reconnect_delay_set(max_delay=MAX_RECONNECT_DELAY_SECONDS)
    if settings.credentials_file:
        client.username_pw_set(*_read_credentials(Path(settings.credentials_file)))
    if settings.uses_tls():
        client.tls_set_context(_create_tls_context(settings))
    return client


def _read_credentials(path: Path) -> tuple[str, str]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise SettingsError(f"credentials_file {path}: {error.strerror}") from None
    line = data.decode(detect_encoding(data), errors="replace").strip()
    username, colon, password = line.partition(":")
    if not colon or len(line.splitlines()) > 1:
        raise SettingsError(f"credentials_file {path} must hold one line of the form USERNAME:PASSWORD")
    return username, password


def _create_tls_context(settings: InputSettings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            # An explicit password stops OpenSSL from prompting for that of an encrypted key.
            context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as error:
        paths = ", ".join(filter(None, (settings.ca_file, settings.cert_file, settings.key_file)))
        raise SettingsError(f"cannot load the TLS files {paths}: {error}") from None
    return context
