import asyncio
import shutil
from unittest import mock

import numpy as np
import pytest

import convserve as cs
from convserve import errors
from convserve.catalog.store import Store
from convserve.model.options import LayerOptions
from convserve.model.pipeline import as_pipeline
from tests.support.filters import assert_result, small_input, small_layer
from tests.support.puppets import Hold, on_loop, rig, until
from tests.support.server import eventually, running_server
from tests.support.sharing import CAMERA

X = small_input()


def test_rollbacks_walk_back_across_replicas_and_a_kill(tmp_path, server, client):
    digests = [client.register("rolled", small_layer(n), replace=True).version for n in range(3)]
    with running_server(tmp_path, "--devices", "cpu", "--data-dir", server.data_dir) as replica:
        with replica.client() as other:
            assert [it.version for it in other.versions("rolled")] == digests[::-1]
            assert other.rollback("rolled").version == digests[1]
        replica.kill()
    assert_result(client.run("rolled", X, version=digests[1][:12]), small_layer(1), X)
    assert client.rollback("rolled").version == digests[0]
    assert [it.current for it in client.versions("rolled")] == [False, False, True]
    for version in (None, digests[2][:11], "0" * 12):
        with pytest.raises(errors.NotFound, match=digests[2][:12]):
            client.rollback("rolled", version)
    for _ in range(2):
        assert client.rollback("rolled", digests[2][:12]).version == digests[2]
    assert_result(client.run("rolled", X), small_layer(2), X)
    client.delete("rolled")
    with pytest.raises(errors.NotFound):
        client.versions("rolled")


def test_a_version_that_a_copied_file_overwrote_can_be_rolled_back_to(tmp_path, server, client):
    old = client.register("copied", small_layer(0)).version
    packed = Store(tmp_path).write("copied", as_pipeline(small_layer(1)), LayerOptions())
    shutil.copy(packed.path, server.data_dir)
    eventually(lambda: len(client.versions("copied")) == 2)
    assert client.rollback("copied").version == old


def test_a_replacement_says_how_its_inputs_and_outputs_changed(server, client):
    def replace(*shape, **options):
        layer = cs.Conv2d(np.random.rand(*shape), **options)
        return " ".join(client.register("shifting", layer, replace=True).changes)

    assert replace(2, 2, 3, 3) == replace(2, 2, 3, 3) == ""
    client.run("shifting", X)
    assert "output 'output' was [1, 2, 4, 4], and is [1, 2, 6, 6]" in replace(2, 2, 1, 1)
    assert "'input' was float32 [any, 2, any, any], and is float32 [any, 5," in replace(2, 5, 1, 1)
    assert "the inputs were ['input'], and are ['frame']" in str(
        client.register("shifting", CAMERA, replace=True).changes
    )
    assert len(server.events("layer_interface_changed")) >= 3


def test_an_onnx_file_in_the_data_folder_is_named_in_the_log_and_to_its_callers(server, client):
    (server.data_dir / "dropped.onnx").write_bytes(b"")
    (event,) = eventually(lambda: server.events("store_file_ignored"))
    assert event["file"] == "dropped.onnx"
    with pytest.raises(errors.NotFound, match=r"dropped\.onnx.*convserve pack"):
        client.run("dropped", X)


@pytest.mark.parametrize("frames", [False, True])
@on_loop
async def test_the_old_version_serves_until_the_new_is_planned_for_its_shapes(tmp_path, frames):
    layer, x = (CAMERA, np.ones((6, 8, 3), np.uint8)) if frames else (small_layer(), X)
    async with rig(tmp_path) as box:
        old = await box.register("layer", layer)
        await box.run("layer", x)
        box.cpu.on_compile = hold = Hold()
        replacing = asyncio.create_task(box.register("layer", layer, True, precision="fp32-strict"))
        await until(lambda: hold.held)
        assert (await box.run("layer", x)).version == old.digest
        hold.release()
        new = await replacing
        box.cpu.on_compile = compiled = mock.Mock()
        assert (await box.run("layer", x)).version == new.digest != old.digest
        assert not compiled.called
