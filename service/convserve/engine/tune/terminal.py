"""A progress bar for tuning in the caller's own process."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from convserve.engine.tune.graphs import Progress


@contextmanager
def progress_bar(device: str, wanted: bool) -> Iterator[Progress | None]:
    """None unless standard error is a terminal. The bar appears only if something is timed."""
    if not (wanted and sys.stderr and sys.stderr.isatty()):
        yield None
        return
    from rich import progress as bars
    from rich.console import Console

    columns = f"Tuning on {device}", bars.BarColumn(), bars.MofNCompleteColumn()
    # No thread redraws it, since one would disturb the timings.
    bar = bars.Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
    task = bar.add_task("", total=None)

    def advance(done: int, total: int, node: str) -> None:
        if (done, total) != (bar.tasks[0].completed, bar.tasks[0].total):
            bar.update(task, completed=done, total=total)
            bar.start()
            bar.refresh()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
