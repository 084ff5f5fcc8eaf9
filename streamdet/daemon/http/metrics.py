"""The metrics of the daemon as a whole, read from plain counters at each scrape."""

from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.metadata import version

from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from streamdet.daemon.worker import Worker
from streamdet.transport.curve import CurveAuthenticator


def _create_family(name: str, help_text: str, samples: Iterable[tuple[dict[str, str], float]]) -> Metric:
    name = f"streamdet_{name}"
    family = Metric(name.removesuffix("_total"), help_text, "counter" if name.endswith("_total") else "gauge")
    for labels, value in samples:
        family.add_sample(name, labels, float(value))
    return family


def _create_labelled_family(name: str, help_text: str, label: str, values: dict[str, int]) -> Metric:
    return _create_family(name, help_text, (({label: key}, value) for key, value in values.items()))


class DaemonCollector(Collector):
    def __init__(self, worker: Worker, authenticator: CurveAuthenticator) -> None:
        self._worker = worker
        self._authenticator = authenticator
        self._version = version("streamdet")

    def collect(self) -> Iterator[Metric]:
        for name, help_text, value in self._read_unlabelled_metrics():
            yield _create_family(name, help_text, [({}, value)])
        help_text = "Rows refused; a message whose rows cannot be counted is one."
        yield _create_labelled_family("rejected_total", help_text, "reason", self._worker.engine.rejected)
        # Inputs that connect may share an endpoint, so their counts are summed.
        message_counts: Counter[str] = Counter()
        disconnect_counts: Counter[str] = Counter()
        for source in self._worker.inputs:
            message_counts[source.endpoint] += source.message_count
            disconnect_counts[source.endpoint] += source.disconnect_count
        yield _create_labelled_family("messages_total", "Messages received.", "input", message_counts)
        yield _create_labelled_family("disconnects_total", "Connections ended.", "input", disconnect_counts)
        yield _create_labelled_family("build_info", "The running release.", "version", {self._version: 1})

    def _read_unlabelled_metrics(self) -> Iterator[tuple[str, str, float]]:
        """Yield each metric's name, help text and value."""
        worker = self._worker
        engine = worker.engine
        publisher = worker.publisher
        checkpointer = worker.checkpointer
        yield "streams", "Streams in memory.", len(engine.streams)
        yield "streams_bytes", "Memory counted against limits.memory_mb.", engine.registry.bytes
        yield "refits_total", "Completed fits.", worker.fit_executor.completed_count
        yield "refit_failures_total", "Fits that raised an error.", worker.fit_executor.failure_count
        yield "backlog_rows", "Rows waiting for a fit or for their time slice.", engine.backlog_rows
        yield "backlog_streams", "Streams that have such rows.", engine.backlog_stream_count
        yield "backlog_seconds", "The longest time that one has had them.", engine.backlog_seconds
        yield "pending_fits", "Fits that are queued or running.", worker.fit_executor.pending_count
        yield "input_paused", "1 while the backlog or the output queue is full.", worker.is_overloaded()
        yield "idle_seconds_total", "Time that the main loop had nothing to do.", worker.idle_seconds
        yield "lost_rows_total", "Rows missing from producers' seq.", engine.lost_rows
        yield (
            "refused_keys_total",
            "Connections refused for an unlisted CURVE key.",
            self._authenticator.refused_count,
        )
        yield (
            "suppressed_flags_total",
            "Flags past max_flags_per_second.",
            publisher.rate_limiter.suppressed_count,
        )
        yield (
            "output_waiting_messages",
            "Messages that no PULL reader has taken.",
            len(publisher.unsent_messages),
        )
        yield "expired_streams_total", "Streams dropped after expire_after.", worker.expired_stream_count
        yield "save_failures_total", "Snapshots that could not be written.", checkpointer.failure_count
        yield (
            "last_save_timestamp_seconds",
            "End of the last saving round with no failure.",
            checkpointer.last_success_time,
        )
        yield (
            "incident_store_failures_total",
            "Failed commits to the incident store.",
            worker.incidents.writer.failure_count,
        )
        yield "journal_bytes", "Size of the acknowledged messages on disk.", worker.journal.size_bytes
        yield "journal_failures_total", "Journal writes that failed.", worker.journal.failure_count
        yield (
            "duplicate_messages_total",
            "Messages that a client resent, and that were dropped.",
            worker.durable_ingest.duplicate_count,
        )
        yield "damaged_snapshots", "Snapshots set aside at the start.", checkpointer.store.damaged_count
        yield (
            "config_last_reload_successful",
            "0 if the last SIGHUP changed nothing.",
            worker.is_last_reload_successful,
        )
