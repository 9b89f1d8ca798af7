"""Compiling a whole loop into one CPU kernel, so that no diagonal pays for a launch."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.xla_metadata import set_xla_metadata

# Before 0.11 XLA marks only tiny loops so. In 0.11 the mark slows the sweep; 0.12 adds it unasked.
ON_REQUEST, UNASKED = jax.__version_info__ < (0, 11), jax.__version_info__ >= (0, 12)


def in_one_kernel(loop: Callable[[Any], Any], unknown: Array) -> Any:
    """`loop(0)`, where the loop starts from its argument and holds no scatter or library call.

    XLA aborts the process if such a kernel has an unused input, and a constant input becomes one
    when it is folded in. So every input is made to depend on `unknown`, and the start on every
    input. `unknown` must be a float that the compiler cannot know, which only a direct call can
    promise: inside a user's function, any array may be a constant.
    """
    traced, like = jax.make_jaxpr(loop, return_shape=True)(jnp.int32(0))

    @jax.jit
    def kernel(*inputs: Array) -> list[Array]:
        probe = jnp.stack([x[(0,) * x.ndim].astype(jnp.float32) for x in inputs]).sum()
        return jax.core.eval_jaxpr(traced.jaxpr, inputs, (probe < probe).astype(jnp.int32))

    never = unknown < unknown
    results = kernel(*[never + x for x in traced.consts])
    results = set_xla_metadata(results, xla_cpu_small_call=True, inlineable=False)
    return jax.tree.unflatten(jax.tree.structure(like), results)
