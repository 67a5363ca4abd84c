"""Turns the work between 8-bit roundings into problems on codes."""
