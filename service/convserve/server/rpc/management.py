"""The RPCs that manage layers and list devices."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress
from dataclasses import asdict
from itertools import islice

from convserve.catalog.version import Version
from convserve.engine.lower.lowering import lower
from convserve.errors import (
    Error,
    FailedPrecondition,
    InvalidArgument,
    ResourceExhausted,
    Stopping,
    error_for,
    invalid,
    shown,
)
from convserve.model.options import LayerOptions, checked_layer_name
from convserve.model.pipeline import Pipeline
from convserve.scheduling.devices.supervisor import DeviceSupervisor
from convserve.scheduling.rehearsal import rehearse
from convserve.scheduling.shaped_layer import ShapedLayer
from convserve.scheduling.tasks import in_thread_to_the_end
from convserve.scheduling.tuning.fp16_trial import try_fp16
from convserve.server.core import Core
from convserve.server.rpc.gate import Context, Gate
from convserve.server.rpc.plan_reports import encode_plan, shape_of
from convserve.server.warmup import signature_of
from convserve.v1 import service_pb2 as pb
from convserve.wire.enums import EFFORTS
from convserve.wire.layers import Upload, decode_shapes, encode_layer, encode_outline

_PAGE_SIZE, _LARGEST_PAGE = 100, 1000
_PLANS_REPORTED = 16
_ROUNDS = 9  # of timing a tuned Plan beside the one it replaces


class LayerService:
    def __init__(self, core: Core, gate: Gate) -> None:
        self._core = core
        self._closing = gate.closing
        service = pb.DESCRIPTOR.services_by_name["ConvService"]
        gate.add(
            service,
            {
                "GetLayer": self.get,
                "ListLayers": self.page,
                "ListDevices": self.devices,
                "ListVersions": self.versions,
            },
            role="run",
        )
        gate.add(
            service,
            {
                "RegisterLayer": self.register,
                "DeleteLayer": self.delete,
                "TuneLayer": self.tune,
                "RollbackLayer": self.roll_back,
            },
            role="admin",
        )

    async def register(
        self, requests: AsyncIterator[pb.RegisterLayerRequest], context: Context
    ) -> pb.RegisterLayerResponse:
        core, upload = self._core, Upload(await anext(requests, None))
        core.limits.check_nodes(upload.node_count)
        core.limits.check_model(upload.nbytes)
        core.host.check_possible(2 * upload.nbytes)
        arrived = 0
        try:
            # Reserved as it arrives, so that announcing a size holds nothing.
            async for request in requests:
                core.host.reserve(size := len(chunk := upload.chunk_of(request)))
                arrived += size
                upload.add(chunk)
            with core.host.holding(upload.nbytes):
                pipeline = await in_thread_to_the_end(upload.finish)
        finally:
            core.host.release(arrived)
        await asyncio.to_thread(self._check_shapes, pipeline, upload.options)
        layer = await core.catalog.register(upload.name, pipeline, upload.options, upload.replace)
        return pb.RegisterLayerResponse(layer=_summary(layer))

    async def get(self, request: pb.GetLayerRequest, context: Context) -> pb.GetLayerResponse:
        layer = await self._core.catalog.find(request.name)
        placed = (
            (shaped, placement)
            for shaped in self._core.shapes.entries(layer)
            for placement in sorted(shaped.placements.values(), key=lambda it: -it.last_run)
        )
        recent = list(islice(placed, _PLANS_REPORTED))
        return await asyncio.to_thread(
            lambda: pb.GetLayerResponse(
                layer=_summary(layer),
                pipeline=encode_outline(layer.pipeline),
                plans=[encode_plan(*it) for it in recent],
            )
        )

    async def page(self, request: pb.ListLayersRequest, context: Context) -> pb.ListLayersResponse:
        """The token is the last name given, so pages hold across changes and replicas."""
        if request.page_size < 0:
            raise invalid("page_size", request.page_size, "0 or more")
        after = request.page_token
        try:
            checked_layer_name(after or "first")
        except InvalidArgument:
            raise invalid("page_token", after, "a next_page_token, or nothing") from None
        rest = [layer for layer in self._core.catalog.versions() if layer.name > after]
        page = rest[: min(request.page_size or _PAGE_SIZE, _LARGEST_PAGE)]
        return pb.ListLayersResponse(
            layers=await asyncio.to_thread(lambda: [_summary(layer) for layer in page]),
            next_page_token=page[-1].name if len(page) < len(rest) else "",
        )

    async def versions(
        self, request: pb.ListVersionsRequest, context: Context
    ) -> pb.ListVersionsResponse:
        response = pb.ListVersionsResponse()
        for it in await self._core.catalog.history(request.name):
            response.versions.add(
                version=it.digest, current=it.current, written=it.written, file_bytes=it.nbytes
            )
        return response

    async def roll_back(
        self, request: pb.RollbackLayerRequest, context: Context
    ) -> pb.RollbackLayerResponse:
        layer = await self._core.catalog.roll_back(request.name, request.version)
        return pb.RollbackLayerResponse(layer=_summary(layer))

    async def delete(
        self, request: pb.DeleteLayerRequest, context: Context
    ) -> pb.DeleteLayerResponse:
        await self._core.catalog.delete(request.name)
        return pb.DeleteLayerResponse()

    async def devices(
        self, request: pb.ListDevicesRequest, context: Context
    ) -> pb.ListDevicesResponse:
        dispatcher = self._core.dispatcher
        await dispatcher.listed.wait()
        devices = (
            pb.Device(**asdict(it.info), available=not it.outage) for it in dispatcher.supervisors
        )
        return pb.ListDevicesResponse(devices=devices, notes=dispatcher.notes)

    async def tune(
        self, request: pb.TuneLayerRequest, context: Context
    ) -> AsyncIterator[pb.TuneLayerResponse]:
        core, effort = self._core, EFFORTS.word("effort", request.effort, "fast")
        with await core.catalog.find(request.name) as layer:
            shapes = decode_shapes(request.shapes) or layer.options.tune_shapes
            if not shapes:
                raise InvalidArgument(
                    f"no shapes were given, and layer {shown(layer.name)} was registered with none."
                )
            supervisors = await core.dispatcher.allowed(
                layer.options.policy, request.device or "auto"
            )
            signatures = [signature_of(layer.pipeline, shape) for shape in shapes]
            for shaped in [await core.shapes.obtain(layer, it) for it in signatures]:
                for supervisor in supervisors:
                    async with aclosing(self._tune_one(shaped, supervisor, effort)) as reports:
                        async for report in reports:
                            yield report
        if failure := core.tuning.cache.failure:
            raise FailedPrecondition(
                f"the tuned plans are in service, but a restart will lose them: {failure}."
            )

    async def _tune_one(
        self, shaped: ShapedLayer, supervisor: DeviceSupervisor, effort: str
    ) -> AsyncGenerator[pb.TuneLayerResponse, None]:
        news: asyncio.Queue[tuple[int, int] | None] = asyncio.Queue()
        search = asyncio.create_task(
            self._search(shaped, supervisor, effort, lambda *step: news.put_nowait(step))
        )
        stopping = asyncio.create_task(self._closing.wait())
        for task in (search, stopping):
            task.add_done_callback(lambda _: news.put_nowait(None))
        report = pb.TuneLayerResponse(device=supervisor.name, shape=shape_of(shaped))
        try:
            while step := await news.get():
                report.done, report.total = step
                if report.done < report.total:
                    yield report
            if not search.done():
                raise Stopping
            report.plan.CopyFrom(search.result())
            yield report
        finally:
            search.cancel()
            stopping.cancel()

    async def _search(
        self,
        shaped: ShapedLayer,
        supervisor: DeviceSupervisor,
        effort: str,
        progress: Callable[[int, int], object],
    ) -> pb.Plan:
        core = self._core
        before = await core.dispatcher.place(shaped, supervisor)
        after = await core.tuning.tune(shaped, supervisor, effort, progress)
        seconds = [0.0, 0.0]
        with suppress(ResourceExhausted):  # the result stands without them
            # Two timings of one Plan would pass noise off as a gain or a loss.
            plans = [before] if after is before else [before, after]
            seconds = await rehearse(shaped, supervisor, plans, _ROUNDS, core.host)
        plan = encode_plan(shaped, after)
        plan.seconds_before, plan.seconds_after = seconds[0], seconds[-1]
        with suppress(ResourceExhausted):
            if trial := await try_fp16(shaped, supervisor, after, _ROUNDS, core.host):
                plan.fp16_seconds = plan.seconds_after * trial.time_share
                plan.fp16_difference = trial.difference
        return plan

    def _check_shapes(self, pipeline: Pipeline, options: LayerOptions) -> None:
        for position, shape in enumerate(options.tune_shapes):
            try:
                graph = lower(pipeline, signature_of(pipeline, shape), options.precision)
                self._core.limits.check_graph(graph)
            except Error as error:
                raise error_for(error.code, f"tune_shapes[{position}]: {error}") from None


def _summary(layer: Version) -> pb.Layer:
    summary = encode_layer(layer.name, layer.digest, layer.pipeline, layer.options)
    summary.changes.extend(layer.changes)
    return summary
