"""The deployment files, read by the tools that will read them in production."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from tests.support.tools import require

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
GPU_OVERLAYS = ["intel", "mali", "nvidia", "rusticl"]
HOST = {"RENDER_GID": "110", "MALI_GID": "44", "LIBMALI": "/usr/lib/libmali.so", "TOKEN_FILE": "/t"}


def tool(name, *arguments, env=None):
    command = [require(name), *arguments]
    env = {**os.environ, **(env or {})}
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def compose(*overlays):
    files = ["compose.yaml", *(f"compose/{name}.yaml" for name in overlays)]
    flags = [f"--file={DEPLOY / file}" for file in files]
    return json.loads(tool("docker-compose", *flags, "config", "--format=json", env=HOST).stdout)


def kustomize(name):
    return tool("kubectl", "kustomize", DEPLOY / "kubernetes" / name).stdout


def test_compose_publishes_to_loopback_and_mounts_files_that_exist():
    services = compose()["services"]
    assert set(services) == {"convserve", "prometheus", "grafana"}
    assert services["convserve"]["read_only"]
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert all(Path(it["source"]).is_dir() for it in service["volumes"] if it["type"] == "bind")


@pytest.mark.parametrize("overlay", GPU_OVERLAYS)
def test_a_gpu_overlay_passes_a_device_and_insists_on_it(overlay):
    server = compose(overlay)["services"]["convserve"]
    assert server.get("devices") or server["deploy"]["resources"]["reservations"]["devices"]
    assert server["environment"]["CONVSERVE_REQUIRE_DEVICE"] == "gpu"
    declared = re.findall(r"^ARG (\w+)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    assert set(server["build"].get("args", ())) <= set(declared)


def test_compose_opens_the_port_only_with_tokens():
    server = compose("tokens")["services"]["convserve"]
    assert [port["target"] for port in server["ports"] if "host_ip" not in port] == [50051]
    assert server["environment"]["CONVSERVE_ALLOW_UNAUTHENTICATED"] == "false"
    assert server["environment"]["CONVSERVE_TOKEN_FILE"] == server["secrets"][0]["target"]


@pytest.mark.parametrize("kind", ["Deployment", "DaemonSet"])
def test_kubernetes_pods_are_probed_and_selected(kind):
    objects = {it["kind"]: it["spec"] for it in yaml.safe_load_all(kustomize(kind.lower()))}
    template = objects[kind]["template"]
    (container,) = template["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    for probe, path in [("startup", "/readyz"), ("readiness", "/readyz"), ("liveness", "/livez")]:
        request = container[f"{probe}Probe"]["httpGet"]
        assert (request["path"], ports[request["port"]]) == (path, 9464)
    mounts = {it["name"]: it["mountPath"] for it in container["volumeMounts"]}
    assert set(mounts) == {volume["name"] for volume in template["spec"]["volumes"]}
    assert f"CONVSERVE_DATA_DIR={mounts['layers']}" in (DEPLOY / "Dockerfile").read_text()
    assert objects["Service"]["selector"] == template["metadata"]["labels"]
    if kind == "Deployment":
        assert objects["Service"]["clusterIP"] == "None"
        assert objects["PodDisruptionBudget"]["selector"] == objects[kind]["selector"]
        assert objects["HorizontalPodAutoscaler"]["scaleTargetRef"]["kind"] == kind
        assert "replicas" not in objects[kind], "each apply would undo the autoscaler's work"


@pytest.mark.parametrize("name", ["deployment", "daemonset"])
def test_kubernetes_objects_fit_the_api_schema(name, tmp_path):
    (tmp_path / "all.yaml").write_text(kustomize(name))
    assert "INFO" in tool("kubernetes-validate", "--strict", tmp_path / "all.yaml").stdout


def test_the_systemd_unit_verifies(tmp_path):
    unit = (DEPLOY / "systemd/convserve.service").read_text()
    installed = unit.replace("/opt/convserve/bin", str(Path(sys.executable).parent))
    (tmp_path / "convserve.service").write_text(installed)
    # A misspelt key is only a warning.
    report = tool("systemd-analyze", "verify", tmp_path / "convserve.service").stderr
    assert "convserve.service" not in report


def test_prometheus_accepts_its_configuration():
    tool("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")


def test_every_alert_has_a_passing_test():
    folder = DEPLOY / "prometheus"
    tool("promtool", "test", "rules", folder / "alerts_test.yml")
    alerts = re.findall(r"alert: (\w+)", (folder / "alerts.yml").read_text())
    assert alerts == re.findall(r"alertname: (\w+)", (folder / "alerts_test.yml").read_text())


def test_the_workflow_is_valid():
    tool("actionlint", *ROOT.glob(".github/workflows/*.yml"))


def test_every_variable_is_a_setting_of_the_server():
    from convserve.cli import app

    known = {option.envvar for option in get_command(app).commands["serve"].params}
    files = [path for path in DEPLOY.rglob("*") if path.is_file()]
    used = {name for path in files for name in re.findall(r"CONVSERVE_\w+", path.read_text())}
    assert "CONVSERVE_DATA_DIR" in used
    assert used <= known
