"""Refusals by arithmetic, before anything is allocated."""

from convserve.errors import ResourceExhausted
from convserve.ir.graph import Graph
from convserve.model.pipeline import Pipeline
from convserve.server.settings import Settings


class Limits:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def check_model(self, nbytes: int) -> None:
        self._check("max_model_bytes", nbytes, "the layer has {} bytes")

    def check_nodes(self, count: int) -> None:
        self._check("max_nodes", count, "the pipeline has {} nodes, inputs or outputs")

    def check_layer(self, pipeline: Pipeline, nbytes: int) -> None:
        self.check_model(nbytes)
        self.check_nodes(max(map(len, (pipeline.nodes, pipeline.inputs, pipeline.outputs))))

    def check_graph(self, graph: Graph) -> None:
        output_bytes = sum(tensor.nbytes for tensor in graph.outputs)
        self._check("max_output_bytes", output_bytes, "the output would have {} bytes")
        self._check("max_operations", graph.operations, "the call would take {} operations")

    def _check(self, setting: str, value: int, sentence: str) -> None:
        if value > (limit := getattr(self._settings, setting)):
            flag = "--" + setting.replace("_", "-")
            raise ResourceExhausted(f"{sentence.format(value)}; {flag} allows {limit}.")
