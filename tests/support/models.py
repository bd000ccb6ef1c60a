"""Small random models of real architectures, and a plain oracle for what they compute."""

import copy
import functools
import random

import pytest
import tokenizers
import torch
import transformers

from agentgym.episodes.episode import Episode, Message, Tokens, Turn
from agentgym_train.config.settings import ModelSettings, OptimizerSettings, SamplingSettings
from agentgym_train.data.batch import Batch
from agentgym_train.data.renderer import Renderer
from agentgym_train.learner.learner import Learner
from agentgym_train.model.forward import choose_forward
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.sampling.local import Sampler

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SMALL = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.2,
    "max_position_embeddings": 1024,
    "attention_dropout": 0.1,  # It has to be switched off.
}
_MIXED = ["sliding_attention", "full_attention", "sliding_attention"]
CONFIGS = {
    "llama": _SMALL,
    "qwen2": {**_SMALL, "use_sliding_window": True, "sliding_window": 6, "max_window_layers": 2},
    "qwen3": _SMALL,
    "mistral": {**_SMALL, "sliding_window": 5},
    "gemma2": {
        **_SMALL,
        "sliding_window": 4,
        "attn_logit_softcapping": 1.0,
        "final_logit_softcapping": 3.0,
        "query_pre_attn_scalar": 8,
    },
    "gemma3_text": {**_SMALL, "sliding_window": 4, "layer_types": _MIXED},
    "gpt2": {"n_embd": 32, "n_layer": 3, "n_head": 4, "initializer_range": 0.2},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 3, "state_size": 4},
    "lfm2": {**_SMALL, "layer_types": ["conv", "full_attention", "conv"]},
    "bloom": {"hidden_size": 32, "n_layer": 3, "n_head": 4},
}


@functools.cache
def _real_tokenizer():
    return transformers.AutoTokenizer.from_pretrained(REAL_MODEL)


def real_tokenizer(template=None):
    tokenizer = copy.copy(_real_tokenizer())
    tokenizer.chat_template = template or tokenizer.chat_template
    return tokenizer


def letter_tokenizer():
    """For a test that needs a tokenizer, and no download."""
    vocabulary = {token: index for index, token in enumerate(["?", "<start>", "<end>", *"abcdefg"])}
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], unk_token="?"))
    template = "{% for m in messages %}<start>{{ m.content }}<end>{% endfor %}"
    template += "{% if add_generation_prompt %}<start>{% endif %}"
    special = {"bos_token": "<start>", "eos_token": "<end>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=template, **special
    )


