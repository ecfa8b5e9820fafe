"""The files in infra/, each before a validator of its format. Run by `make check-infra`."""

import json
import shutil
import subprocess

import kubernetes_validate
import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard

from tests.infra.test_manifests import DASHBOARD, INFRA, ROOT, TARGETS, new_secrets

SOURCES = {
    "promtool": "Debian's prometheus",
    "docker-compose": "conda-forge's docker-compose",
    "kubectl": "conda-forge's kubernetes-client",
    "npx": "npm",
}


def run(program, *arguments):
    assert shutil.which(program), f"{program} is not on the PATH. Install {SOURCES[program]}."
    done = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_dockerfile_is_well_formed():
    assert not run("npx", "--yes", "dockerfile-utils@0.16.3", "lint", INFRA / "Dockerfile").strip()


def test_compose_refuses_to_start_without_secrets_and_publishes_on_loopback(tmp_path):
    file = shutil.copy(INFRA / "compose.yaml", tmp_path)
    config = "docker-compose", "--file", file, "config", "--format", "json"
    with pytest.raises(AssertionError, match="Run infra/new-secrets"):
        run(*config)
    new_secrets(tmp_path)
    services = json.loads(run(*config))["services"].values()
    assert {port["host_ip"] for s in services for port in s.get("ports", [])} == {"127.0.0.1"}


def test_kubernetes_objects_and_rays_pods_fit_their_schemas():
    objects = list(yaml.safe_load_all(run("kubectl", "kustomize", INFRA / "kubernetes")))
    (ray,) = (each for each in objects if each["kind"] == "RayCluster")
    objects.remove(ray)
    for group in (ray["spec"]["headGroupSpec"], *ray["spec"]["workerGroupSpecs"]):
        objects.append({"apiVersion": "v1", "kind": "Pod", **group["template"]})
    for each in objects:
        kubernetes_validate.validate(each, "1.34", strict=True)


def test_prometheus_reads_its_configuration():
    run("promtool", "check", "config", "--syntax-only", INFRA / "prometheus" / "prometheus.yml")
    run("promtool", "check", "rules", "--lint-fatal", INFRA / "prometheus" / "alerts.yml")


def test_the_alerts_fire_when_they_should():
    run("promtool", "test", "rules", ROOT / "tests" / "infra" / "alert_cases.yml")


def test_prometheus_parses_each_panels_query(tmp_path):
    queries = (target["expr"].replace("$__rate_interval", "1m") for target in TARGETS)
    rules = [{"record": f"panel_{n}", "expr": query} for n, query in enumerate(queries)]
    (tmp_path / "rules").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    run("promtool", "check", "rules", tmp_path / "rules")


def leaves(value, path=()):
    if isinstance(value, dict | list):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(each, (*path, key))
    else:
        yield path, value


def test_grafanas_own_model_keeps_every_field_of_the_dashboard():
    register_default_plugins()
    kept = json.loads(JSONEncoder().encode(Dashboard.from_json(DASHBOARD)))
    assert not set(leaves(DASHBOARD)) - set(leaves(kept))
