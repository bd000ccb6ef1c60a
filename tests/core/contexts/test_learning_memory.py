"""What a test of learned memory needs: a teacher of the format, ablations and metrics."""

import re

import pytest

import agentgym
from agentgym.episodes.metrics import summarize
from agentgym.policies.base import ExpertPolicy
from support import SCRIPT, Counting, play

RECALL = {"length": 12, "lines": 3, "facts": 2, "prompt": "Remember each code."}
LINES = ["task", "The key is under the mat.", "two", "three", "four"]
INDEXED = {"name": "indexed", "tokens": 200, "guide": "", "instruction": "Now."}
FILE = "<compress>short summary <block key>under the mat</block></compress>"


def scripted(script, lines=LINES, **context):
    policy, limit = Counting(script), len(script)
    options = {"lines": lines}
    return play(SCRIPT, policy, options=options, context=INDEXED | context, max_turns=limit)[0]


def last_shown(episode):
    return " ".join(message.content for message in episode.shown(episode.turns[-1]))


def taught(name, teacher, **more):
    context = {"name": name, "tokens": 320, "teacher": teacher, "instruction": "Now.", **more}
    context |= {"guide": ""} if name == "indexed" else {}
    return play("games/recall-v0", ExpertPolicy(), 30, options=RECALL, context=context)


@pytest.mark.parametrize("name", ["summary", "indexed"])
def test_the_teacher_of_the_format_writes_valid_notes_that_seldom_hold_the_answer(name):
    def knew(episodes):
        assert not any(turn.invalid for episode in episodes for turn in episode.turns)
        assert all(episode.success for episode in episodes)
        return sum(episode.turns[-1].action in last_shown(episode) for episode in episodes)

    episodes = taught(name, "format")
    assert knew(episodes) < 12 < 25 < knew(taught(name, "informed"))
    for episode in episodes:
        for turn in episode.turns:
            if turn.kind == "summary":
                text = re.sub(r"<block \w+>|</block>Filed \w+\.", "", turn.action)
                shown = "\n".join(message.content for message in episode.shown(turn))
                assert all(line in shown for line in text.splitlines())
    kinds = {turn.kind for episode in episodes for turn in episode.turns}
    assert kinds == {"action", "summary", *["compress", "recall"] * (name == "indexed")}


def test_that_teacher_recalls_as_often_as_it_is_told_to():
    recalls = [
        summarize(taught("indexed", "format", recall_chance=p)).recalls for p in (0, 0.1, 0.3)
    ]
    assert not recalls[0] and 0 < recalls[1] < recalls[2]


@pytest.mark.parametrize(
    ("forget", "summary", "block"),
    [(None, True, True), ("summary", False, True), ("archive", True, False)],
)
def test_the_summary_or_the_archive_can_be_emptied(forget, summary, block):
    shown = last_shown(scripted(["a", "b", FILE, "<recall>key</recall>", "c"], forget=forget))
    assert ("short summary" in shown, "under the mat" in shown) == (summary, block)


def test_a_summary_has_no_archive_to_empty():
    with pytest.raises(agentgym.AgentGymError, match="forget"):
        agentgym.evaluate(SCRIPT, "expert", context={"name": "summary", "forget": "archive"})


def test_a_summary_is_cut_and_its_blocks_are_not():
    episode = scripted(["a", "b", FILE, "<recall>key</recall>", "c"], summary_characters=5)
    assert re.search("Summary: short .*under the mat", last_shown(episode))
    assert "summary" not in last_shown(episode)


def test_under_a_soft_limit_only_the_policy_compresses():
    lines = ["task", *["word " * 8] * 30]
    assert "summary" in {turn.kind for turn in scripted(["a"] * 29, lines).turns}
    idle = scripted(["a"] * 29, lines, soft=True)
    assert {turn.kind for turn in idle.turns} == {"action"}
    assert (idle.status, idle.reason) == ("truncated", "the context of 200 tokens is full")
    assert idle.turns[-1].rewards[0]["memory_overflow"] < 0
    assert len(scripted(["a", FILE] * 20, lines, soft=True).turns) == 40


def test_a_recall_counts_as_used_if_the_next_action_has_one_of_its_words():
    recall = "<recall>key</recall>"
    episode = scripted(["a", "b", FILE, recall, "lift mat", recall, "open the door", recall])
    result = summarize([episode])
    assert (result.recalls, result.recalls_used) == (3, pytest.approx(1 / 3))
    assert result.compression == episode.turns[2].prompt_tokens / episode.turns[3].prompt_tokens
    assert "33% of 3 recalls used" in str(result)
