import pytest
import zmq

from streamdet.config.schema import InputSettings
from streamdet.daemon.inputs import draining, receiving, zeromq
from streamdet.daemon.inputs.base import InputResources
from streamdet.transport.curve import CurveAuthenticator
from tests.daemons import ANY_PORT, wait_until

MAX_MESSAGE_BYTES = 1 << 20


def can_bind(daemon, endpoint):
    try:
        return daemon.create_socket(zmq.PULL).bind(endpoint)
    except zmq.ZMQError:
        return False


@pytest.mark.parametrize("endpoint", [ANY_PORT, "tcp://localhost:*", "ipc://in"])
def test_drain_over_the_limit_unbinds_and_keeps_queued_messages(daemon, endpoint, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(draining, "MAX_DRAIN_BYTES", 0)
    monkeypatch.setattr(receiving, "MAX_READ_MESSAGES", 1)
    resources = InputResources(
        daemon.context, CurveAuthenticator(daemon.context), daemon.state, MAX_MESSAGE_BYTES
    )
    source = zeromq.ZmqInput(InputSettings(endpoint=endpoint), resources)
    push = daemon.create_socket(zmq.PUSH, source.endpoint, linger=30_000)
    for _ in range(50):
        push.send(b"{}")
    push.close()
    wait_until(lambda: source.check_connection() or source.disconnect_count)
    assert len(draining.drain_inputs([source], MAX_MESSAGE_BYTES, reject_input=pytest.fail)) == 50
    wait_until(lambda: can_bind(daemon, source.endpoint))
    source.close()
