"""The Open Inference Protocol (KServe v2), with Triton's configuration, index and stream calls."""

import asyncio
from collections.abc import AsyncIterator
from time import perf_counter
from typing import Any

from convserve.catalog.catalog import Version
from convserve.checks import Shape
from convserve.errors import DataLoss, FailedPrecondition, InvalidArgument, NotFound
from convserve.model.pipeline import Pipeline
from convserve.server.core import Core
from convserve.server.observe.liveness import Liveness
from convserve.server.rpc.calls import deadline_of, package_version
from convserve.server.rpc.gate import Context, Gate, as_error
from convserve.server.rpc.inference_shapes import input_shapes, output_shapes
from convserve.wire import inference
from convserve.wire.inference import SERVICE, message
from convserve.wire.payloads import Payload

_PLATFORM = "convserve"

_Tensors = list[tuple[str, str, Shape]]  # name, datatype, shape


class InferenceService:
    def __init__(self, core: Core, liveness: Liveness, gate: Gate) -> None:
        self._core = core
        self._liveness = liveness
        self._gate = gate
        gate.add(SERVICE, {"ServerLive": self._live, "ServerReady": self._ready}, role=None)
        gate.add(SERVICE, {"ModelInfer": self._infer, "ModelStreamInfer": self._stream}, raw=True)
        gate.add(
            SERVICE,
            {
                "ServerMetadata": self._server_metadata,
                "ModelReady": self._model_ready,
                "ModelMetadata": self._model_metadata,
                "ModelConfig": self._model_config,
                "RepositoryIndex": self._index,
            },
        )

    async def _live(self, request: Any, context: Context) -> Any:
        return message("ServerLiveResponse", live=self._liveness.problem() is None)

    async def _ready(self, request: Any, context: Context) -> Any:
        return message("ServerReadyResponse", ready=not self._gate.closing.is_set())

    async def _server_metadata(self, request: Any, context: Context) -> Any:
        about = {"name": _PLATFORM, "version": package_version()}
        return message("ServerMetadataResponse", **about, extensions=["model_configuration"])

    async def _model_ready(self, request: Any, context: Context) -> Any:
        try:
            await self._find(request.name, request.version)
        except (NotFound, FailedPrecondition, InvalidArgument, DataLoss):
            return message("ModelReadyResponse", ready=False)
        return message("ModelReadyResponse", ready=True)

    async def _model_metadata(self, request: Any, context: Context) -> Any:
        layer = await self._find(request.name, request.version)
        inputs, outputs = (
            [{"name": name, "datatype": kind, "shape": shape} for name, kind, shape in tensors]
            for tensors in await asyncio.to_thread(_tensors, layer.pipeline)
        )
        about = {"name": layer.name, "versions": [layer.digest], "platform": _PLATFORM}
        return message("ModelMetadataResponse", **about, inputs=inputs, outputs=outputs)

    async def _model_config(self, request: Any, context: Context) -> Any:
        layer = await self._find(request.name, request.version)
        inputs, outputs = (
            [{"name": name, "data_type": f"TYPE_{kind}", "dims": it} for name, kind, it in tensors]
            for tensors in await asyncio.to_thread(_tensors, layer.pipeline)
        )
        about = {"name": layer.name, "platform": _PLATFORM, "backend": _PLATFORM}
        return message("ModelConfigResponse", config={**about, "input": inputs, "output": outputs})

    async def _index(self, request: Any, context: Context) -> Any:
        catalog, response = self._core.catalog, message("RepositoryIndexResponse")
        served = {layer.name: layer.digest for layer in catalog.versions()}
        for name, digest in served.items():
            response.models.add(name=name, version=digest, state="READY")
        for name, error in catalog.damaged.items():
            if not request.ready and name not in served and name.isprintable():
                response.models.add(name=name, state="UNAVAILABLE", reason=error.message)
        return response

    async def _infer(self, data: bytes, context: Context) -> bytes:
        arrived = perf_counter()
        return await self._answer(*inference.parse_request(data), arrived, context, streamed=False)

    async def _stream(self, requests: AsyncIterator[bytes], context: Context) -> AsyncIterator[Any]:
        async for data in requests:
            arrived = perf_counter()
            request, payload = inference.parse_request(data)
            try:
                yield await self._answer(request, payload, arrived, context, streamed=True)
            except Exception as cause:
                error = as_error(cause)
                yield message(
                    "ModelStreamInferResponse",
                    error_message=f"[request id: {request.id}] {error.code.name}: {error.message}",
                    infer_response={"id": request.id},
                )

    async def _answer(
        self, request: Any, payload: Payload, arrived: float, context: Context, streamed: bool
    ) -> bytes:
        if request.raw_input_contents:
            inputs = inference.decode_inputs(request, payload)
        else:  # typed values are read one by one, which would hold up the loop
            inputs = await asyncio.to_thread(inference.decode_inputs, request, payload)
        self._core.metrics.phase("decode", perf_counter() - arrived)
        result = await self._core.runner.run(
            request.model_name,
            inputs,
            version=_digest(request.model_version),
            device=inference.parameter(request, "device", "auto"),
            layout=inference.parameter(request, "layout", "nchw"),
            output_dtype=inference.output_dtype(request),
            deadline=deadline_of(context),
        )
        finished = perf_counter()
        wanted = inference.requested_outputs(request, list(result.outputs))
        outputs = {name: result.outputs[name] for name in wanted}
        data = inference.encode_response(request, result.version, outputs, streamed)
        self._core.metrics.phase("encode", perf_counter() - finished)
        return data

    async def _find(self, name: str, version: str) -> Version:
        return await self._core.catalog.find(name, _digest(version))


def _digest(version: str) -> str:
    """Many Triton clients ask for version 1 unless told otherwise. It means the current one."""
    return "" if version == "1" else version


def _tensors(pipeline: Pipeline) -> tuple[_Tensors, _Tensors]:
    frames, inputs = pipeline.image_stages, input_shapes(pipeline)
    return (
        [(name, "UINT8" if name in frames else "FP32", shape) for name, shape in inputs.items()],
        [(name, "FP32", shape) for name, shape in output_shapes(pipeline).items()],
    )
