"""The options of `register` and `pack` that add a stage before or after a network."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from convserve.cli.options import Text, flag_name, given_flags, numbers, one_or_more, option
from convserve.errors import InvalidArgument

if TYPE_CHECKING:
    from convserve.model.pipeline import Pipeline
    from convserve.ops.detect import Detect
    from convserve.ops.image import Image

_IMAGENET: dict[str, Any] = {
    "antialias": True,
    "channels": "rgb",
    "format": "rgb",
    "fit": "cover",
    "mean": [255 * mean for mean in (0.485, 0.456, 0.406)],
    "scale": [1 / (255 * deviation) for deviation in (0.229, 0.224, 0.225)],
}
_YOLO: dict[str, Any] = {"format": "rgb", "fit": "letterbox", "scale": 1 / 255}
_YOLOX: dict[str, Any] = {"format": "rgb", "fit": "letterbox", "channels": "bgr"}


@dataclass(frozen=True)
class ImageFlags:
    image: Annotated[
        Text,
        option(
            "FORMAT",
            "Take frames in this format: rgb, bgr, rgba, bgra, grey, nv12, nv21, "
            "i420, yuyv, uyvy or jpeg.",
        ),
    ] = None
    imagenet: Annotated[
        bool, option(None, "Prepare frames as for ImageNet classifiers.", "--imagenet")
    ] = False
    size: Annotated[
        Text, option("N|H,W", "The size that frames are resized to.  [default: the model's]")
    ] = None
    fit: Annotated[
        Text,
        option("FIT", "If the shapes differ: stretch (default), letterbox (pad) or cover (cut)."),
    ] = None
    channels: Annotated[
        Text, option("ORDER", "The colours that the network takes: rgb, bgr or grey.")
    ] = None
    mean: Annotated[
        Text, option("X[,X,X]", "Subtract this from pixels of 0 to 255.  [default: 0]")
    ] = None
    scale: Annotated[Text, option("X[,X,X]", "Then multiply them by this.  [default: 1]")] = None
    fill: Annotated[
        int | None, option("N", "The pixel value of a letterbox's bars.  [default: 114]")
    ] = None
    matrix: Annotated[
        Text, option("MATRIX", "YUV frames' colours: bt601 or bt709.  [default: by their height]")
    ] = None
    range: Annotated[Text, option("RANGE", "YUV frames' values: limited (default) or full.")] = None
    antialias: Annotated[
        bool | None,
        option(
            None,
            "Smooth frames as they shrink, as Pillow does.  [default: with --imagenet]",
            "--antialias/--no-antialias",
            show_default=False,
        ),
    ] = None

    def build(
        self, model: "Pipeline", preset: Mapping[str, Any], size: object = None
    ) -> "Image | None":
        """The flags override the `preset`, and the model's own `size`."""
        from convserve.ops.image import Image

        settings = given_flags(self)
        preset = _IMAGENET if settings.pop("imagenet", False) else preset
        if not settings and not preset:
            return None
        if self.image is None and not preset:
            raise InvalidArgument(
                f"{flag_name(next(iter(settings)))} needs --image, --imagenet or --detect."
            )
        if settings.pop("image", None) is not None:
            settings["format"] = self.image
        for name in settings.keys() & {"mean", "scale"}:
            settings[name] = one_or_more(flag_name(name), settings[name], float)
        settings["size"] = (
            one_or_more("--size", self.size, int) if self.size else size or _size_of(model)
        )
        return Image(**{**preset, **settings})


def _size_of(model: "Pipeline") -> list[int]:
    from convserve.cli.graph import Graph
    from convserve.model.metadata import literal

    shape = model.inputs[0].shape or ()
    last = len(shape) == 4 and Graph.of(model).channels_last(model.inputs[0].name, shape)
    size = [n for n in (shape[1:3] if last else shape[2:]) if n is not None]
    if len(size) != 2:
        size = literal(model.metadata.get("imgsz", ""))  # what Ultralytics exported it for
    if not isinstance(size, list) or len(size) != 2:
        raise InvalidArgument("the image stage needs --size, since the model fixes none.")
    return size


@dataclass(frozen=True)
class DetectFlags:
    detect: Annotated[
        bool, option(None, "Take frames and give boxes, for a YOLO model.", "--detect")
    ] = False
    score: Annotated[
        float | None, option("X", "Keep boxes that score more than this.  [default: 0.25]")
    ] = None
    iou: Annotated[
        float | None, option("X", "Drop the worse of two boxes that overlap more.  [default: 0.45]")
    ] = None
    limit: Annotated[int | None, option("N", "The most boxes in a frame.  [default: 300]")] = None
    head: Annotated[
        Text,
        option(
            "HEAD",
            "The output's layout: yolov5, yolov8, yolov8_transposed, yolov10 or yolox.  "
            "[default: from the model]",
        ),
    ] = None
    task: Annotated[
        Text, option("TASK", "detect, segment, pose or obb.  [default: from the model]")
    ] = None
    keypoints: Annotated[
        Text, option("N,VALUES", "A pose's points, as 17,3.  [default: from the model]")
    ] = None

    def build(self) -> "Detect | None":
        from convserve.ops.detect import Detect

        settings = given_flags(self)
        if not settings.pop("detect", False):
            if settings:
                raise InvalidArgument(f"{flag_name(next(iter(settings)))} needs --detect.")
            return None
        if self.keypoints is not None:
            settings["keypoints"] = numbers("--keypoints", self.keypoints, int)
        return Detect(**settings)


def with_stages(
    file: Path, outputs: list[str] | None, frames: ImageFlags, boxes: DetectFlags
) -> "Pipeline":
    from convserve.model.onnx import from_onnx

    model, detect = from_onnx(file, outputs), boxes.build()
    stage = frames.build(model, _YOLO if detect else {})
    if stage is None:
        return model
    model = from_onnx(file, outputs, image=stage, detect=detect)
    # A file that takes raw BGR pixels, as YOLOX's do, is known only by its head.
    if model.detect and model.detect.head == "yolox":
        return from_onnx(
            file, outputs, image=frames.build(model, _YOLOX, stage.size), detect=detect
        )
    return model


def with_labels_from(path: Path, model: "Pipeline") -> "Pipeline":
    from convserve.cli.files.labels import read_labels
    from convserve.model.metadata import with_labels

    return model.changed(
        metadata=with_labels(model.metadata, read_labels(path, _class_count(model)))
    )


def _class_count(model: "Pipeline") -> int | None:
    from convserve.ops.detect import head_outputs

    with suppress(InvalidArgument):
        _, outputs = model.sample_shapes()
        if model.detect is None:
            return outputs[0][1] if len(outputs[0]) == 2 and outputs[0][1] > 1 else None
        first, second = head_outputs(outputs)
        if model.detect.head != "yolov10":
            return model.detect.class_count(
                outputs[first], None if second is None else outputs[second]
            )
    return None
