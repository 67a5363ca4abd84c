import queue
import time
from unittest import mock

import pytest

import convserve as cs
from convserve import errors
from convserve.server.security.authorities import Authorities
from convserve.server.security.certificate import ServerCertificate
from tests.support.certificates import issue, joined
from tests.support.filters import assert_result, small_input, small_layer
from tests.support.server import admits, eventually, running_server

X = small_input()


@pytest.fixture
def box(tmp_path):
    """Mutual TLS under two authorities of one name. `camera` is signed by an intermediate."""
    old, new = (issue(tmp_path, it, subject="ours") for it in ("old", "new"))
    issue(tmp_path, "camera", issue(tmp_path, "between", old, signs=True))
    (tmp_path / "camera.pem").write_bytes(joined(tmp_path, "camera", "between"))
    for name in ("server", "owner", "deputy"):
        issue(tmp_path, name, new)
    issue(tmp_path, "stranger")
    (tmp_path / "trusted.pem").write_bytes(joined(tmp_path, "old", "new"))
    flags = (
        *("--devices", "cpu", "--rescan-seconds", 0.05, "--max-connection-age", 1),
        *("--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.key"),
        *("--tls-client-ca", tmp_path / "trusted.pem"),
        *("--tls-admin", "owner", "--tls-admin", "deputy.test"),
    )

    def as_holder_of(name, ca="new"):
        files = {"cert_file": tmp_path / f"{name}.pem", "key_file": tmp_path / f"{name}.key"}
        trust = {"ca_file": tmp_path / f"{ca}.pem", "server_name": "localhost"}
        return server.client(**trust, **(files if name else {}))

    with running_server(tmp_path, *flags) as server:
        server.as_holder_of = as_holder_of
        yield server


def test_a_certificate_may_only_run_unless_it_is_named_and_strangers_learn_the_cause(box):
    for admin in ("owner", "deputy"):
        box.as_holder_of(admin).register("edges", small_layer())
    camera = box.as_holder_of("camera")
    assert_result(camera.run("edges", X), small_layer(), X)
    for change in (camera.delete, camera.tune, lambda name: camera.register(name, small_layer())):
        with pytest.raises(errors.PermissionDenied, match="--tls-admin"):
            change("edges")
    for client, hint in [
        (box.as_holder_of(None), "may need a client certificate"),
        (box.as_holder_of("stranger"), "may not trust"),
        (box.client(), "If the server uses TLS"),
    ]:
        with pytest.raises(errors.Unavailable, match=hint):
            client.list()
    assert box.get("/readyz")[0] == 200


def test_withdrawing_an_authority_ends_its_idle_streams_and_no_others(box, tmp_path):
    clients = {name: box.as_holder_of(name) for name in ("owner", "camera")}
    clients["owner"].register("edges", small_layer())
    frames = {name: queue.Queue() for name in clients}
    streams = {}
    for name, client in clients.items():
        frames[name].put(X)
        streams[name] = client.stream("edges", _until_none(frames[name]))
        next(streams[name])
    (tmp_path / "server.key").write_bytes(b"half of a rotation")
    (tmp_path / "trusted.pem").write_bytes(joined(tmp_path, "new") + joined(tmp_path, "old")[:99])
    with pytest.raises(errors.Unauthenticated, match="withdrawn"):
        next(streams["camera"])
    assert not admits(clients["camera"]) and not admits(box.as_holder_of("camera"))

    frames["owner"].put(X)  # its connection is past its age by now
    assert_result(next(streams["owner"]).output, small_layer(), X)
    (tmp_path / "trusted.pem").unlink()
    with pytest.raises(errors.Unauthenticated):
        next(streams["owner"])
    assert not admits(box.as_holder_of("owner"))
    for it in frames.values():
        it.put(None)


def _until_none(frames):
    while (frame := frames.get()) is not None:
        yield frame


def test_the_servers_certificate_changes_once_both_files_have(box, tmp_path):
    (tmp_path / "server.key").write_bytes((tmp_path / "new.key").read_bytes())
    eventually(lambda: box.events("reload_failed"))
    assert admits(box.as_holder_of("owner"))
    issue(tmp_path, "server", issue(tmp_path, "next"))
    eventually(lambda: admits(box.as_holder_of("owner", ca="next")))


def test_the_metrics_say_when_the_certificates_expire(box):
    expiries = box.metrics().select("convserve_certificate_expiry_timestamp_seconds")
    hours_left = {it.labels["file"]: round((it.value - time.time()) / 3600) for it in expiries}
    assert hours_left == {"server": 24, "client_ca": 24}


def test_a_chain_stands_until_any_of_it_expires_and_only_through_authorities(tmp_path):
    def peer(*names):
        chain = {"x509_pem_cert_chain": [joined(tmp_path, *names[1:])]}
        return {"x509_pem_cert": [joined(tmp_path, names[0])], "x509_common_name": [b"n"], **chain}

    root = issue(tmp_path, "root")
    issue(tmp_path, "leaf", issue(tmp_path, "brief", root, signs=True, seconds=1000))
    issue(tmp_path, "unsigned", issue(tmp_path, "plain", root))
    authorities = Authorities(tmp_path / "root.pem")
    assert authorities.names_of(peer("leaf", "brief")) == {b"n"}
    for names in (["leaf"], ["leaf", "plain"], ["unsigned", "plain"]):
        with pytest.raises(errors.Unauthenticated):
            authorities.names_of(peer(*names))
    later = (tmp_path / "root.pem").stat().st_mtime + 2000
    with mock.patch("time.time", lambda: later), pytest.raises(errors.Unauthenticated):
        authorities.names_of(peer("leaf", "brief"))


def test_unusable_files_are_refused_with_the_cause(tmp_path):
    issue(tmp_path, "one"), issue(tmp_path, "two")
    for key, cause in [("two.key", "its unencrypted key"), ("absent.key", "absent.key': No such")]:
        with pytest.raises(errors.InvalidArgument, match=cause):
            ServerCertificate(tmp_path / "one.pem", tmp_path / key, lambda: None)
    with pytest.raises(errors.InvalidArgument, match=r"--tls-client-ca.*PEM certificates"):
        Authorities(tmp_path / "two.key")


def test_a_dead_address_gets_no_advice_on_certificates(tmp_path):
    with pytest.raises(errors.Unavailable) as caught:
        cs.Client("unix:absent.sock", tls=True).list(timeout=0.1)
    assert "TLS" not in caught.value.message
