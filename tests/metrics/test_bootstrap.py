import numpy as np
import pytest
from scipy import stats

from forumsum.metrics.bootstrap import compute_interval, compute_paired_p_values, resample_runs

TRIALS = 1000


def compute_false_positive_rate(differences, groups=None):
    draws = resample_runs(differences, groups)
    return (compute_paired_p_values(draws, np.zeros_like(draws)) < 0.05).mean()


def test_p_values_match_paired_t_test():
    rng = np.random.default_rng(0)
    first = rng.normal(40, 15, (1, 400, 8))
    second = first + rng.normal(0.1, 2, first.shape)
    expected = stats.ttest_rel(first[0], second[0]).pvalue
    assert compute_paired_p_values(resample_runs(first), resample_runs(second)) == pytest.approx(expected, abs=0.06)
    assert compute_paired_p_values(resample_runs(first), resample_runs(first)).tolist() == [1] * 8


def test_grouped_resampling_controls_false_positives():
    rng = np.random.default_rng(0)
    threads = np.repeat(range(13), range(4, 17))
    differences = rng.normal(size=(1, 13, TRIALS))[:, threads] + rng.normal(size=(1, len(threads), TRIALS))
    assert 0.03 < compute_false_positive_rate(differences, list(map(str, threads))) < 0.075
    assert compute_false_positive_rate(differences) > 0.3


def test_seed_variance_is_included():
    rng = np.random.default_rng(0)
    assert (
        0.03 < compute_false_positive_rate(rng.normal(size=(3, 1, TRIALS)) + rng.normal(size=(3, 100, TRIALS))) < 0.075
    )


def test_shared_seed_noise_cancels():
    seed_noise = np.array([30.0, 40, 50])[:, None, None] + np.zeros((3, 5, 1))
    np.testing.assert_allclose(compute_interval(resample_runs(seed_noise + 1) - resample_runs(seed_noise)), [[1, 1]])
    np.testing.assert_allclose(
        compute_interval(resample_runs(seed_noise))[0], stats.t.interval(0.95, 2, 40, 10 / 3**0.5), atol=5
    )


@pytest.mark.parametrize(("examples", "groups"), [(1, None), (4, ["a"] * 4), (3, None), (8, None)])
def test_small_samples_control_false_positives(examples, groups):
    assert compute_false_positive_rate(np.random.default_rng(0).normal(size=(1, examples, TRIALS)), groups) < 0.075
