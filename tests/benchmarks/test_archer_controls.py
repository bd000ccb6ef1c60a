"""The controls of ArCHer's comparison."""

import math
from pathlib import Path

import pytest

from agentgym_train.config.recipe import load_config
from support import play
from support.forks import CHOICES
from support.models import letter_tokenizer, make_sampler, small_network

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    from comparisons import archer_offline, runs
    from comparisons.sharpened import Sharpened


@pytest.mark.integration
def test_the_sharpened_start_raises_the_samplers_odds_to_its_power(tmp_path):
    tokenizer = letter_tokenizer()
    network = small_network(vocabulary=len(tokenizer))
    for each in (network, tokenizer):
        each.save_pretrained(tmp_path)
    sampler, *_ = make_sampler(
        model={"lora_rank": 0}, network=network, tokenizer=tokenizer, rendering="inline"
    )
    first = play("test/forks-v0", sampler)[0].turns[0]
    chance, policy = math.exp(sum(first.tokens.logprobs)), Sharpened(tmp_path, power=3)
    found = policy.logprobs(tuple(first.tokens.context), CHOICES)[CHOICES.index(first.action)]
    assert found.exp().item() == pytest.approx(chance, abs=1e-4)

    sharp = chance**3 / (chance**3 + (1 - chance) ** 3)
    assert abs(sharp - chance) > 0.08
    actions = [episode.turns[0].action for episode in play("test/forks-v0", policy, 600)]
    assert actions.count(first.action) / 600 == pytest.approx(sharp, abs=0.04)


def test_the_trainer_accepts_every_offline_variant(tmp_path):
    shared = {"env": archer_offline.COMPARISON.start.env, **archer_offline.SHARED}
    for name, settings in archer_offline.variants(tmp_path / "a", tmp_path / "b").items():
        config = load_config(str(runs.RECIPE), shared | settings)
        assert bool(config.algorithm.path("offline")) == name.startswith("archer")
        assert bool(config.updates) == name.startswith("archer")
