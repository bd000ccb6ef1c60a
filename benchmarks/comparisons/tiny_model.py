"""Builds the weights that a comparison starts from, and keeps them outside the repository."""

import asyncio
import dataclasses
import hashlib
import os
import re
import string
import sys
from collections.abc import Sequence
from pathlib import Path

import tokenizers
import torch
import transformers

from agentgym.atomic import staged
from agentgym.rollout import Rollout
from agentgym.runner import run_episodes
from agentgym.seeding import derive_seed
from comparisons.declaration import Start

Transcript = list[tuple[str, bool]]
"""Stretches of text as the inline rendering joins them, and whether the player wrote each."""

_END, _UNKNOWN = "<|end|>", "<|unknown|>"
_NO_LOSS = -100


def starting_model(start: Start) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "agentgym" / "learning" / _digest(start)
    if not folder.exists():
        print(f"Pre-training the starting model into {folder}", file=sys.stderr)
        transcripts = _play(start, start.episodes)
        tokenizer = _tokenizer(start.pieces(_texts(transcripts)))
        network = _pretrain(start, tokenizer, transcripts)
        transformers.logging.disable_progress_bar()
        folder.parent.mkdir(parents=True, exist_ok=True)
        with staged(folder) as partial:
            network.save_pretrained(partial)
            tokenizer.save_pretrained(partial)
    return folder


def _digest(start: Start) -> str:
    """A sample of transcripts stands for the code of the environment and the player."""
    sample = _play(start, 200)
    numbers = dataclasses.replace(start, player=None, pieces=None)
    parts = numbers, sample, start.pieces(_texts(sample)), Path(__file__).read_text()
    versions = torch.__version__, transformers.__version__
    return hashlib.blake2b(repr((parts, versions)).encode(), digest_size=8).hexdigest()


def _play(start: Start, count: int) -> list[Transcript]:
    rollouts = [
        Rollout(
            start.env,
            seed=derive_seed("pre-training", start.seed, index),
            policy_seed=derive_seed("pre-training player", start.seed, index),
            options=start.options,
        )
        for index in range(count)
    ]
    transcripts = []
    for episode in asyncio.run(run_episodes(rollouts, start.player)):
        if not episode.scored:
            raise RuntimeError(f"The scripted player failed: {episode.reason}")
        # No policy reads the closing message, but a model of the world has to predict it.
        task, *rest = episode.messages[:-1] if start.replies_only else episode.messages
        transcripts.append(
            [(f"{task.content}\n\n", False)]
            + [
                (each.content, True)
                if each.role == "assistant"
                else (f"\n\n{each.content}\n\n", False)
                for each in rest
            ]
        )
    return transcripts


def _texts(transcripts: Sequence[Transcript]) -> list[str]:
    return sorted({text for transcript in transcripts for text, _ in transcript})


def _tokenizer(pieces: Sequence[str]) -> transformers.PreTrainedTokenizerFast:
    """Takes the longest piece that fits, and gives back exactly the text that it was given."""
    pieces = list(dict.fromkeys([*pieces, *string.printable]))
    vocabulary = {piece: index for index, piece in enumerate([_END, _UNKNOWN, *pieces])}
    longest_first = "|".join(map(re.escape, sorted(pieces, key=len, reverse=True)))
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, _UNKNOWN))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Split(
        tokenizers.Regex(longest_first), "isolated"
    )
    backend.decoder = tokenizers.decoders.Fuse()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=_END, unk_token=_UNKNOWN
    )


def _pretrain(
    start: Start, tokenizer: transformers.PreTrainedTokenizerFast, transcripts: Sequence[Transcript]
) -> transformers.LlamaForCausalLM:
    inputs, labels = _tensors(start, tokenizer, transcripts)
    torch.manual_seed(start.seed)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=start.width,
        intermediate_size=2 * start.width,
        num_hidden_layers=start.layers,
        num_attention_heads=4,
        max_position_embeddings=512,
        initializer_range=0.05,
        tie_word_embeddings=True,  # Copying a name is learned far sooner.
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    network = transformers.LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(network.parameters(), betas=(0.9, 0.98), fused=True)
    for step in range(start.steps):
        rise, fall = (step + 1) / 50, 4 * (1 - step / start.steps)
        optimizer.param_groups[0]["lr"] = start.lr * min(1, rise, fall)
        rows = torch.randint(len(inputs), (start.batch_size,))
        loss = network(inputs[rows], labels=labels[rows], use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if (step + 1) % 200 == 0:
            print(f"  step {step + 1} of {start.steps}: loss {loss.item():.3f}", file=sys.stderr)
    return network


def _tensors(
    start: Start, tokenizer: transformers.PreTrainedTokenizerFast, transcripts: Sequence[Transcript]
) -> tuple[torch.Tensor, torch.Tensor]:
    """Ids and labels, padded on the right. Shape of each: [episodes, longest]."""
    texts = _texts(transcripts)
    ids = dict(zip(texts, tokenizer(texts, add_special_tokens=False).input_ids, strict=True))
    inputs, labels = [], []
    for transcript in transcripts:
        tokens = [(token, own) for text, own in transcript for token in ids[text]]
        inputs.append(torch.tensor([token for token, _ in tokens]))
        labels.append(
            torch.tensor([t if own or not start.replies_only else _NO_LOSS for t, own in tokens])
        )
    pad = torch.nn.utils.rnn.pad_sequence
    return pad(inputs, batch_first=True), pad(labels, batch_first=True, padding_value=_NO_LOSS)
