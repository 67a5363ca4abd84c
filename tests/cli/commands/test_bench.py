import json

import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from convserve import errors
from convserve.cli import app
from convserve.cli.commands.bench_load import drive
from tests.support.sharing import sharing_server


@pytest.fixture(scope="module")
def server():
    with sharing_server() as it:
        yield it


def bench(server, *arguments):
    command = ["bench", *map(str, arguments), "--server", server.address, "--seconds", "0.02"]
    return CliRunner().invoke(app, command, catch_exceptions=False).output


@pytest.mark.parametrize("transport", [[], ["--shared-memory"]])
def test_it_reports_each_count_of_callers(server, transport):
    report = bench(server, "layer", "--shape", "1x2x9x9", "--callers", "1,3", "--json", *transport)
    levels = json.loads(report)["levels"]
    assert [it["callers"] for it in levels] == [1, 3]
    for it in levels:
        assert it["calls"] >= it["callers"] and it["devices"] == ["cpu"]
        assert 0 < it["p50"] <= it["p90"] <= it["p99"]
        assert 0 < it["parts"]["compute"] < it["server"] < it["client"]
        assert sum(it["parts"].values()) == pytest.approx(it["client"])


def test_tables_and_a_plot_for_a_file(server, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((1, 1, 5, 7), np.float32))
    text = bench(
        server, "identity", tmp_path / "x.npy", "--callers", 1, "--plot", tmp_path / "a.png"
    )
    assert "[1, 1, 5, 7]" in text and "calls/s" in text and "transport" in text
    assert len(Image.open(tmp_path / "a.png").getcolors(1 << 24)) > 10
    assert "identity: input [" in bench(server, "identity", "--callers", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["camera"], "shape is not known"),
        (["layer", "--callers", "0"], "--callers is"),
        (["layer", "--plot", "a.txt"], "--plot is"),
        (["layer", "--shape", "1,2,99999,99999"], "number of values"),
    ],
)
def test_bad_options(server, arguments, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        bench(server, *arguments)


def test_overload_is_counted_and_any_other_error_ends_the_load():
    outcomes = [errors.ResourceExhausted("full", retryable=True), None, errors.NotFound("gone")]

    def call():
        if error := outcomes.pop(0):
            raise error

    load = drive([call], 0)
    assert (load.refused, len(load.seconds)) == (1, 1)
    with pytest.raises(errors.NotFound):
        drive([call, lambda: None], 3600)
