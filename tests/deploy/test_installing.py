"""The package's requirements, and what the project tells people to install."""

import re
import subprocess
import sys
import textwrap
import tomllib
import zipfile
from importlib.metadata import requires, version
from pathlib import Path

from packaging.requirements import Requirement

from tests.support.server import running_server

ROOT = Path(__file__).parents[2]


def test_nothing_says_to_install_our_name_from_an_index():
    """The name is not ours on PyPI."""
    files = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("service/**/*.py")]
    by_name = re.compile(r"pip install[^\n`]*[ '\"]convserve\b")
    assert [path for path in files if by_name.search(path.read_text())] == []


def test_installing_tritonclient_later_cannot_take_protobuf_back_a_major_version():
    def allows_seven(package):
        wanted = (it for it in map(Requirement, requires(package)) if it.name == "protobuf")
        return all(it.specifier.contains("7.35.1") for it in wanted)

    assert allows_seven("convserve") == allows_seven("tritonclient")
    # Not `pip check`, which fails on any package that was installed without its dependencies.
    for package in ("convserve", "tritonclient", "grpcio-health-checking", "grpcio-reflection"):
        for wanted in map(Requirement, requires(package)):
            assert wanted.name != "protobuf" or version("protobuf") in wanted.specifier, package


def test_the_server_takes_the_protobuf_of_an_older_and_a_newer_tritonclient():
    for package in ("convserve", "grpcio-health-checking", "grpcio-reflection"):
        (wanted,) = (it for it in map(Requirement, requires(package)) if it.name == "protobuf")
        assert "6.33.6" in wanted.specifier and "7.35.1" in wanted.specifier, package


def test_the_client_wheel_is_pure_and_calls_a_server(tmp_path):
    pip = sys.executable, "-m", "pip", "--quiet"
    offline = "--no-deps", "--no-index", "--no-build-isolation"
    subprocess.run([*pip, "wheel", *offline, "-w", tmp_path, ROOT / "client"], check=True)
    (wheel,) = tmp_path.glob("convserve_client-*-py3-none-any.whl")
    zipfile.ZipFile(wheel).extractall(tmp_path / "site")
    assert not [it for it in (tmp_path / "site").rglob("*") if it.suffix in (".so", ".cl")]
    program = """
        import sys
        sys.modules.update(dict.fromkeys(["pyopencl", "PIL", "simplejpeg", "safetensors", "typer"]))
        import convserve as cs
        assert "site" in cs.__file__ and not hasattr(cs, "prepare")
        with cs.Client(sys.argv[1]) as client:
            client.register("double", cs.Conv2d([[[[2]]]]))
            assert client.run("double", [[[[4]]]]) == 8
    """
    with running_server(tmp_path, "--devices", "cpu") as server:
        command = [sys.executable, "-c", textwrap.dedent(program), server.address]
        subprocess.run(command, env={"PYTHONPATH": str(tmp_path / "site")}, check=True)


def test_the_client_asks_for_the_same_versions_as_the_whole():
    whole, client = (
        tomllib.loads((ROOT / folder / "pyproject.toml").read_text())["project"]
        for folder in ("", "client")
    )
    assert client["version"] == whole["version"]
    assert set(client["dependencies"]) < set(whole["dependencies"])
