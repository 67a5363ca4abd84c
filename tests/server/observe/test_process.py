"""The process as its supervisor sees it: log lines, the health check, and a signal at its start."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from convserve.server.observe.healthcheck import metrics_address, problem
from tests.support.server import PATIENCE, eventually, running_server
from tests.support.tools import missing


def test_grpcs_own_lines_are_json_too(tmp_path):
    env = {"GRPC_VERBOSITY": "debug", "GRPC_TRACE": "api"}
    with running_server(tmp_path, "--devices", "cpu", env=env) as server:
        assert eventually(lambda: server.events("grpc"))[0]["text"]
    lines = [json.loads(line) for line in server.log().splitlines(True) if line.endswith("\n")]
    assert all({"time", "level", "event"} <= line.keys() for line in lines)


def test_a_librarys_last_words_before_a_crash_are_kept():
    script = """if True:
        import os
        from convserve.server.observe.logs import log_as_json
        log_as_json("info")
        os.write(2, b"driver: out of \\xff luck\\n")
        os.kill(os.getpid(), 9)"""
    said = subprocess.run([sys.executable, "-c", script], stderr=subprocess.PIPE).stderr
    assert json.loads(said)["text"] == "driver: out of \ufffd luck"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("convserve serve", "127.0.0.1:9464"),
        ("convserve serve --metrics-listen [::]:1 --workers 2", "[::1]:1"),
        ("init -- convserve serve --metrics-listen=10.0.0.2:2", "10.0.0.2:2"),
    ],
)
def test_the_health_check_follows_the_flag_and_then_the_variable(arguments, expected):
    variables = {"CONVSERVE_METRICS_LISTEN": "0.0.0.0:9464"}
    assert metrics_address(arguments.split(), variables) == expected


def test_the_health_check_says_in_a_line_what_is_wrong(tmp_path):
    with running_server(tmp_path, "--devices", "cpu") as server:
        assert problem(server.metrics_address) is None
    assert problem(server.metrics_address).startswith(f"no answer from {server.metrics_address}")


@pytest.mark.parametrize(("loading", "seconds"), [("sitecustomize", 0.5), ("typer", 600)])
def test_as_process_1_it_stops_on_a_sigterm_that_comes_while_it_loads(tmp_path, loading, seconds):
    if subprocess.run(["unshare", "--pid", "--fork", "true"]).returncode:
        missing("root", "a new PID namespace needs it")
    (tmp_path / f"{loading}.py").write_text(
        # In steps: Python would miss a signal that came just as one long sleep began.
        f"import time; print(flush=True); [time.sleep(0.1) for _ in range({round(seconds * 10)})]"
    )
    dockerfile = (Path(__file__).parents[3] / "deploy/Dockerfile").read_text()
    *wrapper, program = json.loads(dockerfile.partition("\nENTRYPOINT ")[2].splitlines()[0])
    env = {**os.environ, "PYTHONPATH": f"{tmp_path}:{os.environ.get('PYTHONPATH', '')}"}
    command = "unshare", "--pid", "--kill-child", *wrapper, sys.executable, "-m", program, "serve"
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as parent:
        try:
            parent.stdout.readline()
            child = Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text()
            os.kill(int(child), signal.SIGTERM)
            assert parent.wait(PATIENCE) == 128 + signal.SIGTERM
        finally:
            parent.kill()
