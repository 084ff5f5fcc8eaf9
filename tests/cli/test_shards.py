import json
from collections import Counter
from contextlib import ExitStack

import numpy as np
import polars as pl
import pytest

from streamdet import Detector, Sender
from streamdet.sharding import get_shard_index
from tests.daemons import ANY_PORT, Daemon, receive_verdicts, wait_until
from tests.engine.harness import generate_faulty_rows

STREAMS = [f"pump-{index}" for index in range(9)]


@pytest.fixture
def start_shards(tmp_path):
    """A function that starts count shards, on the same directories at every call."""

    def start(count, **sections):
        daemons = [
            Daemon(tmp_path / str(index), output={"publish": "all"}, **sections) for index in range(count)
        ]
        for index, daemon in enumerate(daemons):
            stack.enter_context(daemon).arguments = ["--shard", f"{index}/{count}"]
            daemon.start()
        return daemons

    with ExitStack() as stack:
        yield start


def format_to_options(daemons):
    return [f"--to={daemon.inputs[0]}" for daemon in daemons]


def test_shards_are_balanced_and_growth_moves_streams_only_to_the_new_shard():
    names = [f"plant/{index}" for index in range(10_000)]
    for count in (1, 2, 7):
        moved = [name for name in names if get_shard_index(name, count) != get_shard_index(name, count + 1)]
        assert {get_shard_index(name, count + 1) for name in moved} == {count}
        for shard_size in Counter(get_shard_index(name, count + 1) for name in names).values():
            assert shard_size == pytest.approx(len(names) / (count + 1), rel=0.1)


def test_resharding_from_two_to_three_does_not_change_verdicts(start_shards, run_command, tmp_path):
    rows = {name: generate_faulty_rows(1500, 980, 1100) * (1 + index) for index, name in enumerate(STREAMS)}
    scores = {name: [] for name in STREAMS}

    def collect_scores(readers, rows_per_stream):
        for index, reader in enumerate(readers):
            stream_count = sum(get_shard_index(name, len(readers)) == index for name in STREAMS)
            assert stream_count
            for message in receive_verdicts(reader, rows_per_stream * stream_count):
                scores[message["stream"]].append(message["score"])

    two_shards = start_shards(2)
    readers = [daemon.subscribe() for daemon in two_shards]
    with Sender([daemon.inputs[0] for daemon in two_shards]) as sender:
        for name in STREAMS:
            sender.send(name, rows[name][:999])
            sender.send(name, rows[name][999])
    collect_scores(readers, 1000)
    assert [daemon.stop() for daemon in two_shards] == [0, 0]

    directories = [tmp_path / str(index) / "state" for index in range(3)]
    moved_count = sum(get_shard_index(name, 3) == 2 for name in STREAMS)
    assert f"moved {moved_count} " in run_command("reshard", *directories).stdout
    three_shards = start_shards(3)
    readers = [daemon.subscribe() for daemon in three_shards]
    remainder = [
        pl.DataFrame(rows[name][1000:], ["f1", "f2", "f3"]).with_columns(stream=pl.lit(name))
        for name in STREAMS
    ]
    pl.concat(remainder).write_parquet(tmp_path / "remainder.parquet")
    assert (
        run_command("send", tmp_path / "remainder.parquet", *format_to_options(three_shards)).exit_code == 0
    )
    collect_scores(readers, 500)
    for name in STREAMS:
        np.testing.assert_array_equal(np.array(scores[name], float), Detector().process(rows[name]).score)


def test_send_routes_by_the_mapped_stream_and_misrouted_rows_are_counted(start_shards, run_command, tmp_path):
    two_shards = start_shards(
        2, mapping={"pattern": "plant/{stream}/{field}"}, input=[{"endpoint": ANY_PORT, "format": "influx"}]
    )
    files = {
        "topics.txt": "".join(f"plant/{name}/flow 31.9\n" for name in STREAMS) + "plant/x/flow {broken\n",
        "wide.csv": ",".join(f"plant/{name}/flow" for name in STREAMS) + "\n" + ",".join("1" * 9) + "\n",
        "list.txt": "topic " + json.dumps([{"stream": name, "flow": 2} for name in STREAMS]) + "\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        options = ["--format", "mqtt" if name.endswith("txt") else "csv", "--config", two_shards[0].config]
        result = run_command("send", tmp_path / name, *options, *format_to_options(two_shards))
        has_broken_message = name == "topics.txt"
        assert result.exit_code == (1 if has_broken_message else 0), result.stderr
        assert ("1 refused" in result.stderr) == has_broken_message
    wait_until(lambda: all(two_shards[get_shard_index(name, 2)].get_row_count(name) == 3 for name in STREAMS))
    assert [daemon.get_metric("rejected_total", "wrong_shard") for daemon in two_shards] == [0, 0]

    two_shards[1 - get_shard_index("pump-1", 2)].send_block("pump-1", np.ones((5, 1)))
    wait_until(lambda: sum(daemon.get_metric("rejected_total", "wrong_shard") for daemon in two_shards) == 5)


def test_reshard_preserves_snapshots_and_is_idempotent(run_command, tmp_path):
    def save_trained_state(directory, count):
        frames = [pl.DataFrame({"stream": name, "a": np.arange(count) % 7}) for name in STREAMS]
        pl.concat(frames).write_csv(tmp_path / "rows.csv")
        assert run_command("replay", tmp_path / "rows.csv", "--save-state", directory).exit_code == 0

    def read_snapshots(*directories):
        return sorted(path.read_bytes() for directory in directories for path in directory.glob("streams/*"))

    a, b, c = (tmp_path / name for name in "abc")
    assert run_command("reshard", a, b).exit_code == 2 and not a.exists()
    save_trained_state(a, 20)
    before = read_snapshots(a)
    assert run_command("reshard", a, b).exit_code == 0
    assert read_snapshots(b) and read_snapshots(a, b) == before
    assert "expected 2" in run_command("reshard", a, c).stderr and not c.exists()
    assert "moved 0 " in run_command("reshard", a, b).stdout
    assert run_command("reshard", a, "--retire", b).exit_code == 0 and read_snapshots(a) == before

    save_trained_state(c, 30)
    both = read_snapshots(a, c)
    assert "keeps its own" in run_command("reshard", a, "--retire", c).stderr
    assert read_snapshots(a) == before and read_snapshots(a, c) == both


@pytest.mark.parametrize("shard", ["2/2", "1", "0/0", "-1/2"])
def test_invalid_shard_option_is_a_usage_error(shard, run_command):
    result = run_command("run", f"--shard={shard}")
    assert result.exit_code == 2 and "0/2 and 1/2" in result.stderr
