"""Reaching a server."""

import numpy as np

from convserve.client import Client
from convserve.errors import Unavailable
from tests.support.onnx_models import normal
from tests.support.server import PATIENCE, running_server


def test_a_token_is_sent(offline, tmp_path, monkeypatch):
    secret = "0123456789abcdef" * 2
    (tmp_path / "tokens").write_text(f"admin {secret}\n")
    with running_server(tmp_path, "--devices", "cpu", "--token-file", "tokens") as guarded:
        assert offline.error("list --server", guarded.address).startswith("UNAUTHENTICATED: ")
        monkeypatch.setenv("CONVSERVE_TOKEN", secret)
        assert offline.json("list --server", guarded.address) == []


def test_register_waits_for_a_server_that_is_starting(convserve, monkeypatch):
    refusals, answer = [Unavailable("nobody is listening")] * 3, Client.list

    def starting(client):
        if refusals:
            raise refusals.pop()
        return answer(client)

    np.save("w.npy", normal(2, 3, 3, 3))
    monkeypatch.setattr(Client, "list", starting)
    monkeypatch.setattr("convserve.cli.connection._START_SECONDS", PATIENCE)
    assert convserve("register early w.npy").startswith("Registered") and not refusals
