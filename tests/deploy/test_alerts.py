import json
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from playwright.sync_api import expect

from tests.browsers import get_plot_range, launch_browser
from tests.daemons import ROOT, wait_until
from tests.engine.harness import generate_faulty_rows
from tests.monitoring import (
    ALERTMANAGER,
    DEPLOY,
    load_deploy_yaml,
    require_programs,
    run_alertmanager,
    run_prometheus,
)

ALERTS = [
    rule["alert"] for group in load_deploy_yaml("prometheus/rules.yml")["groups"] for rule in group["rules"]
]


@pytest.fixture
def webhook():
    """Yield a URL, and the list of the notifications that it has received."""
    notifications = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            notifications.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", notifications
        server.shutdown()


@require_programs("promtool")
@pytest.mark.parametrize("check", ["check config prometheus.yml", "test rules rules_test.yml"])
def test_promtool_passes(check):
    run = subprocess.run(
        ["promtool", *check.split()], cwd=DEPLOY / "prometheus", capture_output=True, text=True
    )
    assert run.returncode == 0, run.stdout + run.stderr


def test_each_alert_has_a_firing_test_case_and_a_runbook_section():
    cases = [
        case
        for test in load_deploy_yaml("prometheus/rules_test.yml")["tests"]
        for case in test["alert_rule_test"]
    ]
    assert {case["alertname"] for case in cases if case.get("exp_alerts")} == set(ALERTS)
    assert re.findall(r"(?m)^### (Streamdet\w+)", (ROOT / "docs/dashboards.md").read_text()) == ALERTS


def get_alerts_by_key(notifications):
    alerts = [alert for notification in notifications for alert in notification["alerts"]]
    return {(alert["labels"]["alertname"], alert["labels"].get("stream")): alert for alert in alerts}


@require_programs("prometheus", ALERTMANAGER)
def test_faults_reach_a_webhook_with_their_stream_and_field(shared_daemon, webhook, tmp_path):
    url, notifications = webhook
    unusual_name = 'pump "7" \\ {{ . }} & co'
    fields = ["amps", 'flow "in"', "heat"]
    expected_keys = [
        ("StreamdetIncident", unusual_name),
        ("StreamdetIncident", "brief"),
        ("StreamdetChangeAccepted", "shifted"),
    ]
    shared_daemon.feed_rows(
        "brief", generate_faulty_rows(1300, 1000, 1030), fields=fields
    )  # ends before the first scrape
    with run_alertmanager(url, tmp_path) as address, run_prometheus(shared_daemon.http, tmp_path, [address]):
        shared_daemon.feed_rows(unusual_name, generate_faulty_rows(1100, 1000, 1100), fields=fields)
        shared_daemon.feed_rows("shifted", generate_faulty_rows(2500, 1000, 2500), fields=fields)
        wait_until(lambda: get_alerts_by_key(notifications).keys() >= set(expected_keys), timeout_seconds=60)
    alerts = [get_alerts_by_key(notifications)[key] for key in expected_keys]
    assert {(alert["status"], alert["labels"]["field"]) for alert in alerts} == {("firing", 'flow "in"')}
    labels = alerts[0]["labels"]
    annotations = alerts[0]["annotations"]
    assert labels["severity"] in ("warning", "critical")
    assert annotations["summary"] == f'{unusual_name}: an incident in flow "in"'
    value, expected = map(
        float, re.search(r"It read (.+), and (.+) was expected", annotations["description"]).groups()
    )
    assert value > 7
    assert abs(expected) < 1
    encoded_name = "pump+%227%22+%5C+%7B%7B+.+%7D%7D+%26+co"
    assert annotations["page"] == f"http://localhost:9555/#stream={encoded_name}&incident={labels['id']}"


@require_programs("prometheus", ALERTMANAGER)
def test_outage_over_40_streams_is_one_notification_that_links_to_the_first(daemon, webhook, tmp_path):
    url, notifications = webhook
    onset_rows = {f"pump-{number}": 1000 if number == 23 else 1010 + number for number in range(40)}
    rows = {stream: generate_faulty_rows(1100, onset_row, 1100) for stream, onset_row in onset_rows.items()}
    daemon.start()
    for stream in rows:
        daemon.feed_rows(stream, rows[stream][:1000], time=1767225600, rate=1)
    with (
        run_alertmanager(url, tmp_path, group_wait="5s") as address,
        run_prometheus(daemon.http, tmp_path, [address]) as prometheus,
    ):
        wait_until(lambda: prometheus.query_by_stream("streamdet_rows_total"), timeout_seconds=60)
        for stream in rows:
            daemon.send_block(stream, rows[stream][1000:], time=1767225600 + 1000, rate=1)
        wait_until(lambda: notifications, timeout_seconds=60)
        with launch_browser() as browser:
            annotations = notifications[0]["commonAnnotations"]
            page = browser.new_page()
            page.goto(annotations["group_page"].replace("http://localhost:9555", daemon.http))
            expect(page.locator("h1")).to_have_text("pump-23")
            expect(page.locator(".headline")).to_contain_text("rows 1,000 to 1,099")
            expect(page.locator(".group-members .name").first).to_have_text("pump-23")
            assert get_plot_range(page, "field-0")
            page.get_by_role("link", name="All 40").click()
            expect(page.get_by_role("heading", name="Incidents that began together (40)")).to_be_visible()
            expect(page.locator(".incident").first).to_contain_text("pump-23")
    (notification,) = notifications
    assert {alert["labels"]["stream"] for alert in notification["alerts"]} == set(rows)
    assert annotations["group_summary"] == "It began in pump-23"
