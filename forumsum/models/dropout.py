"""Dropout whose mask is a hash of each value's index.

JAX's own generators write their random bits to memory. Here each row and each column of an array, viewed as a matrix
over its last axis, has a random odd factor, and a value's bits are their product (multiply-shift hashing,
Dietzfelbinger et al. 1997). That one multiplication fuses into the operation that uses the mask, and the result does
not depend on how the array is sharded.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, UInt32

from forumsum.models.families.base import DropoutAxes

Seed = UInt32[Array, ""]
Bits = UInt32[Array, "..."]


def hash_uint32(x: Bits, salt: Bits | int) -> Bits:
    """Returns uniform bits for each pair of `x` and `salt`. The multipliers and shifts are MurmurHash3's finalizer."""
    x = x * jnp.uint32(0x9E3779B1) + salt
    x = (x ^ (x >> 16)) * jnp.uint32(0x85EBCA6B)
    # Salting twice keeps one seed's mask from being a shifted copy of another's.
    x = (x ^ (x >> 13) ^ salt) * jnp.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def fold_in(seed: Seed | None, index: Bits | int) -> Seed | None:
    """Returns an independent seed for each `index`. None, which disables dropout, stays None."""
    return None if seed is None else hash_uint32(seed, index)


def compute_row_factors(row_indices: Bits, seed: Seed) -> Bits:
    """Returns the odd factor of each row. `row_indices` are flat indices over all axes but the last."""
    return hash_uint32(row_indices, seed) | 1


def compute_column_factors(column_indices: Bits, seed: Seed) -> Bits:
    """Returns the odd factor of each index along the last axis."""
    return compute_row_factors(~column_indices, seed)


def compute_keep_mask(row_factors: Bits, column_factors: Bits, rate: float) -> Bool[Array, "..."]:
    return row_factors * column_factors >= jnp.uint32(rate * 2**32)


def dropout(
    x: Float[Array, "..."], rate: float, seed: Seed | None, broadcast_axes: tuple[int, ...] = ()
) -> Float[Array, "..."]:
    """Zeroes a fraction `rate` of `x` and scales up the rest.

    Args:
        x: The activations.
        rate: The probability that a value is zeroed.
        seed: Selects the mask. None returns `x` unchanged.
        broadcast_axes: The axes along which the mask is constant.
    """
    if seed is None or rate == 0:
        return x
    *row_shape, width = (1 if axis in broadcast_axes else size for axis, size in enumerate(x.shape))
    row_indices = jax.lax.iota(jnp.uint32, math.prod(row_shape)).reshape(*row_shape, 1)
    row_factors = compute_row_factors(row_indices, seed)
    column_factors = compute_column_factors(jax.lax.iota(jnp.uint32, width), seed)
    # Without the barrier, XLA recomputes both hashes for every value.
    row_factors, column_factors = jax.lax.optimization_barrier((row_factors, column_factors))
    return jnp.where(compute_keep_mask(row_factors, column_factors, rate), x * (1 / (1 - rate)), 0)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class DropoutState:
    """The seed of one part of the model, with its family's broadcast axes. The default disables dropout."""

    seed: Seed | None = None
    axes: DropoutAxes = dataclasses.field(default=DropoutAxes(), metadata={"static": True})

    def fold_in(self, index: Bits | int) -> "DropoutState":
        return DropoutState(fold_in(self.seed, index), self.axes)

    def apply(self, x: Float[Array, "rows length features"], rate: float) -> Float[Array, "rows length features"]:
        return dropout(x, rate, self.seed, self.axes.hidden)