def small_network(kind="llama", vocabulary=50, **changes):
    torch.manual_seed(0)
    ids = {"bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0}
    settings = {**CONFIGS[kind], **ids, **changes}
    config = transformers.AutoConfig.for_model(kind, vocab_size=vocabulary, **settings)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")


def make_learner(network, **settings):
    """Returns it with a copy of the network that knows nothing of trees."""
    model = LanguageModel(network, ModelSettings(**{"lora_rank": 4, **settings}))
    generator = torch.Generator().manual_seed(1)
    for name, parameter in model.trainable.items():
        if "lora_B" in name:  # At zero, half of the gradients would be zero too.
            parameter.data.normal_(0, 0.02, generator=generator)
    plain = copy.deepcopy(network)
    return Learner(choose_forward(model), OptimizerSettings()), plain


def make_sampler(kind="llama", model=None, template=None, network=None, tokenizer=None, **sampling):
    tokenizer = tokenizer or real_tokenizer(template)
    learner, plain = make_learner(network or small_network(kind, len(tokenizer)), **(model or {}))
    settings = SamplingSettings(**{"max_new_tokens": 6, **sampling})
    return Sampler(learner.forward, Renderer(tokenizer, settings, plain)), learner, plain


def plain_distributions(network, episode):
    """For each token that was a choice: its log-prob, the entropy, and the recorded log-prob."""
    for _, tokens, path in episode.token_paths():
        logits = network(torch.tensor([path], device=network.device), use_cache=False).logits[0]
        start = len(path) - len(tokens.sampled)
        for index, token in enumerate(tokens.sampled):
            allowed = tokens.allowed[index] if tokens.allowed else range(logits.shape[1])
            if len(allowed) > 1:
                row = logits[start + index - 1]
                logp = ((row[allowed] if tokens.allowed else row) / tokens.temperature).log_softmax(
                    0
                )
                yield logp[allowed.index(token)], -(logp.exp() * logp).sum(), tokens.logprobs[index]


def token_episode(turns, reward=0.0, status="terminated"):
    """An episode from each turn's `Tokens` fields."""
    made = []
    for fields in turns:
        fields = {"tokenizer": "test", "logprobs": [-3.0] * len(fields["sampled"]), **fields}
        made.append(Turn(message=0, action="", tokens=Tokens(**fields)))
    if made:
        made[-1].rewards = {0: {"task": reward}}
    messages = [Message(role="assistant", content="")]
    return Episode(
        env="t", seed=0, messages=messages, turns=made, status=status, success=reward >= 1
    )


def without_steps(learner):
    learner.step = lambda batch, loss, lr, probe_loss: learner.accumulate(batch, loss)
    return learner


def sampled_with_gaps(plain, turns, gaps, reward):
    """An episode whose tokens have become likelier by `gaps`, in log-probs, since it was played."""
    episode = token_episode(turns, reward)
    old = (
        p.item() - g for (p, *_), g in zip(plain_distributions(plain, episode), gaps, strict=True)
    )
    for turn in episode.turns:
        turn.tokens.logprobs[:] = [next(old) for _ in turn.tokens.sampled]
    return episode


def random_episodes(seed, count=8, prompt_length=9):
    """They share prompts and turns, branch in mid-turn, and sometimes rewrite their history."""
    generator = random.Random(seed)

    def tokens(most):
        return generator.choices(range(3, 6), k=generator.randint(1, most))

    prompts = [generator.choices(range(50), k=prompt_length) for _ in range(2)]
    episodes = []
    for _ in range(count):
        turns, length = [], 0
        for index in range(generator.randint(1, 4)):
            reused = generator.choice([length, length, length // 2])
            context, sampled = tokens(4) if index else generator.choice(prompts), tokens(3)
            allowed = [generator.choice([[token], [3, 4, 5], [9, token]]) for token in sampled]
            turns.append(
                {
                    "reused": reused,
                    "context": context,
                    "sampled": sampled,
                    "allowed": generator.choice([None, allowed]),
                    "temperature": generator.choice([1.0, 0.7]),
                }
            )
            length = reused + len(context) + len(sampled)
        episodes.append(token_episode(turns))
    return episodes


def gradient(network):
    grads = [p.grad for p in network.parameters() if p.requires_grad]
    return torch.cat([grad.flatten() for grad in grads if grad is not None])


def gradient_error(learner, plain, episodes):
    batch = Batch()
    for episode in episodes:
        batch.add_episode(episode)
    # Each token has a weight of its own, so that a mix-up between episodes on one node shows.
    weights = torch.randn(len(batch.targets), generator=torch.Generator().manual_seed(0))
    weights = weights.to(plain.device)
    report = learner.accumulate(
        batch, lambda s: (weights[s.index] * (s.logp + 0.3 * s.entropy)).sum()
    )
    expected, remaining = [], iter(weights)
    for episode in episodes:
        terms = list(plain_distributions(plain, episode))
        if terms:
            sum(next(remaining) * (logp + 0.3 * entropy) for logp, entropy, _ in terms).backward()
        expected += [logp.item() for logp, _, _ in terms]
    assert report.logp.tolist() == pytest.approx(expected, abs=1e-3)
    return relative_error(gradient(learner.model.network), gradient(plain))


@pytest.mark.integration
def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def simple(reward, sampled=(5,), status="terminated"):
    return token_episode([{"context": [3, 4], "sampled": list(sampled)}], reward, status)
