import copy
import pickle
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdet import Detector
from streamdet.storage.snapshot import decode_snapshot

ROWS = np.random.default_rng(0).normal(size=(3000, 3))
ROWS[1500:1700, 1] += 7


def through_a_file(detector, path):
    detector.save(path)
    return Detector.load(path)


@pytest.mark.parametrize(
    "again", [through_a_file, lambda it, _: pickle.loads(pickle.dumps(it)), lambda it, _: copy.deepcopy(it)]
)
@given(cut=st.integers(1, 3000) | st.integers(350, 450), method=st.sampled_from(["adaptive", "classic"]))
def test_copy_gives_the_same_verdicts_as_the_original(again, tmp_path_factory, cut, method):
    detector = Detector(method, window=512)
    detector.process(ROWS[:cut])
    second = again(detector, tmp_path_factory.getbasetemp() / "pump.snapshot")
    later, expected = second.process(ROWS[cut:]), detector.process(ROWS[cut:])
    np.testing.assert_array_equal(later.score, expected.score)
    assert (later.events, second.settings) == (expected.events, detector.settings)


def test_saved_file_is_a_daemon_snapshot(tmp_path, run_command):
    frame = pl.DataFrame(ROWS, schema=["flow", "amps", "heat"])
    frame[:1000].write_parquet(tmp_path / "rows.parquet")
    run_command("replay", tmp_path / "rows.parquet", "--stream", "pump-1", "--save-state", tmp_path / "state")
    (saved,) = (tmp_path / "state/streams").iterdir()
    detector = Detector.load(saved)
    np.testing.assert_array_equal(detector.process(frame[1000:]).score, Detector().process(ROWS).score[1000:])
    detector.save(saved)
    stream = decode_snapshot(saved.read_bytes())
    assert (stream.name, stream.scorer.row_count, list(saved.parent.iterdir())) == ("pump-1", 3000, [saved])


def test_load_error_names_an_invalid_file(tmp_path):
    (path := tmp_path / "model.pkl").write_bytes(pickle.dumps(Detector()))
    with pytest.raises(ValueError, match=r"model\.pkl: it has no snapshot header"):
        Detector.load(path)
    with pytest.raises(ValueError, match="nothing to save"):
        Detector().save(path)


def test_importing_is_lazy_and_a_missing_extra_gives_the_install_command():
    script = """
import sys, streamdet
streamdet.integrations
assert not {"numpy", "numba", "river"} & set(sys.modules)
assert streamdet.integrations.river.RiverDetector
sys.modules["pyspark"] = None
streamdet.integrations.spark
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stderr.strip().endswith('pip install "streamdet[spark]"'), run.stderr
