"""Reads many messages from a ZeroMQ socket in one kernel call.

pyzmq takes longer to receive a frame than the rest of the daemon takes to decode and score its row, and it
releases the GIL for each. The kernel calls the libzmq that pyzmq has loaded, and holds the GIL, since it
never blocks and it creates Python objects.
"""

import ctypes
import errno

import numpy as np
import zmq
from zmq.backend.cython import _zmq

from streamdet.daemon.inputs.base import MAX_FRAME_COUNT, MAX_READ_BYTES, MAX_READ_MESSAGES, Message
from streamdet.numerics.array_types import Int64Array
from streamdet.numerics.foreign import declare_function
from streamdet.numerics.jit import jit
from streamdet.transport.sockets import Socket

_DONT_WAIT = int(zmq.DONTWAIT)
_FRAME_WORD_COUNT = 8  # the size of a zmq_msg_t

_libzmq = ctypes.CDLL(_zmq.__file__)  # a lookup includes the libraries that the module links to
_get_error_number = declare_function(_libzmq, "zmq_errno", "intc()")
_initialize_frame = declare_function(_libzmq, "zmq_msg_init", "intc(intp)")
_receive_frame = declare_function(_libzmq, "zmq_msg_recv", "intc(intp, intp, intc)")
_get_frame_address = declare_function(_libzmq, "zmq_msg_data", "intp(intp)")
_get_frame_size = declare_function(_libzmq, "zmq_msg_size", "intp(intp)")
_has_more_frames = declare_function(_libzmq, "zmq_msg_more", "intc(intp)")
_close_frame = declare_function(_libzmq, "zmq_msg_close", "intc(intp)")

_create_bytes = declare_function(ctypes.pythonapi, "PyBytes_FromStringAndSize", "intp(intp, intp)")
_create_list = declare_function(ctypes.pythonapi, "PyList_New", "intp(intp)")
_append_item = declare_function(ctypes.pythonapi, "PyList_Append", "intc(intp, intp)")
_release_object = declare_function(ctypes.pythonapi, "Py_DecRef", "void(intp)")


def receive_queued_messages(socket: Socket, max_message_bytes: int) -> tuple[list[Message], int]:
    """Return the queued messages, up to the limits of one read, without blocking.

    A message over `max_message_bytes` is discarded and ends the read. Its size is returned, or else 0.
    """
    messages: list[Message] = []
    frame_memory = np.empty(_FRAME_WORD_COUNT, np.int64)
    last_size = _receive_messages(
        socket.underlying, frame_memory, id(messages), MAX_READ_MESSAGES, max_message_bytes
    )
    return (messages[:-1], last_size) if last_size > max_message_bytes else (messages, 0)


def precompile_kernels() -> None:
    with zmq.Context() as context, context.socket(zmq.PULL) as socket:
        receive_queued_messages(socket, max_message_bytes=0)


@jit(allocates=False, inline=True)
def _move_to_list(target_list: int, item: int) -> None:
    """Append the new object `item`, and release the caller's reference. It is 0 if its allocation failed."""
    if not item or _append_item(target_list, item) < 0:
        raise MemoryError
    _release_object(item)


@jit(allocates=False, nogil=False)
def _receive_messages(
    socket: int, frame_memory: Int64Array, messages: int, max_count: int, max_message_bytes: int
) -> int:
    """Append a list of bytes for each message to the list at the address `messages`. Return the last size."""
    frame = frame_memory.ctypes.data
    _initialize_frame(frame)
    total_size = 0
    size = 0
    for _ in range(max_count):
        if total_size >= MAX_READ_BYTES or _receive_frame(frame, socket, _DONT_WAIT) < 0:
            break
        frames = _create_list(0)
        _move_to_list(messages, frames)
        frame_count = 0
        size = 0
        while True:
            size += _get_frame_size(frame)
            # One surplus frame is enough for the decoder to reject the message.
            if size <= max_message_bytes and frame_count <= MAX_FRAME_COUNT:
                _move_to_list(frames, _create_bytes(_get_frame_address(frame), _get_frame_size(frame)))
            frame_count += 1
            if not _has_more_frames(frame):
                break
            # The frames of a message arrive together, so only a signal can interrupt this.
            while _receive_frame(frame, socket, _DONT_WAIT) < 0:
                if _get_error_number() != errno.EINTR:
                    raise OSError("zmq_msg_recv failed between the frames of a message")
        if size > max_message_bytes:
            break
        total_size += size
    _close_frame(frame)
    return size
