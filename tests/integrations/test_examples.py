"""Runs every Python example in the docstrings, the README and docs/."""

import doctest
import json
import re
import textwrap
from importlib import import_module

import numpy as np
import polars as pl
import pytest

import streamdet
from tests.daemons import ROOT, fetch_text, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")
BLOCK = re.compile(r"(?ms)^ *```(?:python3?|py|pycon)\n(.*?)^ *```")
PAGES = [
    page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())
]
MODULES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(ROOT.glob("streamdet/**/*.py"))
    if ">>> " in path.read_text()
]
# The names that a page's examples use without defining them.
PREDEFINED_NAMES = {"messages.md": {"streamdet": streamdet, "array": np.ones((3, 2)), "times": [1, 2, 3]}}


@pytest.mark.parametrize("name", MODULES)
def test_docstring_examples_pass(name):
    failed, attempted = doctest.testmod(import_module(name))
    assert attempted and not failed


@pytest.fixture
def kafka(spark, tmp_path, monkeypatch):
    """A file source with Kafka's `value` column stands in for a broker, and queries end with its rows."""
    from pyspark.sql.streaming import DataStreamReader, DataStreamWriter

    rows = np.random.default_rng(0).normal(size=(600, 3))
    rows[500, 1] = 20
    records = [
        {"stream": "pump-1", "time": 1_767_225_600 + second, "flow": flow, "amps": amps, "heat": heat}
        for second, (flow, amps, heat) in enumerate(rows.tolist())
    ]
    (topic := tmp_path / "topic").mkdir()
    values = [b"not JSON", *(json.dumps(record).encode() for record in records)]
    pl.DataFrame({"value": values}).write_parquet(topic / "0.parquet")
    source, trigger = DataStreamReader.format, DataStreamWriter.trigger
    monkeypatch.setattr(
        DataStreamReader,
        "format",
        lambda reader, _: source(reader, "parquet").schema("value binary").option("path", str(topic)),
    )
    monkeypatch.setattr(DataStreamWriter, "trigger", lambda writer, **_: trigger(writer, availableNow=True))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documentation_examples_run_in_order(page, request, daemon, tmp_path, monkeypatch):
    blocks = [textwrap.dedent(block) for block in BLOCK.findall(page.read_text())]
    code = "".join(blocks)
    sends, streams = "Sender(" in code, '"kafka"' in code
    assert all("tcp://" in block for block in blocks if "Sender(" in block), (
        "name the endpoint, to be replaced"
    )
    endpoint = daemon.start().inputs[0] if sends else ""
    if "spark" in code:
        request.getfixturevalue("kafka" if streams else "spark")
    monkeypatch.chdir(tmp_path)

    names = dict(PREDEFINED_NAMES.get(page.name, {}))
    for block in blocks:
        block = re.sub(r"tcp://[^\"']+", endpoint, block).replace('"/data/', f'"{tmp_path}/')
        if block.startswith(">>>"):
            example = doctest.DocTestParser().get_doctest(block, names, page.name, None, None)
            assert not doctest.DocTestRunner().run(example, clear_globs=False).failed
            names = example.globs
        else:
            exec(compile(block, page.name, "exec"), names)
    if sends:
        wait_until(lambda: "streamdet_rows_total{" in fetch_text(f"{daemon.http}/metrics"))
    if streams:
        assert (500, "amps") in pl.read_parquet(tmp_path / "flags/*.parquet").select("row", "cause").rows()
