"""Calibrates a float pipeline and writes its int8 version."""
