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
HOST = {"RENDER_GID": "110", "MALI_GID": "44", "LIBMALI": "/usr/lib/libmali.so", "TOKEN_DIR": "/t"}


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


def test_compose_publishes_only_guarded_ports_and_mounts_files_that_exist():
    services = compose()["services"]
    assert set(services) == {"convserve", "prometheus", "grafana"}
    assert services["convserve"]["read_only"]
    assert "environment" not in services["convserve"], "the image's own settings are closed"
    published = [port for it in services.values() for port in it.get("ports", ())]
    assert {(it["host_ip"], it["target"]) for it in published} == {
        ("127.0.0.1", 50051),
        ("127.0.0.1", 3000),
    }
    for service in services.values():
        assert (
            service["mem_limit"] and service["cpus"] and service["logging"]["options"]["max-size"]
        )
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
    (folder,) = (it["target"] for it in server["volumes"] if it["type"] == "bind")
    assert server["environment"] == {"CONVSERVE_TOKEN_FILE": f"{folder}/tokens"}


def test_the_shared_memory_socket_lies_in_a_volume_that_callers_can_mount():
    project = compose("shared-memory")
    server = project["services"]["convserve"]
    folder = str(Path(server["environment"]["CONVSERVE_SHARED_MEMORY_SOCKET"]).parent)
    (volume,) = (it["source"] for it in server["volumes"] if it["target"] == folder)
    assert project["volumes"][volume]["name"] == "convserve_sockets"


def test_grafana_starts_with_a_random_password_that_lasts_or_not_at_all(tmp_path):
    def start(folder):
        local = script.replace("$$", "$").replace("/var/lib/grafana", str(folder))
        local = local.replace("/run.sh", "printenv GF_SECURITY_ADMIN_PASSWORD")
        return subprocess.run([*shell, local], capture_output=True, text=True).stdout.strip()

    grafana = compose()["services"]["grafana"]
    *shell, script = grafana["entrypoint"]
    assert "GF_AUTH_ANONYMOUS_ENABLED" not in grafana["environment"]
    assert len(password := start(tmp_path)) == 24 and start(tmp_path) == password
    assert not (tmp_path / "admin-password").stat().st_mode & 0o077
    assert start(tmp_path / "absent") == ""


@pytest.mark.parametrize("kind", ["Deployment", "DaemonSet"])
def test_kubernetes_pods_are_probed_and_selected(kind):
    objects = {it["kind"]: it.get("spec") for it in yaml.safe_load_all(kustomize(kind.lower()))}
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
    policy, job = objects["NetworkPolicy"], objects["Job"]["template"]
    assert policy["podSelector"]["matchLabels"] == template["metadata"]["labels"]
    guarded = [rule["ports"][0]["port"] for rule in policy["ingress"] if rule["from"]]
    assert guarded == list(ports.values())
    assert "metadata" not in job, "with the servers' label, the Service would send it calls"
    assert job["spec"]["containers"][0]["image"] == container["image"]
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
    assert "ExecStartPre=-+/usr/bin/nvidia-modprobe -u" in unit  # its sandbox disarms setuid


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
