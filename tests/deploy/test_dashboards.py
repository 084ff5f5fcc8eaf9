import json
import re
import runpy
import subprocess
import time

import pytest

from tests.daemons import COMMAND, create_environment, wait_until
from tests.monitoring import DEPLOY, require_programs, run_prometheus

DASHBOARD_FILES = {path.name: path.read_text() for path in (DEPLOY / "grafana/dashboards").iterdir()}
VARIABLES = {"$instance": ".*", "$stream": "pump-1", "$__rate_interval": "5s", "$__range": "1h"}


@pytest.mark.filterwarnings("ignore:Prefer using dashboardv2")  # Older Grafana versions cannot load v2.
def test_dashboard_files_equal_the_build_output():
    """If this fails, run deploy/grafana/build.py."""
    assert runpy.run_path(DEPLOY / "grafana/build.py")["render_dashboards"]() == DASHBOARD_FILES


def run_target_query(server, target):
    query = re.sub(r"\$\w+", lambda match: VARIABLES[match[0]], target["expr"])
    # The demo has no rejections, and its first incident may end before the first scrape.
    query = query.replace(" > 0", " >= 0")
    if target.get("instant"):
        return server.call_api("query", query=query)["result"]
    now = time.time()
    return server.call_api("query_range", query=query, start=now - 30, end=now, step=0.5)["result"]


@require_programs("prometheus")
def test_every_query_returns_data_for_the_demo(tmp_path):
    dashboards = list(map(json.loads, DASHBOARD_FILES.values()))
    targets = []
    variables = []
    for dashboard in dashboards:
        targets += [target for panel in dashboard["panels"] for target in panel["targets"]]
        targets += dashboard["annotations"].get("list", [])
        variables += [variable for variable in dashboard["templating"]["list"] if variable["type"] == "query"]

    with subprocess.Popen(
        [*COMMAND, "demo"], stdout=subprocess.PIPE, env=create_environment(), text=True
    ) as demo:
        try:
            page_url = next(line.split()[1] for line in demo.stdout if line.startswith("page:"))
            with run_prometheus(page_url.rstrip("/"), tmp_path) as server:
                incident_query = "count_over_time(streamdet_cause_share[5s]) > 5"
                wait_until(lambda: "pump-1" in server.query_by_stream(incident_query), timeout_seconds=60)
                assert [target["expr"] for target in targets if not run_target_query(server, target)] == []
                assert len(variables) == len(dashboards)
                for variable in variables:
                    metric, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", variable["query"]).groups()
                    assert server.call_api(f"label/{label}/values", **{"match[]": metric})
        finally:
            demo.terminate()
