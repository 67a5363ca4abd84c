"""The client's methods that manage layers and describe the server."""

from collections.abc import Callable, Sequence

from convserve import checks
from convserve.client import records
from convserve.client.records import (
    Devices,
    LayerDetails,
    LayerInfo,
    PlanInfo,
    TuneProgress,
    VersionInfo,
)
from convserve.client.session import Session, ask, retrying, text
from convserve.client.steps import Rpc, Steps
from convserve.model.options import (
    MAX_TUNE_SHAPES,
    CallShape,
    LayerOptions,
    ShapeLike,
    checked_layer_name,
)
from convserve.model.pipeline import Pipeline, as_pipeline
from convserve.ops.base import Op
from convserve.v1 import service_pb2 as pb
from convserve.wire.enums import EFFORTS
from convserve.wire.layers import encode_registration, encode_shape


def register(
    self: Session,
    name: str,
    layer: Op | Pipeline,
    *,
    precision: str = "fp32",
    policy: str = "fastest",
    tune_shapes: Sequence[ShapeLike] = (),
    layout: str = "nchw",
    batch_delay: float = 0.0,
    replace: bool = False,
    timeout: float | None = None,
) -> Steps[LayerInfo]:
    """Stores a layer or pipeline on the server. Other content under the name needs `replace`.

    `policy` is fastest, prefer-gpu or one device. The server tunes the layer for `tune_shapes`,
    which are in `layout`. A lone call may wait `batch_delay` seconds for others to batch with.
    """
    checked_layer_name(name)
    replace = checks.flag("replace", replace)
    options = LayerOptions(precision, policy, _call_shapes(tune_shapes, layout), batch_delay)
    pipeline, deadline = as_pipeline(layer), self._deadline(timeout)

    def attempt() -> Steps[LayerInfo]:
        parts = encode_registration(name, pipeline, options, replace)
        reply = yield Rpc(
            "RegisterLayer", (it.SerializeToString() for it in parts), deadline.left()
        )
        return records.layer_info(pb.RegisterLayerResponse.FromString(reply).layer)

    return retrying(attempt, deadline)


def get(self: Session, name: str, *, timeout: float | None = None) -> Steps[LayerDetails]:
    """A layer's graph, and each node's algorithm and time at the shapes that it has run at."""
    request = pb.GetLayerRequest(name=checked_layer_name(name))
    response = yield from ask("GetLayer", request, pb.GetLayerResponse, self._deadline(timeout))
    return records.layer_details(response)


def list_layers(self: Session, *, timeout: float | None = None) -> Steps[list[LayerInfo]]:
    """Every layer, in order of name."""
    deadline, request = self._deadline(timeout), pb.ListLayersRequest()
    found: list[LayerInfo] = []
    while True:
        page = yield from ask("ListLayers", request, pb.ListLayersResponse, deadline)
        found += map(records.layer_info, page.layers)
        if not page.next_page_token:
            return found
        request.page_token = page.next_page_token


def versions(self: Session, name: str, *, timeout: float | None = None) -> Steps[list[VersionInfo]]:
    """A layer's current version and those that are kept, the latest to be registered first."""
    request, deadline = (
        pb.ListVersionsRequest(name=checked_layer_name(name)),
        self._deadline(timeout),
    )
    response = yield from ask("ListVersions", request, pb.ListVersionsResponse, deadline)
    return records.versions(response)


def rollback(
    self: Session, name: str, version: str | None = None, *, timeout: float | None = None
) -> Steps[LayerInfo]:
    """Puts a kept version back in service: by default, the one before the current one."""
    deadline = self._deadline(timeout)
    request = pb.RollbackLayerRequest(
        name=checked_layer_name(name), version=text("version", version)
    )
    if not request.version:  # named here, or a retry would go back twice
        known = yield from versions(self, name, timeout=deadline.left())
        current = next((place for place, it in enumerate(known) if it.current), -1)
        request.version = next((it.version for it in known[current + 1 :]), "")
    response = yield from ask("RollbackLayer", request, pb.RollbackLayerResponse, deadline)
    return records.layer_info(response.layer)


def delete(self: Session, name: str, *, timeout: float | None = None) -> Steps[None]:
    """Removes a layer and its earlier versions. Calls in flight finish."""
    request = pb.DeleteLayerRequest(name=checked_layer_name(name))
    yield from ask("DeleteLayer", request, pb.DeleteLayerResponse, self._deadline(timeout))


def devices(self: Session, *, timeout: float | None = None) -> Steps[Devices]:
    """The server's devices. The list's `notes` say why a GPU is missing."""
    request, deadline = pb.ListDevicesRequest(), self._deadline(timeout)
    response = yield from ask("ListDevices", request, pb.ListDevicesResponse, deadline)
    return records.devices(response)


def tune(
    self: Session,
    name: str,
    shapes: Sequence[ShapeLike] = (),
    *,
    layout: str = "nchw",
    device: str = "auto",
    effort: str = "fast",
    progress: Callable[[TuneProgress], None] | None = None,
    timeout: float | None = None,
) -> Steps[list[PlanInfo]]:
    """Times the ways to run a layer at `shapes`, by default those it was registered with.

    `effort` is fast or full. Returns what was chosen for each shape and device.
    """
    deadline = self._deadline(timeout)
    request = pb.TuneLayerRequest(
        name=checked_layer_name(name),
        shapes=map(encode_shape, _call_shapes(shapes, layout)),
        device=text("device", device),
        effort=EFFORTS.number("effort", effort),
    )

    def attempt() -> Steps[list[PlanInfo]]:
        plans = []

        def on_reply(data: bytes) -> None:
            response = pb.TuneLayerResponse.FromString(data)
            if response.HasField("plan"):
                plans.append(records.plan_info(response.plan))
            if progress is not None:
                progress(records.tune_progress(response))

        yield Rpc("TuneLayer", request.SerializeToString(), deadline.left(), on_reply)
        return plans

    return retrying(attempt, deadline)


def _call_shapes(shapes: Sequence[ShapeLike], layout: str) -> tuple[CallShape, ...]:
    given = checks.listed("the shapes to tune", shapes, MAX_TUNE_SHAPES)
    if given and all(isinstance(item, int) for item in given):
        given = (given,)
    return tuple(item if isinstance(item, CallShape) else CallShape(item, layout) for item in given)
