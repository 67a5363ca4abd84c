"""Registrations, and what the server says about a registered layer."""

import mmap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np

from convserve import checks
from convserve.errors import InvalidArgument, invalid
from convserve.model.options import MAX_TUNE_SHAPES, CallShape, LayerOptions, checked_layer_name
from convserve.model.pipeline import Pipeline
from convserve.v1 import pipeline_pb2, tensor_pb2
from convserve.v1 import service_pb2 as pb
from convserve.wire.enums import LAYOUTS, PRECISIONS
from convserve.wire.pipelines import decode_pipeline, encode_input, encode_pipeline
from convserve.wire.weights import ChunkReader, ChunkWriter, describe_weights


def encode_shape(shape: CallShape) -> tensor_pb2.CallShape:
    return tensor_pb2.CallShape(
        inputs=(tensor_pb2.CallShape.Input(name=name, shape=it) for name, it in shape.inputs),
        layout=LAYOUTS.number("layout", shape.layout),
    )


def decode_shape(message: tensor_pb2.CallShape) -> CallShape:
    shapes = {item.name: item.shape[: checks.MAX_RANK + 1] for item in message.inputs}
    if len(shapes) < len(message.inputs):
        raise invalid("a shape's inputs", [item.name for item in message.inputs], "each name once")
    return CallShape(shapes, LAYOUTS.word("layout", message.layout, "nchw"))


def decode_shapes(messages: Sequence[tensor_pb2.CallShape]) -> tuple[CallShape, ...]:
    checks.whole("the number of shapes to tune", len(messages), 0, MAX_TUNE_SHAPES)
    return tuple(map(decode_shape, messages))


def encode_options(options: LayerOptions) -> pb.LayerOptions:
    return pb.LayerOptions(
        precision=PRECISIONS.number("precision", options.precision),
        policy=options.policy,
        tune_shapes=map(encode_shape, options.tune_shapes),
        batch_delay_seconds=options.batch_delay,
    )


def decode_options(message: pb.LayerOptions) -> LayerOptions:
    return LayerOptions(
        precision=PRECISIONS.word("precision", message.precision, "fp32"),
        policy=message.policy or "fastest",
        tune_shapes=decode_shapes(message.tune_shapes),
        batch_delay=message.batch_delay_seconds,
    )


def encode_layer(name: str, version: str, pipeline: Pipeline, options: LayerOptions) -> pb.Layer:
    ops: list[Any] = [node.op for node in pipeline.nodes]
    values = (getattr(op, field.name) for op in ops for field in fields(op))
    return pb.Layer(
        name=name,
        version=version,
        options=encode_options(options),
        inputs=map(encode_input, pipeline.inputs),
        outputs=pipeline.results,
        node_count=len(pipeline.nodes),
        weight_bytes=sum(value.nbytes for value in values if isinstance(value, np.ndarray)),
    )


def encode_outline(pipeline: Pipeline) -> pipeline_pb2.Pipeline:
    """The pipeline without the values of its weights."""
    return encode_pipeline(pipeline, describe_weights)


def encode_registration(
    name: str, pipeline: Pipeline, options: LayerOptions, replace: bool
) -> Iterator[pb.RegisterLayerRequest]:
    writer = ChunkWriter()
    graph = encode_pipeline(pipeline, writer.place)
    yield pb.RegisterLayerRequest(
        registration=pb.Registration(
            name=name,
            pipeline=graph,
            options=encode_options(options),
            replace=replace,
            chunk_bytes=writer.nbytes,
        )
    )
    for chunk in writer.chunks():
        yield pb.RegisterLayerRequest(chunk=chunk)


class Upload:
    """A registration as it arrives. Check `nbytes` and `node_count` before the first `add`."""

    def __init__(self, first: pb.RegisterLayerRequest | None) -> None:
        if first is None or not first.HasField("registration"):
            raise InvalidArgument("the first message must be the registration; chunks follow it.")
        self._registration = registration = first.registration
        self._chunks: mmap.mmap | None = None
        self.name = checked_layer_name(registration.name)
        self.options = decode_options(registration.options)
        self.replace = registration.replace
        graph = registration.pipeline
        self.nbytes = registration.chunk_bytes + graph.ByteSize()
        self.node_count = max(len(graph.nodes), len(graph.inputs), len(graph.outputs))

    def chunk_of(self, message: pb.RegisterLayerRequest) -> bytes:
        if not message.HasField("chunk"):
            raise InvalidArgument("every message after the first must be a chunk.")
        return message.chunk

    def add(self, chunk: bytes) -> None:
        if self._chunks is None:
            self._chunks = _mapped_bytes(self._registration.chunk_bytes)
        if (arrived := self._chunks.tell() + len(chunk)) > self._registration.chunk_bytes:
            raise self._wrong_length(f"at least the {arrived} bytes that arrived")
        self._chunks.write(chunk)

    def finish(self) -> Pipeline:
        """Copies and checks every weight, so it belongs on a thread."""
        mapped, self._chunks = self._chunks, None
        chunks = b"" if mapped is None else memoryview(mapped)[: mapped.tell()]
        if len(chunks) != self._registration.chunk_bytes:
            raise self._wrong_length(f"the {len(chunks)} bytes that arrived")
        reader = ChunkReader(chunks)
        pipeline = decode_pipeline(self._registration.pipeline, reader.read)
        if reader.unread:
            raise self._wrong_length(f"the {len(chunks) - reader.unread} bytes of the weights")
        return pipeline

    def _wrong_length(self, expected: str) -> InvalidArgument:
        return invalid("chunk_bytes", self._registration.chunk_bytes, expected)


def _mapped_bytes(nbytes: int) -> mmap.mmap:
    """At least so many. They take memory as they are filled, and are freed without the GIL.

    Huge pages make that quick: unmapping holds up every thread that needs memory meanwhile.
    """
    mapping = mmap.mmap(-1, nbytes + 1, mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # the system has none
        mapping.madvise(mmap.MADV_HUGEPAGE)
    return mapping
