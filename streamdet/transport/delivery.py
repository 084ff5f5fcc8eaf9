"""The protocol of acknowledged delivery, between a client's DEALER and the ROUTER beside a PULL input.

A client sends [Request][frames of an ordinary message], or [Request] alone to ask for a Reply. It numbers its
messages from 1, keeps each until a Reply covers it, and resends the others after every reconnection. The
daemon accepts a client's messages only in order, so it drops both repeats and messages that follow a gap.
"""

from typing import Annotated

from msgspec import Meta, Struct

from streamdet.config.schema import split_host_port

ACK_PORT_OFFSET = 1000
MAX_PORT = 65_535

Offset = Annotated[int, Meta(ge=0, le=2**62)]


class Request(Struct, omit_defaults=True):
    client: Annotated[str, Meta(min_length=1, max_length=64)]  # unique to one sequence of offsets
    offset: Offset = 0  # of the message in the following frames; 0 asks for a Reply
    acknowledged: Offset = 0  # the client no longer has the messages up to this offset
    omitted_bytes: Offset = 0  # the size of a message over max_message_bytes, whose frames are left out


class RejectionSummary(Struct, frozen=True):
    rows: int
    message: str  # of the latest rejection


class Progress(Struct, frozen=True):
    """The outcome of a client's messages up to `offset`. It is cumulative, so a lost Reply loses nothing."""

    offset: int = 0
    rejections: dict[str, RejectionSummary] = {}  # by reason
    is_final: bool = True  # false while some of the rows wait in a backlog, and may yet be rejected


class Reply(Struct, omit_defaults=True):
    durable: Progress | None  # None while the daemon is starting
    max_message_bytes: int
    error: str | None = None  # why acknowledgements are delayed


def get_default_ack_endpoint(endpoint: str) -> str | None:
    """Return None if the port is not a number, or too high.

    >>> get_default_ack_endpoint("tcp://127.0.0.1:5555"), get_default_ack_endpoint("ipc:///run/rows")
    ('tcp://127.0.0.1:6555', 'ipc:///run/rows.ack')
    """
    if endpoint.startswith("ipc://"):
        return f"{endpoint}.ack"
    _, port = split_host_port(endpoint)
    if not 0 < port <= MAX_PORT - ACK_PORT_OFFSET:
        return None
    return f"{endpoint.rpartition(':')[0]}:{port + ACK_PORT_OFFSET}"
