"""Running several waiting calls of one layer as one."""
