"""A sweep's statistics, on made-up runs."""

import numpy as np
import pytest

from agentgym import stats
from agentgym.episodes.metrics import Result
from agentgym_train.sweep import scores
from agentgym_train.sweep.scores import Cost
from support.sweeps import made_up_row, made_up_sweep

PLAYED = {"tokens": {"reply": 70}, "errors": 0, "success_rate": 0.1}
ROWS = [
    {**PLAYED, "kind": "untrained", "set": "test", "success_rate": 0.0},
    {**PLAYED, "kind": "eval", "set": "test", "episodes": 500, "tool_calls": 900},
    {**PLAYED, "kind": "selection", "episodes": 30, "tool_calls": 50},
    {**PLAYED, "kind": "train", "episodes": 8, "errors": 2, "tool_calls": 20}
    | {"inherited_tokens": 15, "sample_seconds": 2, "update_seconds": 1},
    {**PLAYED, "kind": "eval", "set": "validation", "success_rate": 0.9},
    {**PLAYED, "kind": "eval", "set": "test", "success_rate": 0.3},
]


def reached(*costs):
    return {seed: Cost(cost, True) for seed, cost in enumerate(costs)}


@pytest.mark.parametrize(
    ("unit", "spent"),
    {"updates": 1, "episodes": 40, "tokens": 125, "tool_calls": 70, "time": 3}.items(),
)
def test_training_and_selection_cost_and_only_the_named_set_scores(unit, spent):
    assert scores.read_curve(ROWS, "test", "success_rate", unit) == [(0, 0.1), (spent, 0.3)]


@pytest.mark.parametrize(
    ("threshold", "expected"),
    [
        (-9, Cost(0, True)),
        (-6, Cost(50, True)),  # The first crossing counts, though the score falls again.
        (-4, Cost(100, True)),
        (-3, Cost(280, True)),
        (-1, Cost(300, False)),
    ],
)
def test_cost_to_threshold(threshold, expected):
    curve = [(0, -8.0), (100, -4.0), (200, -7.0), (300, -2.0)]
    assert scores.cost_to_threshold(curve, threshold) == expected


@pytest.mark.parametrize(("freedom", "tabled"), [(1, 12.706), (4, 2.776), (30, 2.042)])
def test_t_quantile(freedom, tabled):
    assert stats.t_quantile(freedom) == pytest.approx(tabled, abs=1e-3)


def test_a_cost_has_its_interval_on_logarithms():
    spread = 2 ** (4.303 / 3**0.5)
    mean, interval = scores.geometric([100, 200, 400])
    assert (mean, *interval) == pytest.approx((200, 200 / spread, 200 * spread), rel=1e-3)


def test_a_ratio_is_paired_by_seed():
    theirs = {2: Cost(5, True), 1: Cost(300, True), 0: Cost(31, True)}
    (mean, (low, high)), kind = scores.cost_ratio(reached(10, 100), theirs)
    assert 2 < low < mean < high < 4
    assert kind == "estimate"


def test_censoring_turns_a_ratio_into_a_bound():
    censored = {0: Cost(10, True), 1: Cost(1000, False)}
    assert scores.cost_ratio(reached(1, 1), censored)[1] == "at least"
    assert scores.cost_ratio(censored, reached(900, 900))[1] == "at most"
    assert scores.cost_ratio(censored, censored)[1] == "unknown"


def test_the_choice_never_looks_at_the_test_and_passes_over_a_failure():
    rows = [
        made_up_row("best on test", validation=[0.5, 0.5], test=[0.9, 0.9]),
        made_up_row("best on validation", validation=[0.6, 0.7], test=[0.1, 0.1]),
        made_up_row("lucky survivor", validation=[1.0, None], test=[1.0, None]),
    ]
    assert scores.choose(rows, made_up_sweep(rows)) is rows[1]
    assert scores.choose(rows[2:], made_up_sweep(rows)) is None


def test_a_run_that_was_cut_short_is_not_the_cheapest():
    rows = [
        made_up_row("gave up early", validation=[0.3, 0.3], test=[0.3, 0.3], updates=1),
        made_up_row("got there", validation=[0.9, 0.8], test=[0.9, 0.8], updates=50),
    ]
    assert scores.choose(rows, made_up_sweep(rows, threshold=0.7)) is rows[1]


def test_seeds_that_all_win_still_have_an_interval():
    _, (low, high) = made_up_row("perfect", test=[1.0] * 3).score("success_rate")
    assert 0.98 < low < high == 1


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize(
    ("rate", "spread", "episodes"),
    [(0.5, 0.0, 100), (0.5, 0.1, 100), (0.2, 0.05, 30), (0.85, 0.05, 280), (0.95, 0.04, 280)],
)
def test_intervals_cover_the_truth(seeds, rate, spread, episodes):
    """A seed's own rate is drawn from a beta distribution, and its score from that rate."""
    generator, trials = np.random.default_rng(0), 2500

    def measured(mean):
        size = mean * (1 - mean) / max(spread, 1e-4) ** 2 - 1
        rates = generator.beta(mean * size, (1 - mean) * size, (trials, seeds))
        return generator.binomial(episodes, rates) / episodes

    ours, theirs, covered = measured(rate), measured(rate - 0.1), np.zeros(2)
    results = {
        n / episodes: Result.model_construct(episodes=episodes, success_rate=n / episodes)
        for n in range(episodes + 1)
    }
    for own, other in zip(ours.tolist(), theirs.tolist(), strict=True):
        low, high = scores.over_seeds([results[each] for each in own], "success_rate").interval
        gaps = scores.estimate(np.subtract(own, other).tolist(), bound=1).interval
        covered += low <= rate <= high, bool(gaps) and gaps[0] <= 0.1 <= gaps[1]
    assert (covered / trials).tolist() == pytest.approx([0.95, 0.95], abs=0.02)
