import os
from collections import namedtuple
from pathlib import Path

import pytest
from hypothesis import settings

from streamdet.cli.main import main
from tests.daemons import Daemon

CommandResult = namedtuple("CommandResult", "exit_code stdout stderr")

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def public_data():
    directory = Path(os.environ.get("TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not directory.is_dir():
        pytest.skip("the public data sets were not found; set TEST_DATA to their directory")
    return directory


@pytest.fixture
def daemon(tmp_path):
    """A daemon that is not yet started, so that the test can configure it."""
    with Daemon(tmp_path / "daemon") as daemon:
        yield daemon


@pytest.fixture(scope="session")
def shared_daemon(tmp_path_factory):
    """A running daemon that publishes every verdict. Each test must use unique stream names."""
    with Daemon(tmp_path_factory.mktemp("shared"), output={"publish": "all"}) as daemon:
        yield daemon.start()


@pytest.fixture
def run_command(monkeypatch, capsys):
    """A function that runs a streamdet command in this process, which avoids the start-up time."""

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["streamdet", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run
