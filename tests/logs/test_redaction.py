"""Secrets reach no template, example, message or snapshot."""

import json
from itertools import batched
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.generated_logs import HOUR
from benchmarks.log_grouping import assign_templates
from streamdet.logs import ParsedLines
from streamdet.logs.redaction import redact
from streamdet.storage.envelope import unwrap_body, wrap_body
from tests.logs.log_harness import LogHarness, format_time

SECRET = "horse"
SECRET_MESSAGES = [
    "login failed password=correcthorse for customer 17",
    'login denied note="correct horse staple" status=failed',
    'login refused pw="k9 horse staple" for everyone',
    "login slow user=horsefred,state=locked,tenant=horse",
    'payload was {"user":"horse","attempts":3,"result":"denied"}',
    "payload is {'api_key': 'a horse', 'tags': ['horse', 'horse']}",
    'level=error msg="cannot sign in with token=horse" err="bad horse"',
    'level=error msg="sent {\\"secret\\":\\"horse\\"} upstream"',
    "cannot reach postgres://app:hor/horse@db/shop",
    "cannot dial app:horse@tcp(db)/shop",
    "cannot fetch https://shop.example/cart?session=horse&page=2",
    "request had Authorization: Bearer horsebattery",
    "request with Authorization: Basic horseQmF0dGVyeQ==",
    "request sent X-Api-Key: horse and Cookie: id=horse; theme=horse",
    "ran backup --password horse --verbose",
    "wrong DB_PASSWORD = horse in the environment",
    "leaked sk_live_horsebatterystaple somewhere",
    "saw eyJhorseOiJIUzIifQ.eyJhorse.horse here",
    "key horseQwXzRtYuPlKmNbVc was revoked",
    "key horse7f3a9c2e1b8d4f60 has expired",
    "mail to <ann.horse@example.org> bounced",
]
OTHER_SECRET_MESSAGES = [  # not in FORMAT_1_SNAPSHOT
    "bucket refused s3_secret: horse for the upload",
    "request sent X-OAuth2-Token: horse upstream",
    "ran backup --s3-access-key horse --verbose",
    "wrong K8S_PASSWORD = horse in the environment",
    "the password is horse",
    "new password for user ann is horse, as requested",
    "admin password has been reset to horse.",
    "changed the password to horse",
    "the secret token is horse",
    "login with password horse failed",
    "Your API key is: horse",
    "tried password horse!7 twice",
    "request was <login><password>horse</password></login>",
]
# Written by release 0.1.0 after `generate_lines(0, 2 * HOUR)`.
FORMAT_1_SNAPSHOT = Path(__file__).parent / "secrets_format_1.snapshot"


def generate_lines(start, end):
    return [
        f"{format_time(second)} ERROR {message}"
        for second in range(start, end, 20)
        for message in SECRET_MESSAGES
    ]


@pytest.mark.parametrize("message", SECRET_MESSAGES + OTHER_SECRET_MESSAGES)
def test_secret_is_in_neither_the_example_nor_the_template(message):
    example = redact(message)
    assert SECRET not in example
    assert example.split()[0] == message.split()[0]
    assert redact(example) == example
    for line in message, json.dumps({"level": "info", "msg": message}), json.dumps({"log": message + "\n"}):
        (template,) = assign_templates([line])
        assert SECRET not in template


@pytest.mark.parametrize(
    "message",
    [
        "Failed password for root from 10.0.0.1 port 22",
        "the token is expired, and the password was not changed",
        "login with password authentication failed",
        "password reset requested; token refresh is slow",
        "invalid password for root",
        "token expired: re-login required; secret not-found (pin unset)",
        "java.lang.IllegalStateException: BlockManagerMasterEndpoint is closed",
        "job done status=ok retry=false state=CrashLoopBackOff http.status=503",
        "checked that a == b in org.apache.hadoop.HTTPServerRPCHandler",
    ],
)
def test_ordinary_text_is_unchanged(message):
    assert redact(message) == message


