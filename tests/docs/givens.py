"""What a page takes its reader to have already: their own files, layers and variables.

The README is given nothing, since it must work from a fresh clone.
"""

import shutil
from pathlib import Path

import numpy as np
import onnx
import soundfile
from PIL import Image
from safetensors.numpy import save_file

import convserve as cs
from examples import resnet
from tests.support.certificates import issue
from tests.support.onnx_models import FIXTURES, normal, parse
from tests.support.tools import missing

FRAME = np.zeros((1620, 1920), np.uint8)  # 1080p NV12


def readme(reader):
    try:
        resnet.pretrained(18), resnet.imagenet_labels()
    except OSError as error:
        missing("model-hub", f"cannot fetch the quick start's model: {error}")


def models(reader):
    """Small networks under the names of large ones."""
    shutil.copy(FIXTURES / "mobilenet_v2-torchscript-static.onnx", "resnet18.onnx")
    shutil.copy(FIXTURES / "detector-torchscript-dynamic.onnx", "detector.onnx")


def command_line(reader):
    models(reader)
    detection(reader)
    np.save("gaussian.npy", np.outer([1, 2, 1], [1, 2, 1]) / 16)
    np.save("x.npy", normal(1, 3, 16, 16))
    save_file({"conv1.weight": normal(8, 3, 7, 7), "fc.weight": normal(4, 8)}, "model.safetensors")
    pair = "float[1,3,h,w] left, float[1,3,h,w] right"
    onnx.save(parse(pair, "y = Sub(left, right)"), "stereo.onnx")
    for name in ("photo.jpg", "a.png", "b.png"):
        Image.new("RGB", (32, 24), "orange").save(name)


def detection(reader):
    """A network with YOLO11's head, at any size, whose weights are noise."""
    levels = " ".join(
        f"p{it} = AveragePool<kernel_shape=[{it},{it}], strides=[{it},{it}]>(x)"
        f" c{it} = Conv(p{it}, w) r{it} = Reshape(c{it}, s)"
        for it in (8, 16, 32)
    )
    body = f"{levels} y = Concat<axis=2>(r8, r16, r32)"
    model = parse("float[1,3,640,640] x", body, w=normal(6, 3, 1, 1), s=np.int64([1, 6, -1]))
    onnx.helper.set_model_props(model, {"task": "detect", "names": "{0: 'person', 1: 'car'}"})
    onnx.save(model, "yolo11n.onnx")


def camera(reader):
    detection(reader)
    Image.new("RGB", (32, 24), "orange").save("street.jpg")
    reader.shell("ffmpeg -v error -f lavfi -i testsrc -frames:v 2 street.mp4")


def filters(reader):
    np.save("gaussian.npy", np.outer([1, 2, 1], [1, 2, 1]) / 16)
    np.save("taps.npy", np.hanning(31) / 15)
    Image.new("RGB", (32, 24), "orange").save("photo.jpg")
    soundfile.write("speech.wav", normal(800) / 8, 8000)


def int8(reader):
    """The smallest of classifiers, since calibration tries many versions of it."""
    body = "c = Conv(x, w) r = Relu(c) p = GlobalAveragePool(r) f = Flatten(p) y = Gemm(f, v)"
    model = parse("float[1,3,32,32] x", body, w=normal(8, 3, 3, 3), v=normal(8, 10))
    onnx.save(model, "resnet18.onnx")
    Path("photos").mkdir()
    for n in range(8):
        np.save(f"frame{n}.npy", frame := np.full((24, 32, 3), 30 * n, np.uint8))
        Image.fromarray(frame).save(f"photos/{n}.jpg")


def deploying(reader):
    models(reader)
    (Path.home() / ".convserve").mkdir()  # stands for the copy out of a container


def transport(reader):
    models(reader)
    np.save("box.npy", np.ones((3, 3)) / 9)
    store = '--data-dir "$XDG_DATA_HOME/convserve"'
    reader.shell(f"""
        convserve pack blur box.npy --groups 3 --padding same {store}
        convserve pack resnet box.npy --groups 3 {store}
        convserve pack detector detector.onnx --image nv12 --size 64 {store}
    """)
    reader.names.update(
        cs=cs,
        x=np.zeros((1, 3, 1080, 1920), np.float32),
        camera_frames=lambda: iter([FRAME] * 3),
        draw=lambda *_: None,
    )


def security(reader):
    authority = issue(Path(), "ca")
    issue(Path(), "server", authority)
    issue(Path(), "camera", authority)
    reader.names["cs"] = cs


def upgrading(reader):
    for side in (3, 5):
        np.save(f"box{side}.npy", np.ones((side, side)) / side**2)


GIVENS = {
    "README.md": readme,
    "docs/arm-boards.md": models,
    "docs/camera.md": camera,
    "docs/detection.md": detection,
    "docs/cli.md": command_line,
    "docs/coming-from.md": models,
    "docs/deploying.md": deploying,
    "docs/faster.md": models,
    "docs/filters.md": filters,
    "docs/frames.md": models,
    "docs/int8.md": int8,
    "docs/pipelines.md": models,
    "docs/security.md": security,
    "docs/transport.md": transport,
    "docs/upgrading.md": upgrading,
}
