"""Tiny models that have seen a task through each context, so that all arms start alike."""

import asyncio
import itertools
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from agentgym.contexts.settings import ContextSettings
from agentgym.episode import Episode, Message
from agentgym.policy import Reply, Request
from agentgym.rollout import Limits, Rollout
from agentgym.runner import run_episodes
from agentgym.seeding import derive_seed
from agentgym_envs.games import recall
from agentgym_train.text.templates import InlineTemplate
from comparisons import tiny_model
from comparisons.declaration import Settings
from comparisons.search_start import search_pieces

PROMPT = "Remember each code."
INSTRUCTIONS = {"summary": "Sum up.", "indexed": "Compress."}
Drill = Callable[[random.Random], tiny_model.Transcript]
# Wide heads with slow rotations leave room to match a name wherever it stands.
_ATTENTION = {"attention_bias": True, "rope_theta": 1e6}
_PEOPLE = recall.PEOPLE.split()
_CODES = tuple(f"{number:02}" for number in range(100))
_NOTE = re.compile(r"<block .*?</block>|(?<![^ ])\w+'s code is \d+\. ?")
_MARKUP = (
    *("\n\n", ".\n", ".\n\n", ". ", ", ", "Summary: ", "Filed "),
    *(f"\n\n{instruction}\n\n" for instruction in INSTRUCTIONS.values()),
    *("<compress>", "<block ", ".</block>", "<recall>", "</recall>", "\n\n[", "]\n\n"),
    *(" tokens.", " Stored: ", " older", " Compress soon.", "Error: there is no '", "'."),
)
RECALL_PIECES = (
    *_MARKUP,
    *(f"{PROMPT}\n\n", recall.NEXT, "'s code is ", "\n\nWhat is ", "'s code?\n\n"),
    *_PEOPLE,
    *recall.PLACES,
    *(f"{name} " for name in _PEOPLE),  # In chatter, so that it is easy to pass over.
    *(f"{deed} the " for deed in recall.DEEDS),
    *_CODES,
)
SEARCH_PIECES = (*_MARKUP, *search_pieces(()))


@dataclass(frozen=True)
class ContextStart:
    env: str
    options: Sequence[Settings]
    """Pre-training takes them in turn."""
    contexts: Sequence[Settings]
    pieces: Sequence[str]
    episodes: int
    """For each context."""
    steps: int
    forgetting: float = 0.0
    """The chance that the player leaves a code out, each time that it should write it down."""
    drill: Drill | None = field(default=None, repr=False)
    """Made-up rows to start with."""
    drill_steps: int = 0


class Forgetful:
    """The expert with its scripted notes, some of which it drops."""

    def __init__(self, tokenizer: Any, forgetting: float) -> None:
        self.tokenizer, self.forgetting = tokenizer, forgetting
        self.template = InlineTemplate(tokenizer, {})

    def render(self, messages: Sequence[Message]) -> str:
        return self.template.render([(each.role, each.content) for each in messages])

    def count_tokens(self, messages: Sequence[Message], state: object) -> int:
        return len(self.tokenizer.backend_tokenizer.encode(self.render(messages)))

    async def act(self, request: Request) -> Reply:
        assert request.ask_expert
        text, generator = await request.ask_expert(), random.Random(request.seed)
        if request.summary:
            text = _NOTE.sub(lambda note: note[0] * (generator.random() >= self.forgetting), text)
        return Reply(text.strip())


def starting_model(start: ContextStart) -> Path:
    tokenizer = tiny_model.new_tokenizer(start.pieces)
    player = Forgetful(tokenizer, start.forgetting)

    def build() -> tiny_model.Model:
        transcripts = list(_transcripts(start, player, start.episodes))
        rows = tiny_model.encode(tokenizer, transcripts, replies_only=True)
        network = tiny_model.new_network(tokenizer, layers=3, width=64, seed=0, **_ATTENTION)
        _look_back(network)
        network.get_input_embeddings().weight.data *= 5  # Or the layers drown out what to copy.
        drills, guide = _drills(tokenizer, start.drill), start.drill and _look_up_codes(tokenizer)
        network.set_attn_implementation("eager")
        tiny_model.fit(network, drills, start.drill_steps, 3e-3, guide)
        tiny_model.fit(network, _batches(rows, drills), start.steps, 2e-3, guide)
        return network, tokenizer

    sample = list(_transcripts(start, player, 20))
    return tiny_model.cached((start, sample, Path(__file__).read_text()), build)


