import shutil
import subprocess

import pytest

from tests.monitoring import DEPLOY, load_deploy_yaml

SERVICES = load_deploy_yaml("compose.yaml")["services"]


def test_ports_are_published_on_loopback_only_and_mounted_files_exist():
    for service in SERVICES.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        host_paths = [volume.split(":")[0] for volume in service.get("volumes", []) if volume.startswith(".")]
        assert all((DEPLOY / path).exists() for path in host_paths)


def test_compose_file_is_valid():
    compose = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    if not shutil.which(compose[0]) or subprocess.run([*compose, "version"], capture_output=True).returncode:
        pytest.skip("Docker Compose is not installed")
    result = subprocess.run([*compose, "config", "--services"], cwd=DEPLOY, capture_output=True, text=True)
    assert (set(result.stdout.split()), result.stderr) == (set(SERVICES), "")
