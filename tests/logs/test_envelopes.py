"""Lines inside the records of container runtimes, log shippers and syslog."""

import json

import pytest

from streamdet.ingest.formats.log import split_log_lines
from streamdet.logs.envelopes import DOCKER_CHUNK_BYTES, is_log_record
from streamdet.logs.levels import ERROR, INFO, WARNING
from tests.ingest.recording_sink import read_case
from tests.logs.log_harness import EVENT_TIME, parse_log

NEW_YEAR = 1798761600
TIMESTAMP = "2026-03-14T15:09:26.123456789Z"
LOGIN = INFO, "user <*> logged in"
DECLINED = ERROR, "card declined"
DECLINED_BY_BANK = ERROR, "card declined by bank"


def wrap_in_cri(line):
    return f"{TIMESTAMP} stderr F {line}"


def wrap_in_docker(line):
    return json.dumps({"log": line + "\n", "stream": "stderr", "time": TIMESTAMP})


def wrap_in_line_protocol(line):
    escaped = line.replace("\\", "\\\\").replace('"', '\\"')
    return f'tail,path=/a\\ b.log value="{escaped}" {EVENT_TIME:.0f}000000000'


WRAPPERS = [
    wrap_in_cri,
    wrap_in_docker,
    wrap_in_line_protocol,
    lambda line: json.dumps({"date": EVENT_TIME + 0.25, "log": wrap_in_cri(line)}),
    lambda line: json.dumps({"fields": {"value": line}, "name": "tail", "tags": {}, "timestamp": EVENT_TIME}),
    lambda line: json.dumps(
        {"__REALTIME_TIMESTAMP": f"{EVENT_TIME:.0f}000000", "PRIORITY": "6", "MESSAGE": line}
    ),
    lambda line: json.dumps({"message": wrap_in_docker(line), "source_type": "file", "timestamp": TIMESTAMP}),
]
BARE_LINES = [
    '{"level":"info","msg":"request served","errors":0}',
    '{"level":50,"time":1773500966000,"msg":"\\u001b[31mdatabase\\u001b[0m is gone"}',
    "2026-03-14 15:09:26,120 INFO  [main] c.e.App - started worker",
    "Traceback (most recent call last):",
    '  File "/app/main.py", line 9, in handle',
    "    charge(card)",
    "ValueError: bad card",
    "\x1b[1;33mWARN\x1b[0m\x1b[K disk 3 is slow",
    "E0314 15:09:26.120000       1 sync.go:12] lease lost",
]


@pytest.mark.parametrize("wrap", [str, *WRAPPERS])
def test_wrapped_lines_give_the_events_of_bare_lines(wrap):
    times, events = parse_log(map(wrap, BARE_LINES))
    assert times == [EVENT_TIME]
    assert events == [
        (INFO, "request served"),
        (ERROR, "database is gone"),
        (INFO, "started worker"),
        (ERROR, "Traceback (most recent call last):"),
        (WARNING, "disk <*> is slow"),
        (ERROR, "lease lost"),
    ]


@pytest.mark.parametrize(
    ("case", "duration", "expected"),
    [
        (
            "cri.log",
            5,
            [
                (INFO, "request served"),
                DECLINED_BY_BANK,
                (INFO, "started worker"),
                (ERROR, "lease lost"),
                (INFO, "a long line that was cut in two"),
            ],
        ),
        (
            "docker.log",
            3,
            [
                (INFO, "request served"),
                (WARNING, "card declined by bank"),
                DECLINED,
                (ERROR, "database is gone"),
            ],
        ),
        ("telegraf_log.jsonl", 1, [LOGIN, (ERROR, "disk write failed: <*> error")]),
        ("telegraf_log.influx", 2, [LOGIN, DECLINED_BY_BANK, DECLINED_BY_BANK]),
        ("fluentbit_log.jsonl", 190, [LOGIN, LOGIN, DECLINED_BY_BANK]),
        ("journal.jsonl", 2, [DECLINED, (ERROR, "(no text)"), (ERROR, "(no text)")]),
        (
            "syslog.log",
            3,
            [DECLINED, DECLINED, (INFO, "user logged in"), DECLINED, DECLINED_BY_BANK, DECLINED],
        ),
    ],
)
def test_producer_output_gives_times_levels_and_templates(case, duration, expected):
    lines = split_log_lines(read_case(case))
    times, events = parse_log(lines, reference_time=NEW_YEAR + 3600)
    assert (times[0], times[-1]) == (NEW_YEAR, NEW_YEAR + duration)
    assert events == expected
    assert all(is_log_record(line) for line in lines if line.startswith("{"))


def test_partial_lines_are_joined_by_channel_and_flushed_at_the_end():
    parts = ['stdout P {"level":"error",', "stderr F other", 'stdout F "msg":"lost"}', "stdout P unfinished"]
    _, events = parse_log(f"{TIMESTAMP} {part}" for part in parts)
    assert events == [(INFO, "other"), (ERROR, "lost"), (INFO, "unfinished")]


def test_long_line_of_repeated_text_fields_is_one_bare_event():
    _, events = parse_log(["m " + 'value="a",' * 100_000])
    assert len(events) == 1


def test_line_that_docker_split_is_joined():
    line = json.dumps({"payload": "x" * DOCKER_CHUNK_BYTES, "level": "error", "msg": "lost"}) + "\n"
    chunks = line[:DOCKER_CHUNK_BYTES], line[DOCKER_CHUNK_BYTES:]
    _, events = parse_log(
        json.dumps({"log": chunk, "stream": "stdout", "time": TIMESTAMP}) for chunk in chunks
    )
    assert events == [(ERROR, "lost")]
