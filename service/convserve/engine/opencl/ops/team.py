"""The teams of work items that kernels/ops/team.cl forms."""

GROUP = 64  # as in that file
_BUSY_ITEMS = 1 << 15


def team_size(lines: int, length: int, along_memory: bool) -> int:
    """Lanes enough to read whole cache lines and to fill the device, and none without work."""
    lanes = 1
    while lanes < min(GROUP, length // 2) and (
        (along_memory and lanes < 16) or lines * lanes < _BUSY_ITEMS
    ):
        lanes *= 2
    return lanes


def parts_for(lines: int, length: int) -> int:
    """Into how many parts to cut each line, when whole lines leave the device idle for long."""
    return max(1, min(length // (32 * GROUP), _BUSY_ITEMS // (lines * GROUP)))
