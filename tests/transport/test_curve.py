import shutil
import stat

import pytest
import zmq

from streamdet import Sender
from streamdet.transport.curve import write_key_pair
from streamdet.transport.sockets import bind_or_connect, create_client_endpoint, create_socket
from tests.daemons import ANY_PORT, Daemon, receive_verdicts, wait_until


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    directory = tmp_path_factory.mktemp("keys")
    for name in ("daemon", "writers/writer", "reader", "added", "unlisted"):
        write_key_pair(directory / name)
    return directory


@pytest.fixture(scope="module")
def curve_daemon(keys):
    settings = {"endpoint": ANY_PORT, "secret_key": keys / "daemon.key_secret"}
    source = settings | {"allowed_keys": [keys / "writers"]}
    output = settings | {"allowed_keys": [keys / "reader.key"]}
    with Daemon(
        keys / "home", input=[source], output=output | {"publish": "all", "socket": "push"}
    ) as daemon:
        yield daemon.start()


def send_row_with_keys(daemon, keys, client, stream, server="daemon"):
    key_options = (
        {"secret_key": keys / f"{client}.key_secret", "server_key": keys / f"{server}.key"} if client else {}
    )
    with Sender(daemon.inputs[0], timeout=5, on_warning=pytest.fail, **key_options) as sender:
        sender.send(stream, {"a": 1})


def test_allowed_keys_can_send_and_receive(curve_daemon, keys, run_command, tmp_path):
    (tmp_path / "rows.csv").write_text("a,b\n1,2\n")
    key_options = ("--secret-key", keys / "writers/writer.key_secret", "--server-key", keys / "daemon.key")
    result = run_command("send", tmp_path / "rows.csv", "--to", curve_daemon.inputs[0], *key_options)
    assert result.exit_code == 0 and "unacknowledged" not in result.stderr
    settings = create_client_endpoint(curve_daemon.output, keys / "reader.key_secret", keys / "daemon.key")
    with create_socket(curve_daemon.context, zmq.PULL, settings, rcvtimeo=30_000) as reader:
        bind_or_connect(reader, settings)
        wait_until(lambda: receive_verdicts(reader, 1)[0]["stream"] == "default")


@pytest.mark.parametrize(
    ("client", "server"),
    [("unlisted", "daemon"), ("reader", "daemon"), (None, None), ("writers/writer", "unlisted")],
)
def test_sender_with_a_wrong_key_raises(curve_daemon, keys, client, server):
    with pytest.raises(ConnectionError, match="refused the connection"):
        send_row_with_keys(curve_daemon, keys, client, "unlisted", server)
    assert curve_daemon.get_row_count("unlisted") == 0


def test_tail_with_an_unlisted_key_fails_and_is_counted(curve_daemon, keys, run_command):
    before = curve_daemon.get_metric("refused_keys_total")
    key_options = ("--secret-key", keys / "writers/writer.key_secret", "--server-key", keys / "daemon.key")
    result = run_command("tail", "--from", curve_daemon.output, "--config", curve_daemon.config, *key_options)
    assert result.exit_code == 1 and "refused the connection" in result.stderr
    assert curve_daemon.get_metric("refused_keys_total") > before


def test_reload_rereads_allowed_keys(curve_daemon, keys):
    shutil.copy(keys / "added.key", keys / "writers")
    assert curve_daemon.reload()
    send_row_with_keys(curve_daemon, keys, "added", "new")
    wait_until(lambda: curve_daemon.get_row_count("new"))
    (keys / "writers/added.key").unlink()
    assert curve_daemon.reload()
    with pytest.raises(ConnectionError):
        send_row_with_keys(curve_daemon, keys, "added", "new")


def test_keygen_protects_the_secret_key_and_does_not_overwrite(run_command, tmp_path):
    assert run_command("keygen", tmp_path / "k").exit_code == 0
    secret = (tmp_path / "k.key_secret").read_text()
    assert stat.S_IMODE((tmp_path / "k.key_secret").stat().st_mode) == 0o600
    assert "secret-key" in secret and "secret-key" not in (tmp_path / "k.key").read_text()
    assert run_command("keygen", tmp_path / "k").exit_code == 2
    assert (tmp_path / "k.key_secret").read_text() == secret


def test_check_validates_key_files(run_command, keys, tmp_path):
    (tmp_path / "corrupt.key").write_text(f'curve\n    public-key = "{"~" * 40}"\n')
    for secret, allowed, exit_code in (
        ("daemon.key_secret", keys / "reader.key", 0),
        ("daemon.key", keys / "reader.key", 2),
        ("daemon.key_secret", tmp_path / "corrupt.key", 2),
        ("daemon.key_secret", tmp_path / "absent.key", 2),
    ):
        key_options = f"--set=output.secret_key={keys / secret}", f'--set=output.allowed_keys=["{allowed}"]'
        assert run_command("check", *key_options).exit_code == exit_code
