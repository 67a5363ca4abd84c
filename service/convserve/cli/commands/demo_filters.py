"""What the demo sends: a picture drawn here, and a pipeline of classic filters."""

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from convserve.checks import Array
from convserve.model.pipeline import Node, Pipeline
from convserve.ops.conv import Conv2d


def landscape(width: int = 480, height: int = 320) -> Array:
    """RGB, with soft gradients, hard edges and fine stripes for the filters to work on."""
    big = 3  # drawn large and shrunk, for smooth edges
    w, h = width * big, height * big
    down = np.linspace(0, 1, h)[:, None, None]
    sky = (1 - down) * np.array([30, 60, 150]) + down * np.array([420, 250, 60])
    picture = Image.fromarray(np.clip(sky, 0, 255).astype(np.uint8).repeat(w, axis=1))
    draw = ImageDraw.Draw(picture)
    draw.circle((0.72 * w, 0.42 * h), 0.16 * h, "#fff1b8")
    random = np.random.default_rng(7)
    for base, colour in ((0.52, "#7d5a94"), (0.64, "#43406f")):
        ridge = [(x, h * (base + 0.13 * random.uniform(-1, 1))) for x in np.linspace(0, w, 12)]
        draw.polygon([*ridge, (w, h), (0, h)], colour)
    draw.rectangle((0, 0.78 * h, w, h), "#1d6b4f")
    for row in range(-30, 30, 2):
        far, near = (w * (0.5 + np.array([row, row + 1]) * step) for step in (0.017, 0.05))
        draw.polygon(
            [(far[0], 0.78 * h), (far[1], 0.78 * h), (near[1], h), (near[0], h)], "#8fc15a"
        )
    draw.text((0.05 * w, 0.07 * h), "convserve", "white", ImageFont.load_default(0.15 * h))
    return np.asarray(picture.reduce(big))


def _per_colour(kernel: ArrayLike, bias: float = 0) -> Conv2d:
    weight = np.broadcast_to(kernel, (3, 1, *np.shape(kernel)))
    return Conv2d(weight, [bias] * 3, padding="same", padding_mode="replicate", groups=3)


def filter_bank() -> Pipeline:
    bell = np.exp(-0.5 * (np.arange(-7, 8) / 3) ** 2)
    sobel = np.outer([1, 2, 1], [-1, 0, 1]) / 8
    # The parts above zero of a slope and of its opposite add up to its size.
    slopes = np.stack([sobel, -sobel, sobel.T, -sobel.T])[:, None].repeat(3, axis=1)
    layers = {
        "blur": _per_colour(np.outer(bell, bell) / bell.sum() ** 2),
        "motion": _per_colour(np.full((1, 17), 1 / 17)),
        "sharpen": _per_colour([[-1, -1, -1], [-1, 9, -1], [-1, -1, -1]]),
        "emboss": _per_colour([[-1, -1, 0], [-1, 0, 1], [0, 1, 1]], bias=128),
        "slopes": Conv2d(slopes, padding=1, padding_mode="replicate", activation="relu"),
    }
    nodes = [Node(name, layer, "picture") for name, layer in layers.items()]
    nodes.append(Node("edges", Conv2d(np.full((1, 4, 1, 1), 2.0)), "slopes"))
    return Pipeline("picture", nodes, ["blur", "motion", "sharpen", "emboss", "edges"])
