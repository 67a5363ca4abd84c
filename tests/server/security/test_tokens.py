import errno
import json
import queue
from unittest import mock

import grpc
import pytest

from convserve import errors
from convserve.server.security.tokens import Tokens
from tests.support.filters import assert_result, small_input, small_layer
from tests.support.server import admits, eventually, rpc_methods, running_server

X = small_input()
RUN, ADMIN, VISITOR = "runs-a81f" * 3, "administers-77c2" * 2, "passing-5d10" * 2
TOKENS = f"run {RUN}\nadmin {ADMIN}\n"


def role_of(tokens, token):
    try:
        return tokens.role_of([("authorization", f"Bearer {token}")])
    except errors.Unauthenticated:
        return None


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
        changes = {
            f"/convserve.v1.ConvService/{it}Layer"
            for it in ("Register", "Delete", "Tune", "Rollback")
        }
        assert len(guarded_paths) > 15
        for token in (None, "guess"):
            assert refused(token)[0] == guarded_paths
        assert refused(RUN) == (set(), changes)
        assert refused(ADMIN) == (set(), set())
    assert guarded.metrics().total("convserve_rejections_total", reason="forbidden") >= 3


def _is_served(channel, path):
    try:
        next(channel.stream_stream(path)(iter([])), None)
    except grpc.RpcError as error:
        return error.code() != grpc.StatusCode.UNIMPLEMENTED
    return True


def test_a_withdrawn_token_ends_its_idle_stream_and_logs_hold_no_secret(guarded):
    path, frames = guarded.data_dir.with_name("tokens"), queue.Queue()
    path.write_text(f"{TOKENS}run {VISITOR}\n")
    with guarded.client(token=ADMIN) as admin, guarded.client(token=VISITOR) as visitor:
        eventually(lambda: admits(visitor))
        admin.register("edges", small_layer())
        stream = visitor.stream("edges", (frames.get() for _ in range(2)))
        frames.put(X)
        assert_result(next(stream).output, small_layer(), X)

        path.write_text(f"{TOKENS}rnu {VISITOR}\n")
        with pytest.raises(errors.Unauthenticated):
            next(stream)
        assert admits(admin) and not admits(visitor)
        eventually(lambda: "line 3" in str(guarded.events("reload_failed")))
        frames.put(X)
    assert all("event" in json.loads(line) for line in guarded.log().splitlines())
    assert not any(token in guarded.log() for token in (RUN, ADMIN, VISITOR))


@pytest.mark.parametrize(
    ("content", "roles"),
    [
        (None, [None, None]),
        ("", [None, None]),
        (f"run {RUN}\nadmn {ADMIN}", ["run", None]),
        (f"admin {RUN}\nrun {RUN}\nadmin {RUN}\nadmin {ADMIN}", ["run", "admin"]),
        (f"\xff\xfe\nadmin {ADMIN}", [None, "admin"]),
    ],
)
def test_only_the_lines_that_parse_now_admit_anyone(tmp_path, content, roles):
    (path := tmp_path / "t").write_text(TOKENS)
    tokens = Tokens(path)
    path.unlink() if content is None else path.write_text(content, "latin-1")
    with pytest.raises(errors.InvalidArgument):
        tokens.reload()
    assert [role_of(tokens, it) for it in (RUN, ADMIN)] == roles


def test_saving_in_place_or_running_out_of_descriptors_revokes_nobody(tmp_path):
    (path := tmp_path / "t").write_text(TOKENS)
    tokens = Tokens(path)
    path.write_text("")
    with mock.patch("time.sleep", lambda _: path.write_text(TOKENS)):
        assert not tokens.reload()
    with mock.patch("pathlib.Path.read_bytes", side_effect=OSError(errno.EMFILE, "too many")):
        assert not tokens.reload() and role_of(tokens, RUN)
        path.write_text(f"admin {ADMIN}")
        with pytest.raises(errors.InvalidArgument, match="too many"):
            tokens.reload()
    assert not role_of(tokens, RUN)


def test_a_token_file_as_an_editor_saves_it(tmp_path):
    lines = f"# cameras\r\n\r\n  Run\t{RUN}+/=  # caf\xe9\r\nadmin {ADMIN}"
    (tmp_path / "t").write_bytes(b"\xef\xbb\xbf" + lines.encode("latin-1"))
    tokens = Tokens(tmp_path / "t")
    assert tokens.role_of([("authorization", f"bearer {RUN}+/=")]) == "run"
    assert [role_of(tokens, it) for it in (ADMIN, ADMIN.upper(), "")] == ["admin", None, None]
    with pytest.raises(errors.Unauthenticated):
        tokens.role_of([("authorization", f"Basic {ADMIN}")])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"# nobody\n", "no line"),
        (b"secret\n", "line 1"),
        (b"admin secret...\n", "fewer than 20"),
        (b'\nrun "secret-and-long-enough"\n', "line 2"),
        (b"run secret-and-long-enough\nadmin secret-and-long-enough\n", "other role"),
        ("run secret-and-long-enough".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_token_file_is_refused_at_the_start_without_quoting_it(tmp_path, content, cause):
    (tmp_path / "t").write_bytes(content)
    with pytest.raises(errors.InvalidArgument, match=cause) as caught:
        Tokens(tmp_path / "t")
    assert "secret" not in caught.value.message.rpartition("': ")[2]
