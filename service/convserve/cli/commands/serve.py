"""`convserve serve`."""

import os
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any

import typer

from convserve.server.settings import Settings

_SIZE = re.compile(r"([0-9]+(?:\.[0-9]+)?) *(?:([kmgt])i?)?b?", re.IGNORECASE)
_CORES = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4}))?")
_LEVELS = ("debug", "info", "warning", "error")


def _size(text: str) -> int:
    match = _SIZE.fullmatch(text.strip())
    if match is None:
        raise typer.BadParameter(f"{text!r} is not a size such as 4096, 512M or 1.5GiB.")
    return int(Decimal(match[1]) * (1 << 10 * " kmgt".index((match[2] or " ").lower())))


def _count(text: str) -> int:
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?(e\+?[0-9]{1,2})?", text.strip(), re.IGNORECASE):
        raise typer.BadParameter(f"{text!r} is not a number such as 5000000 or 2e12.")
    return int(Decimal(text))


def _cores(text: str) -> frozenset[int]:
    cores: set[int] = set()
    for part in text.split(","):
        match = _CORES.fullmatch(part.strip())
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise typer.BadParameter(f"{text!r} is not a list of cores such as 4-7 or 0,2-3.")
        cores.update(span)
    return frozenset(cores)


def _mode(text: str) -> int:
    if not re.fullmatch("0?[0-7]{3}", text.strip()):
        raise typer.BadParameter(f"{text!r} is not an octal mode such as 660.")
    return int(text, 8)


def _level(text: str) -> str:
    if text.strip().lower() not in _LEVELS:
        raise typer.BadParameter(f"{text!r} is not one of {', '.join(_LEVELS)}.")
    return text.strip()


def _flag(
    name: str,
    metavar: str | None,
    help: str,
    parser: Callable[[str], object] | None = None,
    default: str | None = None,
) -> Any:
    """The defaults are those of Settings; `default` says one in words."""
    value = getattr(Settings, name, None)
    if default is None and isinstance(value, bool):
        default = "on" if value else "off"
    elif default is None and value:
        default = f"{value >> 30}G" if parser is _size else str(value)
    return typer.Option(
        envvar=f"CONVSERVE_{name.upper()}",
        metavar=metavar,
        help=help + (f"  [default: {default}]" if default else ""),
        parser=parser,
        show_default=False,
    )


def _bytes(name: str, help: str, default: str | None = None) -> Any:
    return _flag(name, "SIZE", help, _size, default)


