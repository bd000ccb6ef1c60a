"""GSPO and CISPO as `algorithm.loss`."""

import pytest
import torch

from agentgym import AgentGymError
from agentgym_train.algorithms import GRPO, losses
from agentgym_train.config.recipe import load_config, with_overrides
from agentgym_train.run.preflight.checks import check_algorithm
from support import ROOT
from support.models import (
    gradient,
    make_learner,
    plain_distributions,
    relative_error,
    sampled_with_gaps,
    small_network,
    tensor,
    without_steps,
)

GAPS = [[0.1, 0.3, 0.2], [0.7, 0.3], [-0.4, 0.1, 0.15], [-0.9, -0.5]]
# What verl's functions (b178a3c) give for those gaps, with advantages of 0.5 and -0.5 in turn: the
# share that is clipped, and the gradient by each log-prob.
VERL = {
    "gspo": (0.5, [0, 0, 0, 0.103045, 0.103045, -0.039635, -0.039635, -0.039635, 0, 0]),
    "cispo": (
        0.4,
        [-0.055259, -0.06, -0.06, 0.06, 0.06, -0.033516, -0.055259, -0.058092, 0.020328, 0.030327],
    ),
}


@pytest.mark.parametrize("tokens_per_pass", [1, 1000])
@pytest.mark.parametrize("loss", VERL)
def test_the_gradient_is_verls_however_an_episode_is_split(loss, tokens_per_pass):
    learner, plain = make_learner(small_network(), tokens_per_pass=tokens_per_pass)
    group = []
    for index, gaps in enumerate(GAPS):
        turns = [{"context": [7], "sampled": [5, 6 + index]}, {"context": [9], "sampled": [4]}]
        group.append(sampled_with_gaps(plain, turns[: len(gaps) - 1], gaps, 1 - index % 2))
    settings = GRPO.Settings(loss=loss, baseline="mean")
    report = GRPO(settings, without_steps(learner), None, 0).update([group], lr=0)

    clipped, slopes = VERL[loss]
    logp = torch.stack([p for each in group for p, *_ in plain_distributions(plain, each)])
    (logp * torch.tensor(slopes)).sum().backward()
    assert relative_error(gradient(learner.model.network), gradient(plain)) < 1e-4
    assert report["clip_fraction"] == pytest.approx(clipped)


def test_tokens_with_no_loss_are_no_part_of_a_sequences_ratio():
    rows, counted = torch.tensor([0, 0, 0, 2]), torch.tensor([True, False, True, False])
    found = losses.sequence_log_ratios(tensor([0.1, 9, 0.3, 9]), rows, counted)
    assert found.tolist() == pytest.approx([0.2, 0.2, 0.2, 0])


def test_a_loss_brings_its_own_defaults_and_yields_to_what_is_set():
    algorithm = load_config("grpo", {"algorithm": {"loss": "gspo", "clip_high": 0.01}}).algorithm
    assert (algorithm.clip_low, algorithm.clip_high) == (3e-4, 0.01)
    assert algorithm.aggregation == "seq-mean-token-mean"


def test_a_recipes_range_does_not_outlast_its_loss():
    ppo, gspo = load_config("supo", {}), load_config("supo", {"algorithm.loss": "gspo"})
    assert (ppo.algorithm.clip_high, gspo.algorithm.clip_high) == (0.28, 4e-4)
    assert with_overrides(gspo, {"algorithm.loss": "ppo"}).algorithm.clip_low == 0.2
    assert with_overrides(ppo, {"algorithm.loss": "ppo"}) == ppo


def test_it_does_not_go_with_a_loss_of_ones_own():
    own = {"name": f"{ROOT}/examples/methods/gspo.py:GSPO", "loss": "cispo"}
    with pytest.raises(AgentGymError, match=r"GSPO\.policy_loss and algorithm\.loss=cispo would"):
        check_algorithm(load_config("grpo", {"algorithm": own}))
