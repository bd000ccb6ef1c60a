"""Forks that wait for their root to end."""

import asyncio
import random

import pytest

import agentgym
from agentgym import Env, Observation, Reply, Step
from agentgym.episodes.metrics import summarize
from agentgym.errors import AgentGymError
from agentgym_train.algorithms.arpo import ARPO
from agentgym_train.config.recipe import load_config
from support.runs import collector

DOUBTS = (9.0, 0.1, 3.0, 0.2, 0.3, 5.0, 0.1, 0.1)
"""Of each turn. The first follows no tool, so it cannot fork."""


class Chain(Env):
    """Each step is a tool call. It notes the calls that ran, and the copies that are open."""

    calls, replies, open_copies, most_open = 0, 0, 0, 0

    def __init__(self, fork_kind="native", can_fork=True):
        self.fork_kind, self.can_fork, self.is_open = fork_kind, can_fork, False

    async def reset(self, seed, task=None):
        self.said = ()
        self._open()
        return Observation("Go.")

    async def step(self, action):
        assert self.is_open
        Chain.calls += 1
        self.said += (action,)
        done = len(self.said) == len(DOUBTS)
        info = {"tool_calls": 1, "success": done, "said": "".join(self.said)}
        return Step(Observation(f"Got {action}.", role="tool"), float(done), done, info=info)

    async def fork(self):
        if not self.can_fork:
            raise OSError("no room")
        twin = await super().fork()
        twin._open()
        return twin

    async def close(self):
        Chain.open_copies -= self.is_open
        self.is_open = False

    def _open(self):
        self.is_open = True
        Chain.open_copies += 1
        Chain.most_open = max(Chain.most_open, Chain.open_copies)


class Doubting:
    async def act(self, request):
        Chain.replies += 1
        turn = sum(message.role == "assistant" for message in request.messages)
        return Reply(
            random.Random(request.seed).choice("aaaabc"), entropy=DOUBTS[turn], reply_tokens=1
        )


agentgym.register("test/chain-v0", Chain)


def play(options=None, deterministic=True, **given):
    Chain.calls = Chain.replies = Chain.open_copies = Chain.most_open = 0
    defaults = {"rule": "least-sure", "groups": 1, "group_size": 5, "initial": 1, "draws": 1}
    settings = ARPO.Settings(**{**defaults, **given})
    env = {"env": "test/chain-v0", "env.options": options or {}, "deterministic": deterministic}
    groups = asyncio.run(
        collector(Doubting(), env, ARPO.branching(settings, 50)).collect(settings)
    ).groups
    assert Chain.open_copies == 0
    assert Chain.calls == summarize(e for group in groups for e in group).tool_calls
    for episode in (e for group in groups for e in group):
        assert episode.info["said"] == "".join(turn.action for turn in episode.turns)
    return groups


@pytest.mark.parametrize("deterministic", [True, False])
def test_the_slots_go_in_turn_to_the_least_sure_turns(deterministic):
    ((root, *forks),) = play(deterministic=deterministic)
    assert [(each.parent, each.inherited_turns) for each in forks] == [(0, 5), (0, 2)] * 2
    assert all(e.turns[: e.inherited_turns] == root.turns[: e.inherited_turns] for e in forks)
    assert Chain.calls == 8 + 2 * (3 + 6)
    assert Chain.most_open == 2 + 4


def test_each_root_gets_its_first_fork_before_any_gets_a_second():
    (group,) = play(initial=2, fork_turns=3, group_size=7)
    shapes = [(each.parent, each.inherited_turns) for each in group[2:]]
    assert shapes == [(0, 5), (1, 5), (0, 2), (1, 2), (0, 4)]


def test_where_forks_replay_only_those_that_are_used_cost_calls():
    native, replayed = play(), play({"fork_kind": "replay"})
    assert Chain.calls == 5 * 8
    assert [e.info["said"] for e in native[0]] == [e.info["said"] for e in replayed[0]]


def test_more_draws_give_each_fork_an_action_that_is_new_to_its_turn():
    def distinct(draws):
        groups = play(groups=20, group_size=3, fork_turns=1, draws=draws)
        assert Chain.calls == 20 * (8 + 2 * 3)
        unplayed = sum(each.unplayed_tokens for group in groups for each in group)
        assert Chain.replies == Chain.calls + unplayed
        return [len({each.turns[5].action for each in group}) for group in groups]

    assert min(distinct(1)) == 1
    assert set(distinct(100)) == {3}


def test_the_control_forks_anywhere():
    groups = play(rule="random", groups=30)
    assert {e.inherited_turns for group in groups for e in group[1:]} == set(range(1, 8))


def test_without_copies_the_slots_start_from_the_prompt():
    (group,) = play({"can_fork": False})
    assert [each.parent for each in group] == [None] * 5


def test_the_papers_settings_are_refused_under_a_rule_that_would_ignore_them():
    with pytest.raises(AgentGymError, match=r"algorithm\.beta has no effect"):
        ARPO.check(load_config("arpo", {"algorithm.beta": 0}))
    ARPO.check(load_config("arpo", {"algorithm.beta": 0, "algorithm.rule": "code"}))
