"""A real Prometheus scrapes a loaded server, and answers the dashboards' own queries."""

import json
import math
import re
import socket
import subprocess
import urllib.parse
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from string import Template

import numpy as np
import yaml

import convserve as cs
from tests.support.server import eventually, running_server
from tests.support.tools import require

ROOT = Path(__file__).parents[2]
PROMETHEUS = ROOT / "deploy/prometheus"
DASHBOARDS = [json.loads(it.read_text()) for it in ROOT.glob("deploy/grafana/dashboards/*.json")]
METRIC = re.compile(r"\bconvserve_\w+")
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@contextmanager
def running_prometheus(folder, target):
    """With the shipped configuration and rules, but scraping `target`, and often."""
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
    config["scrape_configs"][0]["static_configs"] = [{"targets": [target]}]
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [require("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=series"]
    process = subprocess.Popen([*command, f"--web.listen-address={address}"], cwd=folder)

    def api(path, **parameters):
        url = f"http://{address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        with DIRECT.open(url, timeout=60) as page:
            return json.load(page)["data"]

    def answers():
        with suppress(OSError):
            return api("query", query="1")

    try:
        eventually(answers, "Prometheus")
        yield api
    finally:
        process.kill()
        process.wait()


def panel_queries():
    """As Grafana sends them, with every variable at "All"."""
    for dashboard in DASHBOARDS:
        values = {it["name"]: it.get("allValue") for it in dashboard["templating"]["list"]}
        for panel in dashboard["panels"]:
            for target in panel["targets"]:
                query = Template(target["expr"]).substitute(
                    values, __rate_interval="5m", __range="5m"
                )
                yield query, set(re.findall(r"{{(\w+)}}", target["legendFormat"]))


def has_data(api, query, legend):
    series = api("query", query=query)["result"]
    return any(
        math.isfinite(float(it["value"][1])) and legend <= set(it["metric"]) for it in series
    )


def test_every_panel_has_data_and_everything_is_documented(tmp_path):
    x = np.ones((1, 4, 16, 16), np.float32)
    layer = cs.Conv2d(np.ones((4, 4, 3, 3), np.float32))
    with (
        running_server(tmp_path, "--devices", "cpu") as server,
        running_prometheus(tmp_path, server.metrics_address) as api,
        server.client() as client,
    ):
        client.register("layer", layer, tune_shapes=[x.shape])

        def scraped_under_load():
            client.run("layer", x)
            return api("query", query="rate(convserve_layer_calls_total[5m]) > 0")["result"]

        eventually(scraped_under_load, "two scrapes")
        assert [
            query for query, legend in panel_queries() if not has_data(api, query, legend)
        ] == []

        for dashboard in DASHBOARDS:
            for variable in dashboard["templating"]["list"][1:]:
                metric, label = re.fullmatch(
                    r"label_values\((\w+).*, (\w+)\)", variable["query"]
                ).groups()
                assert api(f"label/{label}/values", **{"match[]": metric}), variable["name"]

        exported = set(api("label/__name__/values"))
        alerted = set(METRIC.findall((PROMETHEUS / "alerts.yml").read_text()))
        assert alerted - exported == {
            "convserve_certificate_expiry_timestamp_seconds"
        }  # no TLS here
        rules = api("rules")["groups"][0]["rules"]
        assert {(rule["health"], rule["state"]) for rule in rules} == {("ok", "inactive")}

        families = set(re.findall(r"^# TYPE (convserve_\w+)", server.metrics().text, re.MULTILINE))
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert families == set(re.findall(r"^\| `(convserve_\w+)`", manual, re.MULTILINE))
    assert all(f"`{rule['name']}`" in manual for rule in rules)