def serve(
    listen: Annotated[
        list[str] | None,
        _flag("listen", "ADDRESS", "HOST:PORT or unix:PATH. Repeats.", None, Settings.listen[0]),
    ] = None,
    metrics_listen: Annotated[
        str | None, _flag("metrics_listen", "HOST:PORT", "For /metrics, /livez and /readyz.")
    ] = None,
    data_dir: Annotated[
        Path | None,
        _flag("data_dir", "DIR", "The layers. May be read-only.", None, "~/.local/share/convserve"),
    ] = None,
    cache_dir: Annotated[
        Path | None,
        _flag("cache_dir", "DIR", "Tuning and compiled kernels.", None, "~/.cache/convserve"),
    ] = None,
    keep_versions: Annotated[
        int | None, _flag("keep_versions", "N", "Earlier versions kept of each layer.")
    ] = None,
    keep_versions_bytes: Annotated[
        int | None, _bytes("keep_versions_bytes", "All layers' earlier versions together.")
    ] = None,
    socket_mode: Annotated[
        int | None, _flag("socket_mode", "MODE", "Of Unix sockets.", _mode, "660")
    ] = None,
    shared_memory_socket: Annotated[
        Path | None, _flag("shared_memory_socket", "PATH", "Take shared memory on this socket.")
    ] = None,
    shared_memory_max_regions: Annotated[
        int | None, _flag("shared_memory_max_regions", "N", "Regions attached at once.")
    ] = None,
    shared_memory_max_bytes: Annotated[
        int | None, _bytes("shared_memory_max_bytes", "All attached regions together.")
    ] = None,
    triton_shared_memory_prefix: Annotated[
        list[str] | None,
        _flag(
            "triton_shared_memory_prefix",
            "PREFIX",
            "Let Triton clients use the files in /dev/shm whose names start so. Repeats.",
        ),
    ] = None,
    devices: Annotated[
        list[str] | None,
        _flag("devices", "DEVICE", "auto, cpu, opencl or opencl:N. Repeats.", None, "auto"),
    ] = None,
    require_device: Annotated[
        list[str] | None,
        _flag("require_device", "DEVICE", "Do not start without gpu, opencl or opencl:N. Repeats."),
    ] = None,
    cpu_threads: Annotated[
        int | None, _flag("cpu_threads", "N", "Threads that compute.", None, "one a core")
    ] = None,
    # Any, since Typer takes an option of a set type for one that repeats.
    cpu_cores: Annotated[
        Any, _flag("cpu_cores", "LIST", "Cores to compute on, as 4-7.", _cores)
    ] = None,
    workers: Annotated[
        int | None,
        _flag("workers", "N", "Calls in progress on a device.", None, "4 on the CPU, else 3"),
    ] = None,
    device_timeout: Annotated[
        float | None,
        _flag("device_timeout", "SECONDS", "Extra seconds before a driver call counts as hung."),
    ] = None,
    batching: Annotated[
        bool | None, _flag("batching", None, "Run waiting calls together where that is faster.")
    ] = None,
    tune_share: Annotated[
        float | None,
        _flag("tune_share", "SHARE", "For tuning while calls come, 0 to 1. 0 never tunes unasked."),
    ] = None,
    memory_budget: Annotated[
        int | None,
        _bytes("memory_budget", "Weights, scratch and queued tensors.", "half of cgroup or RAM"),
    ] = None,
    queue_calls: Annotated[int | None, _flag("queue_calls", "N", "Calls held at once.")] = None,
    queue_bytes: Annotated[
        int | None, _bytes("queue_bytes", "Those calls' tensors.", "a quarter of the budget")
    ] = None,
    max_message_bytes: Annotated[
        int | None,
        _bytes("max_message_bytes", "One request.", "a quarter of the budget, at most 1G"),
    ] = None,
    max_model_bytes: Annotated[int | None, _bytes("max_model_bytes", "One layer.")] = None,
    max_output_bytes: Annotated[int | None, _bytes("max_output_bytes", "A call's outputs.")] = None,
    max_workspace_bytes: Annotated[
        int | None, _bytes("max_workspace_bytes", "A call's scratch memory.")
    ] = None,
    max_operations: Annotated[
        int | None, _flag("max_operations", "N", "A call's arithmetic.", _count, "2e13")
    ] = None,
    max_nodes: Annotated[int | None, _flag("max_nodes", "N", "In one pipeline.")] = None,
    max_layers: Annotated[int | None, _flag("max_layers", "N", "Registered at once.")] = None,
    max_plans: Annotated[
        int | None,
        _flag("max_plans", "N", "Shapes kept planned.", None, "as many as fit the budget"),
    ] = None,
    credentials_dir: Annotated[
        Path | None,
        _flag("credentials_dir", "DIR", "Use the tokens and TLS files here, made if missing."),
    ] = None,
    tls_cert: Annotated[
        Path | None, _flag("tls_cert", "FILE", "Serve TLS with this chain.")
    ] = None,
    tls_key: Annotated[Path | None, _flag("tls_key", "FILE", "The certificate's key.")] = None,
    tls_client_ca: Annotated[
        Path | None, _flag("tls_client_ca", "FILE", "Require client certificates signed by these.")
    ] = None,
    tls_admin: Annotated[
        list[str] | None,
        _flag("tls_admin", "NAME", "A client certificate with this name is an admin. Repeats."),
    ] = None,
    token_file: Annotated[
        Path | None, _flag("token_file", "FILE", 'Lines of "run TOKEN" and "admin TOKEN".')
    ] = None,
    max_connection_age: Annotated[
        float | None, _flag("max_connection_age", "SECONDS", "Until a client must connect again.")
    ] = None,
    allow_unauthenticated: Annotated[
        bool | None, _flag("allow_unauthenticated", None, "Listen beyond loopback, open to all.")
    ] = None,
    allow_cleartext_tokens: Annotated[
        bool | None,
        _flag("allow_cleartext_tokens", None, "Take tokens without TLS, behind a TLS proxy."),
    ] = None,
    rescan_seconds: Annotated[
        float | None, _flag("rescan_seconds", "SECONDS", "Between looks for changed files.")
    ] = None,
    drain_seconds: Annotated[
        float | None, _flag("drain_seconds", "SECONDS", "For calls to finish after SIGTERM.")
    ] = None,
    metrics: Annotated[bool | None, _flag("metrics", None, "Record and export metrics.")] = None,
    slow_call_seconds: Annotated[
        float | None, _flag("slow_call_seconds", "SECONDS", "Log calls that take longer.")
    ] = None,
    log_level: Annotated[str, _flag("log_level", "LEVEL", ", ".join(_LEVELS), _level, "info")] = (
        "info"
    ),
) -> None:
    """Run the server."""
    given = {name: value for name, value in locals().items() if value not in (None, [])}
    del given["log_level"]
    lists = {name: tuple(value) for name, value in given.items() if isinstance(value, list)}
    paths = {name: value.expanduser() for name, value in given.items() if isinstance(value, Path)}
    _run(Settings(**{**given, **lists, **paths}), log_level)


def _run(settings: Settings, log_level: str) -> None:
    # NumPy's BLAS would start a thread for each core, for work that only the tuner's checks do.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import uvloop  # a tenth off a small call's round trip

    from convserve.server.app import serve
    from convserve.server.observe.logs import log_as_json

    log_as_json(log_level)
    os.umask(os.umask(0o077) | 0o007)  # drivers keep caches too, and other users may read none
    uvloop.new_event_loop().run_until_complete(serve(settings))
