"""The package's requirements, and what the project tells people to install."""

import re
import subprocess
import sys
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]


def test_nothing_says_to_install_our_name_from_an_index():
    """The name is not ours on PyPI."""
    files = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("service/**/*.py")]
    by_name = re.compile(r"pip install[^\n`]*[ '\"]convserve\b")
    assert [path for path in files if by_name.search(path.read_text())] == []


def test_installing_tritonclient_later_cannot_take_protobuf_back_a_major_version():
    def allows_seven(package):
        wanted = (it for it in map(Requirement, requires(package)) if it.name == "protobuf")
        return all(it.specifier.contains("7.35.1") for it in wanted)

    assert allows_seven("convserve") == allows_seven("tritonclient")
    subprocess.run([sys.executable, "-m", "pip", "check"], check=True)
