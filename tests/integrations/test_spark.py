from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from streamdet import Detector
from streamdet.storage.snapshot import decode_snapshot

detect = pytest.importorskip("streamdet.integrations.spark", exc_type=ImportError).detect
pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support pandas")
START = datetime(2026, 1, 1, tzinfo=UTC)
SETTINGS = {"window": 512, "min_incident": "20s"}


def generate_plant_rows(**lengths):
    """In time order. Each stream has a fault and some gaps, and only the pumps have `motor.amps`."""
    frames = []
    for seed, (name, count) in enumerate(lengths.items()):
        random = np.random.default_rng(seed)
        rows = random.normal(size=(count, 3))
        rows[count * 3 // 5 : count * 2 // 3, 0] += 12
        rows[random.random(count) < 0.02, 1] = np.nan
        rows[:, 2] += 0 if name.startswith("pump") else np.nan
        frame = pl.DataFrame(rows, schema=["flow", "heat", "motor.amps"]).fill_nan(None)
        times = [START + timedelta(seconds=second, milliseconds=seed) for second in range(count)]
        frames.append(
            frame.with_columns(
                stream=pl.lit(name),
                time=pl.Series(times),
                valve=random.random(count) < 0.3,
                site=pl.lit("north"),
            )
        )
    return pl.concat(frames).sort("time")


def shuffle_rows(frame):
    return frame.sample(fraction=1, shuffle=True, seed=0)


def sort_verdicts(verdicts):
    return verdicts.cast({"flag": bool, "incident": bool, "time": pl.Datetime("us")}).sort("stream", "row")


@pytest.fixture
def replay_rows(run_command, tmp_path):
    def run(rows):
        rows.write_parquet(tmp_path / "rows.parquet")
        overrides = [f"--set=detector.{key}={value}" for key, value in SETTINGS.items()]
        outcome = run_command(
            "replay", tmp_path / "rows.parquet", "--output", tmp_path / "out.parquet", *overrides
        )
        verdicts = sort_verdicts(pl.read_parquet(tmp_path / "out.parquet"))
        assert outcome.exit_code == 0 and verdicts["incident"].any()
        return verdicts

    return run


def collect_verdicts(frame):
    return sort_verdicts(pl.DataFrame(frame.toArrow()))


def run_streaming_queries(spark, directory, parts, prepare=lambda frame: frame):
    """A query of its own for each part, so that each but the first starts from the checkpoint."""
    (directory / "in").mkdir()
    for number, part in enumerate(parts):
        part.write_parquet(directory / "in" / f"{number}.parquet")
        schema = spark.read.parquet(str(directory / "in")).schema
        verdicts = detect(prepare(spark.readStream.schema(schema).parquet(str(directory / "in"))), **SETTINGS)
        writer = verdicts.writeStream.option("checkpointLocation", str(directory / "checkpoint"))
        writer.trigger(availableNow=True).start(str(directory / "out"), "parquet").awaitTermination()
    return collect_verdicts(spark.read.parquet(str(directory / "out")))


def test_a_shuffled_batch_gives_the_verdicts_of_replay(spark, replay_rows):
    rows = generate_plant_rows(pump1=12_000, pump2=1500, fan=2000, new=30)
    verdicts = detect(spark.createDataFrame(shuffle_rows(rows).to_arrow()).repartition(3), **SETTINGS)
    assert_frame_equal(collect_verdicts(verdicts), replay_rows(rows), check_exact=True)


def test_streaming_resumes_from_a_checkpoint_of_daemon_snapshots(spark, replay_rows, tmp_path):
    rows = generate_plant_rows(pump1=2000, pump2=1500, fan=2000)
    parts = rows[:1150], rows[1150:3800], rows[3800:]  # cut while a fit is pending, and within an incident
    assert_frame_equal(
        run_streaming_queries(spark, tmp_path, map(shuffle_rows, parts)), replay_rows(rows), check_exact=True
    )
    state = spark.read.format("statestore").load(str(tmp_path / "checkpoint"))
    saved = [decode_snapshot(bytes(row.value.groupState.snapshot)) for row in state.collect()]
    assert {stream.name: stream.scorer.row_count for stream in saved} == {
        "pump1": 2000,
        "pump2": 1500,
        "fan": 2000,
    }


def test_a_watermark_orders_rows_across_micro_batches_and_restarts(spark, replay_rows, tmp_path):
    rows = generate_plant_rows(pump1=2000, fan=1000)
    delays = np.random.default_rng(0).uniform(0, 50e6, len(rows))
    arriving = rows.sort(pl.col("time").dt.epoch() + delays)
    parts = arriving[:1980], arriving[1980:]
    verdicts = run_streaming_queries(
        spark, tmp_path, parts, lambda frame: frame.withWatermark("time", "1 minute")
    )
    passed = pl.col("time") <= rows["time"].max().replace(tzinfo=None) - timedelta(minutes=1)
    assert_frame_equal(verdicts, replay_rows(rows).filter(passed), check_exact=True)


def test_custom_columns_nested_fields_and_equal_epoch_times_match_detector(spark):
    rows = np.random.default_rng(0).normal(size=(600, 2))
    rows[550, 1] = 20
    records = [
        (None, 1_767_225_600_000 + seq // 10 * 1000, seq, (flow, (amps,)))
        for seq, (flow, amps) in enumerate(rows.tolist())
    ]
    schema = "Unit string, ts long, seq int, values struct<flow: double, motor: struct<amps: double>>"
    verdicts = collect_verdicts(
        detect(spark.createDataFrame(records[::-1], schema), stream="unit", time="ts")
    )
    np.testing.assert_array_equal(verdicts["score"], Detector().process(rows).score)
    assert verdicts.select("stream", "time", "cause").row(550) == (
        "default",
        datetime(2026, 1, 1, 0, 0, 55),
        "motor.amps",
    )


def test_a_row_with_no_readable_time_is_scored_last(spark):
    records = [("soon", 1.0), ("2026-01-01T01:00:00+01:00", 2.0)]
    verdicts = collect_verdicts(
        detect(spark.createDataFrame(records, "time string, flow double"), stream=None)
    )
    assert verdicts["time"].to_list() == [datetime(2026, 1, 1), None]


@pytest.mark.parametrize(
    ("schema", "options", "expected_message"),
    [
        ("unit string, time long, flow double", {}, "no column 'stream'; give stream= one of"),
        ("stream string, time long, flow string", {}, "no column holds numbers"),
        ("stream string, time long, flow double", {"windw": 5}, "did you mean 'window'"),
    ],
)
def test_invalid_argument_raises_before_any_job_runs(spark, schema, options, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        detect(spark.createDataFrame([], schema), **options)


def test_a_restart_may_change_the_fields_while_rows_wait(spark, tmp_path):
    rows, fields = generate_plant_rows(pump1=1000), iter([["flow", "heat"], ["motor.amps", "flow"]])

    def prepare(frame):
        return frame.select("stream", "time", *(f"`{name}`" for name in next(fields))).withWatermark(
            "time", "1 minute"
        )

    verdicts = run_streaming_queries(spark, tmp_path, [rows[:620], rows[620:]], prepare)
    assert verdicts["row"].to_list() == list(range(940))
    assert verdicts["cause"][600:620].to_list() == ["flow"] * 20
