"""A tiny model that can cook, and that knows the format of each context's notes and no more."""

import asyncio
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from agentgym.contexts import random_notes
from agentgym.contexts.loading import read_context
from agentgym.episodes.episode import Message
from agentgym.policies.base import ExpertPolicy, RandomPolicy
from agentgym.rollout.pool import run_episodes
from agentgym.rollout.spec import RolloutSpec
from agentgym.tokens.templates import InlineTemplate
from agentgym.util.seeding import derive_seed
from comparisons import relabelled, tiny_model
from comparisons.declaration import Settings
from comparisons.relabelled import COOKERS, CUTS, FOODS

ENV = "textworld/cookingworld-v0"
GAME = {
    "num_locations": 1,
    "num_ingredients": 1,
    "num_distractor_items": 2,
    "include_doors": False,
    "limit_inventory_size": False,
    "recipe_once": True,
    "delay": 3,
    "max_turns": 14,
    "reward": "success",
}
INSTRUCTIONS = {"summary": "Sum up.", "indexed": "Compress."}
_MARKUP = (
    *(f"\n\n{instruction}\n\n" for instruction in INSTRUCTIONS.values()),
    *("Summary: ", "Filed ", "Gather", "You", ", ", "\n", "\n\n"),
    *("<compress>", "<block ", "</block>", "<recall>", "</recall>", "\n\n[", "]\n\n"),
    *(" tokens.", " Stored: ", " older", " Compress soon.", "(Empty.)"),
)
RELABELLED = {**GAME, "wrapper": "comparisons.relabelled:Relabelled"}
_NOTES = {"tokens": 152, "reserve": 22, "teacher": "format"}
CONTEXTS = {
    "full": {"name": "full"},
    "window": {"name": "window", "tokens": 152, "reserve": 22},
    "summary": {"name": "summary", **_NOTES, "instruction": INSTRUCTIONS["summary"]},
    "indexed": {"name": "indexed", **_NOTES, "instruction": INSTRUCTIONS["indexed"], "guide": ""},
}
EPISODES = {"full": 2500, "summary": 2000, "indexed": 1000}
"""A turn under `indexed` is a transcript by itself, as its status line is not kept."""
STEPS = 3000
MEMEX = {**CONTEXTS["indexed"], "threshold": 130}
"""It warns later, so that there are fewer blocks to choose among."""
MEMEX_EPISODES, MEMEX_STEPS = 4500, 2500
_VERB = re.compile(f"^ *(?:{'|'.join((*CUTS, *COOKERS))}) the ", re.MULTILINE)


class _Teacher(ExpertPolicy):
    def __init__(self, tokenizer: tiny_model.Tokenizer) -> None:
        self.tokenizer, self.template = tokenizer, InlineTemplate(tokenizer, {})

    def render(self, messages: Sequence[Message]) -> str:
        return self.template.render([(each.role, each.content) for each in messages])

    def count_tokens(self, messages: Sequence[Message], state: object) -> int:
        return len(self.tokenizer.backend_tokenizer.encode(self.render(messages)))


def starting_model() -> Path:
    def build() -> tiny_model.Model:
        tokenizer = tiny_model.new_tokenizer([*_MARKUP, *_pieces()])
        transcripts = [
            transcript
            for name, count in EPISODES.items()
            for transcript in _transcripts(tokenizer, name, CONTEXTS[name], count)
        ]
        # Slow rotations leave a head room to match a word wherever it stands.
        network = tiny_model.new_network(tokenizer, layers=2, width=64, seed=0, rope_theta=1e6)
        network.get_input_embeddings().weight.data *= 3  # Or the layers drown out what to copy.
        network.config.max_position_embeddings = 2048
        return _fitted(network, tokenizer, transcripts, STEPS)

    files = __file__, relabelled.__file__, random_notes.__file__
    return tiny_model.cached([Path(file).read_text() for file in files], build)


def memex_start() -> Path:
    """That model, trained on under `indexed`, where it has seldom had a recipe to file or use."""

    def build() -> tiny_model.Model:
        tokenizer = tiny_model.Tokenizer.from_pretrained(first)
        transcripts = _transcripts(tokenizer, "memex", MEMEX, MEMEX_EPISODES)
        torch.manual_seed(0)
        kept = [each for each in transcripts if _shows_directions(each) or torch.rand(()) < 0.12]
        return _fitted(tiny_model.Network.from_pretrained(first), tokenizer, kept, MEMEX_STEPS)

    first = starting_model()
    return tiny_model.cached(("memex", first.name), build)


def _shows_directions(transcript: tiny_model.Transcript) -> bool:
    """To be filed, or read back. The reply is not looked at, so that no choice is favoured."""
    prompt = transcript[0][0]
    is_memory = prompt.rstrip().endswith(INSTRUCTIONS["indexed"])
    return bool(_VERB.search(prompt if is_memory else prompt.partition("<recall>")[2]))


