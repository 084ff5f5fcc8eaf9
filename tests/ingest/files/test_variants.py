"""Property: every serialization of one table has the same rows, times and fields."""

import bz2
import csv
import gzip
import io
import json
import lzma
import random
import zipfile
from datetime import UTC, datetime, timedelta
from functools import partial
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pyarrow
import pytest

from streamdet.ingest.files import text
from tests.ingest.file_reading import read_table

FIELDS = ("flow", "Temp °C", "Druck, außen")
BERLIN = ZoneInfo("Europe/Berlin")
# Daylight saving time ends on October 25.
TIMES = [datetime(2026, 10, 23, 20, 5, tzinfo=UTC) + timedelta(minutes=20 * step) for step in range(150)]
TIME_FORMATS = [
    ["%Y-%m-%d %H:%M:%S"],
    ["%Y-%m-%dT%H:%M:%S.%f%z"],
    ["%d.%m.%Y %H:%M"],
    ["%d/%m/%y %H:%M:%S"],
    ["%m/%d/%Y %I:%M:%S %p"],
    ["%d %B %Y, %H:%M"],
    ["%Y%m%d%H%M%S"],
    ["%Y/%m/%d", "%H:%M"],
    ["%m/%d/%y", "%I:%M %p"],
]


def compress_zip(data):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("table.csv", data)
    return buffer.getvalue()


COMPRESSORS = [bytes, bytes, gzip.compress, bz2.compress, lzma.compress, compress_zip]
COMPRESSORS += [partial(pyarrow.compress, codec=codec, asbytes=True) for codec in ("zstd", "lz4")]


def generate_rows(seed):
    generator = np.random.default_rng(seed)
    rows = np.round(generator.normal([32, 0, 1500], [1, 5, 300], (len(TIMES), 3)), 2)
    rows[1:][generator.random((len(rows) - 1, 3)) < 0.05] = np.nan
    return rows


def format_csv(rows, streams, rng):
    separator = rng.choice(",;\t|")
    has_decimal_comma = rng.random() < 0.4
    number_format = rng.choice(["{}", "{:,.2f}", "{:.6e}", " {:+.2f} "])
    missing_marker = rng.choice(["", "NAN", "n/a", "-"])
    time_format = rng.choice(TIME_FORMATS)

    def format_number(value):
        cell = missing_marker if np.isnan(value) else number_format.format(value)
        return cell.translate(str.maketrans(",.", ".,")) if has_decimal_comma else cell

    names = ["Date", "Time"] if len(time_format) == 2 else [rng.choice(["time", "Timestamp", "Zeitpunkt"])]
    columns = {
        name: [time.astimezone(BERLIN).strftime(part) for time in TIMES]
        for name, part in zip(names, time_format, strict=True)
    }
    extras = {
        "Record": range(7, 7 + len(rows)),
        "note": rng.choices(["", "ok", 'a, "b"', "c\nd"], k=len(rows)),
    }
    columns |= {name: cells for name, cells in extras.items() if rng.random() < 0.4}
    columns |= {
        name: list(map(format_number, cells)) for name, cells in zip(FIELDS, rows.T.tolist(), strict=True)
    }
    columns |= {"stream": streams} if len(set(streams)) > 1 else {}
    columns |= {"": [""] * len(rows)} if rng.random() < 0.3 else {}
    body = list(zip(*columns.values(), strict=True))[:: rng.choice([1, 1, -1])]
    for filler in rng.choices([[], [""] * len(columns), list(columns)], k=rng.choice([0, 3])):
        body.insert(rng.randrange(25, len(body)), filler)
    title = rng.choice([[], [["Plant 7"], []], [["Serial", "1234"], ["Exported", "2026-11-01"]]])
    units = rng.choice([[], [["bar" if name in FIELDS else "" for name in columns]]])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(buffer := io.StringIO(), delimiter=separator, quoting=quoting, lineterminator="\n")
    writer.writerows([*title, list(columns), *units, *body])
    return buffer.getvalue()


def format_json(rows, streams, rng):
    time_key = rng.choice(["time", "timestamp", "@timestamp"])
    time_format = rng.choice([None, *TIME_FORMATS[:6]])
    records = [
        {
            time_key: time.astimezone(BERLIN).strftime(*time_format)
            if time_format
            else time.timestamp() * 1000,
            "stream": stream,
        }
        | dict(zip(FIELDS, row, strict=True))
        for time, stream, row in zip(TIMES, streams, rows.tolist(), strict=True)
    ][:: rng.choice([1, -1])]
    if rng.random() < 0.3:
        return json.dumps(records, indent=2, ensure_ascii=False) + "\n"
    return "".join(json.dumps(record, ensure_ascii=False) + rng.choice(["\n", "\n\n"]) for record in records)


def assert_table_equal(table, rows, streams):
    assert (table.fields, table.streams, table.warnings) == (FIELDS, streams, [])
    np.testing.assert_array_equal(table.rows, rows)
    assert table.times.tolist() == [time.timestamp() for time in TIMES]


@pytest.mark.parametrize("serialize", [format_csv, format_json])
@pytest.mark.parametrize("seed", range(40))
def test_random_variant_equals_original(tmp_path, monkeypatch, seed, serialize):
    rng = random.Random(seed)
    rows = generate_rows(seed)
    streams = rng.choice([["default"] * len(rows), ["Kühler", "pump-1"] * (len(rows) // 2)])
    content = serialize(rows, streams, rng).removesuffix(rng.choice(["", "\n"]))
    data = content.replace("\n", rng.choice(["\n", "\r\n", "\r"])).encode(
        rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    )
    (path := tmp_path / "table").write_bytes(rng.choice(COMPRESSORS)(data))
    monkeypatch.setattr(text, "READ_BYTES", rng.choice([8192, text.READ_BYTES]))

    assert_table_equal(read_table(path, timezone="Europe/Berlin"), rows, streams)


@pytest.mark.parametrize("newest_first", [False, True])
@pytest.mark.parametrize("kind", ["aware", "naive", "date and time", "epoch"])
def test_parquet_equals_original(tmp_path, kind, newest_first):
    rows = generate_rows(0)
    streams = ["a", "b"] * (len(TIMES) // 2)
    utc = pl.Series(TIMES)
    local = utc.dt.convert_time_zone("Europe/Berlin").dt.replace_time_zone(None)
    times = {
        "aware": {"at": utc},
        "naive": {"at": local},
        "date and time": {"day": local.dt.date(), "clock": local.dt.time()},
        "epoch": {"ts": utc.dt.epoch("ns")},
    }[kind]
    frame = pl.DataFrame(rows, FIELDS, orient="row").with_columns(
        stream=pl.Series(streams, dtype=pl.Categorical), tags=pl.Series([["x"]] * len(rows)), **times
    )
    (frame.reverse() if newest_first else frame).write_parquet(tmp_path / "table.parquet")

    assert_table_equal(read_table(tmp_path / "table.parquet", timezone="Europe/Berlin"), rows, streams)
