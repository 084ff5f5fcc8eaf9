"""`replay --sweep`: the same input, scored at several values of `false_alarm_rate`."""

from collections.abc import Sequence

from msgspec.structs import replace

from streamdet.cli.replay.exclusion import Period
from streamdet.cli.replay.runner import ReplayRunner
from streamdet.config.schema import Settings
from streamdet.ingest.files import Chunk, ChunkReader
from streamdet.timestamps.durations import SECONDS_PER_DAY

RATES = (0.00001, 0.0001, 0.0003, 0.001, 0.003, 0.01)
SECONDS_PER_MONTH = 30 * SECONDS_PER_DAY


class Sweep:
    """Each rate has its own engine, since a threshold also changes what is learnt. The input is read once."""

    def __init__(self, settings: Settings, excluded_periods: Sequence[Period], *, has_labels: bool) -> None:
        self._has_labels = has_labels
        self._configured_rate = settings.resolve_detector_settings("").false_alarm_rate
        self._runners = {
            rate: ReplayRunner(_override_rate(settings, rate), excluded_periods)
            for rate in sorted({*RATES, self._configured_rate})
        }

    def process_chunk(self, chunk: Chunk, reader: ChunkReader) -> None:
        for runner in self._runners.values():
            runner.process_chunk(chunk, reader)

    def build_table(self, time_range: tuple[float, float] | None, row_count: int) -> list[list[str]]:
        """Finish the input, and return a header and a row for each rate."""
        month_count = (time_range[1] - time_range[0]) / SECONDS_PER_MONTH if time_range else 0.0
        unit = "per month" if month_count else "per 10,000 rows"
        unit_count = month_count or row_count / 10_000
        header = ["false_alarm_rate", "incidents", unit]
        table = [header + ["faults caught", "median delay", "false incidents"] * self._has_labels]
        for rate, runner in self._runners.items():
            runner.finish_input()
            backtest = runner.backtest
            incident_count = len(runner.records)
            rate_text = f"{rate:.12f}".rstrip("0") + " (current)" * (rate == self._configured_rate)
            cells = [rate_text, f"{incident_count:,}", f"{incident_count / unit_count:,.1f}"]
            if self._has_labels:
                cells.append(f"{len(backtest.caught_faults):,} of {len(backtest.faults):,}")
                cells.append(backtest.format_median_delay())
                cells.append(f"{incident_count - len(backtest.true_incident_ids):,}")
            table.append(cells)
        return table


def _override_rate(settings: Settings, rate: float) -> Settings:
    """A last `[[stream]]` table that matches every stream takes precedence over all other settings."""
    return replace(settings, stream=(*settings.stream, {"match": "*", "false_alarm_rate": rate}))
