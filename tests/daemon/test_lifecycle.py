import json
import signal
import socket
import threading

import numpy as np
import zmq

from streamdet import Detector
from streamdet.daemon.precompile import COMPILING_MESSAGE
from streamdet.storage.snapshot import decode_snapshot
from tests.daemons import Daemon, receive_verdicts, wait_until
from tests.engine.harness import generate_faulty_rows, generate_normal_rows


def test_restarts_do_not_change_verdicts(daemon):
    daemon.configure(output={"publish": "all"})
    rows = generate_faulty_rows(3000, 1500, 1600)
    messages = []
    for chunk, signal_number in zip(
        np.split(rows, [390, 1550]), (signal.SIGTERM, signal.SIGINT, signal.SIGTERM), strict=True
    ):
        reader = daemon.start().subscribe()
        for row in chunk.tolist():
            daemon.send({"stream": "s", "values": row})
        messages += receive_verdicts(reader, 1)
        assert daemon.stop(signal_number) == 0  # with rows still unread
        messages += receive_verdicts(reader, len(chunk) - 1)
    assert [message["row"] for message in messages] == list(range(3000))
    assert len({message["run"] for message in messages}) == 3
    np.testing.assert_array_equal(
        np.array([message["score"] for message in messages], float), Detector().process(rows).score
    )
    assert COMPILING_MESSAGE not in daemon.log


def test_stop_completes_under_continuous_input_and_notifies_systemd(daemon, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(tmp_path / "n"))
        systemd.settimeout(30)
        daemon.start(NOTIFY_SOCKET=str(tmp_path / "n"))
        assert [systemd.recv(99), systemd.recv(99)] == [b"READY=1", b"WATCHDOG=1"]
        push = daemon.create_socket(zmq.PUSH, daemon.inputs[0], sndhwm=0)
        done = threading.Event()

        def send_continuously():
            while not done.wait(0.005):
                push.send(b'{"a": 1}')

        producer_thread = threading.Thread(target=send_continuously)
        producer_thread.start()
        try:
            wait_until(lambda: daemon.get_row_count("default"))
            daemon.process.terminate()
            wait_until(lambda: systemd.recv(99) == b"STOPPING=1", poll_seconds=0)
            assert daemon.process.wait(60) == 0
        finally:
            done.set()
            producer_thread.join()
    assert "unread" not in daemon.log


def test_stop_scores_queued_messages_before_saving(daemon):
    daemon.start().feed_rows("s", generate_normal_rows(1))
    for seed in range(300):
        daemon.send_block("s", generate_normal_rows(2000, seed=seed))
    wait_until(lambda: daemon.get_row_count("s") > 1)
    assert daemon.stop() == 0
    (snapshot_path,) = daemon.state.glob("streams/*")
    assert decode_snapshot(snapshot_path.read_bytes()).scorer.row_count == 600_001


def test_first_start_reports_compilation_and_can_be_stopped(daemon, tmp_path):
    daemon.launch(NUMBA_CACHE_DIR=str(tmp_path / "empty"))
    wait_until(lambda: COMPILING_MESSAGE in daemon.log)
    assert daemon.stop() == 0
    assert "ready" not in daemon.log


def test_start_fails_if_the_state_directory_or_a_port_is_in_use(shared_daemon, tmp_path):
    for expected_message, settings in {
        "another streamdet is using": {"state": {"dir": shared_daemon.state}},
        "cannot bind": {"input": [{"endpoint": shared_daemon.inputs[0]}]},
        "cannot listen": {"http": {"listen": shared_daemon.http.removeprefix("http://")}},
    }.items():
        with Daemon(tmp_path, **settings) as second_daemon:
            assert second_daemon.launch().process.wait(60) == 1
            assert second_daemon.log.startswith(f"error: {expected_message}")
    shared_daemon.feed_rows("unaffected", generate_normal_rows(1))


def test_reload_applies_valid_settings_and_ignores_invalid_ones_entirely(daemon):
    reader = daemon.start().subscribe("ok.")
    daemon.feed_rows("s", generate_normal_rows(600))
    ipc_input = {"endpoint": f"ipc://{daemon.config.parent}/in"}
    for expected_message, settings in {
        "did you mean 'window'": {"detector": {"windw": 100}},
        "http.listen requires a restart": {"http": {"listen": "127.0.0.1:1"}},
        "cannot bind": {"input": [ipc_input, {"endpoint": daemon.output}]},
    }.items():
        daemon.configure(output={"publish": "all"}, **settings)
        assert not daemon.reload()
        assert expected_message in daemon.log
        daemon.feed_rows("s", generate_normal_rows(1))

    short_lived = {"match": "brief", "quiet_after": "100ms", "expire_after": "2s"}
    daemon.configure(
        input=[ipc_input],
        output={"publish": "all"},
        log={"format": "json"},
        detector={"window": 500},
        limits={"streams": 2},
        state={"save_every": "100ms"},
        stream=[short_lived],
    )
    assert daemon.reload()
    assert json.loads(daemon.log.splitlines()[-1])["message"] == "settings reloaded"
    push = daemon.create_socket(zmq.PUSH, ipc_input["endpoint"])
    push.send_json([{"stream": name, "values": [0, 0, 0]} for name in ("s", "brief", "third")])
    (verdict,) = receive_verdicts(reader, 1)
    assert verdict["row"] == 603 and verdict["score"] is not None
    assert daemon.get_metric("rejected_total", "too_many_streams") == 1

    wait_until(
        lambda: daemon.get_metric("stream_quiet", "brief") and any(daemon.state.glob("streams/brief*"))
    )
    wait_until(
        lambda: daemon.get_metric("expired_streams_total") and not any(daemon.state.glob("streams/brief*"))
    )
    assert not [key for key in daemon.get_metrics() if "brief" in key]
    assert daemon.get_metric("stream_quiet", "s") == 0
