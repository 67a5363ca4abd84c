"""How to compute: algorithms, plans, executions and the tuner."""