def _fitted(
    network: tiny_model.Network,
    tokenizer: tiny_model.Tokenizer,
    transcripts: Sequence[tiny_model.Transcript],
    steps: int,
) -> tiny_model.Model:
    rows = tiny_model.encode(tokenizer, transcripts, replies_only=True)
    network.set_attn_implementation("eager")
    tiny_model.fit(network, _batches(rows), steps, 3e-3, _copying_guide(tokenizer))
    return network, tokenizer


def _transcripts(
    tokenizer: tiny_model.Tokenizer, name: str, context: Settings, count: int
) -> Iterator[tiny_model.Transcript]:
    """One for each stretch of turns in which the prompt only grows."""
    teacher = _Teacher(tokenizer)
    specs = [
        RolloutSpec(
            ENV,
            seed=derive_seed("pre-training", name, index),
            policy_seed=0,
            options=RELABELLED,
            context=read_context(context),
        )
        for index in range(count)
    ]
    for episode in asyncio.run(run_episodes(specs, teacher)):
        stretch, so_far = tiny_model.Transcript(), ""
        for turn in (each for each in episode.turns if len(each.choices) != 1):
            prompt = teacher.render(episode.shown(turn))
            if not prompt.startswith(so_far):
                yield stretch
                stretch, so_far = [], ""
            # An action ends by itself, as it is one of the choices.
            reply = turn.action + tokenizer.eos_token * (not turn.choices)
            stretch += [(prompt.removeprefix(so_far), False), (reply, True)]
            so_far = prompt + reply
        yield stretch


def _batches(rows: Sequence[tiny_model.Rows]) -> Iterator[tiny_model.Rows]:
    """Of like lengths, to save padding."""
    while True:
        drawn = sorted((rows[i] for i in torch.randint(len(rows), (96,))), key=lambda r: len(r[0]))
        for part in torch.randperm(4).tolist():
            yield tiny_model.padded(drawn[24 * part : 24 * (part + 1)])


def _copying_guide(tokenizer: tiny_model.Tokenizer) -> tiny_model.Guide:
    """Tells a head to attend to the verb or food that comes next, wherever it has stood.

    Unguided, the model makes up what it should copy.
    """
    kinds = (
        [[verb] for verb in CUTS],
        [[verb, f" in {cooker}"] for verb, cooker in COOKERS.items()],
        [[food, f" {food}", f" the {food}"] for food in FOODS],
    )
    meanings = torch.zeros(len(kinds), len(tokenizer), dtype=torch.int64)
    for head, words in enumerate(kinds):
        for number, forms in enumerate(words, 1):
            meanings[head, tokenizer.convert_tokens_to_ids(forms)] = number

    def guide(ids: Tensor, labels: Tensor, attention: Sequence[Tensor]) -> Tensor:
        loss = torch.zeros(())
        for head, meaning in enumerate(meanings):
            wanted = meaning[labels.roll(-1, 1).clamp(min=0)]
            rows, places = wanted.nonzero().T
            sources = meaning[ids[rows]] == wanted[rows, places, None]
            sources &= torch.arange(ids.shape[1]) <= places[:, None]
            found = (attention[1][rows, head, places] * sources).sum(-1)[sources.any(-1)]
            loss = loss - (found + 1e-6).log().sum() / max(1, len(found))
        return loss / len(kinds)

    return guide


def _pieces() -> Sequence[str]:
    """A token is a food, a verb of a recipe, or the rest of a sentence."""
    folds = [{**GAME, "split": split} for split in ("train", "dev", "test")]
    specs = [RolloutSpec(ENV, seed=n, policy_seed=n, options=folds[n % 3]) for n in range(600)]
    episodes = [
        e for p in (ExpertPolicy(), RandomPolicy()) for e in asyncio.run(run_episodes(specs, p))
    ]
    commands = {each for episode in episodes for turn in episode.turns for each in turn.choices}
    things = {each.removeprefix("take ") for each in commands if each.startswith("take ")}
    names = "|".join(sorted(things, key=lambda name: (-len(name), name)))
    verbs = "|".join([*CUTS, *COOKERS])
    cut = rf"(\n+ *|(?<=\.) +|(?: the)? ?\b(?:{names})\b|\b(?:{verbs})\b)"
    texts = commands | {message.content for episode in episodes for message in episode.messages}
    pieces = {piece for text in texts for piece in re.split(cut, text)} - {""}
    pieces |= {f"{before}{food}" for food in FOODS for before in ("", " ", " the ")}
    # These never change.
    system, task = (each.content.partition("\n")[0] for each in episodes[0].messages[:2])
    return sorted({*pieces, f"{system}\n\n{task}\n\n"})
