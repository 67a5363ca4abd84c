"""examples/read_text.py reads a rendered picture with PaddleOCR's trained models."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from tests.support.tools import missing

LINES = ["Loading bay 27", "Keep this door closed", "Visitors wait here"]


def test_it_reads_each_line(tmp_path):
    if find_spec("rapidocr") is None:
        missing("rapidocr", "pip install --no-deps rapidocr")
    picture = Image.new("RGB", (480, 220), "ivory")
    for row, line in enumerate(LINES):
        ImageDraw.Draw(picture).text((30, 25 + 60 * row), line, "navy", ImageFont.load_default(34))
    picture.save(tmp_path / "sign.jpg")
    script = Path(__file__).parents[2] / "examples" / "read_text.py"
    printed = subprocess.check_output([sys.executable, script, tmp_path / "sign.jpg"], text=True)
    assert printed.splitlines() == LINES
