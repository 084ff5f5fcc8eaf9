import itertools
import random
from collections import Counter

import pytest

from streamdet.ingest.files import text
from tests.ingest.file_reading import read_table

START = 1_773_500_000


@pytest.fixture
def read_rows(write_file):
    """A function that reads (seconds, tags...) rows, each with a `load` value appended."""

    def read(tag_names, rows, **options):
        lines = [",".join(map(str, [START + seconds, *tags, 1.5])) for seconds, *tags in rows]
        return read_table(write_file("\n".join([f"time,{tag_names},load", *lines])), **options)

    return read


@pytest.mark.parametrize("sort_column", [0, 1])
@pytest.mark.parametrize(("name", "values"), [("line", ["a", "b", "c"]), ("unit_id", [7, 12, 30])])
def test_column_that_repeats_at_each_time_is_a_tag(read_rows, name, values, sort_column):
    rows = sorted(itertools.product(range(20), values), key=lambda row: row[sort_column])
    table = read_rows(name, rows)
    assert table.streams == [f"{name}={value}" for _, value in rows]
    assert table.fields == ("load",)


def test_only_the_distinguishing_columns_are_tags(read_rows):
    rng = random.Random(0)
    rows = [
        (second, host, disk, "eu", rng.choice(["running", "stopped"]))
        for second, host, disk in itertools.product(range(20), "ab", "xy")
    ]
    streams = Counter(read_rows("host,disk,region,pump", rows, stream="io").streams)
    assert streams == {f"io,disk={disk},host={host}": 20 for host in "ab" for disk in "xy"}


@pytest.mark.parametrize("rows_per_second", [1, 2, 10])
@pytest.mark.parametrize("run_length", [1, 15])
def test_states_are_no_tag(read_rows, rows_per_second, run_length):
    rng = random.Random(0)
    states = [rng.choice(["running", "stopped"]) for _ in range(300)]
    rows = [(index // rows_per_second, states[index // run_length]) for index in range(300)]
    assert set(read_rows("pump", rows).streams) == {"default"}


def test_unique_identifiers_are_no_tag(read_rows):
    assert set(read_rows("request", [(index // 3, f"r{index}") for index in range(60)]).streams) == {
        "default"
    }


def test_integer_measurement_is_no_tag(read_rows):
    rng = random.Random(0)
    table = read_rows("cpu", [(index // 5, rng.randrange(100)) for index in range(1000)])
    assert (set(table.streams), table.fields) == ({"default"}, ("cpu", "load"))


@pytest.mark.parametrize(("name", "values"), [("device", "ab"), ("index", [0, 1])])
def test_devices_with_separate_clocks_are_separated(read_rows, name, values):
    rows = [(second + 0.01 * index, value) for second in range(20) for index, value in enumerate(values)]
    assert read_rows(name, rows).streams == [f"{name}={value}" for _, value in rows]


def test_replaced_device_continues_the_stream(read_rows):
    assert set(read_rows("device", [(second, "ab"[second // 20]) for second in range(40)]).streams) == {
        "default"
    }


@pytest.mark.parametrize("read_bytes", [1000, 4096, 30_000])
def test_tag_that_first_changes_in_a_later_frame(read_rows, monkeypatch, read_bytes):
    monkeypatch.setattr(text, "READ_BYTES", read_bytes)
    rows = [(second, line) for line in "abc" for second in range(2000)]
    assert Counter(read_rows("line", rows).streams) == {"default": 2000, "line=b": 2000, "line=c": 2000}
