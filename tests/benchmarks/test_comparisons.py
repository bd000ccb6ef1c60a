"""The declarations of `benchmarks/learning.py` still fit the trainer and the environments."""

import asyncio
import dataclasses
from pathlib import Path

import pytest

from agentgym.rollout.pool import run_episodes
from agentgym.rollout.spec import RolloutSpec
from agentgym_train.config.recipe import load_config

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(BENCHMARKS)
    from comparisons import archer, arpo, arpo_replay, arpo_replay_web, memory, runs
    from comparisons.declaration import Comparison

each_comparison = pytest.mark.parametrize(
    "comparison",
    [module.COMPARISON for module in (archer, arpo, arpo_replay)],
    ids=lambda comparison: comparison.method.name,
)


@each_comparison
def test_the_trainer_accepts_every_point(comparison: Comparison, tmp_path: Path) -> None:
    recipe = tmp_path / "recipe.yaml"
    recipe.write_text(f"env: {comparison.start.env}\n")
    for arm in comparison.arms:
        for point in arm.grid:
            load_config(str(recipe), {**comparison.settings, **arm.settings, **point})


@each_comparison
def test_the_scripted_player_makes_only_valid_moves(comparison: Comparison) -> None:
    start = comparison.start
    rollouts = [RolloutSpec(start.env, seed, seed, options=start.options) for seed in range(10)]
    for episode in asyncio.run(run_episodes(rollouts, start.player)):
        assert episode.scored
        assert not any(turn.invalid for turn in episode.turns)


@pytest.mark.browser
def test_a_kept_login_page_plays_as_the_browser_does(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENTGYM_CACHE", str(tmp_path))
    monkeypatch.syspath_prepend(BENCHMARKS)
    start = arpo_replay_web.COMPARISON.start

    def played(env, **options):
        rollouts = [RolloutSpec(env, n % 2, n, options=options) for n in range(8)]
        return [
            ([m.content for m in e.messages if m.role != "system"], e.total_reward())
            for e in asyncio.run(run_episodes(rollouts, start.player))
        ]

    live = played("miniwob/login-user-v0", max_turns=4)
    assert played(start.env, **start.options) == live
    monkeypatch.setattr("comparisons.login_pages.env_factory", None)
    assert played(start.env, **start.options) == live


def test_a_smaller_grid_for_the_baseline_is_refused() -> None:
    baseline = archer.COMPARISON.baseline
    with pytest.raises(ValueError, match="same size"):
        dataclasses.replace(
            archer.COMPARISON, baseline=dataclasses.replace(baseline, grid=baseline.grid[:1])
        )


@pytest.mark.parametrize("method", memory.METHODS.values(), ids=memory.METHODS)
def test_the_trainer_accepts_every_arm_of_cooking(method):
    for name, arm in method.arms.items():
        config = load_config(str(runs.RECIPE), {**method.settings, **arm, **memory.GRID[0]})
        assert config.algorithm.mask_memory == (name == "masked")


@pytest.mark.parametrize(
    ("bound", "met"),
    [("estimate", True), ("at least", True), ("at most", False), ("unknown", False)],
)
def test_a_censored_run_of_the_method_rules_a_claim_out(bound, met):
    assert runs.meets({"ratio": 3, "bound": bound}, target=2) == met
    assert not runs.meets({"ratio": 3, "bound": bound}, target=5)
