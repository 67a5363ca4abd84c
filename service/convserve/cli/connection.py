"""The options that say how to reach a server."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from convserve.client import Client

DEFAULT_SERVER = "localhost:50051"

Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _option(variable: str, help: str, **more: Any) -> Any:
    return typer.Option(envvar=f"CONVSERVE_{variable}", help=help, **more)


def _file(variable: str, help: str) -> Any:
    return _option(variable, help, exists=True, dir_okay=False, metavar="FILE")


class Connection:
    """`address` is None if the user named no server."""

    def __init__(
        self,
        server: Annotated[
            str | None,
            _option("SERVER", f"HOST:PORT or unix:PATH.  [default: {DEFAULT_SERVER}]"),
        ] = None,
        timeout: Annotated[float | None, _option("TIMEOUT", "Seconds for each call.")] = None,
    ) -> None:
        self.address = server
        self.timeout = timeout

    def open(self) -> "Client":
        from convserve.client import Client

        return Client(self.address or DEFAULT_SERVER)


def connected(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the connection options in place of its `connection` parameter."""
    shared = inspect.signature(Connection).parameters
    own = inspect.signature(command).parameters

    @functools.wraps(command)
    def with_options(**values: Any) -> None:
        connection = Connection(**{name: values.pop(name) for name in shared})
        command(connection=connection, **values)

    parameters = [it for it in (*own.values(), *shared.values()) if it.name != "connection"]
    with_options.__annotations__ = {it.name: it.annotation for it in parameters}
    with_options.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [it.replace(kind=inspect.Parameter.KEYWORD_ONLY) for it in parameters]
    )
    return with_options
