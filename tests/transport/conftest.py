import grpc
import pytest

from tests.support.sharing import sharing_server


@pytest.fixture(scope="session")
def server():
    with sharing_server("--shared-memory-max-bytes", "64M", "--socket-mode", "666") as it:
        yield it


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel
