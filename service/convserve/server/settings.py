"""What an operator can set. Each field is a flag of `convserve serve`, which explains it."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path

from convserve.errors import InvalidArgument, invalid

GIB = 1 << 30


def default_data_dir() -> Path:
    home = os.environ.get("XDG_DATA_HOME") or os.path.expanduser("~/.local/share")
    return Path(home, "convserve")


@dataclass(frozen=True, kw_only=True)
class Settings:
    listen: tuple[str, ...] = ("127.0.0.1:50051",)
    metrics_listen: str = "127.0.0.1:9464"
    socket_mode: int = 0o660
    data_dir: Path = field(default_factory=default_data_dir)
    cache_dir: Path | None = None
    keep_versions: int = 3
    keep_versions_bytes: int = 2 * GIB
    rescan_seconds: float = 2.0
    drain_seconds: float = 20.0
    metrics: bool = True
    slow_call_seconds: float = 1.0

    shared_memory_socket: Path | None = None
    shared_memory_max_regions: int = 256
    shared_memory_max_bytes: int = 4 * GIB
    triton_shared_memory_prefix: tuple[str, ...] = ()

    devices: tuple[str, ...] = ("auto",)
    require_device: tuple[str, ...] = ()
    cpu_threads: int | None = None
    cpu_cores: frozenset[int] | None = None
    workers: int | None = None
    device_timeout: float = 30.0
    batching: bool = True
    tune_share: float = 0.05

    memory_budget: int | None = None
    queue_calls: int = 256
    queue_bytes: int | None = None
    max_message_bytes: int | None = None
    max_model_bytes: int = GIB
    max_output_bytes: int = GIB
    max_workspace_bytes: int = 2 * GIB
    max_operations: int = 2 * 10**13
    max_nodes: int = 4096
    max_layers: int = 1024
    max_plans: int | None = None

    credentials_dir: Path | None = None
    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_client_ca: Path | None = None
    tls_admin: tuple[str, ...] = ()
    token_file: Path | None = None
    max_connection_age: float = 3600.0
    allow_unauthenticated: bool = False
    allow_cleartext_tokens: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            least, most = _RANGES.get(name, (1, math.inf))
            if type(value) in (int, float) and not least <= value <= most:
                limits = f"at least {least}" if most == math.inf else f"{least} to {most}"
                raise invalid("--" + name.replace("_", "-"), value, limits)
        if (self.tls_cert is None) != (self.tls_key is None):
            raise InvalidArgument("--tls-cert and --tls-key go together; one is missing.")
        if self.tls_client_ca and not (self.tls_cert or self.credentials_dir):
            raise InvalidArgument("--tls-client-ca needs --tls-cert and --tls-key.")
        if self.tls_admin and (self.token_file or not self.tls_client_ca):
            raise InvalidArgument(
                "--tls-admin needs --tls-client-ca, and no --token-file: a token sets the role."
            )


_DAY = 86400
_RANGES: dict[str, tuple[float, float]] = {
    "socket_mode": (0, 0o777),
    "keep_versions": (0, 1000),
    "rescan_seconds": (0.01, _DAY),
    "drain_seconds": (0, _DAY),
    "slow_call_seconds": (0, _DAY),
    "cpu_threads": (1, 1024),
    "workers": (1, 64),
    "device_timeout": (0.01, _DAY),
    "tune_share": (0, 1),
    "max_message_bytes": (1024, 2 * GIB - 1),  # protobuf's own limit
    "max_connection_age": (1, 20 * _DAY),  # gRPC takes 32 bits of milliseconds
}
