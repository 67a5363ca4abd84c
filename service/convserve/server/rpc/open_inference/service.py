"""The protocol's RPCs."""

from collections.abc import AsyncIterator
from time import monotonic
from typing import Any

from convserve.errors import DataLoss, FailedPrecondition, InvalidArgument, NotFound
from convserve.server.core import Core
from convserve.server.observe.liveness import Liveness
from convserve.server.rpc.calls import package_version
from convserve.server.rpc.gate import Context, Gate, as_error
from convserve.server.rpc.open_inference.description import PLATFORM
from convserve.server.rpc.open_inference.infer import Models
from convserve.wire import inference
from convserve.wire.inference import SERVICE, message

_EXTENSIONS = ("model_configuration", "classification", "statistics", "parameters")
_LEFT_OUT = {
    "RepositoryModelLoad": "register the model with `convserve register`",
    "RepositoryModelUnload": "remove the model with `convserve delete`",
    "CudaSharedMemoryRegister": "use system shared memory, or send the tensors",
    "TraceSetting": "its kernels' times are in its metrics and in `convserve show`",
    "LogSettings": "start the server with --log-level",
}


class InferenceService:
    def __init__(self, core: Core, liveness: Liveness, gate: Gate) -> None:
        self._core = core
        self._liveness = liveness
        self._gate = gate
        self._models = Models(core, gate)
        gate.add(SERVICE, {"ServerLive": self._live, "ServerReady": self._ready}, role=None)
        gate.add(SERVICE, {"ModelInfer": self._infer, "ModelStreamInfer": self._stream}, raw=True)
        gate.add(
            SERVICE,
            {
                "ServerMetadata": self._server_metadata,
                "ModelReady": self._model_ready,
                "ModelMetadata": self._model_metadata,
                "ModelConfig": self._model_config,
                "ModelStatistics": self._statistics,
                "RepositoryIndex": self._index,
                "SystemSharedMemoryRegister": self._register,
                "SystemSharedMemoryUnregister": self._unregister,
                "SystemSharedMemoryStatus": self._regions,
                # Clients clear both kinds of region as they start, and there are none of these.
                "CudaSharedMemoryUnregister": _empty,
                "CudaSharedMemoryStatus": _empty,
            },
        )
        gate.leave_out(SERVICE, _LEFT_OUT)

    async def _live(self, request: Any, context: Context) -> Any:
        return message("ServerLiveResponse", live=self._liveness.problem() is None)

    async def _ready(self, request: Any, context: Context) -> Any:
        return message("ServerReadyResponse", ready=not self._gate.closing.is_set())

    async def _server_metadata(self, request: Any, context: Context) -> Any:
        extensions = [*_EXTENSIONS, *["system_shared_memory"] * self._models.regions.enabled]
        about = {"name": PLATFORM, "version": package_version(), "extensions": extensions}
        return message("ServerMetadataResponse", **about)

    async def _model_ready(self, request: Any, context: Context) -> Any:
        try:
            await self._models.find(request.name, request.version)
        except (NotFound, FailedPrecondition, InvalidArgument, DataLoss):
            return message("ModelReadyResponse", ready=False)
        return message("ModelReadyResponse", ready=True)

    async def _model_metadata(self, request: Any, context: Context) -> Any:
        layer = await self._models.find(request.name, request.version)
        return (await self._models.describe(layer)).metadata(layer)

    async def _model_config(self, request: Any, context: Context) -> Any:
        layer = await self._models.find(request.name, request.version)
        return (await self._models.describe(layer)).config(layer)

    async def _statistics(self, request: Any, context: Context) -> Any:
        if request.name:
            layers = [await self._models.find(request.name, request.version)]
        else:
            layers = self._core.catalog.versions()
        # perf_analyzer reads a version as a number.
        version = request.version or "1"
        models = [
            {"name": it.name, "version": version, **self._models.statistics(it).fields()}
            for it in layers
        ]
        return message("ModelStatisticsResponse", model_stats=models)

    async def _index(self, request: Any, context: Context) -> Any:
        catalog, response = self._core.catalog, message("RepositoryIndexResponse")
        served = {layer.name: layer.digest for layer in catalog.versions()}
        for name, digest in served.items():
            response.models.add(name=name, version=digest, state="READY")
        for name, error in catalog.damaged.items():
            if not request.ready and name not in served and name.isprintable():
                response.models.add(name=name, state="UNAVAILABLE", reason=error.message)
        return response

    async def _register(self, request: Any, context: Context) -> bytes:
        region = request.name, request.key, request.offset, request.byte_size
        self._models.regions.register(self._gate.caller(context), *region)
        return b""

    async def _unregister(self, request: Any, context: Context) -> bytes:
        self._models.regions.unregister(self._gate.caller(context), request.name)
        return b""

    async def _regions(self, request: Any, context: Context) -> Any:
        regions = self._models.regions.status(self._gate.caller(context), request.name)
        return message("SystemSharedMemoryStatusResponse", regions=regions)

    async def _infer(self, data: bytes, context: Context) -> bytes:
        arrived = monotonic()
        request, payload = inference.parse_request(data)
        return await self._models.answer(request, payload, arrived, context, streamed=False)

    async def _stream(self, requests: AsyncIterator[bytes], context: Context) -> AsyncIterator[Any]:
        async for data in requests:
            arrived = monotonic()
            request, payload = inference.parse_request(data)
            try:
                yield await self._models.answer(request, payload, arrived, context, streamed=True)
            except Exception as cause:
                error = as_error(cause)
                yield message(
                    "ModelStreamInferResponse",
                    error_message=f"[request id: {request.id}] {error.code.name}: {error.message}",
                    infer_response={"id": request.id, "parameters": inference.FINAL},
                )


async def _empty(request: Any, context: Context) -> bytes:
    return b""
