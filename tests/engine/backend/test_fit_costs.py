"""The script that fits the cost tables, on timings whose true coefficients are known."""

import tomllib

from benchmarks import fit_costs, fit_timings
from convserve.engine.backend.candidates import candidates
from convserve.engine.backend.cost_table import table_path
from tests.support.opencl import stand_in


def test_a_fit_finds_the_coefficients_and_the_table_keeps_them():
    device = stand_in("mali")
    start = device.costs
    device.costs = true = start._replace(tile_weight_load=3 * start.tile_weight_load)
    timings = []
    for layer in fit_timings.varied_layers(device, ["fp32"], 12, seed=0):
        problem = layer.problem()
        found = [(it.algorithm, it.variant) for it in candidates(device, problem)]
        seconds = [(it.name, how, it.cost(problem, how, device)) for it, how in found]
        timings.append(fit_timings.Timed(layer, seconds))
    data = fit_costs.Comparison(device, timings)
    fitted = fit_costs.fit(data, start, rounds=12)
    assert data.quality(fitted)[2] < 1.02 < data.quality(start)[2]
    assert fitted.tile_weight_load > 0.6 * true.tile_weight_load

    table = table_path(type(start)).read_text()
    written = fit_costs.with_section(table, "mali", fit_costs.section(table, "mali", fitted))
    before, after = map(tomllib.loads, (table, written))
    assert after.pop("mali")["tile_weight_load"] == fitted.tile_weight_load
    assert after == {name: value for name, value in before.items() if name != "mali"}
