"""Valid messages with random mutations of their values, bytes and frames."""

import json
import struct

import msgpack
import numpy as np
import zmq

from streamdet.transport.delivery import get_default_ack_endpoint
from tests.daemons import wait_until

EDGE_VALUES = [
    *(None, True, "", "12", "nan", "x" * 300, "\ud800", "\x00\n\x1b", "2026-13-01", "0001-01-01T00:00+23:00"),
    *(0, -1, 2**31, 2**63, 10**400, 1e-320, 1e37, 1e308, -1e308, float("nan"), float("inf")),
    *([], {}, [[]], [None], [0, 0], [2**40, 2**40], {"values": {}}, {"": 1}, "F", "O", ">f2", "bool"),
    json.loads("[" * 20 + "1" + "]" * 20),
]


def _generate_valid_message(random):
    name = f"victim-{random.randrange(40)}"
    values = [random.gauss(0, 1) for _ in range(3)]
    fields = dict(zip("abc", values, strict=True))
    timestamp = 1.7e9 + random.random() * 1e6
    header = {"stream": name, "dtype": "float64", "shape": [2, 3], "fields": list("abc"), "seq": 5}
    buffer = np.array(values + values[::-1]).tobytes()
    return random.choice(
        [
            [{"stream": name, "time": timestamp, "seq": random.randrange(99), "values": fields}],
            [{"stream": name, "time": "2026-01-01T00:00:00Z", "motor": fields}],
            [{"stream": f"{name}-bare", "values": values}],
            [[{"stream": name, **fields}, {"stream": name, "a": 1}]],
            [name.encode(), fields],
            [name.encode() + b" " + json.dumps(fields).encode()],
            [header | {"time": timestamp, "rate": 10}, buffer],
            [name.encode(), header | {"times": [timestamp, None], "order": "C"}, buffer],
        ]
    )


def _mutate_value(node, random):
    if not isinstance(node, dict | list) or not node or random.random() < 0.1:
        return random.choice(EDGE_VALUES)
    key = random.choice(list(node) if isinstance(node, dict) else range(len(node)))
    node[key] = _mutate_value(node[key], random)
    return node


def _mutate_bytes(frame, random):
    start, end = sorted(random.randrange(len(frame) + 1) for _ in range(2))
    choice = random.randrange(5)
    middle = [b"", frame[start:end] * 2, random.randbytes(end - start), b"[" * random.choice([1, 20, 5000])]
    if choice < len(middle):
        return frame[:start] + middle[choice] + frame[end:]
    return (
        frame[:start]
        + bytes(byte ^ 1 << random.randrange(8) for byte in frame[start : start + 1])
        + frame[start + 1 :]
    )


def generate_mutated_message(random):
    """Return a list of frames. `random` is a `random.Random`."""
    frames = _generate_valid_message(random)
    choice = random.random()
    if choice < 0.45:
        frames = [f if isinstance(f, bytes) else _mutate_value(f, random) for f in frames]
    frames = [frame if isinstance(frame, bytes) else json.dumps(frame).encode() for frame in frames]
    index = random.randrange(len(frames))
    if choice > 0.9:
        frames.insert(index, random.choice([b"", *frames]))
    elif choice >= 0.45:
        frames[index] = _mutate_bytes(frames[index], random)
    return frames


def _encode_msgpack(record):
    try:
        return msgpack.packb(record, unicode_errors="surrogatepass")
    except OverflowError:
        return b"\xcf" + bytes(8)


def generate_mutated_payload(format_name, random):
    """Return one frame, or bytes for a TCP connection. `joined-*` is for streams with an interval."""
    name = f"{random.choice(['victim', 'joined'])}-{random.randrange(40)}"
    value = random.gauss(0, 1)
    timestamp = 1_700_000_000 + random.randrange(100)
    record = random.choice(
        [
            {"stream": name, "time": timestamp, "values": {"a": value, "b": 1}},
            {"stream": f"plant/{name}/a", "time": timestamp, "value": value, "quality": "Good"},
            {"name": name, "time": timestamp, "tags": {"host": "h"}, "fields": {"a": value, "s": "text"}},
            [[timestamp, {}], {"stream": name, "a": value}],
        ]
    )
    if format_name in ("json", "msgpack") and random.random() < 0.5:
        record = _mutate_value(record, random)
    samples = np.array([value, -value] * random.randrange(40), "<f4").tobytes()
    payload = random.choice(
        {
            "json": [json.dumps(record).encode(), f"plant/{name}/b {value}".encode()],
            "msgpack": [_encode_msgpack(record)],
            "influx": [
                f"m,stream={name} a={value},b=3i,c=true {timestamp}000000000".encode(),
                f'm\\ n,stream=plant/{name}/c v\\,={value},Quality="OK (0x0)"'.encode(),
            ],
            "samples": [samples, struct.pack("<HBQQ", 0x5FF0, 1, random.randrange(9999), 0) + samples],
            "log": [
                f"2026-01-01T00:{timestamp % 60:02}:00Z ERROR {name} took {value}".encode(),
                b'{"msg": "up"}',
            ],
        }[format_name]
    )
    return _mutate_bytes(payload, random) if random.random() < 0.6 else payload


class MutatingClient:
    """Sends messages to an input's ack_endpoint, half of them with a mutated request header."""

    def __init__(self, daemon, input_index, random):
        self._socket = daemon.create_socket(zmq.DEALER, get_default_ack_endpoint(daemon.inputs[input_index]))
        self._client_id = f"valid-{random.getrandbits(64)}"
        self._offset = 0
        self._random = random

    def send_message(self, frames):
        random = self._random
        if random.random() < 0.5:
            self._offset += 1
            header = json.dumps({"client": self._client_id, "offset": self._offset}).encode()
        else:
            offset = random.randrange(50)
            request = {"client": f"mutated-{random.randrange(200)}", "offset": offset + 1}
            request |= {"acknowledged": offset, "omitted_bytes": random.choice([0, 0, 0, 1, 2**40])}
            if random.random() < 0.5:
                header = json.dumps(_mutate_value(request, random)).encode()
            else:
                header = _mutate_bytes(json.dumps(request).encode(), random)
            frames = random.choice([frames, frames, [], [b""], frames * 3])
        self._socket.send_multipart([header, *frames])

    def wait_for_acknowledgement(self):
        """Wait until all messages with a valid header are durable."""

        def is_acknowledged():
            self._socket.send_json({"client": self._client_id})
            offsets = []
            while self._socket.poll(20):
                offsets.append(self._socket.recv_json()["durable"]["offset"])
            return self._offset in offsets

        wait_until(is_acknowledged, timeout_seconds=60)
