"""Seeded bootstrap confidence intervals of means, and paired tests."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from forumsum.conversations.types import Conversation

RESAMPLES = 1000
LEVEL = 0.05
_LARGE_SAMPLE_SIZE = 100
_UNBOUNDED = 1e9

Draws = Float[np.ndarray, "resamples *measures"]


def get_thread_groups(conversations: Sequence[Conversation]) -> list[str] | None:
    """Returns the groups to resample by, or None if no two examples share a thread."""
    threads = [
        f"{conversation.site}\n{conversation.thread}" if conversation.thread else str(index)
        for index, conversation in enumerate(conversations)
    ]
    return threads if len(set(threads)) < len(threads) else None


def resample_means(
    values: Float[np.ndarray, "examples measures"], *, groups: Sequence[str] | None = None, seed: int = 0
) -> Draws:
    """Returns each column's mean in each resample. Two systems' scores on the same examples get the same resamples.

    Examples with the same entry in `groups` are drawn together, as those cut from one thread must be. Resamples are
    drawn one at a time, so memory is a small multiple of `values`.
    """
    # The added row of ones counts a resample's examples, which vary in number where groups differ in size.
    totals = np.ascontiguousarray(np.vstack([values.T, np.ones(len(values))]))
    if groups is not None:
        indices_by_name: dict[str, int] = {}
        group_indices = np.array([indices_by_name.setdefault(name, len(indices_by_name)) for name in groups])
        totals = np.stack([np.bincount(group_indices, row) for row in totals])
    sample_size = totals.shape[1]
    rng = np.random.default_rng(seed)
    sums = np.empty((RESAMPLES, len(totals)))
    for resample in sums:
        times_drawn = np.bincount(rng.integers(sample_size, size=sample_size), minlength=sample_size).astype(float)
        # Unlike a matrix product, einsum adds in the same order however many threads BLAS has.
        np.einsum("mu,u->m", totals, times_drawn, out=resample)
    means = sums[:, :-1] / sums[:, -1:]
    if sample_size == 1:  # One observation gives no estimate of the variance.
        return np.zeros_like(means) + np.resize([-_UNBOUNDED, _UNBOUNDED], (RESAMPLES, 1))
    if groups is None and sample_size >= _LARGE_SAMPLE_SIZE:
        return means
    # A small sample's variance is itself uncertain, which Student's t accounts for and a bootstrap does not.
    sample_mean = values.mean(axis=0)
    return sample_mean + (means - sample_mean) * np.sqrt(sample_size / rng.chisquare(sample_size - 1, (RESAMPLES, 1)))


def resample_runs(values: Float[np.ndarray, "runs examples measures"], groups: Sequence[str] | None = None) -> Draws:
    """`resample_means` for the mean of several runs, with the uncertainty that the variance between runs adds.

    Resampling three runs would understate that by far, so it follows Student's t. The draws are linear in the runs
    and the same for equally many, so the difference of two systems pairs their runs in order.
    """
    run_count = len(values)
    draws = resample_means(values.mean(axis=0), groups=groups)
    if run_count == 1:
        return draws
    rng = np.random.default_rng(1)
    deviations = values.mean(axis=1) - values.mean(axis=(0, 1))
    weights = rng.normal(size=(RESAMPLES, run_count)) / np.sqrt(
        run_count * rng.chisquare(run_count - 1, (RESAMPLES, 1))
    )
    return draws + np.einsum("dr,rm->dm", weights, deviations)


def compute_interval(draws: Draws) -> Float[np.ndarray, "*measures 2"]:
    """Returns the 95% percentile interval, as (low, high)."""
    return np.moveaxis(np.percentile(draws, [50 * LEVEL, 100 - 50 * LEVEL], axis=0), 0, -1)


def bootstrap_intervals(
    values: Float[np.ndarray, "examples measures"], *, groups: Sequence[str] | None = None, seed: int = 0
) -> Float[np.ndarray, "measures 2"]:
    """Returns the 95% confidence interval of each column's mean."""
    return compute_interval(resample_means(values, groups=groups, seed=seed))


def compute_paired_p_values(first: Draws, second: Draws) -> Float[np.ndarray, "*measures"]:
    """Returns the two-sided p-value of no difference, from two systems' draws on the same examples."""
    differences = np.round(first - second, 9)
    tail_count = np.minimum((differences <= 0).sum(axis=0), (differences >= 0).sum(axis=0))
    return np.minimum(2 * (tail_count + 1) / (len(differences) + 1), 1)
