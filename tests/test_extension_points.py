"""Follows the recipes of docs/architecture.md in a copy of the package."""

import json
import re
import shutil
import subprocess
import sys

import polars as pl
import pytest

from tests.daemons import ROOT, create_environment
from tests.engine.harness import generate_faulty_rows

DETECTOR_SCRIPT = """
import copy, json, polars, streamdet
rows = polars.read_csv("rows.csv")
detector = streamdet.Detector("limits")
detector.process(rows[:1020])
print(json.dumps([event.to_message() for event in copy.deepcopy(detector).process(rows[1020:]).events]))
"""
ROWS = generate_faulty_rows(1200, 1000, 1050)


def insert_after(path, marker, text):
    source = path.read_text()
    assert marker in source
    path.write_text(source.replace(marker, marker + text))


@pytest.fixture
def package_directory(tmp_path):
    directory = tmp_path / "extended"
    shutil.copytree(ROOT / "streamdet", directory / "streamdet")
    page = (ROOT / "docs/architecture.md").read_text()
    for path, source in re.findall(r"```python\n# (streamdet/\S+)\n(.*?)```", page, re.DOTALL):
        (directory / path).write_text(source)
    insert_after(
        directory / "streamdet/config/detector.py", "SCORERS = {", re.search(r'"limits": \S+,', page)[0]
    )
    insert_after(directory / "streamdet/records.py", "FormatName = Literal[", '"pairs", ')
    return directory


def run_python(directory, *arguments):
    environment = create_environment(PYTHONPATH=str(directory))
    return subprocess.check_output([sys.executable, *arguments], cwd=directory, env=environment, text=True)


def test_added_scorer_works_in_detector_and_replay(package_directory):
    pl.DataFrame(ROWS, schema=["flow", "amps", "heat"]).write_csv(package_directory / "rows.csv")
    (incident,) = json.loads(run_python(package_directory, "-c", DETECTOR_SCRIPT))
    assert (incident["event"], incident["causes"][0]["field"]) == ("closed", "amps")
    summary = run_python(
        package_directory, "-m", "streamdet", "replay", "rows.csv", "--set=detector.method=limits"
    )
    assert "amps" in summary.splitlines()[-1]


def test_added_format_reaches_the_engine(package_directory):
    # The copy's source digests differ, so the default method would compile all of its kernels again.
    script = """
from streamdet.config.detector import DetectorSettings
from streamdet.config.schema import InputSettings, Settings
from streamdet.engine.engine import Engine
from streamdet.ingest.decoder import MessageDecoder
engine = Engine(Settings(detector=DetectorSettings(method="limits")))
MessageDecoder(InputSettings(format="pairs")).decode([[b"pump", b"flow=3.1 amps=40"]], engine)
(batch,) = engine.flush().verdicts
print(batch.streams, batch.fields, batch.values.tolist())
"""
    assert run_python(package_directory, "-c", script) == "['pump'] [('flow', 'amps')] [3.1, 40.0]\n"
