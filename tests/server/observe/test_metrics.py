import subprocess
from contextlib import suppress

import pytest
from prometheus_client import CollectorRegistry, generate_latest

import convserve as cs
from convserve.server.observe import metrics
from convserve.server.observe.exposition import Exposition
from tests.support.filters import small_input, small_layer
from tests.support.puppets import Hold, on_loop, rig, until
from tests.support.server import Samples
from tests.support.tools import require

X = small_input()


def test_calls_show_in_every_family_and_a_deleted_layers_series_go(server, client):
    node = 'a "quoted" \\ node'
    client.register("counted", cs.Pipeline("x", [cs.Node(node, small_layer(), "x")], node))
    before = server.metrics()
    replies = [client.run_detailed("counted", X, device="cpu", kernel_times=True) for _ in range(5)]
    with suppress(cs.Error):
        client.run("absent", X)
    after = server.metrics()

    def rise(name, **labels):
        return after.total(f"convserve_{name}", **labels) - before.total(
            f"convserve_{name}", **labels
        )

    kernels = [kernel for reply in replies for kernel in reply.kernels]
    seconds = pytest.approx(sum(kernel.seconds for kernel in kernels))
    assert rise("kernel_duration_seconds_count", device="cpu") == len(kernels)
    assert rise("kernel_duration_seconds_sum") == seconds
    labels = {"algorithm": kernels[0].algorithm, "stage": kernels[0].stage}
    assert after.select("convserve_kernel_duration_seconds_bucket", le="1e-06", **labels)
    assert rise("node_seconds_total", layer="counted", node=node, device="cpu") == seconds
    assert rise("node_operations_total", layer="counted") == 5 * 2 * 72 * 18
    assert rise("layer_calls_total", layer="counted") == rise("batch_size_count") == 5
    assert rise("requests_total", method="Run", status="OK") == 5
    assert rise("requests_total", method="Run", status="NOT_FOUND") == 1
    assert rise("request_duration_seconds_count", method="Run") == 6
    assert rise("routing_decisions_total", device="cpu", reason="requested") == 5
    for phase in metrics.PHASES:
        assert rise("phase_duration_seconds_count", phase=phase) >= 5
    assert rise("executions") >= 1 and after.total("convserve_resource_bytes") > 0
    assert (
        0
        < after.total("convserve_memory_used_bytes")
        < after.total("convserve_memory_budget_bytes")
    )
    assert "absent" not in after.text

    client.delete("counted")
    assert "counted" not in server.metrics().text


def test_the_page_passes_prometheuss_own_check(server, client):
    client.register("checked", small_layer())
    client.run("checked", X)
    page = server.metrics().text
    subprocess.run([require("promtool"), "check", "metrics"], input=page, text=True, check=True)


def scrape(core):
    registry = CollectorRegistry()
    registry.register(Exposition(core))
    return Samples(generate_latest(registry).decode())


@on_loop
async def test_node_series_are_capped_and_queues_are_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_NODE_SERIES", 2)
    nodes = [cs.Node(f"n{i + 1}", small_layer(), f"n{i}") for i in range(5)]
    async with rig(tmp_path, workers=1, batching=False) as box:
        await box.register("chain", cs.Pipeline("n0", nodes, "n5"))
        box.cpu.on_run = hold = Hold()
        calls = [box.start("chain", X) for _ in range(3)]
        await until(lambda: box.waiting() == 2)
        assert scrape(box.core).total("convserve_queue_depth", device="cpu") == 2
        assert scrape(box.core).total("convserve_queue_bytes") == 4 * X.nbytes
        hold.release()
        await until(lambda: all(call.done() for call in calls))
        series = scrape(box.core).select("convserve_node_operations_total")
        assert [it.labels["node"] for it in series] == ["n1", "n2", metrics.OTHER]
        assert sum(it.value for it in series) == 3 * 5 * 2 * 72 * 18


def test_a_layers_calls_errors_and_memory_carry_its_name_across_a_replacement(server, client):
    client.register("named", small_layer())
    client.run("named", X)
    version = client.register("named", small_layer(1), replace=True).version
    list(client.stream("named", [X, X]))
    with suppress(cs.Error):
        client.run("named", small_input(channels=3))
    samples = server.metrics()
    counted = samples.select("convserve_requests_total", layer="named")
    assert {(it.labels["method"], it.labels["status"]): it.value for it in counted} == {
        ("Run", "OK"): 1,
        ("Run", "INVALID_ARGUMENT"): 1,
        ("Frame", "OK"): 2,
    }
    assert samples.total("convserve_request_duration_seconds_count", layer="named") == 4
    assert samples.total("convserve_layer_phase_seconds_total", layer="named", phase="plan") > 0
    assert samples.total("convserve_layer_memory_bytes", layer="named", kind="weights") == 144
    (info,) = samples.select("convserve_layer_info", layer="named")
    assert info.labels["version"] == version[:12]
    assert not samples.total("convserve_layer_tuned", layer="named")
    client.tune("named", [X.shape], device="cpu")
    assert server.metrics().total("convserve_layer_tuned", layer="named") == 1


@on_loop
async def test_layer_labels_are_capped(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_LAYER_LABELS", 2)
    async with rig(tmp_path) as box:
        for name in "abcd":
            await box.register(name, small_layer())
            await box.run(name, X, streamed=True)
        counted = scrape(box.core).select("convserve_requests_total")
        assert {it.labels["layer"]: it.value for it in counted} == {"a": 1, "b": 1, "(other)": 2}
