"""A detector's boxes, printed and drawn."""

from dataclasses import replace
from math import degrees
from pathlib import Path
from typing import Any

from convserve.cli.commands import run_report
from convserve.cli.files.arrays import write_arrays
from convserve.cli.files.drawing import drawn
from convserve.cli.files.labels import read_labels
from convserve.cli.files.picture_reading import read_bytes
from convserve.cli.files.picture_writing import is_picture, write_picture
from convserve.cli.terminal import print_table
from convserve.client.records import Reply
from convserve.errors import InvalidArgument
from convserve.model.detections import Detection


def report(
    reply: Reply,
    source: Path,
    out: Path | None,
    top: int | None,
    labels: Path | None,
    as_json: bool,
) -> None:
    found = reply.detections[:top]
    if labels is not None:
        names = read_labels(labels, None)
        found = [replace(it, label=names.get(it.class_id, str(it.class_id))) for it in found]
    if out is not None and is_picture(out):
        if not is_picture(source):
            raise InvalidArgument("boxes are drawn on a picture; for an array, write a .npz file.")
        write_picture(out, drawn(read_bytes(source, 3), found))
    elif out is not None:
        write_arrays(out, reply.outputs)
    if as_json:
        run_report.print_reply_json(reply, detections=[_plain(it) for it in found])
        return
    _print(found, several=len(reply.outputs["count"]) > 1)
    run_report.print_times(reply, out)


def _plain(it: Detection) -> dict[str, Any]:
    named = {
        name: getattr(it, name) for name in ("label", "score", "box", "class_id", "image", "angle")
    }
    return named | {"keypoints": None if it.keypoints is None else it.keypoints.tolist()}


def _print(found: list[Detection], several: bool) -> None:
    if not found:
        print("Nothing was found.")
        return
    columns = [">image", "label", ">score", ">x1", ">y1", ">x2", ">y2", ">degrees"]
    rows = (
        (it.image, it.label, f"{it.score:.1%}", *map(round, (*it.box, degrees(it.angle or 0))))
        for it in found
    )
    wanted = slice(not several, -1 if found[0].angle is None else None)
    print_table(columns[wanted], (row[wanted] for row in rows))
