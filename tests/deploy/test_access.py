"""What we ship for deployment, started as its files say, admits only its owner's callers."""

import json
import os
import re
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import yaml

from convserve.catalog.store import Store
from convserve.model.options import LayerOptions
from convserve.model.pipeline import as_pipeline
from tests.support.certificates import issue
from tests.support.filters import small_layer
from tests.support.server import admits, running_server
from tests.support.tools import missing, require

ROOT = Path(__file__).parents[2]
KUBERNETES = ROOT / "deploy/kubernetes"


@pytest.fixture
def api_server(tmp_path):
    """Stands in for Kubernetes: it keeps the first Secret that it is sent."""
    secrets = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            secret = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            asked = self.path, self.headers["Authorization"]
            if asked != ("/api/v1/namespaces/edge/secrets", "Bearer pod"):
                self.send_response(403)
            else:
                self.send_response(409 if secrets else 201)
                secrets[:] = secrets or [secret]
            self.end_headers()

    issue(tmp_path, "api")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "api.pem", tmp_path / "api.key")
    (tmp_path / "api.pem").rename(tmp_path / "ca.crt")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield server.server_port, secrets
        server.shutdown()


def test_the_kubernetes_job_makes_the_secret_that_closes_the_pods(tmp_path, api_server):
    def run_job(token):
        (tmp_path / "token").write_text(token)
        env = {"KUBERNETES_SERVICE_HOST": "localhost", "KUBERNETES_SERVICE_PORT": str(port)}
        command = sys.executable, KUBERNETES / "access/make_secret.py", tmp_path
        return subprocess.run(command, env={**os.environ, **env}).returncode

    port, secrets = api_server
    (tmp_path / "namespace").write_text("edge")
    assert [run_job(it) for it in ("other", "pod", "pod")] == [1, 0, 0]
    pod = yaml.safe_load((KUBERNETES / "pod/pod.yaml").read_text())["spec"]["template"]["spec"]
    assert pod["volumes"][-1]["secret"]["secretName"] == secrets[0]["metadata"]["name"]
    for name, content in (files := secrets[0]["stringData"]).items():
        (tmp_path / name).write_text(content)
    variables = pod["containers"][0]["env"]
    env = {it["name"]: it["value"].replace("/etc/convserve", str(tmp_path)) for it in variables}
    with running_server(tmp_path, "--devices", "cpu", env=env) as server:
        trust = {"ca_file": tmp_path / "server.pem", "server_name": "convserve"}
        assert admits(server.client(**trust, token=files["run-token"]))
        assert not admits(server.client(**trust))


def test_the_systemd_unit_listens_only_on_a_socket_for_its_group():
    unit = (ROOT / "deploy/systemd/convserve.service").read_text()
    (listen,) = re.findall(r"CONVSERVE_LISTEN=(.*)", unit)
    assert all(int(it, 8) & 0o007 == 0 for it in re.findall(r"DirectoryMode=(\d+)", unit))
    assert unit.count("DirectoryMode=") == unit.count("Directory=")
    with TemporaryDirectory() as run:
        flags = "--devices", "cpu", "--listen", listen.replace("%t", run)
        with running_server(Path(run, "convserve"), *flags) as server:
            assert admits(server.client())
            assert Path(server.address.removeprefix("unix:")).stat().st_mode & 0o777 == 0o660


def test_the_fleet_recipe_keeps_a_boxs_own_layers_and_owner(tmp_path):
    if os.getuid():
        missing("root", "changing a file's owner needs it")
    (recipe,) = re.findall(r"(?m)^rsync .*", (ROOT / "docs/deploying.md").read_text())
    box = Store(tmp_path / "box")
    box.write("own", as_pipeline(small_layer()), LayerOptions())
    os.chown(box.folder, 65534, 65534)
    before = box.folder.stat()
    require("rsync")
    for seed in (1, 2):
        new = Store(tmp_path / "layers").write(
            "a", as_pipeline(small_layer(seed)), LayerOptions(), True
        )
        local = re.sub(r"\S+box:\S+", "box/", recipe).replace("convserve:convserve", "65534:65534")
        subprocess.run(local, shell=True, cwd=tmp_path, check=True)
        assert box.read("a").digest == new.digest and box.read("own")
    after, copied = box.folder.stat(), box.path("a").stat()
    assert (after.st_uid, after.st_mode) == (before.st_uid, before.st_mode)
    assert (copied.st_uid, copied.st_mode & 0o777) == (65534, 0o640)