@pytest.mark.parametrize(
    "form",
    ["job id=a status={}", "job user=ann,result={},n=1", 'job {{"user":"ann","outcome":"{}"}}', "job x={}"],
)
def test_outcomes_stay_apart(form):
    assert len(set(assign_templates([form.format("ok"), form.format("failed")]))) == 2


@given(st.text(st.characters(categories=["L", "N", "P", "S"], exclude_characters="\"'\\[{"), max_size=12))
def test_password_of_any_characters_is_removed(suffix):
    assert SECRET not in redact(f"login password=x{suffix}{SECRET} failed")


@given(st.lists(st.sampled_from(["password", "token", "is", "to", "with", "for", "a=b", "x7", "ann", "'"])))
def test_redacting_prose_again_changes_nothing(words):
    redacted = redact(" ".join(words))
    assert redact(redacted) == redacted


def test_level_is_inferred_before_redaction():
    log = LogHarness(f"{format_time(second)} tick" for second in range(0, 2 * HOUR, 10))
    log.add_lines(
        [f'{format_time(2 * HOUR)} sync reason="disk failure"', f"{format_time(2 * HOUR + 90)} tick"]
    )
    assert log.events[0].causes[0].kind == "new error"


def test_events_and_snapshots_hold_no_secret():
    log = LogHarness(f"{format_time(second)} INFO tick" for second in range(0, 2 * HOUR, 10))
    log.add_lines(generate_lines(2 * HOUR, 2 * HOUR + 200))
    log.add_lines([f"{format_time(5 * HOUR)} far ahead password=horse"])
    log.add_lines([f"{format_time(2 * HOUR + 200)} stdout P partial password=horse"])
    assert log.events[0].causes[0].examples
    assert SECRET not in repr((log.events, log.flags))
    assert SECRET.encode() not in log.encode_snapshot()


@pytest.mark.parametrize("batch_size", [7, 1000])
def test_parsed_lines_hold_no_secret_and_have_the_same_effect(batch_size):
    lines = [f"{format_time(second)} INFO tick {second}" for second in range(0, 2 * HOUR, 10)]
    lines += generate_lines(2 * HOUR, 2 * HOUR + 200)
    lines += [f"{format_time(5 * HOUR)} far ahead password=horse"]
    lines += [f"{format_time(2 * HOUR + 200)} stdout P partial password=horse"]
    original = LogHarness()
    encoded_batches = []
    for batch in batched(lines, batch_size, strict=False):
        original.add_lines(batch, lambda parsed: encoded_batches.append(msgspec.msgpack.encode(parsed)))
    replayed = LogHarness()
    for data in encoded_batches:
        assert SECRET.encode() not in data
        replayed.add_parsed_lines(msgspec.msgpack.decode(data, type=ParsedLines))
    assert replayed.events[0].causes[0].examples
    assert replayed.events == original.events
    assert (
        replayed.stream.log.export_state().counter.examples
        == original.stream.log.export_state().counter.examples
    )
    assert replayed.scores == original.scores


def test_format_1_templates_are_redacted_and_not_new():
    assert SECRET.encode() in FORMAT_1_SNAPSHOT.read_bytes()
    log = LogHarness()
    log.restart(FORMAT_1_SNAPSHOT.read_bytes())
    assert SECRET.encode() not in log.encode_snapshot()
    log.add_lines(generate_lines(2 * HOUR, 3 * HOUR))
    assert len(log.scores) > 300
    assert not log.flags


def test_format_1_unconfirmed_change_is_redacted():
    format_number, body = unwrap_body(FORMAT_1_SNAPSHOT.read_bytes(), max_format_number=1)
    content = msgspec.msgpack.decode(body)
    content["detector"]["record"]["unconfirmed"] = {
        **dict.fromkeys(["row", "first_row", "last_row", "flags", "peak"], 1),
        **dict.fromkeys(["time", "first_time", "last_time"]),
        "event": "accepted",
        "causes": [{"field": "login failed password=correcthorse", "share": 1, "value": 9, "expected": 0}],
    }
    log = LogHarness()
    log.restart(wrap_body(format_number, msgspec.msgpack.encode(content)))
    assert b"login failed password=<*>" in log.encode_snapshot()
    assert SECRET.encode() not in log.encode_snapshot()
