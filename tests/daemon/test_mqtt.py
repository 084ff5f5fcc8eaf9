import json
import signal
import subprocess
from contextlib import closing

import msgpack
import pytest
from paho.mqtt.client import MQTTMessage

from streamdet.config.loader import load_settings
from streamdet.config.schema import InputSettings
from streamdet.daemon.inputs.mqtt_session import MqttSession
from streamdet.errors import SettingsError
from streamdet.storage.write_ahead_log import has_segments
from tests.brokers import MOSQUITTO, Broker
from tests.daemons import format_toml, wait_until
from tests.long_runs import pumps
from tests.monitoring import find_unused_port, require_programs
from tests.tcp_proxy import TcpProxy

pytestmark = require_programs(MOSQUITTO)
PUBACK_BYTES = 4


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path / "broker") as broker:
        yield broker


def create_input(endpoint, topic, **keys):
    return {"socket": "mqtt", "endpoint": endpoint, "topics": [topic], **keys}


def wait_for_subscriptions(daemon, count):
    wait_until(lambda: daemon.log.count("subscribed to") >= count)


def test_restarts_lose_no_message_and_count_a_retained_one_once(broker, daemon):
    versions = {"new": "5", "old": "3.1.1"}
    inputs = [
        create_input(broker.endpoint, f"{name}/#", mqtt_version=version, client_id=name)
        for name, version in versions.items()
    ]
    inputs.append(create_input(broker.endpoint, "binary", format="msgpack"))
    published_count = 0

    def publish_rows():
        nonlocal published_count
        published_count += 300
        for name in versions:
            broker.publish(f"{name}/live", [json.dumps({"flow": i}, indent=1) for i in range(300)])
        broker.publish("binary", [msgpack.packb({"flow": i + 0.5}) for i in range(300)])

    def wait_for_rows():
        streams = ["new/live", "old/live", "binary"]
        wait_until(lambda: all(daemon.get_row_count(stream) >= published_count for stream in streams))
        assert [daemon.get_row_count(stream) for stream in streams] == [published_count] * 3
        assert [daemon.get_row_count(f"{name}/retained") for name in versions] == [1, 1]

    for name in versions:
        broker.publish(f"{name}/retained", ["21.5"], retain=True)
    daemon.configure(input=inputs)
    wait_for_subscriptions(daemon.start(), 3)
    publish_rows()
    broker.restart()
    publish_rows()
    assert daemon.stop() == 0
    publish_rows()
    wait_for_subscriptions(daemon.start(), 3)
    publish_rows()
    wait_for_rows()

    publish_rows()
    daemon.stop(signal.SIGKILL)
    publish_rows()
    daemon.start()
    wait_for_rows()


def test_durable_messages_whose_acknowledgements_were_lost_in_two_kills_are_scored_once(broker, daemon):
    with closing(TcpProxy(broker.endpoint)) as proxy:
        daemon.configure(input=[create_input(proxy.endpoint, "#")])
        wait_for_subscriptions(daemon.start(), 1)
        proxy.discard_client_data()
        broker.publish("flow", ["1"] * 10)
        wait_until(lambda: proxy.discarded_byte_count >= 10 * PUBACK_BYTES)
        daemon.stop(signal.SIGKILL)

        # The next daemon saves the rows and empties the journal, but is killed before it reaches the broker.
        proxy.is_refusing = True
        daemon.start()
        wait_until(lambda: not has_segments(daemon.state))
        daemon.stop(signal.SIGKILL)
        proxy.is_refusing = False
        broker.publish("marker", ["1"])
        daemon.start()
        wait_until(lambda: daemon.get_row_count("marker") == 1)
        assert daemon.get_row_count("flow") == 10


