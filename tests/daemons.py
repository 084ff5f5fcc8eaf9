"""Real daemon processes on free ports with temporary state, for the tests and the long runs."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path
from socket import create_connection

import zmq
from prometheus_client.parser import text_string_to_metric_families

from streamdet.transport.control import Request, send_control_request

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "streamdet"]
ANY_PORT = "tcp://127.0.0.1:*"
COMPILE_SECONDS = 300
SOCKET_TIMEOUT_MS = 30_000
_opener_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def create_environment(**variables):
    """Return the environment for a subprocess, without the variables that configure streamdet."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("STREAMDET_")}
    inherited.pop("NOTIFY_SOCKET", None)
    return inherited | {"PYTHONPATH": str(ROOT)} | variables


def wait_until(condition, timeout_seconds=30, poll_seconds=0.02):
    """Call condition until it returns a true value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"condition is still false after {timeout_seconds} s"
        time.sleep(poll_seconds)
    return result


def fetch_text(url, **request_options):
    with _opener_without_proxy.open(urllib.request.Request(url, **request_options), timeout=30) as response:
        return response.read().decode()


def format_toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {format_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(format_toml, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value)


class Daemon:
    """A `streamdet run` subprocess. Keyword arguments are sections of its settings."""

    def __init__(self, directory, **sections):
        directory.mkdir(parents=True, exist_ok=True)
        self.config = directory / "streamdet.toml"
        self.state = directory / "state"
        self.arguments = []
        self.process = None
        self.context = zmq.Context()
        self._log_path = directory / "log"
        self._sockets = []  # referenced, so that garbage collection does not close them
        self._default_push = None
        self.configure(**sections)

    def configure(self, **sections):
        """Write the settings file. Unless sections override them, all ports are chosen by the system."""
        settings = {"input": [{"endpoint": ANY_PORT}], "http": {"listen": "127.0.0.1:0"}, **sections}
        settings["output"] = {"endpoint": ANY_PORT} | sections.get("output", {})
        settings["state"] = {"dir": self.state} | sections.get("state", {})
        lines = [f"{name} = {format_toml(section)}\n" for name, section in settings.items()]
        self.config.write_text("".join(lines))

    def launch(self, preexec_fn=None, **variables):
        """Start the process without waiting until it is ready."""
        with self._log_path.open("wb") as log_file:
            self.process = subprocess.Popen(
                [*COMMAND, "run", "--config", self.config, *self.arguments],
                stderr=log_file,
                env=create_environment(**variables),
                preexec_fn=preexec_fn,
            )
        return self

    def start(self, **options):
        """Start the process, wait until it is ready, and read its endpoints from its log."""
        self.launch(**options)
        wait_until(lambda: "streams restored" in self.log or self.process.poll() is not None, COMPILE_SECONDS)
        endpoints = re.search(r"rows in at (.*); flags out at (.*); metrics at (.*)/metrics", self.log)
        assert endpoints, self.log
        self.inputs = endpoints[1].split(", ")
        self.output = endpoints[2]
        self.http = endpoints[3]
        self._default_push = None
        return self

    def stop(self, signal_number=signal.SIGTERM):
        """Send the signal and return the exit code."""
        self.process.send_signal(signal_number)
        return self.process.wait(60)

    def restart(self):
        assert self.stop() == 0, self.log
        return self.start()

    def reload(self):
        """Send SIGHUP and return whether the settings were applied."""
        reload_count = self.log.count("reloaded")
        self.process.send_signal(signal.SIGHUP)
        wait_until(lambda: self.log.count("reloaded") > reload_count)
        return self.get_metric("config_last_reload_successful") == 1

    def close(self):
        if self.process:
            self.process.kill()
            self.process.wait()
        self.context.destroy(linger=0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def log(self):
        return self._log_path.read_text()

    def create_socket(self, socket_type, endpoint=None, **options):
        """Return a ZeroMQ socket that is closed with the daemon, connected to endpoint if one is given."""
        socket = self.context.socket(socket_type)
        self._sockets.append(socket)
        defaults = {"linger": 0, "rcvtimeo": SOCKET_TIMEOUT_MS, "sndtimeo": SOCKET_TIMEOUT_MS}
        for name, value in (defaults | options).items():
            setattr(socket, name, value)
        if endpoint:
            socket.connect(endpoint)
        return socket

    def subscribe(self, topic=""):
        socket = self.create_socket(zmq.SUB, rcvhwm=0)
        socket.subscribe(topic)
        monitor = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED)
        socket.connect(self.output)
        assert monitor.poll(SOCKET_TIMEOUT_MS)
        socket.disable_monitor()
        monitor.close()
        time.sleep(0.2)  # ZeroMQ does not confirm that a subscription has reached the publisher
        return socket

    def connect_push(self, input_index):
        return self.create_socket(zmq.PUSH, self.inputs[input_index])

    def connect_tcp(self, input_index):
        port = int(self.inputs[input_index].rpartition(":")[2])
        return create_connection(("127.0.0.1", port), timeout=30)

    def send(self, *frames):
        """Send one message to the first input. A frame that is not bytes is encoded as JSON."""
        self._default_push = self._default_push or self.connect_push(0)
        encoded = [frame if isinstance(frame, bytes) else json.dumps(frame).encode() for frame in frames]
        self._default_push.send_multipart(encoded)

    def send_block(self, stream, rows, **header):
        self.send({"stream": stream, "dtype": "float64", "shape": rows.shape, **header}, rows.tobytes())

    def feed_rows(self, stream, rows, **header):
        """Send rows as one block, and wait until all of them are scored."""
        expected_count = self.get_row_count(stream) + len(rows)
        self.send_block(stream, rows, **header)
        wait_until(lambda: self.get_row_count(stream) == expected_count)

    def get_metrics(self):
        """Scrape /metrics. Return the values by (name without the prefix, *label values)."""
        families = text_string_to_metric_families(fetch_text(f"{self.http}/metrics"))
        return {
            (sample.name.removeprefix("streamdet_"), *sample.labels.values()): sample.value
            for family in families
            for sample in family.samples
        }

    def get_metric(self, name, *labels):
        return self.get_metrics().get((name, *labels))

    def send_control_request(self, action, pattern, **options):
        """Return the status of each stream that the request matched."""
        return send_control_request(self.state, Request(action, pattern, **options))["streams"]

    def get_status(self, stream):
        return self.send_control_request("status", stream)[0]

    def get_row_count(self, stream):
        """Return the number of scored rows, which is 0 for an unknown stream."""
        statuses = self.send_control_request("status", stream)
        return sum(status["rows"] for status in statuses if status["stream"] == stream)


def receive_messages(socket, count):
    return [json.loads(socket.recv_multipart()[1]) for _ in range(count)]


def receive_verdicts(socket, count):
    """Return the next count verdicts, skipping incident messages."""
    verdicts = []
    while len(verdicts) < count:
        verdicts += [message for message in receive_messages(socket, 1) if "event" not in message]
    return verdicts
