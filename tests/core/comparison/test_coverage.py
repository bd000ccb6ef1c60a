"""How often the intervals of `agentgym compare` hold the true difference. Run it with -s."""

import itertools
import math

import numpy as np
import pytest

from agentgym.comparison.report import Difference

pytestmark = pytest.mark.integration
LEVELS = {0.09: -3.2, 0.27: -1.4, 0.5: 0, 0.86: 2.6}
"""A's mean success rate, and the log-odds that give it."""


def rates(generator, shape, level, lead):
    """Tasks differ in difficulty, and B is not better at each by the same."""
    ease = level + 1.5 * generator.standard_normal(shape)
    other = ease + lead + 0.7 * generator.standard_normal(shape)
    return 1 / (1 + np.exp(-ease)), 1 / (1 + np.exp(-other))


def played(generator, tries, both):
    return np.stack([generator.binomial(tries, each) / tries for each in both], -1)


def share_holding(truth, differences):
    """No interval counts as a miss."""
    return np.mean([bool(d.ci95) and d.ci95[0] <= truth <= d.ci95[1] for d in differences])


def coverage(tasks, tries, level, lead, trials, scale=1):
    generator = np.random.default_rng([tasks, tries, int(10 * level + 50), int(10 * lead)])
    a, b = rates(generator, 400_000, level, lead)
    samples = scale * played(generator, tries, rates(generator, (trials, tasks), level, lead))
    bound = 1 if scale == 1 else math.inf
    found = (Difference.over_tasks([each], [1], bound) for each in samples.tolist())
    return share_holding(scale * (b - a).mean(), found)


def coverage_over_seeds(tasks, level, lead, trials):
    """Each run has luck of its own, and both sides of a seed play the same tasks."""
    generator = np.random.default_rng([tasks, int(10 * level + 50), int(10 * lead)])

    def with_luck(runs, tasks):
        first, second = 0.4 * generator.standard_normal((2, *runs, 1))
        return rates(generator, (*runs, tasks), level + first, lead + second - first)

    a, b = with_luck((400_000,), 1)
    means = played(generator, 1, with_luck((trials, 3), tasks)).mean(2)
    return share_holding((b - a).mean(), map(Difference.over_seeds, means.tolist()))


def over_regimes(measure):
    found = [measure(level, lead) for level, lead in itertools.product(LEVELS.values(), (0, 0.6))]
    print(f"{np.mean(found):.3f}", np.round(found, 3))
    return np.mean(found)


@pytest.mark.parametrize(
    ("tasks", "tries", "trials"),
    [(30, 4, 500), (30, 16, 500), (100, 1, 300), (100, 4, 300), (1000, 1, 150), (1000, 4, 150)],
)
def test_over_tasks(tasks, tries, trials):
    assert 0.93 <= over_regimes(lambda *regime: coverage(tasks, tries, *regime, trials)) <= 0.97


def test_thirty_single_tries_err_on_the_wide_side():
    """Near 0 or 1 only a few tasks differ, and a count that small has no exact 95%."""
    assert 0.95 <= over_regimes(lambda *regime: coverage(30, 1, *regime, 500)) <= 0.98


def test_returns_of_any_scale():
    assert 0.93 <= over_regimes(lambda *regime: coverage(100, 4, *regime, 300, scale=20)) <= 0.97


@pytest.mark.parametrize("tasks", [100, 300])
def test_over_three_seeds(tasks):
    assert 0.93 <= over_regimes(lambda *regime: coverage_over_seeds(tasks, *regime, 600)) <= 0.97
