"""What one rank of several does on the host, counted in lines of Python."""

import sys

import pytest

from agentgym_train.data.batch import Batch
from support import ROOT
from support.models import make_learner, random_episodes, small_network

pytestmark = pytest.mark.integration

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "benchmarks")
    from rank_share import make_algorithm, make_groups


def lines_of_an_update(rank, ranks):
    algorithm, groups = make_algorithm("grpo", rank, ranks), make_groups(2, turns=2, half=400)
    count = 0

    def trace(frame, event, _):
        nonlocal count
        count += event == "line"
        return trace if "agentgym" in frame.f_globals.get("__name__", "") else None

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        algorithm.update(groups, lr=1e-6)
    finally:
        sys.settrace(before)
    return count


@pytest.mark.parametrize("rank", [0, 7])
def test_a_rank_prepares_only_its_own_share(rank):
    assert lines_of_an_update(rank, 8) < 0.16 * lines_of_an_update(0, 1)


def test_an_algorithm_can_keep_some_targets_in_any_order():
    learner, batch = make_learner(small_network())[0], Batch()
    for episode in random_episodes(0):
        batch.add_episode(episode)
    everything, chosen = learner.logprobs(batch).tolist(), batch.targets[::-2]
    assert chosen == list(batch.targets)[::-2]
    some = Batch(batch.sequences, chosen)
    assert list(some.targets) == chosen
    assert learner.logprobs(some).tolist() == pytest.approx(everything[::-2], abs=1e-5)
