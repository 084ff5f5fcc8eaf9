import shutil
from pathlib import PurePosixPath

import kubernetes_validate
import pytest
import yaml

from streamdet.config.loader import load_settings
from streamdet.config.schema import split_host_port
from streamdet.transport.delivery import get_default_ack_endpoint
from tests.daemons import ROOT, fetch_text

OBJECTS = {
    document["kind"]: document
    for path in sorted((ROOT / "deploy/kubernetes").glob("*.yaml"))
    for document in yaml.safe_load_all(path.read_text())
}
STATEFUL_SET = OBJECTS["StatefulSet"]["spec"]
POD = STATEFUL_SET["template"]["spec"]
(CONTAINER,) = POD["containers"]
ENVIRONMENT = {variable["name"]: variable.get("value") for variable in CONTAINER["env"]}


@pytest.mark.parametrize("version", ["1.28", kubernetes_validate.latest_version()])
@pytest.mark.parametrize("kind", OBJECTS)
def test_manifest_matches_the_api_schema(kind, version):
    assert kubernetes_validate.validate(OBJECTS[kind], version, strict=True) in version


def test_schema_validation_rejects_a_misspelled_key():
    invalid_manifest = yaml.safe_load(
        yaml.dump(OBJECTS["StatefulSet"]).replace("livenessProbe", "livelinessProbe")
    )
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(invalid_manifest, "1.28", strict=True)


def test_settings_are_valid_with_the_documented_secrets(run_command, tmp_path):
    secrets = {}
    for line in (ROOT / "docs/scaling.md").read_text().splitlines():
        if line.startswith("kubectl create secret"):
            name, _, file = line.split()[-3:]
            secrets[name] = tmp_path / file
            run_command("keygen", secrets[name].with_suffix(""))
    mounts = {mount["name"]: tmp_path / mount["mountPath"][1:] for mount in CONTAINER["volumeMounts"]}
    for volume in POD["volumes"]:
        (directory := mounts[volume["name"]]).mkdir(parents=True)
        if "secret" in volume:
            shutil.copy(secrets[volume["secret"]["secretName"]], directory)
        else:
            for name, text in OBJECTS["ConfigMap"]["data"].items():
                (directory / name).write_text(text)
    config = tmp_path / ENVIRONMENT["STREAMDET_CONFIG"][1:]
    assert run_command("check", config).exit_code == 0

    settings = load_settings(str(config))
    addresses = {
        "rows": settings.input[0].endpoint,
        "flags": settings.output.endpoint,
        "http": settings.http.listen,
    }
    addresses["acks"] = get_default_ack_endpoint(addresses["rows"])
    ports = {name: split_host_port(address)[1] for name, address in addresses.items()}
    assert {port["name"]: port["containerPort"] for port in CONTAINER["ports"]} == ports
    assert {port["name"]: port["port"] for port in OBJECTS["Service"]["spec"]["ports"]} == ports


def test_daemon_serves_the_probe_and_scrape_paths(shared_daemon):
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert fetch_text(shared_daemon.http + CONTAINER[probe]["httpGet"]["path"]) == "ok\n"
    metrics_path = STATEFUL_SET["template"]["metadata"]["annotations"]["prometheus.io/path"]
    assert "streamdet_refits_total" in fetch_text(shared_daemon.http + metrics_path)


def test_reshard_job_lists_the_state_directories_in_shard_order():
    assert STATEFUL_SET["replicas"] == int(ENVIRONMENT["SHARDS"])
    job = OBJECTS["Job"]["spec"]["template"]["spec"]
    (container,) = job["containers"]
    claims = {volume["name"]: volume["persistentVolumeClaim"]["claimName"] for volume in job["volumes"]}
    mount_paths = {claims[mount["name"]]: mount["mountPath"] for mount in container["volumeMounts"]}
    state_subdirectory = PurePosixPath(ENVIRONMENT["STATE_DIRECTORY"]).relative_to(
        CONTAINER["volumeMounts"][0]["mountPath"]
    )
    expected_claims = [f"state-streamdet-{shard}" for shard in range(STATEFUL_SET["replicas"] + 1)]
    assert container["args"] == [
        "reshard",
        *(f"{mount_paths[claim]}/{state_subdirectory}" for claim in expected_claims),
    ]
    assert OBJECTS["PersistentVolumeClaim"]["metadata"]["name"] == expected_claims[-1]
    assert (job["securityContext"], container["image"]) == (POD["securityContext"], CONTAINER["image"])
