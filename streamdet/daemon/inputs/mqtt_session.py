"""The client side of a persistent MQTT session, kept in the state directory."""

import hashlib
import secrets
import zlib
from collections import OrderedDict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import msgspec
from paho.mqtt.client import MQTTMessage

from streamdet.atomic_write import write_atomically
from streamdet.config.schema import InputSettings

# The MQTT 5 Receive Maximum. It is well below the 65,535 packet IDs, so that an ID is not reused among the
# messages that `MqttSession` remembers.
MAX_UNACKNOWLEDGED_MESSAGES = 10_000


class _StoredSession(msgspec.Struct):
    client_id: str
    topics: list[str] = []
    checksums: list[tuple[int, int]] = []  # (packet ID, CRC-32) of the latest messages, oldest first.


class _Receipt(msgspec.Struct, array_like=True):
    session_name: str
    checksums: list[tuple[int, int]]


def _compute_checksum(message: MQTTMessage) -> int:
    return zlib.crc32(message.payload, zlib.crc32(message.topic.encode()))


class MqttSession:
    """Identifies the client to the broker across restarts, and recognizes redelivered messages."""

    def __init__(self, settings: InputSettings, state_directory: Path) -> None:
        digest = hashlib.sha256(repr(settings.get_mqtt_session_key()).encode()).hexdigest()
        self._path = state_directory / "mqtt" / f"{digest[:16]}.json"
        # Every broker must accept an alphanumeric client ID of up to 23 characters.
        stored = _StoredSession(settings.client_id or f"streamdet{secrets.token_hex(7)}")
        with suppress(FileNotFoundError, msgspec.DecodeError):
            stored = msgspec.json.decode(self._path.read_bytes(), type=_StoredSession)

        self.client_id = stored.client_id
        self.is_new = not stored.topics
        # The broker keeps a subscription after it has been removed from the settings.
        self.obsolete_topics = [topic for topic in stored.topics if topic not in settings.topics]
        self._topics = [*settings.topics, *self.obsolete_topics]
        self._checksums = OrderedDict(stored.checksums)
        self._path.parent.mkdir(exist_ok=True)
        self.save()

    def register_message(self, message: MQTTMessage) -> bool:
        """Remember a message. Return False if it is a redelivery of one that was registered before."""
        if message.qos == 0:
            return True
        checksum = _compute_checksum(message)
        is_redelivery = message.dup and self._checksums.get(message.mid) == checksum
        self._add_checksum(message.mid, checksum)
        return not is_redelivery

    def encode_receipt(self, messages: Iterable[MQTTMessage]) -> bytes:
        """Return what `restore_receipt` needs to register `messages` again."""
        checksums = [(message.mid, _compute_checksum(message)) for message in messages if message.qos]
        return msgspec.msgpack.encode(_Receipt(self._path.stem, checksums))

    def restore_receipt(self, data: bytes) -> None:
        receipt = msgspec.msgpack.decode(data, type=_Receipt)
        if receipt.session_name == self._path.stem:
            for packet_id, checksum in receipt.checksums:
                self._add_checksum(packet_id, checksum)

    def save(self) -> None:
        """Call only when all registered messages are durable, because their redeliveries will be dropped."""
        stored = _StoredSession(self.client_id, self._topics, list(self._checksums.items()))
        write_atomically(self._path, msgspec.json.encode(stored))

    def _add_checksum(self, packet_id: int, checksum: int) -> None:
        self._checksums[packet_id] = checksum
        self._checksums.move_to_end(packet_id)
        if len(self._checksums) > MAX_UNACKNOWLEDGED_MESSAGES:
            self._checksums.popitem(last=False)
