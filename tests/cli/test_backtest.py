import re

import numpy as np
import polars as pl
import pytest

from streamdet.cli.demo.simulation import Gateway
from streamdet.cli.replay.backtest import Backtest
from streamdet.cli.replay.exclusion import parse_period
from streamdet.timestamps.epoch import format_rfc3339
from tests.engine.harness import generate_normal_rows
from tests.incident_records import create_incident, create_record

START_TIME = 1767225600  # 2026-01-01T00:00:00Z


def write_table(path, rows, labels=None, interval_seconds=1):
    table = pl.DataFrame(rows).with_columns(time=START_TIME + interval_seconds * pl.int_range(len(rows)))
    (table if labels is None else table.with_columns(label=labels)).write_csv(path)
    return path


def format_period(start_second, end_second):
    return "/".join(format_rfc3339(START_TIME + second) for second in (start_second, end_second))


def test_summary_lists_each_fault_and_each_incident_with_its_outcome(run_command, tmp_path):
    rows = generate_normal_rows(4000)
    labels = np.zeros(4000, int)
    for start in (50, 1000, 2000):
        labels[start : start + 60] = 1
    rows[1020:1060, 1] += 20
    rows[3000:3060, 0] -= 20
    stdout = run_command("replay", write_table(tmp_path / "a.csv", rows, labels), "--label", "label").stdout
    assert re.search(r"faults caught: +1 of 3\n", stdout)
    assert re.search(r"false incidents: +1 of 2\n", stdout)
    unscored, caught, missed = re.findall(r"FAULT (.*)", stdout)
    assert unscored == "missed, rows 50-109, not scored"
    assert 20 <= int(re.fullmatch(r"caught, rows 1000-1059, delay (\d+) rows \(\1s\)", caught)[1]) <= 40
    assert missed.startswith("missed, rows 2000-2059, peak ")
    assert re.findall(r"INCIDENT closed, rows (\d+)-.*\[(\w+)\]", stdout) == [
        ("1020", "true"),
        ("3000", "false"),
    ]


@pytest.mark.parametrize(
    ("first_row", "opened_row", "last_row", "expected_delay", "is_true"),
    [
        (105, 115, 130, 15, True),
        (20, 30, 150, 0, True),  # already open
        (115, 129, 140, 29, True),  # within the tolerance after the fault
        (115, 160, 170, None, True),  # too late, but it began during the fault
        (20, 30, 99, None, False),
        (125, 135, 140, None, False),
    ],
)
def test_fault_split_across_chunks_is_matched_to_an_incident(
    first_row, opened_row, last_row, expected_delay, is_true
):
    verdicts = pl.DataFrame({"row": range(200), "time": None, "stream": "pump", "score": 0.5})
    verdicts = verdicts.with_columns(label=pl.col("row").is_between(100, 119).cast(float))
    backtest = Backtest()
    backtest.add_verdicts(verdicts[:110])
    backtest.add_verdicts(verdicts[110:])
    incident = create_incident("closed", first_row=first_row, last_row=last_row)
    backtest.match_incidents([create_record(1, incident=incident, opened_row=opened_row)])
    (fault,) = backtest.faults
    assert (fault.first_row, fault.last_row, fault.delay_rows) == (100, 119, expected_delay)
    assert bool(backtest.true_incident_ids) == is_true


@pytest.mark.parametrize("seed", range(3))
def test_sweep_catches_no_fewer_faults_at_a_higher_rate(run_command, tmp_path, seed):
    rows = generate_normal_rows(14_400, seed=seed)
    labels = np.zeros(len(rows), int)
    for number, start in enumerate(range(2000, 14_000, 1000)):
        rows[start : start + 40, number % 3] += (-1) ** number * (1 + 0.4 * number)
        labels[start : start + 40] = 1
    path = write_table(tmp_path / "a.csv", rows, labels, interval_seconds=60)
    stdout = run_command("replay", path, "--label", "label", "--sweep").stdout
    table = re.findall(r"(?m)^(0\.\d+)( \(current\))? +(\d+) +([\d.]+) +(\d+) of 12 ", stdout)
    caught_counts = np.array([int(cells[4]) for cells in table])
    assert len(table) == 6
    assert (caught_counts >= np.maximum.accumulate(caught_counts) - 1).all()
    assert caught_counts[-1] > caught_counts[0]
    ((_, _, incident_count, monthly_count, caught_count),) = [cells for cells in table if cells[1]]
    assert float(monthly_count) == pytest.approx(3 * int(incident_count), abs=0.1)  # the file has 10 days
    assert re.search(rf"faults caught: +{caught_count} of 12", stdout)


