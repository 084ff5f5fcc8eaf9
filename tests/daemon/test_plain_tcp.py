"""`socket = "tcp"`, and the examples in config/ with their producers."""

import tomllib

import msgpack
import numpy as np
import polars as pl
import pytest

from benchmarks.generated_plant import generate_vibration
from streamdet.config.schema import Settings
from streamdet.config.validation import parse_section
from streamdet.errors import SettingsError
from tests.daemons import ANY_PORT, ROOT, Daemon, wait_until


def load_example_config(name):
    return tomllib.loads((ROOT / "config" / f"{name}.toml").read_text())


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """A running daemon whose inputs are line protocol, samples, JSON, MessagePack and a log."""
    telegraf = load_example_config("telegraf")
    vibration_config = load_example_config("vibration")
    inputs = [*telegraf["input"], *vibration_config["input"]]
    inputs += [{"socket": "tcp", "format": name, "stream": name} for name in ("json", "msgpack", "log")]
    settings = {
        "input": [source | {"endpoint": ANY_PORT} for source in inputs],
        "mapping": telegraf["mapping"],
        "stream": [*vibration_config["stream"], {"match": "P*", **telegraf["detector"]}],
        "limits": {"message_mb": 1},
    }
    with Daemon(tmp_path_factory.mktemp("plant"), **settings) as daemon:
        yield daemon.start()


def test_telegraf_lines_are_mapped_to_rows(daemon):
    line = 'opcua,id=ns\\=3;s\\=Plant.P17.{},host=h x=1.5,Quality="OK (0x0)" {}000000000\n'
    with daemon.connect_tcp(0) as telegraf:
        for second in range(1767225600, 1767225660, 10):
            telegraf.sendall(
                "".join(line.format(name, second) for name in ("Flow", "Amps", "Heartbeat")).encode()
            )
    wait_until(lambda: daemon.get_row_count("P17") == 5)
    assert daemon.get_status("P17")["fields"] == 2


def test_sample_buffers_and_sample_files_give_one_row_per_interval(daemon, run_command, tmp_path):
    samples, push = (
        np.vstack([generate_vibration(np.random.default_rng(0), second) for second in range(4)]),
        daemon.connect_push(1),
    )
    for buffer in np.split(samples, 80):
        push.send(buffer.tobytes())
    wait_until(lambda: daemon.get_row_count("gearbox") == 3)
    assert daemon.get_status("gearbox")["fields"] == 16 * 11
    samples.tofile(tmp_path / "card.raw")
    run = run_command("replay", tmp_path / "card.raw", "--format", "samples", "--config", daemon.config)
    assert run.exit_code == 0 and "4, of which" in run.stdout


def test_connections_are_framed_separately_and_an_oversize_line_is_skipped(daemon):
    with daemon.connect_tcp(2) as one, daemon.connect_tcp(2) as other:
        one.sendall(b'{"stream": "one", ')
        other.sendall(b'{"a": 1}\r\n\n{"a": "' + b"x" * (3 << 20) + b'"}\n{"a": 2}')
        wait_until(lambda: daemon.get_row_count("json") == 1)
        one.sendall(b'"a": 1}\nplant/flow 31')
    wait_until(
        lambda: (
            (daemon.get_row_count("json"), daemon.get_row_count("one")) == (2, 1)
            and "within a message" in daemon.log
        )
    )
    assert daemon.get_metric("rejected_total", "too_large") == 1 and not daemon.get_row_count("plant/flow")


def test_msgpack_and_log_formats_work_over_tcp(daemon):
    with daemon.connect_tcp(3) as msgpack_connection, daemon.connect_tcp(4) as log:
        msgpack_connection.sendall(b"".join(msgpack.packb({"a": number / 7}) for number in range(5000)))
        log.sendall(b"2026-01-01T00:00:00Z one\n2026-01-01T00:00:30Z two")
    wait_until(lambda: (daemon.get_row_count("msgpack"), daemon.get_row_count("log")) == (5000, 3))


@pytest.mark.parametrize(
    ("input_index", "data"), [(2, b'POST / HTTP/1.1\r\n\r\n{"stream": "web", "a": 1}\n'), (3, b"\xc1")]
)
def test_foreign_protocol_closes_the_connection(daemon, input_index, data):
    with daemon.connect_tcp(input_index) as connection:
        connection.sendall(data)
        assert connection.recv(1) == b""
    assert not daemon.get_row_count("web")


@pytest.mark.parametrize(
    ("keys", "expected_message"),
    [
        ({"socket": "tcp", "endpoint": "tcp://0.0.0.0:8094"}, "insecure"),
        ({"socket": "tcp", "secret_key": "a", "allowed_keys": ["b"]}, "CURVE"),
        ({"format": "samples", "dtype": "float32"}, "rate"),
        ({"format": "samples", "dtype": "complex", "width": 1, "rate": 1}, "dtype"),
        ({"rate": 5}, "samples"),
    ],
)
def test_invalid_input_settings_are_rejected(keys, expected_message):
    with pytest.raises(SettingsError, match=expected_message):
        parse_section({"input": [keys]}, Settings)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", b"m,stream=%b a=1 1767225600\nm,stream=%b a=2 1767225601\n"),
        ("b.txt", b'%b {"a": 1}\n%b {"a": 2}\n'),
        ("c.msgpack", b"\x82\xa6stream\xad%b\xa1a\x01\x82\xa6stream\xad%b\xa1a\x02"),
        ("d.csv", b"Tag;Time;Value;Quality\n%b;2026-01-01 10:00;1,5;192\n%b;2026-01-01 10:01;0;24\n"),
    ],
)
def test_send_and_replay_detect_the_file_format(run_command, shared_daemon, tmp_path, name, content):
    stream = f"detected-as-{name[0]}"
    (tmp_path / name).write_bytes(content % (stream.encode(), stream.encode()))
    assert run_command("replay", tmp_path / name, "-o", tmp_path / "out.csv").exit_code == 0
    assert pl.read_csv(tmp_path / "out.csv")["stream"].to_list() == [stream] * 2
    assert run_command("send", tmp_path / name, "--to", shared_daemon.inputs[0], "--rate", 50).exit_code == 0
    wait_until(lambda: shared_daemon.get_row_count(stream) == 2)
