"""An input for each format and socket type, and mutated traffic for them."""

from tests.daemons import ANY_PORT
from tests.mutations import MutatingClient, generate_mutated_payload

FORMATS = ("json", "msgpack", "influx", "log", "samples")
SAMPLE_LAYOUT = {"dtype": "float32", "width": 2, "rate": 200}


def _create_input_settings(socket_type, format_name):
    settings = {"endpoint": ANY_PORT, "socket": socket_type, "format": format_name}
    if format_name == "samples":
        return settings | SAMPLE_LAYOUT | {"stream": f"card-{socket_type}"}
    return settings | {"stream": f"{format_name}-{socket_type}"}


INPUTS = [_create_input_settings(socket_type, name) for socket_type in ("pull", "tcp") for name in FORMATS]
SETTINGS = {
    "input": INPUTS,
    "mapping": {"pattern": "plant/{stream}/{field}"},
    "stream": [
        {"match": "joined-*", "interval": "1s", "max_age": "5s", "active_when": {"field": "a", "above": -1}},
        {"match": "card-*", "interval": "1s", "aggregate": ["mean", "rms", "peak", "kurtosis", "bands"]},
    ],
}


class MutatedTraffic:
    """Sends to the daemon's inputs, and to the ack_endpoint of each PULL input."""

    def __init__(self, daemon, random):
        self._daemon = daemon
        self._random = random
        self._sockets = {}  # by input index
        self.clients = [MutatingClient(daemon, index, random) for index in range(len(FORMATS))]

    def send_payload(self):
        index = self._random.randrange(len(INPUTS))
        payload = generate_mutated_payload(INPUTS[index]["format"], self._random)
        if INPUTS[index]["socket"] == "tcp":
            self._send_over_tcp(index, payload)
        elif self._random.random() < 0.4:
            self.clients[index].send_message([payload])
        else:
            if index not in self._sockets:
                self._sockets[index] = self._daemon.connect_push(index)
            self._sockets[index].send(payload)

    def _send_over_tcp(self, index, payload):
        if index not in self._sockets:
            self._sockets[index] = self._daemon.connect_tcp(index)
        terminator = b"" if INPUTS[index]["format"] in ("msgpack", "samples") else b"\n"
        try:
            self._sockets[index].sendall(payload + terminator)
            should_close = self._random.random() < 0.02
        except ConnectionError:  # the daemon closes a connection that sends invalid MessagePack
            should_close = True
        if should_close:
            self._sockets.pop(index).close()
