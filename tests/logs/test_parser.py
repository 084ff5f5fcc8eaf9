"""Timestamps, levels, messages and stack traces."""

import json

import numpy as np
import pytest

from streamdet.ingest.formats.log import split_log_lines
from streamdet.logs import LogAggregator
from streamdet.logs.levels import ERROR, INFO, WARNING
from tests.ingest.file_reading import parse_utc
from tests.logs.log_harness import EVENT_TIME, parse_log


@pytest.mark.parametrize(
    ("line", "level"),
    [
        ("2026-03-14T15:09:26.535Z WARN disk 3 is slow", WARNING),
        ("2026-03-14T16:09:26+01:00 web1 app[12]: disk 3 is slow", INFO),
        ("2026-03-14T10:09:26-0500 [error] disk 3 is slow", ERROR),
        ("2026-03-14 15:09:26,535 [pool-1-thread-2] ERROR com.shop.Disk - disk 3 is slow", ERROR),
        ("2026-03-14 15:09:26,535 - shop.disk - WARNING - disk 3 is slow", WARNING),
        ("2026-03-14 15:09:26.535  WARN 77 --- [main] c.s.Disk   : disk 3 is slow", WARNING),
        ("2026-03-14 15:09:26.535 UTC [77] LOG:  disk 3 is slow", INFO),
        ("2026/03/14 15:09:26 [crit] 7#7: *99 disk 3 is slow", ERROR),
        ("[Sat Mar 14 15:09:26.535 2026] [core:warn] [pid 7:tid 9] disk 3 is slow", WARNING),
        ("Mar 14 15:09:26 web1 kernel: disk 3 is slow", INFO),
        ("Mar 14 15:09:26 web1 app[7]: error: disk 3 is slow", ERROR),
        ("<11>Mar 14 15:09:26 web1 app[7]: disk 3 is slow", ERROR),
        ("<12>1 2026-03-14T15:09:26Z web1 app 7 - - disk 3 is slow", WARNING),
        ("14-Mar-2026 15:09:26.535 SEVERE [main] disk 3 is slow", ERROR),
        ("03/14/2026 03:09:26 PM INFO disk 3 is slow", INFO),
        ("14.03.2026 15:09:26 INFO disk 3 is slow", INFO),
        ("26/03/14 15:09:26 INFO storage.Disk: disk 3 is slow", INFO),
        ("260314 150926 35 WARN dfs.Disk$Probe: disk 3 is slow", WARNING),
        ("E0314 15:09:26.535897    77 disk.go:12] disk 3 is slow", ERROR),
        ("03-14 15:09:26.535  17  23 W disk 3 is slow", WARNING),
        ("15:09:26.535 [main] DEBUG com.shop.Disk - disk 3 is slow", INFO),
        ("WARN  [2026-03-14 15:09:26,535] com.shop.Disk: disk 3 is slow", WARNING),
        ("\x1b[32m2026-03-14T15:09:26Z\x1b[0m \x1b[31mERROR\x1b[0m disk 3 is slow\r", ERROR),
        (f"[{EVENT_TIME:.0f}] disk 3 is slow", INFO),
        (json.dumps({"time": EVENT_TIME * 1000, "level": 40, "msg": "disk 3 is slow"}), WARNING),
        (
            '{"@timestamp":"2026-03-14T15:09:26Z","log.level":"error","message":"disk 3 is slow\\n\\tat a"}',
            ERROR,
        ),
        (
            '{"log":"ERROR disk 3 is slow\\n","stream":"stderr","time":"2026-03-14T15:09:26.123456789Z"}',
            ERROR,
        ),
        (
            json.dumps(
                {
                    "__REALTIME_TIMESTAMP": f"{EVENT_TIME:.0f}000123",
                    "PRIORITY": "4",
                    "MESSAGE": list(b"disk 3 is slow"),
                }
            ),
            WARNING,
        ),
    ],
)
def test_common_line_formats_give_the_same_time_and_template(line, level):
    assert parse_log([line]) == ([EVENT_TIME], [(level, "disk <*> is slow")])


def test_access_log_is_grouped_by_method_and_status():
    line = '10.0.0.1 - ann [14/Mar/2026:08:09:26 -0700] "GET /{} HTTP/1.1" {} 512 "-" "curl/8"'
    times, events = parse_log([line.format("a", 200), line.format("b?c", 200), line.format("a", 502)])
    assert times == [EVENT_TIME]
    assert events == [
        (INFO, "GET request: OK"),
        (INFO, "GET request: OK"),
        (ERROR, "GET request: BAD_GATEWAY"),
    ]


def test_logfmt_level_is_parsed():
    times, events = parse_log(['time="2026-03-14T15:09:26Z" level=error msg="disk is slow" took=3ms'])
    assert (times, events) == ([EVENT_TIME], [(ERROR, 'msg="disk is slow" took=<*>')])


