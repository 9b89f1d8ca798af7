"""How many pairs a tile holds, and how many rows a strip."""

import math

# The time to start one diagonal, in cells of three dimensions.
IN_KERNEL, CPU_LAUNCH, ACCELERATOR_LAUNCH = 10, 120, 2**20
_FIRST_LEVEL_CACHE = 5500  # values that a diagonal may touch and stay in it
_CPU_BUDGET, _ACCELERATOR_BUDGET = 2**24, 2**28  # values that one tile may hold
WHOLE_RECORD = 2**22  # cells; the reverse sweep keeps a table up to this size


def most_lanes(n: int, m: int, dims: int, wide: bool, reverse: bool) -> int:
    held = 3 * dims * (n + m)
    if wide:
        return max(1, _ACCELERATOR_BUDGET // (held + reverse * n * (n + m)))
    # Short pairs share the cost of setting a tile up; long ones need the cache for their points.
    points = dims * (n + m)
    lanes = 256 if points <= 48 else 64 if n + m <= 48 else 32 if points <= 1024 else 16
    lanes = 8 if points > 1024 and dims > 7 else lanes
    lanes = min(lanes, _CPU_BUDGET // held)
    if reverse:  # it keeps three rows for each strip
        lanes = min(lanes, math.isqrt(_CPU_BUDGET * _widest_diagonal(dims) // (3 * n * m)))
    return max(1, lanes)


def strip_height(
    n: int, m: int, dims: int, lanes: int, radius: int | None, launch: float, reverse: bool
) -> int:
    """The multiple of 3 that takes least time: tall strips waste cells, and low ones launches."""
    tallest = n
    if launch < ACCELERATOR_LAUNCH:
        launch *= 5 / (min(dims, 8) + 2)
        tallest = min(n, max(3, _widest_diagonal(dims) // lanes))
    if reverse:  # it records every diagonal of a strip
        tallest = min(tallest, max(3, _ACCELERATOR_BUDGET // (lanes * (n + m))))

    def time(height: int) -> float:
        columns = m if radius is None else min(m, 2 * radius + abs(n - m) + height)
        cells = height * lanes
        leftover = 3 * (cells % 8)  # cells beyond the last whole vector are slower
        return -(-n // height) * (columns + height - 1) * (launch + cells + leftover)

    return min(range(3, tallest + 3, 3), key=time)


def _widest_diagonal(dims: int) -> int:
    return max(384, _FIRST_LEVEL_CACHE // (2 * dims + 3))
