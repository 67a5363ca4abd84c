"""The examples in the README and the docs, and the few commands that a test cannot run."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [
    str(it.relative_to(ROOT)) for it in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
]

RUN = ("python", "sh", "console")
NOT_CODE = ("text", "json", "yaml", "promql")

# What a command starts with, and why it is not run. The rest of its block still is.
EXEMPT = {
    r"make |(\w+=\S+ )?scripts/test-": "it would build in the checkout that is being tested",
    r"pip install .*(torch|--group peers)": "it would put gigabytes of peers into this environment",
    r"pip install ultralytics ": "it would too; tests/onnx/test_ultralytics.py exports such files",
    r"pip install --no-deps MNN ": "it would put a peer into this environment",
    r"scripts/arm/set-up-model": "it fetches an emulator and the peers into the checkout",
    r"python -m benchmarks\.": "it times for minutes, beside those peers or on a GPU",
    r"\./generate\.sh && go mod tidy": "it needs a Go proxy; test_other_languages.py runs the rest",
    r"sudo ": "it changes the machine; tests/deploy checks the unit",
    r"docker ": "it needs a Docker engine; tests/deploy and CI's image stage check the files",
    r"kubectl ": "it needs a cluster; tests/deploy checks the manifests",
    r"export RENDER_GID=": "it needs a GPU's device node",
    r"rsync ": "it needs a second box; tests/deploy runs it on a local folder",
}

_FENCE = re.compile(r"^( *)```(.*)\n((?s:.*?))^\1```$", re.MULTILINE)


class Example(NamedTuple):
    page: str
    line: int  # of its first line of code
    language: str
    code: str

    def commands(self):
        """A shell example's lines, each with its continuation lines."""
        lines = re.findall(r"(?:.*\\\n)*.*\n", self.code)
        if self.language == "console":  # the rest is what they print
            return [line.removeprefix("$ ") for line in lines if line.startswith("$ ")]
        return lines

    def script(self):
        return "".join(command for command in self.commands() if not exemption(command))


def exemption(command):
    return next((start for start in EXEMPT if re.match(start, command)), None)


def blocks(page):
    text = (ROOT / page).read_text()
    found = [
        Example(
            page, text.count("\n", 0, it.start()) + 2, it[2], re.sub(f"(?m)^{it[1]}", "", it[3])
        )
        for it in _FENCE.finditer(text)
    ]
    assert 2 * len(found) == len(re.findall(r"(?m)^ *(```|~~~)", text)), f"a fence of {page} is odd"
    return found


def examples(page):
    return [it for it in blocks(page) if it.language in RUN]