@torch.no_grad()
def _look_back(network: tiny_model.Network) -> None:
    """Starts two heads at one and two tokens back, where a question and a fact have the name."""
    attention, rates = network.model.layers[0].self_attn, network.model.rotary_emb.inv_freq
    size, width = 6.0 * (rates > 0.02), attention.head_dim
    for head, distance in enumerate((1, 2)):
        rows, turned = slice(head * width, (head + 1) * width), -distance * rates
        for projection, angle in (attention.q_proj, turned), (attention.k_proj, 0 * rates):
            projection.weight[rows] = 0
            projection.bias[rows] = torch.cat([size * angle.cos(), size * angle.sin()])


def _look_up_codes(tokenizer: tiny_model.Tokenizer) -> tiny_model.Guide:
    """Tells one head to attend to the code that comes next. Unguided, it goes by position."""
    codes = torch.tensor(tokenizer.convert_tokens_to_ids(list(_CODES)))

    def guide(ids: Tensor, labels: Tensor, attention: Sequence[Tensor]) -> Tensor:
        following = labels.roll(-1, 1)
        sources = (following[:, :, None] == ids[:, None, :]).tril()
        asked = torch.isin(following, codes) & sources.any(-1)
        found = (attention[1][:, 0] * sources).sum(-1)[asked]
        return -(found + 1e-6).log().sum() / asked.sum().clamp(min=1)

    return guide


def copy_codes(generator: random.Random) -> tiny_model.Transcript:
    """A summary and two questions: far more to copy, for its length, than an episode has."""
    names = generator.sample(_PEOPLE, generator.randint(2, 6))
    codes = {name: generator.choice(_CODES) for name in names}
    facts = [f"{name}'s code is {code}." for name, code in codes.items()]
    known = generator.randrange(len(facts))
    text = f"{PROMPT}\n\n" + (f"Summary: {' '.join(facts[:known])}\n\n" if known else "")
    lines = []
    for fact in facts[known:]:
        words = map(generator.choice, (_PEOPLE, recall.DEEDS, recall.PLACES))
        lines += [fact, "{} {} the {}.".format(*words)][: generator.randint(1, 2)]
    for first in range(0, len(lines), 3):
        text += f"{recall.NEXT}\n\n" + "\n".join(lines[first : first + 3]) + "\n\n"
    text += f"\n\n{INSTRUCTIONS['summary']}\n\n"
    questions = [
        part
        for name in generator.sample(names, 2)
        for part in ((f"{recall.NEXT}\n\nWhat is {name}'s code?\n\n", False), (codes[name], True))
    ]
    return [(text, False), (" ".join(facts) + tiny_model.END, True), *questions]


def _drills(tokenizer: tiny_model.Tokenizer, drill: Drill | None) -> Iterator[tiny_model.Rows]:
    generator = random.Random(0)
    while drill:
        transcripts = [drill(generator) for _ in range(32)]
        yield tiny_model.padded(tiny_model.encode(tokenizer, transcripts, replies_only=True))


def _batches(
    rows: Sequence[tiny_model.Rows], drills: Iterator[tiny_model.Rows]
) -> Iterator[tiny_model.Rows]:
    """Of like lengths, to save padding. A long reply has more to teach, and comes more often."""
    weights = torch.tensor([float((labels >= 0).sum()) for _, labels in rows]).sqrt()
    while True:
        drawn = sorted((rows[i] for i in weights.multinomial(128)), key=lambda row: len(row[0]))
        for part in torch.randperm(4).tolist():
            yield tiny_model.padded(drawn[32 * part : 32 * (part + 1)])
        yield from itertools.islice(drills, 1)  # Or the change of data would undo them.


def _transcripts(
    start: ContextStart, player: Forgetful, count: int
) -> Iterator[tiny_model.Transcript]:
    rollouts = [
        Rollout(
            start.env,
            seed=derive_seed("pre-training", context["name"], index),
            policy_seed=derive_seed("pre-training player", index),
            options=start.options[index % len(start.options)],
            context=ContextSettings(**context),
        )
        for context in start.contexts
        for index in range(count)
    ]
    for episode in asyncio.run(run_episodes(rollouts, player, Limits())):
        yield from _turns(episode, player)


def _turns(episode: Episode, player: Forgetful) -> Iterator[tiny_model.Transcript]:
    """A transcript for each reply. Turning the page is so common that a few stand for all."""
    generator = random.Random(episode.seed)
    for turn in episode.turns:
        routine = turn.choices and generator.random() > (0.1 if turn.action == recall.NEXT else 0.3)
        if len(turn.choices) != 1 and not routine:
            reply = turn.action + player.tokenizer.eos_token
            yield [(player.render(episode.shown(turn)), False), (reply, True)]
