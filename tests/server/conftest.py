import pytest

from tests.support.server import running_server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared, so each test uses layer names of its own."""
    limits = {
        "--max-message-bytes": "16M",
        "--max-model-bytes": "8M",
        "--max-output-bytes": "16M",
        "--max-workspace-bytes": "16M",
        "--max-operations": "1e9",
        "--max-nodes": 16,
    }
    flags = [item for pair in limits.items() for item in pair]
    with running_server(tmp_path_factory.mktemp("server"), "--rescan-seconds", 0.1, *flags) as it:
        yield it


@pytest.fixture
def client(server):
    with server.client() as client:
        yield client
