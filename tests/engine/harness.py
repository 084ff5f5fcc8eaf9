"""Generated rows, and an engine whose fits can be run on demand."""

from collections import defaultdict
from concurrent.futures import Executor

import numpy as np

from streamdet.config.schema import Settings
from streamdet.config.validation import parse_section
from streamdet.engine.engine import Engine
from streamdet.records import Block
from streamdet.storage.snapshot import capture_snapshot, decode_snapshot, encode_snapshot


def generate_normal_rows(row_count, field_count=3, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, field_count))


def generate_faulty_rows(row_count, fault_start, fault_end, seed=0):
    rows = generate_normal_rows(row_count, seed=seed)
    rows[fault_start:fault_end, 1] += 9
    return rows


def encode_stream(stream):
    return encode_snapshot(capture_snapshot(stream))


class ManualExecutor(Executor):
    def __init__(self):
        self.tasks = []

    def submit(self, task):
        self.tasks.append(task)


class EngineHarness:
    """With `defers_fits`, a fit runs only in `finish_fit`. Reading any result flushes the engine."""

    context_rows = 0
    isolate_failures = False

    def __init__(self, defers_fits=False, clock=None, **sections):
        self.clock = clock
        self.defers_fits = defers_fits
        self._verdicts = defaultdict(list)
        self._incidents = defaultdict(list)
        self._rejections = []
        self._create_engine(parse_section(sections, Settings))

    @property
    def verdicts(self):
        """By stream: each row's number, score, distance, flag, incident and channel, comparable with ==."""
        self.flush()
        return self._verdicts

    @property
    def incidents(self):
        self.flush()
        return self._incidents

    @property
    def rejections(self):
        self.flush()
        return self._rejections

    def flush(self):
        output = self.engine.flush()
        for batch in output.verdicts:
            columns = [batch.row, batch.score, batch.distance, batch.flag, batch.incident, batch.channel]
            for run_index, verdict in zip(batch.get_run_indices(), np.column_stack(columns), strict=True):
                self._verdicts[batch.streams[run_index]].append(verdict.tobytes())
        for event in output.incident_events:
            self._incidents[event.stream].append(event.incident)
        self._rejections += output.rejections
        return output

    def finish_fit(self):
        self.executor.tasks.pop(0)()
        self.flush()

    def drain_backlog(self):
        """Run fits until no row waits. Other fits may stay pending."""
        self.flush()
        while self.engine.backlog_rows:
            self.finish_fit() if self.executor.tasks else self.flush()

    def feed_rows(self, name, rows, fields=None, times=None, seq=None):
        self.engine.add_block(Block(name, fields, rows, times, seq))
        self.drain_backlog()
        return self.engine.streams.get(name)

    def restart(self, **sections):
        """Continue from snapshots, which include pending fits and the rows that wait for them."""
        self.flush()
        snapshots = [encode_stream(stream) for stream in self.engine.streams.values()]
        self._create_engine(parse_section(sections, Settings) if sections else self.engine.registry.settings)
        for data in snapshots:
            self.engine.add_stream(decode_snapshot(data))

    def get_scores(self, name):
        return np.array([np.frombuffer(verdict)[1] for verdict in self.verdicts[name]])

    def get_rejection_counts(self):
        return +self.engine.rejected

    def _create_engine(self, settings):
        self.executor = ManualExecutor()
        self.engine = Engine(
            settings,
            self.executor if self.defers_fits else None,
            clock=self.clock,
            context_rows=self.context_rows,
            isolate_failures=self.isolate_failures,
        )
