"""Draws a detector's boxes on a video. FFmpeg decodes and encodes; the frames stay YUV throughout.

    convserve register yolo yolo11n.onnx --detect --image yuv420p
    python examples/video.py yolo street.mp4 boxes.mp4

The source may be anything that FFmpeg opens, such as /dev/video0 or an rtsp:// address.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import convserve as cs
from convserve.client import Detection

FFMPEG = "ffmpeg", "-nostdin", "-v", "error"
# Raw frames, each after a line of text, and before them all a line with their size and rate.
Y4M = "-f", "yuv4mpegpipe"
# I420 needs even sides.
AS_I420 = "-vf", "scale=trunc(iw/2)*2:trunc(ih/2)*2:out_range=tv", "-pix_fmt", "yuv420p"
WHITE, BLACK = 235, 16


def read_frames(pipe: IO[bytes], header: bytes) -> Iterator[np.ndarray]:
    fields = {word[:1]: word[1:] for word in header.split()}
    width, rows = int(fields[b"W"]), int(fields[b"H"]) * 3 // 2
    while pipe.readline() and len(data := pipe.read(rows * width)) == rows * width:
        yield np.frombuffer(data, np.uint8).reshape(rows, width)


def with_boxes(frame: np.ndarray, found: Sequence[Detection]) -> bytes:
    """Draws on the brightness alone, which is the first two thirds of the rows."""
    height = len(frame) // 3 * 2
    brightness = Image.fromarray(frame[:height]).copy()
    pen, font = ImageDraw.Draw(brightness), ImageFont.load_default(max(10, height // 40))
    for it in found:
        pen.polygon(it.corners.ravel().tolist(), outline=WHITE, width=1 + height // 360)
        label = f"{it.label} {it.score:.0%}"
        pen.text(it.box[:2], label, WHITE, font, "ld", stroke_width=1, stroke_fill=BLACK)
    return brightness.tobytes() + frame[height:].tobytes()


def annotate(client: cs.Client, model: str, source: IO[bytes], sink: IO[bytes], live: bool) -> None:
    if not (header := source.readline()):
        return  # FFmpeg has said why
    sink.write(header)
    waiting = {}

    def frames() -> Iterator[np.ndarray]:
        for id, frame in enumerate(read_frames(source, header)):
            waiting[id] = frame
            yield frame

    for result in client.stream(model, frames(), keep="newest" if live else "all"):
        found = result.detections
        print(f"frame {result.id}:", ", ".join(it.label for it in found) or "nothing")
        picture = with_boxes(waiting.pop(result.id), found)
        for id in result.dropped:
            del waiting[id]
        for _ in range(1 + len(result.dropped)):  # so that the video keeps its pace
            sink.write(b"FRAME\n" + picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a detector registered with --image yuv420p")
    parser.add_argument("source")
    parser.add_argument("output", help="a video file that does not exist yet")
    parser.add_argument("--live", action="store_true", help="skip frames to keep up")
    parser.add_argument("--server", default=os.environ.get("CONVSERVE_SERVER", "localhost:50051"))
    options = parser.parse_args()
    if os.path.lexists(options.output):
        sys.exit(f"{options.output} exists; name a new file.")
    decode = *FFMPEG, "-i", options.source, *AS_I420, *Y4M, "-"
    encode = *FFMPEG, *Y4M, "-i", "-", options.output
    with (
        cs.Client(options.server) as client,
        subprocess.Popen(decode, stdout=subprocess.PIPE) as decoder,
        subprocess.Popen(encode, stdin=subprocess.PIPE) as encoder,
    ):
        try:
            annotate(client, options.model, decoder.stdout, encoder.stdin, options.live)
        except (cs.Error, BrokenPipeError, KeyboardInterrupt) as error:
            decoder.terminate()
            sys.exit(str(error) or 130)
    sys.exit(decoder.returncode or encoder.returncode)


if __name__ == "__main__":
    main()
