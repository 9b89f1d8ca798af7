"""The reverse sweep: how much of each pair's distance flows through each cell.

It mirrors the forward sweep, with three buffers of flows laid out like the three of distances,
so a strip leaves the flows into the row above exactly where the next strip looks for them.
A small table is recorded whole. Of a large one only the borders between strips are kept, and each
strip is filled again just before it is walked back, so memory grows with n * m / height.
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from jaxtraj._wavefront import schedule
from jaxtraj._wavefront.buffers import add, read, write
from jaxtraj._wavefront.costs import Window
from jaxtraj._wavefront.rules import Cell
from jaxtraj._wavefront.sweep import Buffers, Sweep

Visit = Callable[[Any, Array, Window, Cell], Any]  # (totals, k, window, slopes) -> totals


def walk_back(sweep: Sweep, visit: Visit, totals: Any) -> tuple[Array, Any]:
    """The distances, and `totals` after a visit to every diagonal, last first."""
    strips, span = sweep.strips, _span(sweep)
    per_strip = (3 * sweep.most_trips + 2) * span
    whole = sweep.most_strips == 1 or sweep.most_strips * per_strip <= schedule.WHOLE_RECORD
    record = sweep.zeros(per_strip * (sweep.most_strips if whole else 1))
    if whole:

        def record_strip(strip: Array, carry: tuple[Buffers, Array]) -> tuple[Buffers, Array]:
            return _recorded(sweep, strip, *carry, strip * per_strip)

        _, record = sweep.over_strips(strips, record_strip, (sweep.borders(), record))
    else:
        borders = _borders_of_strips(sweep)

    corner_row = sweep.height - 1 - (sweep.n - 1) % sweep.height
    corners = (sweep.last_diagonal + 2) * span + corner_row * sweep.lanes
    corners += jnp.arange(sweep.lanes, dtype=jnp.int32)
    border_phase = (sweep.column - 1) % 3

    def strip_back(count: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        distances, record, flows, totals = carry
        strip = strips - 1 - count
        base = strip * per_strip if whole else 0
        if not whole:
            _, record = _recorded(sweep, strip, tuple(kept[strip] for kept in borders), record, 0)
        distances = jnp.where(sweep.last_strip == strip, record[base + corners], distances)
        flows = tuple(jnp.where(border_phase == phase, flows[phase], 0) for phase in range(3))
        return distances, record, *_strip_back(sweep, strip, record, base, flows, visit, totals)

    carry = sweep.zeros(sweep.lanes), record, (sweep.zeros(len(sweep.column)),) * 3, totals
    distances, _, _, totals = sweep.over_strips(strips, strip_back, carry)
    return distances, totals


def _span(sweep: Sweep) -> int:
    """A recorded diagonal: the strip's cells, then one of the row above."""
    return sweep.size + sweep.lanes


def _borders_of_strips(sweep: Sweep) -> Buffers:
    def strip(index: Array, carry: tuple[Buffers, Buffers]) -> tuple[Buffers, Buffers]:
        buffers, _ = sweep.fill(index, *sweep.trips(index), carry[0])
        pairs = zip(carry[1], buffers, strict=True)
        return buffers, tuple(lax.dynamic_update_index_in_dim(*p, index + 1, 0) for p in pairs)

    first = sweep.borders()
    kept = tuple(jnp.broadcast_to(buffer, (sweep.most_strips, len(buffer))) for buffer in first)
    return sweep.over_strips(sweep.strips - 1, strip, (first, kept))[1]


def _recorded(
    sweep: Sweep, strip: Array, buffers: Buffers, record: Array, base: Any
) -> tuple[Buffers, Array]:
    """Fill a strip, keeping diagonal k in slot k + 2 of `record`, counted from `base`."""
    span = _span(sweep)

    def keep(record: Array, k: Array, buffer: Array) -> Array:
        # Diagonal -2 would begin one column before the buffer does, in a cell that nothing reads.
        start = (k + 1) * sweep.lanes
        skipped = jnp.maximum(-start, 0)
        return write(record, read(buffer, start + skipped, span), base + (k + 2) * span + skipped)

    def keep_trip(record: Array, trip: Array, buffers: Buffers) -> Array:
        for phase, buffer in enumerate(buffers):
            record = keep(record, 3 * trip + phase, buffer)
        return record

    first, stop = sweep.trips(strip)
    k = jnp.int32(3 * first)
    record = keep(keep(record, k - 2, buffers[1]), k - 1, buffers[2])
    return sweep.fill(strip, first, stop, buffers, keep_trip, record)


def _strip_back(
    sweep: Sweep, strip: Array, record: Array, base: Any, flows: Buffers, visit: Visit, totals: Any
) -> tuple[Buffers, Any]:
    first, stop = sweep.trips(strip)
    span, size, lanes = _span(sweep), sweep.size, sweep.lanes
    # A flow of 1 springs from each pair's corner, on this diagonal of its last row.
    in_last_row = sweep.spread(sweep.n) - 1 == strip * sweep.height + sweep.row
    springs = jnp.where(in_last_row, sweep.spread(sweep.last_diagonal), -1)
    one = (springs >= -1).astype(record.dtype)

    def trip(count: Array, carry: tuple[Buffers, Any]) -> tuple[Buffers, Any]:
        flows, totals = list(carry[0]), carry[1]
        flow = None
        for phase in (2, 1, 0):
            k = 3 * (first + stop - 1 - count) + phase
            window, at = sweep.window(strip, k), (k + 1) * lanes
            # A flow is never negative, so this adds 0. It makes the diagonal wait for the last:
            # given over eight kernels to start at once, XLA hands some to another thread.
            slot = base + k * span + (0 if flow is None else flow[0] < 0)
            cell = Cell(
                sweep.cost(sweep.points, window),
                diagonal=read(record, slot + lanes, size),
                up=read(record, slot + span + lanes, size),
                left=read(record, slot + span, size),
                gamma=sweep.gamma,
            )
            # XLA stores a quotient. A bare read it would repeat in each consumer, some of them
            # after the buffer's next write, and then copy the whole buffer on every step.
            flow = jnp.where(springs == k, 1, read(flows[phase], at, size)) / one
            slopes = sweep.rule.share(cell, flow)
            flows[phase - 2] = write(flows[phase - 2], slopes.diagonal, at - lanes)
            flows[phase - 1] = add(add(flows[phase - 1], slopes.up, at), slopes.left, at - lanes)
            totals = visit(totals, k, window, slopes)
        return tuple(flows), totals

    return sweep.loop(first, stop, trip, (flows, totals))
