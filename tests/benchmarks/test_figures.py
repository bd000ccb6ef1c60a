"""The statistics of `benchmarks/learning.py`."""

from pathlib import Path

import pytest

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from comparisons import figures
    from comparisons.figures import Cost

ROWS = [
    {"kind": "untrained", "success_rate": 0.0},
    {"kind": "eval", "success_rate": 0.1, "episodes": 500, "errors": 0, "tool_calls": 900},
    {"kind": "selection", "success_rate": 0.1, "episodes": 30, "errors": 0, "tool_calls": 50},
    {"kind": "train", "success_rate": 1.0, "episodes": 8, "errors": 2, "tool_calls": 20},
    {"kind": "eval", "success_rate": 0.3, "episodes": 500, "errors": 0, "tool_calls": 900},
]


def reached(*costs: float) -> list[Cost]:
    return [Cost(cost, True) for cost in costs]


def test_training_and_selection_cost_and_only_evaluations_score() -> None:
    assert figures.read_curve(ROWS, "success_rate", "episodes") == [(0, 0.1), (40, 0.3)]
    assert figures.read_curve(ROWS, "success_rate", "tool_calls") == [(0, 0.1), (70, 0.3)]


@pytest.mark.parametrize(
    ("threshold", "budget", "expected"),
    [
        (-6, 400, Cost(50, True)),  # The first crossing counts, though the score falls again.
        (-4, 400, Cost(100, True)),
        (-3, 400, Cost(280, True)),
        (-3, 250, Cost(250, False)),
        (-1, 300, Cost(300, False)),
    ],
)
def test_cost_to_threshold(threshold: float, budget: int, expected: Cost) -> None:
    curve = [(0, -8.0), (100, -4.0), (200, -7.0), (300, -2.0)]
    assert figures.cost_to_threshold(curve, threshold, budget) == expected


def test_a_start_above_the_threshold_is_refused() -> None:
    with pytest.raises(ValueError, match="nothing to learn"):
        figures.cost_to_threshold([(0, 0.9)], 0.5, 100)


@pytest.mark.parametrize(("freedom", "tabled"), [(1, 12.706), (4, 2.776), (30, 2.042)])
def test_t_quantile(freedom: int, tabled: float) -> None:
    assert figures.t_quantile(freedom) == pytest.approx(tabled, abs=1e-3)


def test_interval_is_taken_on_logarithms() -> None:
    spread = 2 ** (4.303 / 3**0.5)
    expected = 200, 200 / spread, 200 * spread
    assert figures.geometric_interval([100, 200, 400]) == pytest.approx(expected, rel=1e-3)


def test_ratio_is_paired_by_seed() -> None:
    ratio = figures.compare_costs(reached(10, 100), reached(30, 300))
    assert ratio["ci95"] == pytest.approx([3, 3])
    assert figures.meets(ratio, 2)
    assert not figures.meets(ratio, 5)


def test_censoring_turns_the_ratio_into_a_bound() -> None:
    censored = [Cost(10, True), Cost(1000, False)]
    assert figures.summarize_costs(censored)["censored"] == 1
    for method, baseline, bound, met in [
        (reached(1, 1), censored, "at least", True),
        (censored, reached(900, 900), "at most", False),
        (censored, [Cost(1000, False)] * 2, "unknown", False),
    ]:
        ratio = figures.compare_costs(method, baseline)
        assert ratio["ratio"] > 2
        assert (ratio["bound"], figures.meets(ratio, 2)) == (bound, met)
