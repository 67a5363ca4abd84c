"""Choosing each problem's algorithm, by cost model or by measurement."""
