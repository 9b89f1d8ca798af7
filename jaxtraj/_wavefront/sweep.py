"""The forward sweep over one tile of pairs.

The table is filled in strips of `height` rows, and each strip one anti-diagonal at a time, for
all the tile's pairs at once. Only three diagonals exist. Cell (i, j) lives in buffer
(i + j) % 3, at column j, with the pairs innermost, so that:

- a diagonal and each of its three neighbours is one contiguous window, which XLA vectorises;
- a step writes the buffer that it does not read, which XLA does in place;
- as `height` is a multiple of 3, a strip leaves its bottom row exactly where the next strip
  looks for the row above. Nothing is copied between strips.

Cells past a pair's end are filled like any other, with whatever its padding gives. They feed
nothing before them, so no mask is needed: the sweep pauses to read each pair's own corner.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax

from jaxtraj._engine.devices import varying
from jaxtraj._wavefront import one_kernel, schedule
from jaxtraj._wavefront.buffers import read, write
from jaxtraj._wavefront.costs import Cost, Norm, Points, Window
from jaxtraj._wavefront.rules import Cell, Rule

Buffers = tuple[Array, ...]


class Recurrence(NamedTuple):
    """Which table to fill."""

    rule: Rule
    cost: Cost
    radius: int | None = None


class Pairs(NamedTuple):
    """One tile, without holes."""

    x: Array  # (D, n, lanes)
    y: Array  # (D, m, lanes)
    x_lengths: Array | None
    y_lengths: Array | None
    gamma: Array
    tables: dict[str, Array]


class Sweep:
    def __init__(
        self, recurrence: Recurrence, pairs: Pairs, wide: bool, direct: bool, reverse: bool
    ) -> None:
        chex.assert_rank([pairs.x, pairs.y], 3)
        self.rule, self.cost, self.radius = recurrence
        (dims, n, lanes), m = pairs.x.shape, pairs.y.shape[1]
        fusible = isinstance(self.cost, Norm) and not wide  # another cost may hold any operation
        self._asks_to_fuse = fusible and direct and one_kernel.ON_REQUEST
        launch = schedule.ACCELERATOR_LAUNCH if wide else schedule.CPU_LAUNCH
        if self._asks_to_fuse or (fusible and one_kernel.UNASKED):
            launch = schedule.IN_KERNEL
        height = schedule.strip_height(n, m, dims, lanes, self.radius, launch, reverse)
        self.lanes, self.height, self.size = lanes, height, height * lanes
        self.rows, self.columns = -(-n // height) * height, m + 2 * height + 1
        self.most_strips, self.most_trips = self.rows // height, (m + height + 1) // 3
        self.n = jnp.full(lanes, n, jnp.int32) if pairs.x_lengths is None else pairs.x_lengths
        self.m = jnp.full(lanes, m, jnp.int32) if pairs.y_lengths is None else pairs.y_lengths
        # An accelerator would wait for the host to learn each trip count that is not static.
        self._static = wide

        # Along a window the column rises and the row falls, so x is stored last row first.
        x_steps = jnp.arange(self.rows - 1, -1, -1).clip(max=n - 1)
        y_steps = (jnp.arange(self.columns) - height).clip(0, m - 1)
        x, y = pairs.x[:, x_steps], pairs.y[:, y_steps]
        self.points = Points(x.reshape(dims, -1), y.reshape(dims, -1), pairs.tables)
        self.row = height - 1 - jnp.arange(self.size, dtype=jnp.int32) // lanes
        self.column = jnp.arange(self.columns * lanes, dtype=jnp.int32) // lanes - height
        self.gamma = pairs.gamma[0] if len(pairs.gamma) == 1 else self.spread(pairs.gamma)
        self.last_strip, last_row = divmod(self.n - 1, height)
        self.last_diagonal = last_row + self.m - 1
        if self.radius is not None:  # the band is lowest <= j - i <= highest
            radius = min(self.radius, n + m)
            self._lowest = jnp.minimum(self.m - self.n, 0) - radius
            self._highest = jnp.maximum(self.m - self.n, 0) + radius
            self._band_start = self.spread(self._lowest) + 2 * self.row
            self._band_width = self.spread(self._highest - self._lowest).astype(jnp.uint32)

    @property
    def strips(self) -> Any:
        return self.most_strips if self._static else -(-self.n.max() // self.height)

    def distances(self) -> Array:
        """Each pair's corner cell."""
        corner_trips = self.last_strip * self.most_trips + self.last_diagonal // 3
        carry = self.borders(), self.zeros(self.lanes)
        if not self._static:
            return self._from_zero(
                functools.partial(self._from_corner_to_corner, corner_trips, *carry)
            )

        def strip(index: Array, carry: tuple[Buffers, Array]) -> tuple[Buffers, Array]:
            collect = functools.partial(self._collect, corner_trips - index * self.most_trips)
            return self.fill(index, *self.trips(index), carry[0], collect, carry[1])

        return self.over_strips(self.strips, strip, carry)[1]

    def borders(self) -> Buffers:
        """The buffers before the first strip: unreachable, but for cell (-1, -1)."""
        wall = self.zeros(len(self.column)) + jnp.inf
        return wall, jnp.where(self.column == -1, 0, wall), wall

    def fill(
        self,
        strip: Array,
        first: Any,
        stop: Any,
        buffers: Buffers,
        watch: Any = None,
        seen: Any = None,
    ) -> tuple[Buffers, Any]:
        """Sweep some trips of one strip. `seen = watch(seen, trip, buffers)` follows each."""

        # Three diagonals a trip bring the buffers back to their places; rotating the carry
        # instead would copy them.
        def trip(index: Array, carry: tuple[Buffers, Any]) -> tuple[Buffers, Any]:
            buffers, seen = list(carry[0]), carry[1]
            for phase in range(3):
                k = 3 * index + phase
                before, at = buffers[phase - 1], (k + 1) * self.lanes
                cell = Cell(
                    self.cost(self.points, self.window(strip, k)),
                    diagonal=read(buffers[phase - 2], at - self.lanes, self.size),
                    up=read(before, at, self.size),
                    left=read(before, at - self.lanes, self.size),
                    gamma=self.gamma,
                )
                buffers[phase] = write(buffers[phase], self._combined(strip, k, cell), at)
            return tuple(buffers), watch(seen, index, buffers) if watch else seen

        return self.loop(first, stop, trip, (buffers, seen))

    def window(self, strip: Array, k: Array) -> Window:
        # The minimum is 0. Without it, XLA copies out each coordinate's window for each strip.
        x_at = (self.most_strips - 1 - strip) * self.size + jnp.minimum(k, 0)
        return Window(x_at, (k + 1) * self.lanes, self.size, self.lanes)

    def trips(self, strip: Array) -> tuple[Any, Any]:
        """The range of trips that holds every cell that some pair needs."""
        if self._static and self.radius is None:
            return 0, self.most_trips
        top = strip * self.height
        rows = jnp.minimum(self.n - top, self.height)
        first: Any = 0
        columns = self.m
        if self.radius is not None:
            # Start one diagonal early, to overwrite the last strip's leftovers with walls.
            lowest = jnp.where(rows > 0, self._lowest, 0).min()
            first = jnp.maximum(top + lowest - 1, 0) // 3
            columns = jnp.minimum(columns, top + rows + self._highest)
        return first, jnp.where(rows > 0, (columns + rows + 1) // 3, 0).max()

    def by_row(self, stored: Array, n: int) -> Array:
        """An array laid out like x, as `(..., n, lanes)`."""
        return jnp.flip(stored.reshape(*stored.shape[:-1], -1, self.lanes), -2)[..., :n, :]

    def by_column(self, stored: Array, m: int) -> Array:
        return stored.reshape(len(stored), -1, self.lanes)[:, self.height : self.height + m]

    def zeros(self, *shape: int) -> Array:
        return jnp.zeros(shape, self.points.x.dtype)

    def over_strips(self, count: Any, body: Callable[[Array, Any], Any], carry: Any) -> Any:
        return self._from_zero(lambda start: self.loop(start, count, body, carry))

    def loop(self, start: Any, stop: Any, body: Callable[[Array, Any], Any], carry: Any) -> Any:
        """A `lax.scan` if the bounds are static; else it stops where the real points do."""
        if not isinstance(stop, int):
            start, stop = varying((jnp.int32(start), jnp.int32(stop)), self.points)
            return lax.fori_loop(start, stop, body, varying(carry, self.points))

        def step(state: tuple[Array, Any], _: None) -> tuple[tuple[Array, Any], None]:
            return (state[0] + 1, body(*state)), None

        state = jnp.int32(start), varying(carry, self.points)
        return lax.scan(step, state, length=stop - start)[0][1]

    def _from_zero(self, loop: Callable[[Any], Any]) -> Any:
        if self._asks_to_fuse:
            return one_kernel.in_one_kernel(loop, unknown=self.points.x[0, 0])
        return loop(0)

    def _from_corner_to_corner(
        self, corner_trips: Array, buffers: Buffers, found: Array, start: Any
    ) -> Array:
        """Pause only after trips that hold a corner. Trips are numbered across strips here."""
        last = corner_trips.max()

        def to_next_corner(state: tuple[Array, Buffers, Array]) -> tuple[Array, Buffers, Array]:
            start, buffers, found = state
            end = jnp.where(corner_trips >= start, corner_trips, last).min()

            def strip(index: Array, buffers: Buffers) -> Buffers:
                (first, stop), before = self.trips(index), index * self.most_trips
                first = jnp.maximum(first, start - before)
                return self.fill(index, first, jnp.minimum(stop, end + 1 - before), buffers)[0]

            first_strip, last_strip = start // self.most_trips, end // self.most_trips
            buffers = self.loop(first_strip, last_strip + 1, strip, buffers)
            return end + 1, buffers, self._collect(corner_trips, found, end, buffers)

        state = varying((jnp.int32(start), buffers, found), self.points)
        return lax.while_loop(lambda state: state[0] <= last, to_next_corner, state)[2]

    def _combined(self, strip: Array, k: Array, cell: Cell) -> Array:
        values = self.rule.combine(cell)
        if not isinstance(self.cost, Norm):  # a minimum would drop the NaN of a user's cost
            spoiled = jnp.isnan(cell.cost + cell.diagonal + cell.up + cell.left)
            values = jnp.where(spoiled, jnp.nan, values)
        if self.radius is None:
            return values
        into_band = (k - strip * self.height - self._band_start).astype(jnp.uint32)  # wraps if < 0
        return jnp.where(into_band <= self._band_width, values, jnp.inf)

    def _collect(
        self, corner_trips: Array, distances: Array, trip: Array, buffers: Buffers
    ) -> Array:
        places = (self.m - 1 + self.height) * self.lanes + jnp.arange(self.lanes, dtype=jnp.int32)
        for phase, buffer in enumerate(buffers):
            here = (corner_trips == trip) & (self.last_diagonal % 3 == phase)
            distances = jnp.where(here, buffer.at[places].get(mode="promise_in_bounds"), distances)
        return distances

    def spread(self, per_lane: Array) -> Array:
        return jnp.tile(per_lane, self.height)
