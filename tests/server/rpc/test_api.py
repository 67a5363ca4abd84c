import signal

import grpc
import numpy as np
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2

import convserve as cs
from convserve import errors, ops
from convserve.v1 import service_pb2 as pb
from tests.support.filters import assert_result, small_input, small_layer, whole_numbers
from tests.support.server import eventually

X = small_input()
SERVICE = "convserve.v1.ConvService"


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


def test_a_layers_life(client):
    first = client.register("life", small_layer(0))
    assert client.register("life", small_layer(0)) == first
    with pytest.raises(errors.AlreadyExists, match="replace"):
        client.register("life", small_layer(1))
    assert_result(client.run("life", X, version=first.version), small_layer(0), X)

    second = client.register("life", small_layer(1), replace=True)
    assert second in client.list() and first not in client.list()
    assert_result(client.run("life", X), small_layer(1), X)
    assert_result(client.run("life", X, weight=small_layer(2).weight), small_layer(2), X)
    with pytest.raises(errors.FailedPrecondition, match=second.version):
        client.run("life", X, version=first.version)

    client.delete("life")
    for call in (client.get, client.delete, client.tune, lambda name: client.run(name, X)):
        with pytest.raises(errors.NotFound, match="'life'"):
            call("life")


def test_weights_and_tensors_past_grpcs_default_limit(client):
    weight, x = whole_numbers((1200, 1000, 1, 1)), whole_numbers((1, 2, 800, 800))
    assert client.register("wide", cs.Conv2d(weight)).weight_bytes > 4 << 20
    y = client.run("wide", np.ones((1, 1000, 1, 1)))
    np.testing.assert_array_equal(y.ravel(), weight.sum(axis=1).ravel())
    client.register("large", small_layer())
    assert_result(client.run("large", x), small_layer(), x)


def test_get_gives_each_nodes_algorithm_and_time(client):
    nodes = [cs.Node("conv", small_layer(), "x"), cs.Node("pool", ops.GlobalPool(), "conv")]
    client.register("graph", cs.Pipeline("x", nodes, "pool"))
    assert not client.get("graph").plans
    client.run("graph", small_input(size=9))
    reply = client.run_detailed("graph", X.transpose(0, 2, 3, 1), layout="nhwc")
    latest, earlier = client.get("graph").plans
    assert (latest.shapes, latest.layout) == ({"x": (1, 6, 6, 2)}, "nhwc")
    assert earlier.shapes == {"x": (1, 2, 9, 9)}
    steps = {step.node: step for step in latest.steps}
    assert steps["conv"].algorithm in reply.algorithms and steps["conv"].operations == 2 * 72 * 18
    assert steps["conv"].seconds > 0 and steps["pool"].seconds > 0


def test_pages_hold_while_layers_come_and_go(client, channel):
    def page(token, size=2):
        request = pb.ListLayersRequest(page_size=size, page_token=token).SerializeToString()
        data = channel.unary_unary(f"/{SERVICE}/ListLayers")(request)
        reply = pb.ListLayersResponse.FromString(data)
        return [layer.name for layer in reply.layers], reply.next_page_token

    for letter in "dbca":
        client.register(f"zz{letter}", small_layer())
    names, token = page("zz")
    client.delete("zzb")
    assert (names, page(token)) == (["zza", "zzb"], (["zzc", "zzd"], ""))
    for bad, field in ((("", -1), "page_size"), (("../x",), "page_token")):
        with pytest.raises(grpc.RpcError, match=field):
            page(*bad)


def test_tuning_reports_progress_and_its_result_serves(client, server):
    client.register("tuned", small_layer())
    with pytest.raises(errors.InvalidArgument, match="no shapes"):
        client.tune("tuned")
    progress = []
    (plan,) = client.tune("tuned", [X.shape], device="cpu", progress=progress.append)
    assert [it.done for it in progress] == list(range(progress[0].total + 1))
    reply = client.run_detailed("tuned", X, device="cpu")
    assert reply.algorithms == (plan.steps[0].algorithm,)
    assert_result(reply.output, small_layer(), X)
    assert server.metrics().total("convserve_tuning_candidates_total", outcome="timed") > 0


def test_a_shape_that_cannot_be_tuned_stores_nothing(client, server):
    with pytest.raises(errors.InvalidArgument, match=r"tune_shapes\[1\].*3 channels"):
        client.register("misfit", small_layer(), tune_shapes=[X.shape, (1, 3, 8, 8)])
    assert not list(server.data_dir.glob("misfit*"))


