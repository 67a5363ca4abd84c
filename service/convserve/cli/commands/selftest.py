"""`convserve selftest`."""

import math
import platform
import sys
from contextlib import redirect_stdout
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from convserve.cli.options import Json, option
from convserve.cli.terminal import print_json, print_line, print_table, timing_cells
from convserve.errors import invalid

if TYPE_CHECKING:
    from convserve.engine.backend.device import Device
    from convserve.engine.check.selftest import Result

_SECONDS_BETWEEN_LINES = 2.0  # of progress, where no terminal shows it


def selftest(
    device: Annotated[
        str | None, option("DEVICE", "cpu, opencl or opencl:N. By default, the CPU and every GPU.")
    ] = None,
    algorithm: Annotated[str | None, option("NAME", "Check only this algorithm.")] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Check every variant too, which is much slower.")
    ] = False,
    report: Annotated[Path, option("FILE", "Where to write the report.")] = Path(
        "convserve-selftest.json"
    ),
    as_json: Json = False,
) -> None:
    """Check and time every algorithm on this box's devices."""
    devices, notes = _open_devices(device)
    names = dict.fromkeys(it.name for found in devices for it in found.algorithms)
    if algorithm is not None and algorithm not in names:
        raise invalid("--algorithm", algorithm, f"one of {', '.join(names)}")
    sections = [{**vars(it.info), "results": []} for it in devices]
    content = {"system": platform.platform(), "notes": notes, "devices": sections, "passed": False}
    with _created(report) as file:
        try:
            for found, section in zip(devices, sections, strict=True):
                _run(found, algorithm, full, section["results"])
            content["passed"] = all(it.passed for part in sections for it in part["results"])
        finally:  # an interrupted run still says how far it got
            with redirect_stdout(file):
                print_json(content)
    if as_json:
        print_json(content)
    else:
        _print(sections, notes, report)
    if not content["passed"]:
        raise typer.Exit(1)


def _open_devices(name: str | None) -> tuple[list["Device"], list[str]]:
    from convserve.engine.devices import default_cache_dir, open_cpu, open_device
    from convserve.engine.opencl.discovery import discover

    if name is not None:
        return [open_device(name, None, default_cache_dir())], []
    found = discover()
    gpus = [it.open(default_cache_dir()) for it in found.devices if it.info.is_gpu]
    return [open_cpu(), *gpus], list(found.notes)


def _created(report: Path) -> TextIO:
    try:
        return report.open("w", encoding="utf-8")
    except OSError as error:
        raise invalid("--report", str(report), f"a writable file ({error.strerror})") from None


def _run(device: "Device", algorithm: str | None, full: bool, results: list["Result"]) -> None:
    from rich.console import Console
    from rich.text import Text

    from convserve.engine.check import selftest

    console, told = Console(stderr=True), -math.inf
    with console.status(device.info.name) as status:
        for result in selftest.selftest(device, algorithm, full):
            results.append(result)
            news = f"{device.info.name}: {len(results)} checked, now {result.case}"
            status.update(Text(news))
            if not console.is_terminal and monotonic() - told > _SECONDS_BETWEEN_LINES:
                print(news, file=sys.stderr, flush=True)
                told = monotonic()


def _print(sections: list[dict[str, Any]], notes: list[str], report: Path) -> None:
    columns = "case", "algorithm", ">error", ">allowed", ">ms", ">GFLOP/s", "result"
    for section in sections:
        print_line(f"{section['name']}: {section['description']} ({section['driver']})")
        print_table(columns, map(_row, section["results"]))
        print()
    for note in notes:
        print_line(note)
    passed = [it.passed for section in sections for it in section["results"]]
    print_line(f"{sum(passed)} of {len(passed)} passed. The report is in {report}.")


def _row(result: "Result") -> tuple[str, ...]:
    errors = ("" if it is None else f"{it:.1e}" for it in (result.error, result.tolerance))
    timing = timing_cells(result.seconds or 0.0, result.operations)
    verdict = "ok" if result.passed else f"{'FAILED' if result.fault else 'WRONG'} {result.variant}"
    return result.case, result.algorithm, *errors, *timing, verdict
