"""Compiling a whole loop into one CPU kernel, so that no diagonal pays for a launch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

# Before 0.11 XLA marks only tiny loops so. In 0.11 the mark slows the sweep; 0.12 adds it unasked.
_NEEDS_ASKING = jax.__version_info__ < (0, 11)


def in_one_kernel(loop: Callable[[Any], Any]) -> Any:
    """`loop(0)`, where the loop starts from its argument and holds no scatter or library call."""
    if not _NEEDS_ASKING or jax.sharding.get_abstract_mesh().manual_axes:
        return loop(0)
    traced, like = jax.make_jaxpr(loop, return_shape=True)(jnp.int32(0))

    @jax.jit
    def kernel(*inputs: Array) -> list[Array]:
        # XLA aborts on such a kernel if one of its inputs turns out to be unused, so the start
        # is made to depend on them all. It is always 0.
        probe = jnp.stack([x[(0,) * x.ndim].astype(jnp.float32) for x in inputs]).sum()
        return jax.core.eval_jaxpr(traced.jaxpr, inputs, (probe < probe).astype(jnp.int32))

    results = set_xla_metadata(kernel(*traced.consts), xla_cpu_small_call=True, inlineable=False)
    return jax.tree.unflatten(jax.tree.structure(like), results)
