"""What the commands' options have in common."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from convserve.errors import invalid

Command = Callable[..., None]
Text = str | None
N = TypeVar("N", int, float)

Name = Annotated[
    str,
    typer.Argument(metavar="NAME", help="The name that the layer or network is registered under."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def option(metavar: str | None, help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, **more)


Layout = Annotated[
    str, option("LAYOUT", "Where 4-D arrays have their channels: nchw (first) or nhwc (last).")
]
Device = Annotated[str, option("DEVICE", "Where to run: auto, cpu, opencl or opencl:N.")]


def numbers(flag: str, text: str, kind: type[N]) -> list[N]:
    """As people write them: "1,3,224,224", "224x224", "[2, 1]" or "0.5 0.5"."""
    try:
        return [kind(item) for item in re.split(r"\s*[,xX\u00d7]\s*|\s+", text.strip("[]() "))]
    except ValueError:
        what = "whole numbers" if kind is int else "numbers"
        raise invalid(flag, text, f"{what} separated by commas") from None


def one_or_more(flag: str, text: str, kind: type[N]) -> N | list[N]:
    items = numbers(flag, text, kind)
    return items[0] if len(items) == 1 else items


def call_shape(flag: str, text: str) -> dict[str, list[int]]:
    """One call's shapes: "1,3,8,8", or "left=1,3,8,8;right=1,3,8,8". A lone input has no name."""
    parts = (part.rpartition("=") for part in text.split(";"))
    return {name.strip(): numbers(flag, shape, int) for name, _, shape in parts}


def grouped(parameter: str, group: Callable[..., object]) -> Callable[[Command], Command]:
    """Gives a command the options that `group` takes, and passes it what `group` makes of them."""
    shared = inspect.signature(group).parameters

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def expanded(**values: Any) -> None:
            made = group(**{name: values.pop(name) for name in shared})
            command(**{parameter: made}, **values)

        own = inspect.signature(command).parameters
        merged = [it for it in (*own.values(), *shared.values()) if it.name != parameter]
        expanded.__annotations__ = {it.name: it.annotation for it in merged}
        expanded.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [it.replace(kind=inspect.Parameter.KEYWORD_ONLY) for it in merged]
        )
        return expanded

    return decorate


def given_flags(group: Any) -> dict[str, Any]:
    """Those of a dataclass of options that differ from their defaults."""
    pairs = ((field, getattr(group, field.name)) for field in dataclasses.fields(group))
    return {field.name: value for field, value in pairs if value != field.default}


def flag_name(field: str) -> str:
    return "--" + field.replace("_", "-")
