"""The cost of the live page, a scrape, the incident history and the report. Chromium shares the cores."""

import contextlib
import itertools
import shutil
import tempfile
import time
from pathlib import Path

import msgspec
import numpy as np
import polars as pl
import zmq
lazy from playwright.sync_api import sync_playwright

from benchmarks.speed.harness import Daemon, generate_rows, measure_time, run_command, scale_count
from benchmarks.speed.throughput import generate_records
from streamdet import Sender
from streamdet.storage.incident_store import IncidentStore
from tests.incident_records import create_record
lazy from tests.browsers import CHROMIUM_ARGUMENTS

ROUND_COUNT = 3
ROUND_SECONDS = 2
MESSAGES_PER_BURST = 1000


@contextlib.contextmanager
def open_browser_page():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_ARGUMENTS
        ).new_page()


def load_url(page, url, selector):
    """Return the seconds from a blank page until `selector` exists."""
    page.goto("about:blank")
    start_time = time.perf_counter()
    page.goto(url)
    page.wait_for_selector(selector, state="attached")
    return time.perf_counter() - start_time


def measure_throughput(daemon, producer, messages):
    """Return rows per second, and rows per second of the daemon's CPU time."""
    start_row_count = daemon.get_row_count()
    start_cpu_seconds = daemon.get_cpu_seconds()
    start_time = time.perf_counter()
    sent_count = 0
    while time.perf_counter() - start_time < ROUND_SECONDS:
        for message in itertools.islice(messages, MESSAGES_PER_BURST):
            producer.send(message)
        sent_count += MESSAGES_PER_BURST
    daemon.wait_for_verdicts(start_row_count + sent_count)
    elapsed_seconds = time.perf_counter() - start_time
    return sent_count / elapsed_seconds, sent_count / (daemon.get_cpu_seconds() - start_cpu_seconds)


def measure_open_page(warmup_row_count=800_000):
    warmup_row_count = scale_count(warmup_row_count)
    rows = generate_records(warmup_row_count // 2, 16, 100)
    messages = itertools.cycle([msgspec.json.encode({"stream": name, "values": row}) for name, row in rows])
    views = {"the overview": ("", "tbody tr"), "a stream": ("#stream=s0&incident=none", ".js-line")}
    ratios = {view: [] for view in views}
    with Daemon() as daemon, open_browser_page() as page:
        producer = daemon.connect(zmq.PUSH)
        for message in itertools.islice(messages, warmup_row_count):  # new streams refit more often
            producer.send(message)
        daemon.wait_for_verdicts(warmup_row_count)
        for _ in range(ROUND_COUNT):
            page.goto("about:blank")
            baseline = measure_throughput(daemon, producer, messages)
            for view, (fragment, selector) in views.items():
                load_url(page, f"http://{daemon.http}/{fragment}", selector)
                ratios[view].append(np.divide(measure_throughput(daemon, producer, messages), baseline))
    for view, view_ratios in ratios.items():
        speed_ratio, efficiency_ratio = np.median(view_ratios, axis=0)
        yield (
            f"JSON over 100 streams, with {view} open",
            f"{speed_ratio:.0%} of the speed without; {efficiency_ratio:.0%} of the rows for each CPU second",
        )


def measure_ten_thousand_streams(stream_count=10_000, row_count=420, request_count=5):
    stream_count = scale_count(stream_count)
    with Daemon() as daemon, open_browser_page() as page:
        rows = generate_rows(row_count + stream_count, 4)
        with Sender(daemon.input, timeout=None) as sender:
            for index in range(stream_count):
                sender.send(f"pump-{index}", rows[index : index + row_count])
        daemon.wait_for_verdicts(stream_count * row_count, poll_seconds=1)
        load_seconds = [load_url(page, f"http://{daemon.http}/", "tbody tr") for _ in range(request_count)]
        yield f"the overview of {stream_count:,} streams loads", f"{np.median(load_seconds):.2f} s"
        page.goto("about:blank")
        for name, path in (("a refresh of it", "/api/overview"), ("a scrape", "/metrics")):
            start_cpu_seconds = daemon.get_cpu_seconds()
            seconds = np.median([measure_time(daemon.fetch_path, path)[0] for _ in range(request_count)])
            cpu_seconds = (daemon.get_cpu_seconds() - start_cpu_seconds) / request_count
            yield f"… {name}", f"{seconds:.2f} s; {cpu_seconds:.2f} s of CPU"


def measure_million_incidents(incident_count=1_000_000, stream_count=1000):
    incident_count = scale_count(incident_count)
    with tempfile.TemporaryDirectory() as directory:
        with IncidentStore(Path(directory)) as store:
            for numbers in itertools.batched(range(incident_count), 50_000, strict=False):
                now = time.time()
                store.save(
                    [
                        create_record(number, f"pump-{number % stream_count}", updated_at=now)
                        for number in numbers
                    ]
                )
            yield (
                f"a store of {incident_count:,} incidents, without plots",
                f"{store.get_used_bytes() / 1e6:.0f} MB",
            )
        state_setting = f"state.dir={directory}"
        for arguments in ((), ("--json",), ("pump-7",), ("pump-7*", "--json")):
            seconds = np.median(
                [run_command("incidents", *arguments, "--set", state_setting) for _ in range(ROUND_COUNT)]
            )
            yield f"… `{' '.join(['streamdet incidents', *arguments])}`", f"{seconds:.2f} s"
        with Daemon(state_setting) as daemon, open_browser_page() as page:
            for path in (
                "/api/overview",
                "/api/overview?search=pump",
                "/api/stream?stream=pump-7",
                f"/api/incidents?offset={incident_count - 100}",
            ):
                durations = [measure_time(daemon.fetch_path, path)[0] for _ in range(ROUND_COUNT)]
                yield f"… `{path}`", f"{np.median(durations):.2f} s"
            load_seconds = [load_url(page, f"http://{daemon.http}/", ".incident") for _ in range(ROUND_COUNT)]
            yield "… the overview loads", f"{np.median(load_seconds):.2f} s"


def measure_report(row_count=10_000_000, rows_between_faults=20_000):
    row_count = scale_count(row_count)
    with tempfile.TemporaryDirectory() as directory, open_browser_page() as page:
        input_path = Path(directory, "rows.parquet")
        report_path = Path(directory, "report.html")
        rows = generate_rows(row_count, 8)
        for number, start in enumerate(range(rows_between_faults, row_count, rows_between_faults)):
            rows[start : start + 200, number % 8] += 20 * (-1) ** (number // 8)
        pl.DataFrame(rows).write_parquet(input_path, compression="uncompressed")
        baseline_seconds = run_command("replay", input_path)
        report_seconds = run_command("replay", input_path, "--report", report_path)
        load_seconds = load_url(page, report_path.as_uri(), ".js-line")
        yield (
            f"`replay --report`, {row_count:,} rows",
            f"{report_seconds:.1f} s, against {baseline_seconds:.1f} s without; "
            f"{report_path.stat().st_size / 1e6:.1f} MB, drawn in {load_seconds:.1f} s",
        )


def run(only=""):
    for measure in (
        measure_open_page,
        measure_ten_thousand_streams,
        measure_million_incidents,
        measure_report,
    ):
        if only in measure.__name__:
            yield from ({"case": name, "result": figure} for name, figure in measure())
