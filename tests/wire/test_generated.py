import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def meaning(path):
    """What does not depend on the version of protoc."""
    if path.suffix == ".binpb":
        return path.read_bytes()
    return re.findall(r"AddSerializedFile.*|class \w+|\w+_FIELD_NUMBER", path.read_text())


def test_the_committed_code_is_what_the_script_generates(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/generate_protos.py", tmp_path], check=True)
    fresh = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert len(fresh) == 7
    for path in fresh:
        committed = ROOT / "service" / path.relative_to(tmp_path)
        assert meaning(path), path
        assert meaning(committed) == meaning(path), "run scripts/generate_protos.py"
        assert b"runtime_version" not in committed.read_bytes()
