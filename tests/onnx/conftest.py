import os

import pytest

from tests.support.server import running_server


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    cache = "--cache-dir", os.environ["CONVSERVE_CACHE_DIR"]
    with running_server(tmp_path_factory.mktemp("server"), *cache) as process:
        yield process


@pytest.fixture(scope="package")
def client(server):
    with server.client() as connected:
        yield connected


@pytest.fixture(params=["cpu", "opencl"])
def target(request):
    """The name of a device of the server."""
    return "cpu" if request.param == "cpu" else request.getfixturevalue("opencl")
