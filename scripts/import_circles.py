"""Fails if modules import each other in a circle, even inside functions or under TYPE_CHECKING."""

import sys
from graphlib import CycleError, TopologicalSorter

import grimp

graph = grimp.build_graph("convserve", cache_dir=None)
imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
try:
    TopologicalSorter(imports).prepare()
except CycleError as error:
    sys.exit("An import circle: " + " imports ".join(reversed(error.args[1])))
