"""What the client's methods return."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypeVar

from google.protobuf.message import Message

from convserve.checks import Array, Shape
from convserve.model.detections import Detection, Legend, detections
from convserve.model.metadata import Labels, labels_in
from convserve.model.options import CallShape
from convserve.model.pipeline import Input
from convserve.ops.detect import Detect
from convserve.ops.frame_mapping import Mappings
from convserve.v1 import service_pb2 as pb
from convserve.wire.layers import decode_options, decode_shape
from convserve.wire.pipelines import decode_arguments, decode_detect, decode_input
from convserve.wire.responses import decode_legend, decode_mappings

R = TypeVar("R")


@dataclass(frozen=True)
class LayerInfo:
    name: str
    version: str
    precision: str
    policy: str
    tune_shapes: tuple[CallShape, ...]
    batch_delay: float
    inputs: tuple[Input, ...]
    outputs: tuple[str, ...]
    node_count: int
    weight_bytes: int
    changes: tuple[str, ...]  # how its inputs and outputs differ from those it replaced


@dataclass(frozen=True)
class VersionInfo:
    version: str
    current: bool
    written: float  # Unix time
    file_bytes: int


@dataclass(frozen=True)
class NodeInfo:
    name: str
    op: str
    inputs: tuple[str, ...]
    arguments: dict[str, Any]  # of the op's constructor; weights appear as their shape


@dataclass(frozen=True)
class Step:
    node: str
    algorithm: str
    seconds: float  # 0 if not measured yet
    operations: int


@dataclass(frozen=True)
class PlanInfo:
    device: str
    shapes: dict[str, Shape]
    layout: str
    steps: tuple[Step, ...]
    # From `tune` only: a call's time in kernels.
    seconds_before: float = 0.0
    seconds_after: float = 0.0
    # Where fp16 was tried as well: that time, and the results' change as a share of the largest.
    fp16_seconds: float = 0.0
    fp16_difference: float = 0.0


@dataclass(frozen=True)
class LayerDetails(LayerInfo):
    nodes: tuple[NodeInfo, ...]
    output_nodes: dict[str, str]  # the node or input that each output comes from
    plans: tuple[PlanInfo, ...]  # the most recently used first
    detect: Detect | None
    metadata: dict[str, str]

    @property
    def labels(self) -> Labels:
        """The classes' names, by number."""
        return labels_in(self.metadata)


@dataclass(frozen=True)
class TuneProgress:
    device: str
    shapes: dict[str, Shape]
    done: int
    total: int


@dataclass(frozen=True)
class DeviceInfo:
    name: str
    description: str
    driver: str
    is_gpu: bool
    compute_units: int
    memory_bytes: int
    shares_host_memory: bool
    features: tuple[str, ...]
    available: bool


class Devices(list[DeviceInfo]):
    notes: tuple[str, ...] = ()  # why a GPU is missing


@dataclass(frozen=True)
class Phases:
    """The server's time, in seconds. The others add up to `total`."""

    decode: float
    plan: float
    queue: float
    cores: float
    upload: float
    compute: float
    download: float
    total: float


@dataclass(frozen=True)
class KernelTime:
    node: str
    algorithm: str
    stage: str
    seconds: float
    operations: int


@dataclass(frozen=True, eq=False)
class Reply:
    outputs: dict[str, Array]
    device: str
    algorithms: tuple[str, ...]
    version: str
    batch_size: int
    phases: Phases
    kernels: tuple[KernelTime, ...]
    mappings: Mappings
    legend: Legend | None

    @property
    def detections(self) -> list[Detection]:
        """What `detect` returns."""
        return detections(self.outputs, self.mappings, self.legend)

    @property
    def output(self) -> Any:
        """What `run` returns: the array, or a dict if there are several."""
        return lone_or_named(self.outputs)


def lone_or_named(outputs: Mapping[str, Array]) -> Any:
    return next(iter(outputs.values())) if len(outputs) == 1 else outputs


def _record(kind: type[R], message: Message, **converted: object) -> R:
    """Fields that are not given are the message's own, by name."""
    plain: Any = kind
    names = (field.name for field in fields(plain) if field.name not in converted)
    return kind(**{name: getattr(message, name) for name in names}, **converted)


def layer_info(layer: pb.Layer) -> LayerInfo:
    options, inputs = decode_options(layer.options), tuple(map(decode_input, layer.inputs))
    return _record(
        LayerInfo,
        layer,
        **vars(options),
        inputs=inputs,
        outputs=tuple(layer.outputs),
        changes=tuple(layer.changes),
    )


def versions(response: pb.ListVersionsResponse) -> list[VersionInfo]:
    return [_record(VersionInfo, it) for it in response.versions]


def layer_details(response: pb.GetLayerResponse) -> LayerDetails:
    nodes = []
    for node in response.pipeline.nodes:
        op, arguments = decode_arguments(node, lambda _, weights: tuple(weights.shape))
        nodes.append(NodeInfo(node.name, op, tuple(node.inputs), arguments))
    plans = tuple(map(plan_info, response.plans))
    sources = {it.name: it.node for it in response.pipeline.outputs}
    summary = vars(layer_info(response.layer))
    return LayerDetails(
        **summary,
        nodes=tuple(nodes),
        output_nodes=sources,
        plans=plans,
        detect=decode_detect(response.pipeline),
        metadata=dict(response.pipeline.metadata),
    )


def plan_info(plan: pb.Plan) -> PlanInfo:
    shape, steps = decode_shape(plan.shape), tuple(_record(Step, step) for step in plan.steps)
    return PlanInfo(
        plan.device,
        dict(shape.inputs),
        shape.layout,
        steps,
        plan.seconds_before,
        plan.seconds_after,
        plan.fp16_seconds,
        plan.fp16_difference,
    )


def tune_progress(response: pb.TuneLayerResponse) -> TuneProgress:
    return _record(TuneProgress, response, shapes=dict(decode_shape(response.shape).inputs))


def devices(response: pb.ListDevicesResponse) -> Devices:
    found = Devices(_record(DeviceInfo, it, features=tuple(it.features)) for it in response.devices)
    found.notes = tuple(response.notes)
    return found


def reply(response: pb.RunResponse, outputs: dict[str, Array]) -> Reply:
    return _record(
        Reply,
        response,
        outputs=outputs,
        algorithms=tuple(response.algorithms),
        phases=_record(Phases, response.phases),
        kernels=tuple(_record(KernelTime, kernel) for kernel in response.kernels),
        mappings=decode_mappings(response.mappings),
        legend=decode_legend(response),
    )