def test_topic_removed_from_the_settings_is_unsubscribed(broker, daemon):
    daemon.configure(input=[create_input(broker.endpoint, "before")])
    wait_for_subscriptions(daemon.start(), 1)
    daemon.configure(input=[create_input(broker.endpoint, "after")])
    assert not daemon.reload()
    wait_for_subscriptions(daemon.restart(), 1)
    broker.publish("before", ["1"])
    broker.publish("after", ["", "1"])
    wait_until(lambda: daemon.get_row_count("after") == 1)
    assert daemon.get_row_count("before") == 0


@require_programs("openssl", "mosquitto_passwd")
def test_tls_verifies_the_broker_and_sends_the_credentials(daemon, tmp_path):
    for command in (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
        " -subj /CN=broker -addext subjectAltName=IP:127.0.0.1",
        "mosquitto_passwd -b -c passwords pump hunter:2",
    ):
        subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "right").write_text("pump:hunter:2\r\n", encoding="utf-8-sig")
    (tmp_path / "wrong").write_text("pump:hunter3")
    port = find_unused_port()
    endpoint = f"tcp://127.0.0.1:{port}"
    listener = (
        f"listener {port} 127.0.0.1\npassword_file ../passwords\ncertfile ../cert.pem\nkeyfile ../key.pem\n"
    )
    certificate = tmp_path / "cert.pem"
    daemon.configure(
        input=[
            create_input(
                endpoint, "a", client_id="a", credentials_file=tmp_path / "right", ca_file=certificate
            ),
            create_input(
                endpoint, "b", client_id="b", credentials_file=tmp_path / "wrong", ca_file=certificate
            ),
            create_input(endpoint, "c", client_id="c", credentials_file=tmp_path / "right", tls=True),
        ]
    )
    with Broker(tmp_path / "broker", listener) as broker:
        wait_for_subscriptions(daemon.start(), 1)
        wait_until(lambda: "Not authorized" in daemon.log and "certificate verify failed" in daemon.log)
        for topic in "cba":
            broker.publish(topic, ["1"])
        wait_until(lambda: daemon.get_row_count("a") == 1)
    assert daemon.get_row_count("b") == daemon.get_row_count("c") == 0
    assert "hunter" not in daemon.log


def test_session_drops_only_true_redeliveries(tmp_path):
    def create_message(payload, is_duplicate):
        message = MQTTMessage(mid=7, topic=b"flow")
        message.qos = 1
        message.payload = payload
        message.dup = is_duplicate
        return message

    settings = InputSettings(socket="mqtt", topics=("#",))
    session = MqttSession(settings, tmp_path)
    assert session.register_message(create_message(b"1", is_duplicate=True))
    assert session.register_message(create_message(b"1", is_duplicate=False))
    session.save()
    restored = MqttSession(settings, tmp_path)
    assert restored.client_id == session.client_id
    assert not restored.register_message(create_message(b"1", is_duplicate=True))
    assert restored.register_message(create_message(b"2", is_duplicate=True))


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        ({"topics": []}, "requires topics"),
        ({"topics": ["plant/#/flow"]}, "# must be last"),
        ({"topics": ["plant/p+"]}, "must fill a level"),
        ({"endpoint": "tcp://pump:hunter2@broker:1883"}, "tcp://HOST:PORT"),
        ({"credentials_file": "credentials"}, "sent unencrypted"),
        ({"key_file": "key.pem"}, "requires cert_file"),
        ({"socket": "sub", "bind": False, "tls": True}, 'tls requires socket = "mqtt"'),
    ],
)
def test_invalid_settings_name_their_cause(tmp_path, keys, expected_message):
    path = tmp_path / "settings.toml"
    path.write_text(f"input = {format_toml([create_input('tcp://broker:1883', '#') | keys])}")
    with pytest.raises(SettingsError, match=expected_message) as error:
        load_settings(str(path))
    assert "hunter2" not in str(error.value)


def test_pump_fleet_with_restarts_matches_its_replay(tmp_path):
    results = pumps.compare_with_replay(pump_count=2, day_count=9, seed=0, directory=tmp_path)
    assert pumps.find_failures(results) == [], results