def test_opencl_runs_on_request_and_a_cpu_runtime_only_then(client, opencl):
    devices = {it.name: it for it in client.devices()}
    assert devices["cpu"].available and devices[opencl].available
    client.register("either", small_layer(), policy="prefer-gpu")
    reply = client.run_detailed("either", X, device="opencl")
    assert reply.device == opencl
    assert_result(reply.output, small_layer(), X)
    assert client.run_detailed("either", X).device == (opencl if devices[opencl].is_gpu else "cpu")


def relu_chain(length):
    nodes = [cs.Node(f"n{i + 1}", ops.Activation("relu"), f"n{i}") for i in range(length)]
    return cs.Pipeline("n0", nodes, f"n{length}")


def through(middle):
    nodes = [cs.Node("middle", middle, "x"), cs.Node("y", ops.GlobalPool(), "middle")]
    return cs.Pipeline("x", nodes, "y")


@pytest.mark.parametrize(
    ("flag", "layer"),
    [
        ("--max-output-bytes", cs.Conv2d(np.ones((2, 2, 1, 1)), padding=10_000)),
        ("--max-operations", cs.Conv2d(np.ones((2, 2, 99, 99)), padding=200)),
        ("--max-workspace-bytes", through(ops.Resize(size=(2000, 2000)))),
        ("--max-model-bytes", cs.Conv2d(np.ones((1, 2, 1100, 1000)))),
        ("--max-nodes", relu_chain(17)),
        ("one tensor can hold", cs.Conv2d(np.ones((2, 2, 1, 1)), padding=2**31 - 1)),
    ],
)
def test_each_limit_refuses_by_name_and_for_good(client, flag, layer):
    with pytest.raises(errors.ResourceExhausted, match=flag) as caught:
        client.register("limited", layer, replace=True)
        client.run("limited", X)
    assert not caught.value.retryable


def test_a_message_over_the_limit_is_refused_for_good(client):
    with pytest.raises(errors.ResourceExhausted, match=str(16 << 20)) as caught:
        client.run("large", np.zeros((1, 2, 1500, 1500), np.float32))
    assert not caught.value.retryable


def test_a_message_that_would_swell_when_parsed_is_refused_unparsed(channel):
    request = pb.TuneLayerRequest(shapes=[{}]).SerializeToString() * (5 << 20)
    with pytest.raises(grpc.RpcError, match="one that is not a call may have"):
        next(channel.unary_stream(f"/{SERVICE}/TuneLayer")(request))


@pytest.mark.parametrize("messages", [[], [b"\xff\xff\xff"]])
@pytest.mark.parametrize("method", ["GetLayer", "RegisterLayer", "Run"])
def test_a_missing_or_malformed_request_is_invalid(channel, method, messages):
    with pytest.raises(grpc.RpcError) as caught:
        channel.stream_unary(f"/{SERVICE}/{method}")(iter(messages))
    assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_a_burst_is_answered_and_not_cancelled_by_grpc(server, channel):
    check, request = health_pb2_grpc.HealthStub(channel).Check, health_pb2.HealthCheckRequest()
    check(request)
    server.process.send_signal(signal.SIGSTOP)
    try:
        calls = [check.future(request) for _ in range(2000)]
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert {call.code() for call in calls} == {grpc.StatusCode.OK}


def test_health_knows_the_services(channel):
    check = health_pb2_grpc.HealthStub(channel).Check
    for service in ("", SERVICE):
        status = check(health_pb2.HealthCheckRequest(service=service)).status
        assert status == health_pb2.HealthCheckResponse.SERVING
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        check(health_pb2.HealthCheckRequest(service="other"))


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_describes_every_service(channel, version):
    def ask(**question):
        call = channel.stream_stream(f"/grpc.reflection.{version}.ServerReflection/{method}")
        (reply,) = call(iter([request(**question).SerializeToString()]))
        return reflection_pb2.ServerReflectionResponse.FromString(reply)

    method, request = "ServerReflectionInfo", reflection_pb2.ServerReflectionRequest
    names = [it.name for it in ask(list_services="").list_services_response.service]
    assert {SERVICE, "grpc.health.v1.Health", "inference.GRPCInferenceService"} <= set(names)
    for name in names:
        files = ask(file_containing_symbol=name).file_descriptor_response.file_descriptor_proto
        file = FileDescriptorProto.FromString(files[0])
        assert name in [f"{file.package}.{service.name}" for service in file.service]


def test_a_file_copied_in_is_listed_and_one_removed_is_not(client, server):
    version = client.register("original", small_layer()).version
    copy = server.data_dir / "copy.safetensors"
    copy.write_bytes((server.data_dir / "original.safetensors").read_bytes())
    eventually(lambda: ("copy", version) in [(it.name, it.version) for it in client.list()])
    copy.unlink()
    eventually(lambda: "copy" not in [it.name for it in client.list()])
