"""From a pipeline at given shapes to a Graph of problems."""
