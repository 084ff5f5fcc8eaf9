import re
import shutil

import pytest

from streamdet.config.loader import get_state_directory, load_settings
from streamdet.config.schema import Settings
from streamdet.errors import SettingsError
from tests.daemons import ROOT

EXAMPLES_DIRECTORY = ROOT / "config"


@pytest.fixture
def load_toml(tmp_path):
    def load(text, *overrides, encoding="utf-8"):
        (tmp_path / "s.toml").write_text(text, encoding)
        return load_settings(str(tmp_path / "s.toml"), overrides)

    return load


def test_precedence_is_command_line_then_environment_then_file(load_toml, monkeypatch):
    monkeypatch.setenv("STREAMDET_DETECTOR_FALSE_ALARM_RATE", "1e-4")
    monkeypatch.setenv("STREAMDET_DETECTOR_SEED", "2")
    monkeypatch.setenv("STREAMDET_PORT", "tcp://set-by-kubernetes")
    detector = load_toml(
        "[detector]\nwindow = 100\nseed = 1\nfalse_alarm_rate = 0.1", "detector.seed=3"
    ).detector
    assert (detector.window, detector.false_alarm_rate, detector.seed) == (100, 1e-4, 3)


def test_override_appends_input(load_toml):
    inputs = load_toml("", "input.1.endpoint=ipc://second").input
    assert [source.endpoint for source in inputs] == ["tcp://127.0.0.1:5555", "ipc://second"]


def test_state_directory_is_relative_to_file_or_from_systemd(load_toml, tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", "/var/lib/streamdet")
    assert get_state_directory(load_toml('state.dir = "kept"')) == tmp_path / "kept"
    assert str(get_state_directory(load_toml(""))) == "/var/lib/streamdet"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_windows_encodings_and_line_ends(load_toml, encoding):
    settings = load_toml('[[stream]]\r\nmatch = "Kühler-*"\r\nwindow = 100\r\n', encoding=encoding)
    assert settings.resolve_detector_settings("Kühler-1").window == 100


def test_enumerated_values_ignore_letter_case(load_toml):
    text = """
        detector = {method = "Classic", fields.flow.direction = "UP", interval = "1s"}
        stream = [{match = "*", aggregate = ["RMS", "Bands"], bands = [1, 2]}]
    """
    settings = load_toml(text, "log.level=WARNING")
    detector = settings.resolve_detector_settings("pump")
    assert (detector.method, detector.fields["flow"].direction) == ("classic", "up")
    assert (detector.aggregate, settings.log.level) == (("rms", "bands"), "warning")


def test_decomposed_accents_are_composed_except_in_paths(load_toml, tmp_path):
    settings = load_toml('state.dir = "u\u0308"\nstream = [{match = "Ku\u0308hler", window = 100}]')
    assert settings.resolve_detector_settings("Kühler").window == 100
    assert get_state_directory(settings) == tmp_path / "u\u0308"


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[detecter]", "did you mean 'detector'"),
        ("[[input]]\nendpont = 'x'", "did you mean 'endpoint'"),
        ("[[stream]]\nmatch = '*'\nwindw = 99", "did you mean 'window'"),
        ("detector.fields.flow.directon = 'up'", "did you mean 'direction'"),
        ("[[stream]]\nwindow = 99", "requires a pattern"),
        ("detector.fields.flow.direction = 'left'", "detector.fields.flow.direction: 'left' is not one of"),
        ("detector.fields.flow.min_deviation = -1", "detector.fields.flow.min_deviation: invalid value -1"),
        ("[[input]]\n[[input]]\nqueue = 'many'", "input[1].queue: invalid value 'many'"),
        (
            "[[stream]]\nmatch = '*'\naggregate = ['rms', 'avg']\ninterval = '1s'",
            "stream[0].aggregate[1]: 'avg'",
        ),
        ("detector.active_when.above = 1", "'detector.active_when.field' is required"),
        ("[input]", "two brackets"),
        ("[detector", "s.toml"),
        ("detector.window = 1", "detector.window"),
        ("state.save_every = 'soon'", "not a duration"),
        ("[[input]]\nendpoint = 'tcp://*:5555'", "insecure = true"),
        ("output.endpoint = 'tcp://0.0.0.0:5556'", "insecure = true"),
        ("output.endpoint = 'tcp://127.0.0.1:5555'", "bound twice"),
        ("output.secret_key = 'k'", "together with"),
        ("[[input]]\ntopics = ['a']", "topics requires"),
    ],
)
def test_invalid_setting_error_names_cause(load_toml, text, expected_message):
    with pytest.raises(SettingsError, match=re.escape(expected_message)):
        load_toml(text)


@pytest.mark.parametrize("example", sorted(EXAMPLES_DIRECTORY.glob("*.toml")), ids=lambda path: path.name)
def test_example_is_valid_after_key_generation(example, run_command, tmp_path):
    for name in re.findall(r"streamdet keygen (\S+)", example.read_text()):
        assert run_command("keygen", tmp_path / name).exit_code == 0
    assert run_command("check", shutil.copy(example, tmp_path)).exit_code == 0


def test_reference_example_equals_defaults():
    assert load_settings(str(EXAMPLES_DIRECTORY / "streamdet.toml")) == Settings()


def test_plant_example_resolves_per_stream_settings():
    pump, oven = map(
        load_settings(str(EXAMPLES_DIRECTORY / "plant.toml")).resolve_detector_settings, ("pump-1", "oven-1")
    )
    assert (pump.accept_after, pump.quiet_after, pump.fields["vibration"].direction) == ("never", "5m", "up")
    assert (oven.accept_after, oven.quiet_after, oven.fields) == (None, "off", {})
