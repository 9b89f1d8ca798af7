"""Turning a formula over `Paths` into a program that follows every input rule."""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxtraj._arithmetic import LARGEST_PLAIN_SUM, MOST_UNROLLED
from jaxtraj._engine import devices
from jaxtraj._engine.context import standard_promotion
from jaxtraj._engine.program import Operands, Program, Target
from jaxtraj._engine.tiles import over_tiles, zeros_like
from jaxtraj._paths import Paths
from jaxtraj._scores import Score, cast, settle

Formula = Callable[..., Score[Any]]
_CPU_TILE, _ACCELERATOR_TILE = 2**16, 2**26  # coordinates
_MASKED_LANES = 32  # across fewer, selecting the real steps is not vectorised
_CPU_LANES = 808  # not a power of two, whose rows would compete for the same cache lines


def kernel(
    *, aligned: bool = False, same_dims: bool = True, quadratic: bool = False
) -> Callable[[Formula], Program]:
    """Decorate `formula(*paths, **options, **static)`, which scores each lane of one tile.

    The engine flags invalid and empty trajectories, keeps padding out of gradients, and handles
    broadcasting, `vmap` and sharding. An option arrives as `(lanes,)`, or as `(1,)` if shared.

    Args:
        aligned: The formula compares step t with step t, so it sees only steps real in all paths.
        same_dims: All paths must have one D.
        quadratic: Work grows with n * m, so direct calls sort by length and use threads sooner.
    """

    def decorate(formula: Formula) -> Program:
        @functools.wraps(formula)
        def function(target: Target, operands: Operands, **static: Any) -> Score[Any]:
            bound = functools.partial(formula, **static)
            tile = functools.partial(_score_tile, bound, aligned, target.dtype)
            return _differentiable(tile, target)(operands)

        return Program(function, aligned, same_dims, quadratic)

    return decorate


def either(flags: Iterable[Array]) -> Array:
    return functools.reduce(operator.or_, flags)


def invalid_lanes(paths: Iterable[Paths], options: Iterable[Array]) -> Array:
    bad_options = [jnp.isnan(option).reshape(len(option), -1).any(1) for option in options]
    return either([path.invalid for path in paths] + bad_options)


def _score_tile(
    formula: Formula, aligned: bool, dtype: Any, tile: Operands, clean: bool
) -> Score[Any]:
    paths = [Paths.of(batch, dtype) for batch in tile.batches]
    working = jnp.result_type(*[path.high for path in paths])
    # The arrays that a user's cost closes over are its own affair, and may be large.
    tables = {name: value for name, value in tile.options.items() if name.startswith("table")}
    options = {name: x.astype(working) for name, x in tile.options.items() if name not in tables}
    invalid = invalid_lanes(paths, options.values())
    if aligned:
        paths = [functools.reduce(Paths.within, paths, path) for path in paths]
    if clean:
        paths = [path.cleaned(invalid) for path in paths]
        options = {name: jnp.where(jnp.isnan(x), 1, x) for name, x in options.items()}
    value, undefined = formula(*paths, **options, **tables)
    empty = either(path.count == 0 for path in paths)
    return settle(Score(cast(value, dtype), undefined), invalid, empty)


def _most_lanes(operands: Operands, wide: bool) -> int:
    steps = max(batch.points.shape[-2] for batch in operands.batches)
    coordinates = steps * max(batch.points.shape[-1] for batch in operands.batches)
    if wide:
        return max(1, _ACCELERATOR_TILE // coordinates)
    if coordinates > steps * MOST_UNROLLED and coordinates > LARGEST_PLAIN_SUM:
        return 1  # its many coordinates fill the vectors
    lanes = min(_CPU_LANES, LARGEST_PLAIN_SUM // steps, _CPU_TILE // coordinates)
    padded = any(batch.lengths is not None or batch.mask is not None for batch in operands.batches)
    if padded and lanes < _MASKED_LANES <= _CPU_TILE // (2 * coordinates):
        return _MASKED_LANES
    return lanes // 8 * 8 or 1  # a lone lane is vectorised along time


def _unfused(function: Callable[[Operands], Any], tile: Operands, wide: bool) -> Any:
    """`function(tile)`, with the tile stored first.

    With the tile's transpose fused into it, arithmetic is not vectorised, and a branch is the one
    boundary that XLA:CPU does not fuse across. The condition always holds.
    """
    points = tile.batches[0].points
    if wide or len(points) > MOST_UNROLLED:  # many coordinates are best left where they are
        return function(tile)
    function = jax.jit(function)  # traced once, used twice
    blank = functools.partial(zeros_like, jax.eval_shape(function, tile), points.shape[-1])
    probe = points[0, 0, 0]
    return jax.lax.cond((probe == probe) | (probe != probe), function, blank, tile)


def _differentiable(score_tile: Any, target: Target) -> Callable[[Operands], Score[Any]]:
    """Values come from the tuned loop, and derivatives from the same formula under `vmap`."""

    @jax.custom_jvp
    def tiled(operands: Operands) -> Score[Any]:
        on_tile = functools.partial(_unfused, functools.partial(score_tile, clean=False))
        return over_tiles(on_tile, _most_lanes, target, operands)

    def one(operands: Operands) -> Score[Any]:
        batches, options = jax.tree.map(lambda x: x[None], operands)
        score = score_tile(Operands(jax.tree.map(jnp.transpose, batches), options), True)
        return jax.tree.map(lambda x: x[0], score)

    def mapped(operands: Operands) -> Score[Any]:
        if operands.rank == 0:
            return one(operands)
        size = operands.shape[0]
        axes = jax.tree.map(lambda x: 0 if len(x) == size else None, operands)
        shared_dropped = jax.tree.map(lambda x: x if len(x) == size else x[0], operands)
        return jax.vmap(mapped, (axes,))(shared_dropped)

    plain = functools.partial(devices.on_explicit_shards, mapped)
    tiled.defjvp(standard_promotion()(functools.partial(jax.jvp, plain)))
    return tiled
