"""What `convserve bench` sends, and what it makes of the replies."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from convserve import checks
from convserve.checks import Array
from convserve.cli.commands.bench_load import Load, drive
from convserve.cli.files.frames import sample_jpeg
from convserve.client import Client
from convserve.client.records import LayerDetails, Phases
from convserve.errors import InvalidArgument
from convserve.ir.tensors import REAL_DTYPES
from convserve.wire.tensors import checked_dtype, sendable

_WARM_UP_SHARE = 0.2


class _Answer(NamedTuple):
    phases: Phases
    batch_size: int
    device: str


@dataclass(frozen=True)
class Level:
    """The results for one count of callers. Times are in seconds, and means unless percentiles."""

    callers: int
    calls: int
    calls_per_second: float
    p50: float
    p90: float
    p99: float
    batch_size: float
    refused: int
    devices: list[str]
    client: float
    server: float
    parts: dict[str, float]  # add up to `client`


class Workload:
    def __init__(
        self,
        client: Client,
        name: str,
        inputs: Mapping[str, Array],
        options: Mapping[str, Any],
        shared: bool,
    ) -> None:
        self._client = client
        self._name = name
        self._options = options
        self._shared = shared
        self._inputs = (
            {key: self._shared_copy(it) for key, it in inputs.items()} if shared else inputs
        )
        self._outputs = client.run_detailed(name, self._inputs, **options).outputs

    def measure(self, callers: int, seconds: float) -> Level:
        calls = [self._caller() for _ in range(callers)]
        drive(calls, seconds * _WARM_UP_SHARE)
        return _level(callers, drive(calls, seconds))

    def _shared_copy(self, array: Array) -> Array:
        copy = self._client.empty(array.shape, sendable("input", array).dtype)
        copy[...] = array
        return copy

    def _caller(self) -> Callable[[], _Answer]:
        out = None
        if self._shared:
            out = {key: self._client.empty(it.shape, it.dtype) for key, it in self._outputs.items()}

        def call() -> _Answer:
            reply = self._client.run_detailed(self._name, self._inputs, out=out, **self._options)
            return _Answer(reply.phases, reply.batch_size, reply.device)

        return call


def _level(callers: int, load: Load[_Answer]) -> Level:
    means = np.mean([astuple(answer.phases) for answer in load.results], axis=0).tolist()
    parts = dict(zip((field.name for field in fields(Phases)), means, strict=True))
    client, server = fmean(load.seconds), parts.pop("total")
    return Level(
        callers=callers,
        calls=len(load.seconds),
        calls_per_second=load.calls_per_second,
        p50=load.percentile(50),
        p90=load.percentile(90),
        p99=load.percentile(99),
        batch_size=fmean(answer.batch_size for answer in load.results),
        refused=load.refused,
        devices=sorted({answer.device for answer in load.results}),
        client=client,
        server=server,
        parts={"transport": client - server, **parts},
    )


def random_inputs(
    layer: LayerDetails, shapes: Mapping[str, Sequence[int]], dtype: str, layout: str
) -> dict[str, Array]:
    """Frames are uint8 whatever `dtype` is."""
    frames = {it.inputs[0]: it.arguments["format"] for it in layer.nodes if it.op == "image"}
    exacts = {item.name: item.dtype for item in layer.inputs}
    random, inputs = np.random.default_rng(0), {}
    for given, lengths in (shapes or _own_shapes(layer, layout, bool(frames))).items():
        name, shape = given or layer.inputs[0].name, checks.wholes("--shape", lengths, 1)
        checks.whole("the number of values in --shape", math.prod(shape), 1)
        kind = checked_dtype("--dtype", "uint8" if name in frames else dtype, REAL_DTYPES)
        if frames.get(name) == "jpeg":
            inputs[name] = sample_jpeg(shape)
        elif exact := exacts.get(name):  # 0 is an index on any axis
            inputs[name] = np.zeros(shape, exact)
        elif kind.kind == "f":
            inputs[name] = random.standard_normal(shape, np.float32).astype(kind, copy=False)
        else:
            inputs[name] = random.integers(0, 256, shape, kind)
    return inputs


def _own_shapes(layer: LayerDetails, layout: str, has_frames: bool) -> Mapping[str, Sequence[int]]:
    """Those it was tuned for, else last ran at, else declares with a batch of one."""
    known = [(dict(it.inputs), it.layout) for it in layer.tune_shapes]
    known += [(plan.shapes, plan.layout) for plan in layer.plans]
    declared = {it.name: (it.shape[0] or 1, *it.shape[1:]) for it in layer.inputs if it.shape}
    if not has_frames and len(declared) == len(layer.inputs) and all(map(all, declared.values())):
        known.append(({name: tuple(filter(None, it)) for name, it in declared.items()}, "nchw"))
    for shapes, their_layout in known:
        if their_layout == layout:
            return shapes
    raise InvalidArgument(
        "the input's shape is not known; give a file, or --shape such as 1,3,224,224 "
        "(1080,1920,3 for a colour frame)."
    )
