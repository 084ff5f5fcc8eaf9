import re

import numpy as np
import polars as pl
import pytest
from playwright.sync_api import expect

from tests.browsers import drag_zoom, evaluate_plot, get_plot_range
from tests.engine.harness import generate_faulty_rows, generate_normal_rows

MARKUP = "</script><img src=x onerror=alert(1)>$script"
START_TIME = 1767225600  # 2026-01-01T00:00:00Z


def create_table(row_count, fault_start, fault_end, **columns):
    rows = pl.DataFrame(
        generate_faulty_rows(row_count, fault_start, fault_end), schema=["amps", MARKUP, "heat"]
    )
    return rows.with_columns(
        label=pl.int_range(row_count).is_between(fault_start, fault_end - 1).cast(int), **columns
    )


def test_single_stream_report_shows_the_summary_and_each_fault(run_command, open_page, tmp_path):
    table = create_table(2000, 1000, 1100, time=START_TIME + pl.int_range(2000))
    table[list(range(1700, 1720)), "label"] = 1  # a fault that leaves no trace
    table.write_csv(tmp_path / "a&b.csv", separator=";")
    options = "--label", "label", "--sweep", "--report", tmp_path / "r.html"
    stdout = run_command("replay", tmp_path / "a&b.csv", *options).stdout
    page = open_page((tmp_path / "r.html").as_uri(), timezone_id="Asia/Tokyo")
    expect(page.locator("h1")).to_have_text("a&b.csv")
    properties = dict(zip(*(page.locator(tag).all_text_contents() for tag in ("dt", "dd")), strict=True))
    assert "semicolons" in properties["table"]
    assert properties["faults caught"] == "1 of 2"
    assert all(
        properties[name] in stdout for name in ("average precision", "F1", "false alarms", "incidents")
    )
    expect(page.locator(".sweep tbody tr")).to_have_count(6)
    expect(page.locator(".headline h2")).to_contain_text("Incident at 2026-01-01 00:16:40")
    expect(page.locator(".incident")).to_contain_text(["true"])
    expect(page.locator("figcaption")).to_have_text([MARKUP])
    mark = evaluate_plot(page, "score", "plot.layout.shapes.at(-2)")
    assert (mark["x0"], mark["x1"]) == ("2026-01-01 00:16:40.000", "2026-01-01 00:18:19.000")

    expect(page.locator(".fault")).to_contain_text([re.compile("caught.*delay"), "missed"])
    page.locator(".fault").last.click()
    expect(page.locator(".fault-headline")).to_contain_text("rows 1,700 to 1,719")
    expect(page.locator("figcaption")).to_have_text(["amps", MARKUP, "heat"])
    values = evaluate_plot(page, "field-2", "plot.data.find(line => line.name === 'value').y")
    assert np.allclose(values, table["heat"][1700 - 32 : 1720 + 32], atol=1e-5)
    assert page.locator("main img").count() == 0


def test_multi_stream_report_leads_from_the_summary_to_each_incident(run_command, open_page, tmp_path):
    tables = {MARKUP: (1500, 1000, 1100), "healthy": (1500, 0, 0), "short": (20, 0, 0)}
    rows = pl.concat(create_table(*arguments, stream=pl.lit(name)) for name, arguments in tables.items())
    rows.write_parquet(tmp_path / "plant.parquet")
    options = "--ignore", "label", "--report", tmp_path / "r.html"
    assert run_command("replay", tmp_path / "plant.parquet", *options).exit_code == 0
    page = open_page((tmp_path / "r.html").as_uri())
    expect(page.locator("tbody a").first).to_have_text(MARKUP)
    expect(page.locator(".incident-card h2")).to_contain_text(f"({page.locator('.incident').count()})")
    page.locator(".incident").first.click()
    expect(page.locator(".headline h2")).to_contain_text("Incident at row 1,000")
    assert get_plot_range(page, "field-0")[0] == 1000 - 128
    page.get_by_role("link", name="Summary").click()
    page.get_by_role("searchbox").fill("sho ")
    expect(page.locator("tbody a")).to_have_text(["short"])
    page.locator("tbody a").click()
    expect(page.get_by_text(re.compile(r"Warming up: 20 of \d+ rows"))).to_be_visible()


@pytest.mark.parametrize("rows_between_faults", [200, 1000])
def test_report_marks_250_faults_and_zooms_to_single_rows(
    run_command, open_page, tmp_path, rows_between_faults
):
    row_count = 1000 + 250 * rows_between_faults
    row_numbers = np.arange(row_count)
    is_faulty = (row_numbers >= 1000) & (row_numbers % rows_between_faults < 3)
    pl.DataFrame(generate_normal_rows(row_count)).with_columns(label=is_faulty.astype(int)).write_parquet(
        tmp_path / "a.parquet"
    )
    run_command("replay", tmp_path / "a.parquet", "--label", "label", "--report", tmp_path / "r.html")
    page = open_page((tmp_path / "r.html").as_uri())
    get_marks = "plot.layout.shapes.filter(shape => shape.y1 < 1).map(shape => [shape.x0, shape.x1])"
    marks = evaluate_plot(page, "score", get_marks)
    assert [start for start, _ in marks] == list(range(1000, row_count, rows_between_faults))
    expect(page.get_by_role("heading", name="Labelled faults (250)")).to_be_visible()

    fault_row = marks[240][0]
    while (width := np.diff(plot_range := get_plot_range(page))[0]) > 100:
        center = (fault_row - plot_range[0]) / width
        drag_zoom(page, center - 0.03, center + 0.03)
    assert set(np.diff(evaluate_plot(page, "score", "plot.data[0].x"))) == {1}
    assert evaluate_plot(page, "score", get_marks) == [[fault_row, fault_row + 2]]


def test_report_size_is_bounded_for_many_rows_incidents_and_labels(run_command, tmp_path):
    generator = np.random.default_rng(0)
    rows = generator.normal(size=(400_000, 3))
    rows[np.arange(len(rows)) % 2000 > 1950, 0] += 1e3 * np.arange(49 * 200)
    labels = generator.integers(0, 2, len(rows))
    pl.DataFrame(rows).with_columns(label=labels).write_parquet(tmp_path / "long.parquet")
    options = "--label", "label", "--set", "detector.accept_after=never", "--report", tmp_path / "r.html"
    assert "INCIDENT" in run_command("replay", tmp_path / "long.parquet", *options).stdout
    assert (tmp_path / "r.html").stat().st_size < 5_000_000


@pytest.mark.parametrize(
    ("name", "expected_message"), [("r.pdf", "must end in .html"), ("none/r.html", "no directory")]
)
def test_unwritable_report_is_refused_before_scoring(run_command, tmp_path, name, expected_message):
    create_table(10, 0, 0).write_csv(tmp_path / "a.csv")
    result = run_command("replay", tmp_path / "a.csv", "--report", tmp_path / name)
    assert (result.exit_code, result.stdout) == (2, "")
    assert expected_message in result.stderr
