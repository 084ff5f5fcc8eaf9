"""Reads the remaining messages of inputs that are about to close.

The messages are only copied here. If they were scored as they are read, a producer that is faster than
scoring would keep the socket's queue full, and closing the socket would lose that queue.
"""

import time
from collections import deque

import zmq

from streamdet.daemon.inputs.base import MESSAGE_OVERHEAD_BYTES, Input, Message, RejectInput
from streamdet.logger import logger

IDLE_TIMEOUT_MS = 50
# Producers may never pause for IDLE_TIMEOUT_MS, so after this time draining ends at the first empty queue.
GRACE_SECONDS = 0.5
MAX_DRAIN_SECONDS = 10
MAX_DRAIN_BYTES = 768 << 20


def drain_inputs(
    inputs: list[Input], max_message_bytes: int, reject_input: RejectInput
) -> deque[tuple[Input, Message]]:
    messages: deque[tuple[Input, Message]] = deque()
    start_time = time.monotonic()
    total_size = 0
    is_listening = True
    while inputs:
        elapsed_seconds = time.monotonic() - start_time
        if is_listening and (elapsed_seconds > MAX_DRAIN_SECONDS or total_size > MAX_DRAIN_BYTES):
            logger.warning("messages in transit were left unread, because they exceeded the drain limit")
            is_listening = False
            inputs = [source for source in inputs if source.stop_listening()]
            continue
        timeout_ms = 0 if is_listening and elapsed_seconds > GRACE_SECONDS else IDLE_TIMEOUT_MS
        if not zmq.zmq_poll([(source.poll_target, zmq.POLLIN) for source in inputs], timeout_ms):
            break
        for source in inputs:
            for frames in source.receive_messages(max_message_bytes, reject_input):
                messages.append((source, frames))
                total_size += MESSAGE_OVERHEAD_BYTES + sum(map(len, frames))
    return messages