@pytest.mark.parametrize("code", ["\x1b[1;31m", "\x1b[38:5:196m", "\x1b[2K", "\x1b(B\x1b[m", "#033[0m"])
def test_terminal_codes_are_not_part_of_a_template(code):
    line = f"{code}2026-03-14T15:09:26Z {code}WARN{code} disk {code}is{code} slow{code}"
    assert parse_log([line, code]) == ([EVENT_TIME], [(WARNING, "disk is slow")])


def test_missing_year_rolls_over():
    times, _ = parse_log(["Dec 31 23:59:59 a b: c", "Jan  1 00:00:00 a b: c"])
    assert times == [parse_utc("2025-12-31T23:59:59"), parse_utc("2026-01-01T00:00:00")]


def test_local_time_is_monotonic_when_daylight_saving_ends():
    lines = [f"2026-10-25 {clock}:00 INFO tick" for clock in ("02:20", "02:50", "02:10", "02:40", "03:00")]
    times, _ = parse_log(lines, timezone="Europe/Berlin", bucket_seconds=600)
    assert times == list(np.arange(parse_utc("2026-10-25T00:20"), parse_utc("2026-10-25T02:01"), 600))


def test_ambiguous_date_warns_and_date_order_resolves_it():
    log = LogAggregator("log")
    log.reference_time = EVENT_TIME
    list(log.add_lines(["01/02/2020 10:00:00 INFO tick"]))
    assert "--date-order" in log.ambiguity_warning
    assert parse_log(["01/02/2020 10:00:00 INFO tick"], date_order="dmy")[0] == [
        parse_utc("2020-02-01T10:00")
    ]


JAVA_TRACE = "java.lang.IllegalStateException: no\n\tat a.B.c(B.java:1)\nCaused by: a.Oops: x\n\t... 3 more"
PYTHON_TRACE = 'Traceback (most recent call last):\n  File "a.py", line 1, in b\n    c()\nKeyError: 3'
GO_TRACE = "\ngoroutine 1 [running]:\nmain.(*Shop).pay(0x1)\n\t/src/shop.go:9 +0x1d"


@pytest.mark.parametrize("trace", [JAVA_TRACE, PYTHON_TRACE, GO_TRACE])
@pytest.mark.parametrize("timestamp", ["2026-03-14 15:09:26 ", ""])
def test_stack_trace_is_one_event(trace, timestamp):
    _, events = parse_log(f"{timestamp}ERROR it broke\n{trace}\n{timestamp}INFO next".split("\n"))
    assert events == [(ERROR, "it broke"), (INFO, "next")]


def test_stack_trace_with_a_syslog_header_on_each_line_is_one_event():
    _, events = parse_log(
        [f"Mar 14 15:09:26 web1 app[7]: {line}" for line in f"ready\n{JAVA_TRACE}\nready".split("\n")]
    )
    assert [level for level, _ in events] == [INFO, ERROR, INFO]


def test_stack_trace_after_an_info_line_is_an_error_event():
    _, events = parse_log(f"2026-03-14 15:09:26 INFO ready\n{PYTHON_TRACE}".split("\n"))
    assert events == [(INFO, "ready"), (ERROR, "Traceback (most recent call last):")]


def test_invalid_bytes_are_replaced_and_long_lines_truncated():
    payload = b"2026-03-14 15:09:26 INFO caf\xe9 open\n2026-03-14 15:09:27 INFO " + b"long " * 10**6
    times, events = parse_log(split_log_lines(payload))
    assert times == [EVENT_TIME, EVENT_TIME + 1]
    assert events[0] == (INFO, "caf\ufffd open")
    assert len(events[1][1]) < 1000


@pytest.mark.parametrize(
    ("system", "first_time", "last_time"),
    [
        ("Apache", "2005-12-04T04:47:44", "2005-12-05T19:15:57"),
        ("HDFS", "2008-11-09T20:36:15", "2008-11-11T10:20:17"),
        ("Linux", "2025-06-14T15:16:01", "2025-07-27T14:42:00"),
        ("OpenSSH", "2025-12-10T06:55:46", "2025-12-10T11:04:45"),
        ("Spark", "2017-06-09T20:10:40", "2017-06-09T20:11:11"),
        ("Zookeeper", "2015-07-29T17:41:44", "2015-08-25T11:26:28"),
    ],
)
def test_public_logs_have_the_expected_time_range(public_data, system, first_time, last_time):
    times, events = parse_log(
        split_log_lines((public_data / "logs" / f"{system}.log").read_bytes()), bucket_seconds=10
    )
    assert (min(times), max(times), len(events)) == (
        parse_utc(first_time) // 10 * 10,
        parse_utc(last_time) // 10 * 10,
        2000,
    )
