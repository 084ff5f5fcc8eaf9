"""Real Prometheus and Alertmanager processes on deploy/'s settings, with other addresses and intervals."""

import json
import re
import shutil
import socket
import subprocess
from contextlib import contextmanager
from urllib.parse import urlencode

import pytest
import yaml

from tests.daemons import ROOT, fetch_text, wait_until

DEPLOY = ROOT / "deploy"
ALERTMANAGER = shutil.which("alertmanager") or "prometheus-alertmanager"  # the latter is Debian's name


def require_programs(*programs):
    """Return a mark that skips a test unless all programs are installed."""
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"not installed: {', '.join(missing)}")


def load_deploy_yaml(path):
    return yaml.safe_load((DEPLOY / path).read_text())


@contextmanager
def run_process(arguments, log_path, ready_message):
    """Run a server in log_path's directory until the block ends. Yield it once it logs ready_message."""
    with log_path.open("w") as log_file:
        process = subprocess.Popen(arguments, cwd=log_path.parent, stderr=log_file)
    try:
        wait_until(lambda: ready_message in log_path.read_text())
        yield process
    finally:
        process.kill()
        process.wait()


@contextmanager
def _run_server(program, settings, directory, *options, port=0, ready_message=""):
    """Run program until the block ends. Yield its HOST:PORT once its log contains ready_message."""
    name = program.rpartition("/")[2]
    config_path = directory / f"{name}.yml"
    log_path = directory / f"{name}.log"
    config_path.write_text(json.dumps(settings))
    arguments = [program, f"--config.file={config_path}", f"--web.listen-address=127.0.0.1:{port}", *options]
    with run_process(arguments, log_path, ready_message):
        yield wait_until(lambda: re.search(r'"Listening on".* address=(\S+)', log_path.read_text()))[1]


def _run_prometheus_server(settings, directory, *options, port=0):
    options = ("--storage.tsdb.path=series", *options)
    return _run_server(
        "prometheus", settings, directory, *options, port=port, ready_message="Server is ready"
    )


class Prometheus:
    """A client of the HTTP API."""

    def __init__(self, address):
        self._address = address

    def call_api(self, path, **parameters):
        return json.loads(fetch_text(f"http://{self._address}/api/v1/{path}?{urlencode(parameters)}"))["data"]

    def query_by_stream(self, query):
        """Return an instant query's values by their `stream` label."""
        result = self.call_api("query", query=query)["result"]
        return {series["metric"]["stream"]: float(series["value"][1]) for series in result}


@contextmanager
def run_prometheus(daemon_url, directory, alertmanagers=()):
    """Scrape daemon_url and evaluate deploy/'s rules. Yield a Prometheus client."""
    settings = load_deploy_yaml("prometheus/prometheus.yml")
    settings["global"] = {"scrape_interval": "200ms", "evaluation_interval": "200ms"}
    settings["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in settings["rule_files"]]
    settings["scrape_configs"][0]["static_configs"][0]["targets"] = [daemon_url.removeprefix("http://")]
    settings["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"] = list(alertmanagers)
    with _run_prometheus_server(settings, directory) as address:
        yield Prometheus(address)


@contextmanager
def run_bare_prometheus(directory, port=0, *options, settings=None):
    """Serve the series stored in directory, with no scrape targets. Yield the URL."""
    with _run_prometheus_server(settings or {}, directory, *options, port=port) as address:
        yield f"http://{address}"


def find_unused_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def _is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def run_victoria_metrics(directory, *options):
    """Run an empty single-node server. Yield the URL."""
    port = find_unused_port()
    address = f"127.0.0.1:{port}"
    arguments = ["victoria-metrics", f"-httpListenAddr={address}", "-storageDataPath=victoria", *options]
    with run_process(arguments, directory / "victoria.log", ready_message="pprof handlers are exposed"):
        wait_until(lambda: _is_listening(port))  # It logs that message before it listens.
        yield f"http://{address}"


@contextmanager
def run_alertmanager(webhook_url, directory, group_wait="100ms"):
    """Route alerts to webhook_url. Yield the HOST:PORT."""
    settings = load_deploy_yaml("alertmanager/alertmanager.yml")
    settings["route"] |= {"group_wait": group_wait, "group_interval": "500ms"}
    settings["receivers"][0]["webhook_configs"] = [{"url": webhook_url}]
    options = ("--storage.path=alerts", "--cluster.listen-address=")
    with _run_server(ALERTMANAGER, settings, directory, *options) as address:
        yield address
