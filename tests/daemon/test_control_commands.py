import json
import signal
import stat

from streamdet.transport.control import ControlServer, Request, send_control_request
from tests.daemons import wait_until
from tests.engine.harness import generate_faulty_rows, generate_normal_rows


def test_commands_take_effect_and_persist_across_a_kill(daemon, run_command):
    def run_control(*arguments):
        return run_command(*arguments, "--config", daemon.config)

    assert run_control("status").exit_code == 1
    daemon.start()
    assert "no row has been accepted yet" in run_control("status").stdout
    for name in ("silenced", "frozen", "thawed", "accepted", "reset", "alarmed"):
        daemon.feed_rows(
            name,
            generate_faulty_rows(2300, 2000, 2300)
            if name in ("accepted", "alarmed")
            else generate_normal_rows(2000),
        )
    for arguments in (
        ("silence", "silenced", "--for", "2h"),
        ("freeze", "[ft]*"),
        ("thaw", "thawed"),
        ("accept", "accepted"),
        ("reset", "reset"),
    ):
        assert run_control(*arguments).exit_code == 0
    assert run_control("reset", "nothing").exit_code == 1
    assert run_control("silence", "silenced", "--for", "soon").exit_code == 2
    assert "incident open since row 2,000, in f2" in run_control("status", "alarmed").stdout
    assert daemon.get_metric("incident_open", "alarmed") == 1

    daemon.stop(signal.SIGKILL)
    daemon.start()
    assert {
        status["stream"]: status["state"]
        for status in json.loads(run_control("status", "--json").stdout)["streams"]
    } == {
        "accepted": "scoring",
        "frozen": "frozen",
        "reset": "warming up",
        "silenced": "silenced",
        "thawed": "scoring",
    }
    for name in ("silenced", "frozen", "thawed", "accepted"):
        daemon.feed_rows(name, generate_faulty_rows(1500, 0, 1500, seed=1))
    metrics = daemon.get_metrics()
    assert metrics["incidents_total", "silenced"] == 0 < metrics["flags_total", "silenced"]
    assert (metrics["incident_open", "frozen"], metrics["accepted_total", "frozen"]) == (1, 0)
    assert metrics["accepted_total", "thawed"] == 1
    assert (metrics["incidents_total", "accepted"], metrics["incident_open", "accepted"]) == (1, 0)


def test_silence_expires_and_then_accept_restarts_warm_up(shared_daemon):
    for name, then_accept in (("resumed", False), ("refitted", True)):
        shared_daemon.feed_rows(name, generate_normal_rows(600))
        assert (
            shared_daemon.send_control_request("silence", name, seconds=0.1, then_accept=then_accept)[0][
                "state"
            ]
            == "silenced"
        )
    wait_until(lambda: shared_daemon.get_status("resumed")["state"] == "scoring")
    wait_until(lambda: shared_daemon.get_status("refitted")["state"] == "warming up")


def test_command_prefers_an_exact_name_and_status_expands_the_glob(shared_daemon):
    for name in ("glob*", "globe"):
        shared_daemon.feed_rows(name, generate_normal_rows(1))
    assert [status["stream"] for status in shared_daemon.send_control_request("freeze", "glob*")] == ["glob*"]
    assert [status["stream"] for status in shared_daemon.send_control_request("status", "glob*")] == [
        "glob*",
        "globe",
    ]


def test_state_directory_and_control_socket_are_owner_only(shared_daemon):
    for relative_path in ("", "streams", "control", "control/socket"):
        assert stat.S_IMODE((shared_daemon.state / relative_path).stat().st_mode) & 0o077 == 0


def test_control_socket_works_under_a_long_path(tmp_path):
    (state := tmp_path / ("x" * 120)).mkdir()
    server = ControlServer(state, lambda request: {"pattern": request.pattern})
    assert send_control_request(state, Request("status", "p")) == {"pattern": "p"}
    server.close()


def test_status_works_from_a_deleted_working_directory(shared_daemon, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    assert shared_daemon.send_control_request("status", "nothing") == []
