"""A real mosquitto broker with persistence, for the tests and the long runs."""

import shutil
from contextlib import ExitStack

from paho.mqtt import publish

from tests.monitoring import find_unused_port, run_process

MOSQUITTO = shutil.which("mosquitto") or shutil.which("mosquitto", path="/usr/sbin") or "mosquitto"


class Broker:
    """Listens on `port` for anonymous clients. extra_settings may add another listener."""

    def __init__(self, directory, extra_settings=""):
        directory.mkdir(exist_ok=True)
        self.port = find_unused_port()
        self.endpoint = f"tcp://127.0.0.1:{self.port}"
        self._config_path = directory / "mosquitto.conf"
        # "user root" stops a broker that root starts from switching to a user who cannot read directory.
        self._config_path.write_text(
            "user root\nper_listener_settings true\npersistence true\nmax_queued_messages 0\n"
            f"listener {self.port} 127.0.0.1\nallow_anonymous true\n{extra_settings}"
        )
        self._stack = ExitStack()

    def start(self):
        log_path = self._config_path.with_suffix(".log")
        server = run_process([MOSQUITTO, "-c", self._config_path], log_path, ready_message=" running")
        self._process = self._stack.enter_context(server)
        return self

    def restart(self):
        self._process.terminate()
        self._process.wait()
        return self.start()

    def publish(self, topic, payloads, retain=False):
        """Publish at QoS 1, and wait for the broker's acknowledgements."""
        publish.multiple([(topic, payload, 1, retain) for payload in payloads], "127.0.0.1", self.port)

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self._stack.close()
