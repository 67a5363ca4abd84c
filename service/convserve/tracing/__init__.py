"""Runs code once on traced lengths, and then repeats its arithmetic alone for other lengths."""
