"""Skipping for want of a tool, which CI does not allow."""

import os
import shutil

import pytest


def missing(name, why):
    """Skips the test, or fails it in CI unless CONVSERVE_TEST_UNAVAILABLE lists `name`."""
    excused = name in os.environ.get("CONVSERVE_TEST_UNAVAILABLE", "").split(",")
    if os.environ.get("CI") == "true" and not excused:
        pytest.fail(f"{name} is needed in CI: {why}")
    pytest.skip(f"{name}: {why}")


def require(program):
    """The program's path."""
    return shutil.which(program) or missing(program, "not on PATH")
