"""The interface between an input and the worker's loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple, cast

import zmq

from streamdet.config.schema import InputSettings, Settings
from streamdet.ingest.decoder import MessageDecoder
from streamdet.ingest.formats.blocks import is_block_header
from streamdet.records import RejectedInputError
from streamdet.transport.curve import CurveAuthenticator
from streamdet.transport.sockets import Context, Socket

Message = list[bytes]  # its frames
RejectInput = Callable[[RejectedInputError], None]

# The limits of one receive_messages call, so that other inputs, signals and finished fits are not starved.
MAX_READ_MESSAGES = 1000
MAX_READ_BYTES = 1 << 20
# libzmq closes a connection that sends a frame over its limit, so that limit is far above limits.message_mb.
HARD_LIMIT_FACTOR = 16
MAX_FRAME_COUNT = 3  # of a valid message
MESSAGE_OVERHEAD_BYTES = 500  # of the Python objects that hold one message


def get_frame_content(frame: zmq.Frame, previous_frame: bytes) -> bytes:
    """Return the frame's bytes. A large block's buffer is only viewed as an array, so it is not copied."""
    if len(frame) >= zmq.COPY_THRESHOLD and not frame.more and is_block_header(previous_frame):
        return cast(bytes, frame.buffer)
    return frame.bytes


def create_size_rejection(size: int, max_message_bytes: int) -> RejectedInputError:
    detail = f"a message of {size:,} bytes exceeds limits.message_mb = {max_message_bytes >> 20}"
    return RejectedInputError("too_large", detail)


class InputResources(NamedTuple):
    """What an input needs in order to open, besides its own settings."""

    context: Context
    authenticator: CurveAuthenticator
    state_directory: Path
    max_message_bytes: int = 0
    reserved_endpoints: Collection[str] = ()  # of the bound inputs, which take precedence over ack endpoints

    def configure(self, settings: Settings) -> InputResources:
        return self._replace(
            max_message_bytes=settings.limits.message_mb << 20,
            reserved_endpoints=[source.endpoint for source in settings.input if source.bind],
        )


class Input(ABC):
    """A source of messages. Only the worker's loop calls its methods."""

    endpoint: str  # with the assigned port, if the settings have `*`
    poll_target: Socket | int  # a socket or file descriptor that is readable when messages are queued
    is_durable = False  # if true, its messages are written to the journal; see get_commit_callback

    def __init__(self, settings: InputSettings) -> None:
        self.settings = settings
        self.message_count = 0
        self.disconnect_count = 0
        self.decoder = MessageDecoder(settings, isolate_failures=True)

    @abstractmethod
    def receive_messages(self, max_message_bytes: int, reject_input: RejectInput) -> list[Message]:
        """Return a bounded number of queued messages without blocking. Reject those that are too large."""

    def get_commit_callback(self) -> Callable[[], None]:
        """Return the function that acknowledges the messages of the latest receive_messages call.

        The loop gets it from a durable input after each such call, and calls it once they are durable.
        """
        raise NotImplementedError

    def get_receipt(self) -> bytes:
        """Return what identifies the messages of the latest receive_messages call, for the journal."""
        return b""

    def restore_receipt(self, receipt: bytes) -> None:  # noqa: B027
        """After a crash, drop redeliveries of the messages in `receipt`, unless it is another input's."""

    @abstractmethod
    def check_connection(self) -> None:
        """Count disconnects, and reconnect if needed. Called several times a second."""

    @abstractmethod
    def stop_listening(self) -> bool:
        """End the connections but keep the queued messages. Return False if that is not possible."""

    @abstractmethod
    def close(self) -> None: ...
