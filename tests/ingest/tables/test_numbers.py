import numpy as np
import pytest

from streamdet.ingest.files import text
from tests.ingest.file_reading import read_table


@pytest.fixture
def read_column(write_file):
    def read(cells):
        lines = [f"{second}\t{cell}" for second, cell in enumerate(cells)]
        return read_table(write_file("\n".join(["time\tvalue", *lines])))

    return read


@pytest.mark.parametrize(
    "cell",
    [
        "(1.5)",
        "1.5-",
        "−1.5",
        "–1.5",
        "-1.5%",
        "-\uff11.\uff15",
        '"-1.5"',
        "-15e-1",
        "-$1.5",
        "-1,5",
        "-1.5°C",
    ],
)
def test_each_format_gives_the_same_number(read_column, cell):
    assert read_column([cell] * 5).rows[:, 0].tolist() == [-1.5] * 5


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.234.567", "12.345", "999"], [1_234_567, 12_345, 999]),
        (["12,34,567.5", "1 234.5", "1'234.5"], [1_234_567.5, 1234.5, 1234.5]),
        (["900 W", "1.2 kW", "3MW", "0"], [900, 1200, 3e6, 0]),
        (["1,5 kW", "1.200,5 W"], [1500, 1200.5]),
        (["512 KiB", "2 GiB", "3 kB"], [2**19, 2**31, 3000]),
        (["250 µs", "12 ms", "1.5 s", "2 min", "1 hours"], [250e-6, 0.012, 1.5, 120, 3600]),
        (["800 req/s", "1.2K req/s"], [800, 1200]),
        (["800", "1.2 K", "3 Mil"], [800, 1200, 3e6]),
        (["66B", "12k", "3M"], [66, 12e3, 3e6]),
        (["293 K", "294 K"], [293, 294]),
        (["12 ppm", "13 ppm"], [12, 13]),
        (["40 dB", "41 dB"], [40, 41]),
        (["3 mm²", "4 mm²"], [3, 4]),
    ],
)
def test_grouped_digits_and_units_give_base_values(read_column, cells, expected):
    table = read_column(cells)
    np.testing.assert_allclose(table.rows[:, 0], expected, rtol=1e-12)
    assert table.warnings == []


def test_scale_does_not_depend_on_other_rows(read_column):
    assert read_column(["2 MW", "3 MW"]).rows[0] == read_column(["2 MW", "5 W", "7 W"]).rows[0]


def test_other_base_unit_is_missing_and_reported(read_column):
    table = read_column(["70 °F", "20 °C", "21 °C"])
    np.testing.assert_array_equal(table.rows[:, 0], [np.nan, 20, 21])
    assert "70 °F" in table.warnings[0]


def test_hexadecimal_identifiers_are_no_quantities(write_file):
    assert read_table(write_file("build,a\n" + "5f3a,1.5\n" * 5)).fields == ("a",)


def test_irregular_cells_after_plain_frames(write_file, monkeypatch):
    monkeypatch.setattr(text, "READ_BYTES", 256)
    plain_rows = "1.5,2.5\n" * 100
    table = read_table(write_file(f'a,b\n{plain_rows}"1,234",n/a\n{plain_rows}1,2,3\n{plain_rows}'))
    np.testing.assert_array_equal(table.rows[100], [1234, np.nan])
    assert len(table.rows) == 301
    assert "more cells" in table.warnings[0]