@pytest.mark.parametrize("settings", [(), ("--set", "detector.interval=2s")])
def test_excluded_fault_is_scored_but_not_learnt(run_command, tmp_path, settings):
    rows = generate_normal_rows(12_000)
    rows[2000:9000, 1] += 20
    rows[11_800:, 1] += 20
    path = write_table(tmp_path / "a.csv", rows)
    flagged_fractions = []
    for options in ((), ("--exclude", format_period(2000, 5000), "--exclude", format_period(5001, 8999))):
        assert (
            run_command("replay", path, *options, *settings, "--output", tmp_path / "out.parquet").exit_code
            == 0
        )
        flags = pl.read_parquet(tmp_path / "out.parquet")["flag"].to_numpy().reshape(60, -1).mean(axis=1)
        flagged_fractions.append((flags[44], flags[59]))  # the end of each fault
    assert flagged_fractions[0][0] < 0.1
    assert min(flagged_fractions[1]) > 0.9


def test_excluded_burst_in_a_log_is_not_learnt(run_command, tmp_path):
    gateway = Gateway()
    burst = ["WARN retrying the upload"] * 5
    lines = [
        line
        for second in range(24_000)
        for line in gateway.generate_lines(START_TIME + second, *burst * (second >= 6000))
    ]
    (tmp_path / "a.log").write_text("\n".join(lines))
    last_flags = []
    for options in ((), ("--exclude", format_period(6000, 24_000))):
        run_command("replay", tmp_path / "a.log", *options, "--output", tmp_path / "out.parquet")
        last_flags.append(pl.read_parquet(tmp_path / "out.parquet")["flag"][-50:].mean())
    assert last_flags[0] < 0.1 < 0.9 < last_flags[1]


def test_state_saved_during_an_excluded_period_is_not_frozen(run_command, daemon, tmp_path):
    path = write_table(tmp_path / "a.csv", generate_normal_rows(2000))
    run_command("replay", path, "--exclude", format_period(1500, 9000), "--save-state", daemon.state)
    assert daemon.start().get_status("default")["state"] == "scoring"


@pytest.mark.parametrize(
    ("text", "timezone", "expected_hours"),
    [
        ("2026-01-01T01:00:00Z/2026-01-01t02:00z", "Asia/Tokyo", (1, 2)),
        ("2026-01-01 09:00 / 2026-01-01 12:00", "Asia/Tokyo", (0, 3)),
        ("2026-01-01T06:30/2026-01-01T07:30", "+05:30", (1, 2)),
        ("2026-01-01/2026-01-02", None, (0, 48)),
        ("2026-01-01T02:00+01:00/2026-01-01", None, (1, 24)),
    ],
)
def test_period_is_parsed_in_its_zone(text, timezone, expected_hours):
    assert (np.array(parse_period(text, timezone)) - START_TIME) / 3600 == pytest.approx(expected_hours)


@pytest.mark.parametrize(
    ("period", "has_times", "exit_code", "expected_message"),
    [
        ("yesterday", True, 2, "expected FROM/TO"),
        ("2026-01-03/2026-01-01", True, 2, "FROM must not be after TO"),
        ("2026-01-01/2026-01-02", False, 2, "requires rows with times"),
        ("2020-01-01/2020-01-02", True, 0, "matched no row"),
    ],
)
def test_unusable_exclusion_is_reported(
    run_command, tmp_path, period, has_times, exit_code, expected_message
):
    path = write_table(tmp_path / "a.csv", generate_normal_rows(10))
    if not has_times:
        pl.read_csv(path).drop("time").write_csv(path)
    result = run_command("replay", path, "--exclude", period)
    assert result.exit_code == exit_code
    assert expected_message in result.stderr
