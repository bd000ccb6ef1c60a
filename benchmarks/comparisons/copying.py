"""Teaching a tiny model to copy a code by its name, which it is very slow to find by itself."""

import random
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from agentgym_envs.games import recall
from comparisons import tiny_model

PROMPT = "Remember each code."
INSTRUCTIONS = {"summary": "Sum up.", "indexed": "Compress."}
PEOPLE = recall.PEOPLE.split()
CODES = tuple(f"{number:02}" for number in range(100))


def new_network(tokenizer: tiny_model.Tokenizer) -> tiny_model.Network:
    # Slow rotations leave a head room to match a name wherever it stands.
    network = tiny_model.new_network(
        tokenizer, layers=3, width=64, seed=0, attention_bias=True, rope_theta=1e6
    )
    _look_back(network)
    network.get_input_embeddings().weight.data *= 5  # Or the layers drown out what to copy.
    network.set_attn_implementation("eager")
    return network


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


def look_up_codes(tokenizer: tiny_model.Tokenizer) -> tiny_model.Guide:
    """Tells one head to attend to the code that comes next. Unguided, it goes by position."""
    codes = torch.tensor(tokenizer.convert_tokens_to_ids(list(CODES)))

    def guide(ids: Tensor, labels: Tensor, attention: Sequence[Tensor]) -> Tensor:
        following = labels.roll(-1, 1)
        sources = (following[:, :, None] == ids[:, None, :]).tril()
        asked = torch.isin(following, codes) & sources.any(-1)
        found = (attention[1][:, 0] * sources).sum(-1)[asked]
        return -(found + 1e-6).log().sum() / asked.sum().clamp(min=1)

    return guide


def _drill(generator: random.Random) -> tiny_model.Transcript:
    """A summary and two questions: far more to copy, for its length, than an episode has."""
    names = generator.sample(PEOPLE, generator.randint(2, 6))
    codes = {name: generator.choice(CODES) for name in names}
    facts = [f"{name}'s code is {code}." for name, code in codes.items()]
    known = generator.randrange(len(facts))
    text = f"{PROMPT}\n\n" + (f"Summary: {' '.join(facts[:known])}\n\n" if known else "")
    lines = []
    for fact in facts[known:]:
        words = map(generator.choice, (PEOPLE, recall.DEEDS, recall.PLACES))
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


def drills(tokenizer: tiny_model.Tokenizer) -> Iterator[tiny_model.Rows]:
    generator = random.Random(0)
    while True:
        transcripts = [_drill(generator) for _ in range(32)]
        yield tiny_model.padded(tiny_model.encode(tokenizer, transcripts, replies_only=True))
