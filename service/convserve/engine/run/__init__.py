"""Running Plans on a caller's arrays."""
