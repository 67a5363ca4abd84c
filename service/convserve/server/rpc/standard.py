"""gRPC's standard services: health and reflection."""

from collections.abc import AsyncIterator
from typing import Any

from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from convserve.errors import NotFound, shown
from convserve.server.rpc.gate import Context, Gate

_Health = health_pb2.HealthCheckResponse


def add_health(gate: Gate) -> None:
    """Unlike the library's, a watch ends once the server has drained, and does not hold it up."""

    def known(service: str) -> bool:
        return not service or service in gate.services

    async def check(request: health_pb2.HealthCheckRequest, context: Context) -> _Health:
        if not known(request.service):
            raise NotFound(f"there is no service named {shown(request.service)}.")
        return _Health(status=_Health.NOT_SERVING if gate.closing.is_set() else _Health.SERVING)

    async def watch(
        request: health_pb2.HealthCheckRequest, context: Context
    ) -> AsyncIterator[_Health]:
        if not gate.closing.is_set():
            yield _Health(
                status=_Health.SERVING if known(request.service) else _Health.SERVICE_UNKNOWN
            )
            await gate.closing.wait()
        yield _Health(status=_Health.NOT_SERVING)
        await gate.drained.wait()  # or a client's health checker would call again without pause

    service = health_pb2.DESCRIPTOR.services_by_name["Health"]
    gate.add(service, {"Check": check, "Watch": watch}, role=None)


def add_reflection(gate: Gate) -> None:
    """Describes the services added so far, whatever descriptor pool each is from."""
    pool = DescriptorPool()
    for file in (reflection_pb2.DESCRIPTOR, *(it.file for it in gate.services.values())):
        _copy(file, pool)
    pool.Add(_reflection_v1())
    names = [f"grpc.reflection.{version}.ServerReflection" for version in ("v1", "v1alpha")]
    servicer = reflection.aio.ReflectionServicer([*gate.services, *names], pool)

    def describe(requests: AsyncIterator[Any], context: Context) -> Any:
        request = reflection_pb2.ServerReflectionRequest
        alike = (request.FromString(it.SerializeToString()) async for it in requests)
        return servicer.ServerReflectionInfo(alike, context)

    for name in names:
        gate.add(pool.FindServiceByName(name), {"ServerReflectionInfo": describe})


def _copy(file: Any, pool: DescriptorPool) -> None:
    for dependency in file.dependencies:
        _copy(dependency, pool)
    pool.AddSerializedFile(file.serialized_pb)


def _reflection_v1() -> FileDescriptorProto:
    """The library has only v1alpha, which differs from v1 in nothing but its name."""
    text = str(FileDescriptorProto.FromString(reflection_pb2.DESCRIPTOR.serialized_pb))
    return text_format.Parse(text.replace("v1alpha", "v1"), FileDescriptorProto())
