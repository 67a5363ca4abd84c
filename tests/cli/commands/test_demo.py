"""`convserve demo`."""

import numpy as np
from PIL import Image


def test_the_demo_writes_a_sheet_and_prints_kernel_times(offline, monkeypatch):
    monkeypatch.setenv("CONVSERVE_TOKEN_FILE", "meant-for-a-real-server")
    rows = [row.split() for row in offline("demo").splitlines()]
    assert {"blur", "sharpen", "edges"} <= {row[0] for row in rows if len(row) == 5}
    assert Image.open("demo.png").size == (3 * 488 + 8, 2 * 354 + 8)

    Image.new("L", (40, 30), 90).save("flat.jpg")
    offline("demo flat.jpg -o flat.png")
    sheet = np.asarray(Image.open("flat.png"))
    assert sheet[[20, 84]][:, [20, 68, 116], 0].tolist() == [[90, 90, 90], [90, 128, 0]]
    assert "other than the input" in offline.error("demo flat.jpg -o flat.jpg")
    assert list(offline.json("demo flat.jpg")["outputs"])[:2] == ["blur", "motion"]
