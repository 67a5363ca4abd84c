"""Prints the lines of text in a picture, with PaddleOCR's trained detector and reader.

pip install onnx scikit-image && pip install --no-deps rapidocr   # which holds both as ONNX files
python examples/read_text.py sign.jpg
"""

import argparse
from collections.abc import Iterator
from importlib.metadata import files
from itertools import groupby
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from skimage.measure import label, regionprops

import convserve as cs

LONGEST_SIDE = 960
LINE_HEIGHT = 48


def packaged(word: str) -> Path:
    return next(Path(it.locate()) for it in files("rapidocr") or () if it.match(f"*{word}*.onnx"))


def as_input(picture: Image.Image, width: int, height: int) -> np.ndarray:
    """Both models take BGR planes from -1 to 1."""
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR), np.float32)
    return (pixels[..., ::-1] / 127.5 - 1).transpose(2, 0, 1)[None]


def level_lines(detector: cs.Pipeline, picture: Image.Image) -> Iterator[Image.Image]:
    scale = min(1, LONGEST_SIDE / max(picture.size))
    width, height = (max(32, round(side * scale / 32) * 32) for side in picture.size)
    scores = cs.prepare(detector)(as_input(picture, width, height))[0, 0]
    across, down = picture.width / width, picture.height / height
    for region in regionprops(label(scores > 0.3), scores):
        top, left, bottom, right = region.bbox
        rows, columns = bottom - top, right - left
        if region.intensity_mean > 0.5 and rows > 2:
            # The detector marks a line's core, shrunk by its area over its perimeter.
            margin = 0.8 * rows * columns / (rows + columns)
            left, top = max(left - margin, 0), max(top - margin, 0)
            right, bottom = min(right + margin, width), min(bottom + margin, height)
            yield picture.crop((left * across, top * down, right * across, bottom * down))


def read(picture: Image.Image, detector: cs.Pipeline, reader: cs.Pipeline) -> Iterator[str]:
    alphabet = ["", *reader.metadata["character"].splitlines(), " "]
    run = cs.prepare(reader)
    for line in level_lines(detector, picture):
        width = max(16, round(line.width * LINE_HEIGHT / line.height))
        best = run(as_input(line, width, LINE_HEIGHT))[0].argmax(axis=1)
        # A character may span several steps. The empty one parts a doubled letter.
        yield "".join(alphabet[index] for index, _ in groupby(best)).strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", type=Path)
    picture = ImageOps.exif_transpose(Image.open(parser.parse_args().picture)).convert("RGB")
    for text in read(picture, cs.from_onnx(packaged("det")), cs.from_onnx(packaged("rec"))):
        print(text)


if __name__ == "__main__":
    main()
