"""Depthwise convolution and image filters."""
