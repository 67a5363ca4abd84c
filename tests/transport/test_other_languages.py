import base64
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.tools import missing, require

EXAMPLES = Path(__file__).parents[2] / "examples"
DEBIAN_GO_LIBRARIES = Path("/usr/share/gocode")


def output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


@pytest.mark.timeout(900)
def test_the_go_example(server, tmp_path):
    """Built against Debian's copies of its libraries, so that the test needs no network."""
    for program in ("go", "protoc", "protoc-gen-go", "protoc-gen-go-grpc"):
        require(program)
    if not (DEBIAN_GO_LIBRARIES / "src/google.golang.org/grpc").is_dir():
        missing("golang-google-grpc-dev", "not installed")
    module = tmp_path / "src/example.com/convserve"
    shutil.copytree(EXAMPLES / "go", module, ignore=shutil.ignore_patterns("convservev1"))
    output(EXAMPLES / "go/generate.sh", module)
    offline = {"GO111MODULE": "off", "GOPATH": f"{tmp_path}:{DEBIAN_GO_LIBRARIES}"}
    env = {**os.environ, **offline, "CGO_ENABLED": "0"}
    printed = output("go", "run", ".", server.address, cwd=module, env=env)
    assert printed == "in the message: [36 36 0]\nin shared memory: [36 36 0]\n"


def test_the_grpcurl_example(server):
    require("grpcurl")
    printed = output(EXAMPLES / "grpcurl.sh", server.address)
    registered, reply = json.loads("[" + printed.replace("\n}\n{", "},{") + "]")
    assert reply["version"] == registered["layer"]["version"]
    assert list(base64.b64decode(reply["outputs"][0]["data"])) == [36, 36, 0]


def test_reflection_sees_the_inference_service(server):
    method = "inference.GRPCInferenceService/ServerLive"
    printed = output(require("grpcurl"), "-plaintext", server.address, method)
    assert json.loads(printed) == {"live": True}
