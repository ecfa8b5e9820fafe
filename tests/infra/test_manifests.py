"""The files in infra/ name only what the product has. validators.py checks their formats."""

import json
import re
import subprocess
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import pytest
import typer
import yaml

from luminal import cli
from luminal_gateway.app import create_app
from luminal_infra import metrics
from luminal_infra.local_ray import ACCELERATOR_LABEL, accelerator_resource
from luminal_infra.settings import Settings
from luminal_scheduler.devices import DEVICES

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"
MANUAL = (ROOT / "docs" / "operations.md").read_text()
DOCKERFILE = (INFRA / "Dockerfile").read_text()
FILES = "\n".join(
    path.read_text()
    for pattern in ("Dockerfile", "*.sh", "*.yaml", "kubernetes/*", "prometheus/*")
    for path in INFRA.glob(pattern)
)


def load(name):
    return yaml.safe_load((INFRA / name).read_text())


RULES = load("prometheus/alerts.yml")["groups"][0]["rules"]
DASHBOARD = json.loads((INFRA / "grafana" / "dashboards" / "luminal.json").read_text())
TARGETS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
RAY = load("kubernetes/ray.yaml")


def exported_labels():
    """The labels of each series that a scrape, or a recording rule, gives Prometheus."""
    series = {"up": set(), "process_cpu_seconds_total": set()}
    series["process_resident_memory_bytes"] = set()
    for metric in vars(metrics).values():
        if hasattr(metric, "_labelnames") and not isinstance(metric, type):
            (family,), labels = metric.describe(), set(metric._labelnames)
            endings = {"counter": ["_total"], "histogram": ["_sum", "_count", "_bucket"]}
            for ending in endings.get(family.type, [""]):
                series[family.name + ending] = labels | ({"le"} if ending == "_bucket" else set())
    series = {name: labels | {"job", "instance"} for name, labels in series.items()}
    return series | {rule["record"]: grouped(rule["expr"]) for rule in RULES if "record" in rule}


def grouped(query):
    return set(re.findall(r"\w+", " ".join(re.findall(r"by \(([^)]*)\)", query))))


def test_alerts_and_panels_ask_for_metrics_and_labels_that_exist():
    known = exported_labels()
    queries = [(rule["expr"], str(rule.get("annotations"))) for rule in RULES]
    for query, caption in queries + [(t["expr"], t["legendFormat"]) for t in TARGETS]:
        shown = set(re.findall(r"(?:{{|\$labels\.)(\w+)", caption))
        selectors = re.findall(r"\b(up\b|(?:luminal|process)[\w:]+)(?:{([^}]*)})?", query)
        assert selectors, query
        for name, matchers in selectors:
            assert name in known, query
            matched = set(re.findall(r'(\w+)[=!~]+"', matchers))
            assert matched | grouped(query) | shown <= known[name], query
        assert shown <= (grouped(query) or shown), f"{query} sums away a label that it shows"


def test_each_alert_has_advice_and_a_case_in_which_it_fires():
    alerts = {rule["alert"] for rule in RULES if "alert" in rule}
    cases = yaml.safe_load(Path(__file__).with_name("alert_cases.yml").read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == alerts
    assert set(re.findall(r"^\| `(Luminal\w+)`", MANUAL, re.MULTILINE)) == alerts


def test_each_variable_is_a_setting():
    named = set(re.findall(r"LUMINAL_([A-Z_]+)", FILES + MANUAL))
    assert named - {"API_KEY"} <= {name.upper() for name in Settings.model_fields}


@pytest.mark.parametrize("text", [FILES, MANUAL], ids=["files", "manual"])
def test_each_command_and_flag_exists(text):
    lines = re.findall(r"(?:^ *|`)luminal ([a-z][^`#\n\]]*)", text, re.MULTILINE)
    assert lines
    for line in lines:
        command, words = typer.main.get_command(cli.app), line.split()
        while hasattr(command, "commands") and words:
            command = command.commands[words.pop(0)]
        flags = {flag for parameter in command.params for flag in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= flags, line


def test_each_probed_or_filtered_route_exists():
    routes = create_app(SimpleNamespace(settings=Settings())).openapi()["paths"]
    probed = re.findall(r"(?:{path: |metrics_path: |:8443)(/\w+)", FILES)
    filters = re.findall(r'route!~"([^"]*)"', FILES + "".join(t["expr"] for t in TARGETS))
    assert {"/health", "/ready", "/metrics"} == set(probed)
    assert {*probed, *"|".join(filters).split("|")} <= set(routes)


def test_the_versions_are_the_products():
    assert set(re.findall(r"luminal-cloud:([\d.]+)", FILES + MANUAL)) == {version("luminal-cloud")}
    assert f"\nray=={RAY['spec']['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()


def test_the_image_keeps_ray_quiet_and_authenticated():
    variables = dict(re.findall(r"(\w+)=(\S+)", DOCKERFILE))
    assert f"echo '{{}}' > {variables['HOME']}/ray_bootstrap_config.yaml" in DOCKERFILE
    assert variables["RAY_USAGE_STATS_ENABLED"] == "0"
    assert variables["RAY_USAGE_STATS_REPORT_URL"].startswith("http://127.0.0.1:")
    assert variables["RAY_AUTH_MODE"] == "token"


def test_rays_autoscaler_can_start_every_executor_that_the_gateways_may_ask_for(monkeypatch):
    from ray.autoscaler._private.kuberay import autoscaling_config

    kustomization = load("kubernetes/kustomization.yaml")
    for literal in kustomization["configMapGenerator"][0]["literals"]:
        monkeypatch.setenv(*literal.split("=", 1))
    cluster = RAY | {"metadata": RAY["metadata"] | {"namespace": kustomization["namespace"]}}
    config = autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster)
    groups = config["available_node_types"]
    limits = Settings.load().max_executors
    assert set(limits) == set(groups) - {config["head_node_type"]}
    assert [name for name, group in groups.items() if group["resources"]["CPU"]] == ["cpu"]
    together = DEVICES["cpu"].executor_options, DEVICES["cpu"].compile_options
    assert sum(options["num_cpus"] for options in together) <= groups["cpu"]["resources"]["CPU"]
    for name, most in limits.items():
        group = groups[name]
        assert group["max_workers"] >= most
        if accelerator := DEVICES[name].accelerator:
            assert group["resources"]["GPU"] == group["resources"][accelerator_resource(name)] == 1
            assert group["labels"] == {ACCELERATOR_LABEL: accelerator}


def new_secrets(folder):
    script = folder / "new-secrets.sh"
    script.write_text((INFRA / script.name).read_text())
    return subprocess.run(["bash", script], capture_output=True, text=True)


def test_the_secrets_that_compose_needs_are_made_once_and_in_private(tmp_path):
    assert new_secrets(tmp_path).returncode == 0
    written = (tmp_path / ".env").read_text()
    secrets = dict(line.split("=") for line in written.splitlines())
    assert set(secrets) == set(re.findall(r"\${(\w+):\?", (INFRA / "compose.yaml").read_text()))
    assert len(set(secrets.values())) == len(secrets)
    assert not any((tmp_path / name).stat().st_mode & 0o077 for name in (".env", "tls"))
    assert "has secrets already" in new_secrets(tmp_path).stderr
    assert (tmp_path / ".env").read_text() == written
