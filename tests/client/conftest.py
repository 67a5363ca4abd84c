import pytest

from tests.support.sharing import sharing_server


@pytest.fixture(scope="session")
def server():
    with sharing_server() as it:
        yield it


@pytest.fixture(params=[False, True], ids=["messages", "shared-memory"])
def client(server, request):
    with server.client(shared_memory=request.param) as client:
        yield client
