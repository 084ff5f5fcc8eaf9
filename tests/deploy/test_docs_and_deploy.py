import re
import shutil
import subprocess
import sys

import msgspec
import pytest

from streamdet.config.detector import FieldRule
from streamdet.config.schema import Settings
from streamdet.ingest.decoder import MessageDecoder
from streamdet.records import REJECTION_REASONS
from tests.daemons import ROOT, fetch_text
from tests.engine.harness import EngineHarness


def read_page(name):
    return (ROOT / "docs" / f"{name}.md").read_text()


def find_table_keys(text):
    return set(re.findall(r"(?m)^\| `(\w+)` \|", text))


def test_settings_page_lists_exactly_the_settings_of_each_section():
    sections = {"detector.fields.NAME": set(FieldRule.__struct_fields__)}
    for section in msgspec.inspect.type_info(Settings).fields:
        kind = getattr(section.type, "item_type", section.type)
        sections[section.name] = {field.name for field in getattr(kind, "fields", ())}
    documented = {}
    for part in read_page("settings").split("\n## ")[1:]:
        for name in re.findall(r"\[([\w.]+)\]", part.partition("\n")[0]):
            documented[name] = documented.get(name, set()) | find_table_keys(part)
    assert documented == sections


def test_metrics_page_lists_exactly_the_metrics(shared_daemon):
    served = re.findall(r"# TYPE (streamdet_\w+)", fetch_text(f"{shared_daemon.http}/metrics"))
    assert set(re.findall(r"streamdet_\w+", read_page("metrics"))) == set(served)


def test_messages_page_lists_every_rejection_reason_and_has_valid_examples():
    assert find_table_keys(read_page("messages").split("## Refusals")[1].split("\n## ")[0]) == set(
        REJECTION_REASONS
    )
    harness = EngineHarness()
    for line in read_page("messages").split("```json\n")[1].split("```")[0].splitlines():
        MessageDecoder().decode([[line.encode()]], harness.engine)
    assert (len(harness.engine.streams), harness.get_rejection_counts()) == (3, {})


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_unit(tmp_path):
    unit = (ROOT / "deploy/streamdet.service").read_text()
    (tmp_path / "streamdet.service").write_text(unit.replace("/opt/streamdet/bin/streamdet", sys.executable))
    run = subprocess.run(["systemd-analyze", "verify", tmp_path / "streamdet.service"], capture_output=True)
    assert run.returncode == 0 and b"streamdet" not in run.stderr, run.stderr
