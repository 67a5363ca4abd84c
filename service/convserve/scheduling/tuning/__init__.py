"""Tuning beside the serving: what to tune, at what pace, and whether the result stays."""
