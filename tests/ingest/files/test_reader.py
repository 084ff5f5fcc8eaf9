"""FileReader: format detection, encodings, sequence numbers and errors."""

import gzip
import io
import sys

import pyarrow.parquet
import pytest

from benchmarks.generated_logs import NORMAL_SOURCES, generate_lines
from streamdet.errors import UnreadableFileError
from streamdet.ingest.files import FileOptions, FileReader, text
from tests.ingest.file_reading import parse_utc, read_lines, read_table


def test_total_row_is_skipped_and_reported(write_file):
    table = read_table(write_file("time,a\n2026-03-14 10:00,1\n2026-03-14 10:01,2\nTotal,3\n"))
    assert table.rows.tolist() == [[1], [2]]
    assert "Total" in table.warnings[0]


def test_invalid_json_record_is_skipped_and_reported(write_file):
    table = read_table(write_file('# comment\n{"a": 1}\n{"a": \n{"a": 2},\n'))
    assert table.rows.tolist() == [[1], [2]]
    assert "line 3" in table.warnings[0]


@pytest.mark.parametrize(
    "content",
    [
        "time,seq,a\n2026-03-14 10:00,7,1\n2026-03-14 10:01,,2\n2026-03-14 10:02,30,3\n",
        '{"time": "2026-03-14 10:00", "seq": 7, "a": 1}\n{"a": 2}\n{"seq": 30, "a": 3}\n',
    ],
)
def test_seq_is_returned_and_is_no_field(write_file, content):
    [chunk] = FileReader(str(write_file(content)), FileOptions())
    assert chunk.seqs.tolist() == [7, -1, 30]
    assert chunk.blocks[0].fields == ("a",)


@pytest.mark.parametrize(
    ("content", "option_name", "options"),
    [
        ("time,a\n01/02/2026 10:00,1\n01/02/2026 10:01,2\n", "--date-order", {"date_order": "dmy"}),
        ('a,b\n"1,234",1\n"2,345",2\n', "--decimal", {"decimal": ","}),
        (
            "time,a\n2026-01-14 10:00 CST,1\n2026-01-14 10:01 CST,2\n",
            "--timezone",
            {"timezone": "Asia/Shanghai"},
        ),
    ],
)
def test_ambiguity_error_names_the_resolving_option(write_file, content, option_name, options):
    path = write_file(content)
    with pytest.raises(UnreadableFileError, match=option_name):
        read_table(path)
    assert len(read_table(path, **options).rows) == 2


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "empty"),
        ("time,a\n", "no row of numbers"),
        ('[\n{"a": 1},\n', "JSON"),
        (gzip.compress(b"a,b\n1,2\n" * 99, mtime=0)[:-12], "Truncated"),
        (b"PAR1 and no more", "Parquet file is truncated"),
        (b"PK\3\4 and no more", "zip"),
        (b"\xd0\xcf\x11\xe0 and no more", "workbook is corrupt"),
    ],
)
def test_unreadable_file_error_names_file_and_cause(write_file, content, expected_message):
    with pytest.raises(UnreadableFileError, match=f"data.csv: .*{expected_message}"):
        read_table(write_file(content))


def test_duplicate_parquet_columns_are_rejected(tmp_path):
    pyarrow.parquet.write_table(pyarrow.table([[1.0], [2.0]], names=["a", "a"]), tmp_path / "data.parquet")
    with pytest.raises(UnreadableFileError, match="two columns have the same name"):
        read_table(tmp_path / "data.parquet")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_log_is_detected_in_any_encoding(write_file, encoding):
    lines = [*generate_lines(120, NORMAL_SOURCES, seed=0), "2026-03-02T00:02:00Z WARN Kühler is at 90 °C"]
    path = write_file(gzip.compress("\r\n".join(lines).encode(encoding)), "out.txt.gz")
    assert read_lines(path) == lines


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("read_bytes", [4096, text.READ_BYTES])
def test_late_non_ascii_byte_decides_the_encoding(write_file, monkeypatch, encoding, read_bytes):
    monkeypatch.setattr(text, "READ_BYTES", read_bytes)
    lines = ["2026-03-14 10:00:00 INFO ready"] * 10_000 + ["2026-03-14 10:00:01 WARN Kühler"]
    assert read_lines(write_file("\n".join(lines).encode(encoding), "app.log")) == lines


@pytest.mark.parametrize(("encoding", "expected_line"), [(None, "K\ufffdhler"), ("cp1252", "Kühler")])
def test_pipe_encoding_is_not_detected(monkeypatch, encoding, expected_line):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(b"K\xfchler\n"))))
    assert read_lines("-", format="log", encoding=encoding) == [expected_line]


def test_decomposed_accents_are_composed(write_file):
    table = read_table(write_file("stream,Ho\u0308he\nKu\u0308hler,1.5\n"))
    assert (table.streams, table.fields) == (["Kühler"], ("Höhe",))


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("app.log.1", "the worker is ready"),
        ("out", '{"time": 1773500966, "level": "info", "msg": "ready", "pid": 7}'),
        ("out", '10.0.0.1 - - [14/Mar/2026:08:09:26 -0700] "GET / HTTP/1.1" 200 512'),
        ("out", "2026-03-14 15:09:26,535 INFO ready"),
        ("out", "2026-03-14 15:09:26,535 INFO request took 5 ms"),
        ("out", "\x1b[90m2026-03-14T15:09:26Z\x1b[0m \x1b[32mINF\x1b[0m worker ready"),
    ],
)
def test_log_formats_are_detected(write_file, name, line):
    assert read_lines(write_file(f"{line}\n" * 9, name)) == [line] * 9


def test_table_with_log_suffix_is_table_unless_format_is_set(write_file):
    path = write_file("time,note,a\n" + "2026-03-14 10:00:00,all is well here,1\n" * 9, "pump.log")
    assert read_table(path).fields == ("a",)
    assert len(read_lines(path, format="log")) == 10


@pytest.mark.parametrize("invalid_bytes", [b"\xe9", b"\x81", b"\xff\x00"])
def test_invalid_bytes_lose_no_log_line(write_file, invalid_bytes):
    line = b"Mar 14 15:09:26 web1 app: ready"
    lines = read_lines(write_file(b"\n".join([line, line + invalid_bytes, line]), "app.log"))
    assert [actual[: len(line)] for actual in lines] == [line.decode()] * 3


def test_public_logs_are_detected_by_content(public_data, write_file):
    paths = list((public_data / "logs").glob("*.log"))
    assert [len(read_lines(write_file(path.read_bytes(), "text"))) for path in paths] == [2000] * 6


@pytest.mark.parametrize(
    ("name", "shape", "first_time", "last_time"),
    [
        ("hobo_u23.csv", (1000, 4), "2017-01-13T09:00", "2017-02-24T00:00"),
        ("skab_valve1_0.csv", (1147, 10), "2020-03-09T10:14:33", "2020-03-09T10:34:32"),
        ("toa5_weather.dat", (1151, 37), "2019-05-26T12:00", "2019-07-13T10:00"),
        ("windographer_mast.txt", (188, 29), "2016-01-09T15:30", "2016-01-10T23:50"),
    ],
)
def test_public_exports_need_no_options(public_data, name, shape, first_time, last_time):
    table = read_table(public_data / "exports" / name)
    assert table.rows.shape == shape
    assert table.times[[0, -1]].tolist() == [parse_utc(first_time), parse_utc(last_time)]
    assert table.warnings == []
