"""What to compute: layers, pipelines, their shapes and their checks."""
