import datetime
import json
import queue

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from convserve import errors
from convserve.server.app import Server
from convserve.server.settings import Settings
from convserve.server.tls import Certificates
from convserve.server.tokens import Tokens
from tests.support.filters import assert_result, small_input, small_layer
from tests.support.puppets import on_loop
from tests.support.server import eventually, rpc_methods, running_server

X = small_input()
RUN, ADMIN = "runs-a81f", "administers-77c2"
TOKENS = f"run {RUN}\nadmin {ADMIN}\n"


def issue(folder, name, issuer=None):
    """Writes NAME.pem and NAME.key: an authority's, or with `issuer` one for localhost."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    signer, signer_name = issuer or (key, subject)
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(
            signer_name,
            subject,
            key.public_key(),
            x509.random_serial_number(),
            now - day,
            now + day,
        )
        .add_extension(x509.BasicConstraints(issuer is None, None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(signer, hashes.SHA256())
    )
    pem, plain = serialization.Encoding.PEM, serialization.NoEncryption()
    (folder / f"{name}.pem").write_bytes(certificate.public_bytes(pem))
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, plain)
    (folder / f"{name}.key").write_bytes(private)
    return key, subject


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    (folder / "tokens").write_text(TOKENS)
    flags = "--devices", "cpu", "--rescan-seconds", 0.05, "--log-level", "debug"
    with running_server(folder, *flags, "--token-file", folder / "tokens") as server:
        yield server


def test_every_method_but_healths_needs_a_token_and_changes_need_an_admins(guarded):
    def refused(token):
        metadata = [("authorization", f"Bearer {token}")] if token else []
        codes = {}
        for path in methods:
            call = channel.stream_stream(path)(iter([b""]), metadata=metadata)
            try:
                next(call, None)
            except grpc.RpcError:
                codes.setdefault(call.code().name, set()).add(path)
            call.cancel()
        return codes.get("UNAUTHENTICATED", set()), codes.get("PERMISSION_DENIED", set())

    with grpc.insecure_channel(guarded.address) as channel:
        methods = rpc_methods(channel, [("authorization", f"Bearer {RUN}")])
        served = {path for path in methods if _is_served(channel, path)}
        health = "/Check", "/Watch", "/ServerLive", "/ServerReady"
        guarded_paths = {path for path in served if not path.endswith(health)}
        changes = {f"/convserve.v1.ConvService/{it}Layer" for it in ("Register", "Delete", "Tune")}
        assert len(guarded_paths) > 15
        for token in (None, "guess"):
            assert refused(token)[0] == guarded_paths
        assert refused(RUN) == (set(), changes)
        assert refused(ADMIN) == (set(), set())
    assert guarded.metrics().total("convserve_rejections_total", reason="forbidden") >= 3


def _is_served(channel, path):
    call = channel.stream_stream(path)(iter([]))
    return call.code() != grpc.StatusCode.UNIMPLEMENTED


def test_a_withdrawn_token_ends_its_open_stream_and_logs_hold_no_secret(guarded):
    path, frames = guarded.data_dir.with_name("tokens"), queue.Queue()
    path.write_text(TOKENS + "run passing-5d10\n")
    eventually(lambda: guarded.events("reloaded"))
    with guarded.client(token=ADMIN) as admin, guarded.client(token="passing-5d10") as visitor:
        admin.register("edges", small_layer())
        stream = visitor.stream("edges", (frames.get() for _ in range(2)))
        frames.put(X)
        assert_result(next(stream).output, small_layer(), X)

        path.write_text("passing-5d10 is not a line\n")
        eventually(lambda: "line 1" in str(guarded.events("reload_failed")))
        admin.list()
        path.write_text(TOKENS)
        eventually(lambda: not _accepted(visitor))
        frames.put(X)
        with pytest.raises(errors.Unauthenticated):
            next(stream)
    assert all("event" in json.loads(line) for line in guarded.log().splitlines())
    assert not any(token in guarded.log() for token in (RUN, ADMIN, "passing-5d10"))


def _accepted(client):
    try:
        return client.list() is not None
    except (errors.Unauthenticated, errors.Unavailable):
        return False


def test_a_token_file_as_an_editor_saves_it(tmp_path):
    (tmp_path / "t").write_bytes(b"\xef\xbb\xbf# cameras\r\n\r\n  Run\tab+/c=  # porch\r\nadmin z")
    tokens = Tokens(tmp_path / "t")
    tokens.check([("authorization", "bearer ab+/c=")], "run")
    tokens.check([("authorization", "Bearer z")], "admin")
    for header in ("Bearer ", "Basic z", "Bearer Z"):
        with pytest.raises(errors.Unauthenticated):
            tokens.check([("authorization", header)], "run")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# nobody\n", "no line"),
        (b"secret\n", "line 1"),
        (b'run a\nrun "secret"\n', "line 2"),
        (b"run secret\nadmin secret\n", "other role"),
        ("run secret".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_token_file_is_refused_without_quoting_it(tmp_path, content, cause):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(errors.InvalidArgument, match=cause) as caught:
        Tokens(tmp_path / "t")
    assert "secret" not in caught.value.message.rpartition("': ")[2]


def test_mutual_tls_with_certificates_that_change(tmp_path):
    def accepted(ca, identity):
        files = {f"{kind}_file": tmp_path / f"{identity}.{suffix}" for kind, suffix in kinds}
        options = {"ca_file": tmp_path / f"{ca}.pem", **(files if identity else {})}
        with server.client(server_name="localhost", **options) as client:
            return _accepted(client)

    kinds = ("cert", "pem"), ("key", "key")
    old, new = issue(tmp_path, "old"), issue(tmp_path, "new")
    for name, authority in (("server", old), ("veteran", old), ("newcomer", new)):
        issue(tmp_path, name, authority)
    (trusted := tmp_path / "trusted.pem").write_bytes((tmp_path / "old.pem").read_bytes())
    tls = "--tls-cert", tmp_path / "server.pem", "--tls-key", tmp_path / "server.key"
    flags = "--devices", "cpu", "--rescan-seconds", 0.05, "--tls-client-ca", trusted
    with running_server(tmp_path, *tls, *flags) as server:
        assert accepted("old", "veteran")
        assert not accepted("old", None) and not accepted("old", "newcomer")
        with server.client() as plaintext:
            assert not _accepted(plaintext)
        assert server.get("/readyz")[0] == 200

        (tmp_path / "server.key").write_bytes((tmp_path / "new.key").read_bytes())
        eventually(lambda: server.events("reload_failed"))
        assert accepted("old", "veteran")
        issue(tmp_path, "server", new)
        trusted.write_bytes((tmp_path / "new.pem").read_bytes())
        eventually(lambda: accepted("new", "newcomer"))
        assert not accepted("new", "veteran")


def test_unusable_certificates_are_refused_with_the_cause(tmp_path):
    issue(tmp_path, "one"), issue(tmp_path, "two")
    for files, cause in [
        (("one.pem", "two.key", "two.pem"), "certificate and its unencrypted key"),
        (("one.pem", "one.key", "two.key"), "--tls-client-ca"),
        (("one.pem", "absent.key", "two.pem"), "absent.key': No such file"),
    ]:
        with pytest.raises(errors.InvalidArgument, match=cause):
            Certificates(*(tmp_path / name for name in files))


@pytest.mark.parametrize("address", ["0.0.0.0:0", "[::]:0"])
@on_loop
async def test_listening_beyond_loopback_needs_authentication_or_a_flag(tmp_path, address):
    """Nothing is bound: a server takes its addresses only when it is started."""
    issue(tmp_path, "own")
    (tmp_path / "tokens").write_text(TOKENS)
    plain = {"listen": ("127.0.0.1:0", address), "data_dir": tmp_path, "cpu_threads": 1}
    tls = {"tls_cert": tmp_path / "own.pem", "tls_key": tmp_path / "own.key"}
    for unauthenticated in ({}, tls):
        with pytest.raises(errors.InvalidArgument, match="--allow-unauthenticated"):
            Server(Settings(**plain, **unauthenticated))
    Server(Settings(**plain, allow_unauthenticated=True))
    Server(Settings(**plain, token_file=tmp_path / "tokens"))
    Server(Settings(**plain, **tls, tls_client_ca=tmp_path / "own.pem"))
