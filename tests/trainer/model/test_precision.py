"""Number types: which a device gets, and how often weights are cast between them."""

from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode

from agentgym_train.config.hardware import Card
from agentgym_train.config.settings import ModelSettings, OptimizerSettings
from agentgym_train.data.batch import Batch
from agentgym_train.learner.learner import Learner
from agentgym_train.model import sharding
from agentgym_train.model.device import resolve
from agentgym_train.model.forward import choose_forward
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.model.loading import choose_dtype
from agentgym_train.model.row_forward import RowForward
from agentgym_train.model.state_cache import Cursor
from agentgym_train.model.tree_forward import TreeForward
from agentgym_train.model.trial import try_tree
from support.models import random_episodes, relative_error, small_network

pytestmark = pytest.mark.integration
H100 = Card("H100", 80 * 2**30, has_bfloat16=True)


@pytest.mark.parametrize(("major", "dtype"), [(7, "float32"), (8, "bfloat16"), (9, "bfloat16")])
def test_a_card_gets_bfloat16_only_from_ampere_on(monkeypatch, major, dtype):
    card = SimpleNamespace(name="card", total_memory=2**34, major=major)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    assert choose_dtype(ModelSettings()) == dtype


def test_defaults_follow_the_device_and_what_is_set_stays():
    def chosen(card, **given):
        found = resolve(ModelSettings(**given), card)
        return found.checkpointing, found.flex, found.tokens_per_pass, found.cache_mb

    assert chosen(None) == (False, False, 1536, 2048)
    assert chosen(H100) == (True, True, 8192, 10240)
    stored = {"checkpointing": False, "flex": False, "cache_mb": 2048}  # As older runs have them.
    assert chosen(H100, **stored) == (False, False, 8192, 2048)


class Casts(TorchDispatchMode):
    """Counts the casts that read these weights."""

    def __init__(self, weights):
        super().__init__()
        self.storages, self.count = {p.untyped_storage().data_ptr() for p in weights}, 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation is torch.ops.aten._to_copy.default:
            self.count += args[0].untyped_storage().data_ptr() in self.storages
        return operation(*args, **(kwargs or {}))


def make(way, kind="qwen2", **settings):
    """The tree of a GPU has no fused layers."""
    settings = ModelSettings(**{"lora_rank": 0, "rows": way == "rows", **settings})
    model = LanguageModel(small_network(kind).to(torch.bfloat16), settings)
    if way == "cpu":
        return Learner(choose_forward(model), OptimizerSettings())
    return Learner((TreeForward if try_tree(model) else RowForward)(model), OptimizerSettings())


def example():
    batch = Batch()
    for episode in random_episodes(0, count=3):
        batch.add_episode(episode)
    return batch


@torch.no_grad()
def sample(learner, cursor):
    cursor.tokens.append(7)
    return learner.model.logits(learner.forward.last_hidden([cursor]), sampling=True)


@pytest.mark.parametrize(
    ("way", "kind", "lora_rank"),
    [
        ("gpu", "qwen2", 0),
        ("gpu", "qwen2", 4),
        ("gpu", "gpt2", 0),
        ("rows", "qwen2", 0),
        ("cpu", "qwen2", 0),
        ("cpu", "gpt2", 0),
    ],
)
def test_only_the_first_token_after_a_step_casts_the_weights(way, kind, lora_rank):
    learner, cursor = make(way, kind, lora_rank=lora_rank), Cursor([3, 4, 5])
    for _ in range(2):
        learner.step(example(), lambda scores: scores.logp.sum(), lr=0.01)
        with Casts(learner.model.trainable.values()) as first:
            sample(learner, cursor)
        with Casts(learner.model.trainable.values()) as later:
            sample(learner, cursor)
            sample(learner, cursor)
        assert (first.count > 0, later.count) == (True, 0)


def test_the_copies_never_stand_for_other_weights():
    learner, batch = make("gpu"), example()
    model, start = learner.model, learner.model.snapshot()
    before, drawn = learner.logprobs(batch), sample(learner, Cursor([3]))
    report = learner.step(batch, lambda scores: scores.logp.sum(), lr=0.05)
    assert torch.equal(report.logp, before)  # The learner casts the same values itself.
    after = learner.logprobs(batch)
    assert relative_error(after, before) > 0.1
    assert relative_error(sample(learner, Cursor([3])), drawn) > 0.1
    assert torch.equal(learner.logprobs(batch, start), before)
    assert torch.equal(learner.logprobs(batch), after)
    model.assign(start)
    assert torch.equal(learner.logprobs(batch), before)


def test_a_model_is_sharded_in_16_bits_and_then_trained_in_32():
    network = small_network().to(torch.bfloat16)
    model = LanguageModel(network, ModelSettings(lora_rank=0, offload=True))
    assert {p.dtype for p in network.parameters()} == {torch.bfloat16}
    try:
        learner, whole = Learner(choose_forward(model), OptimizerSettings()), make("gpu", "llama")
        start = model.snapshot()
        for _ in range(2):
            reports = [e.step(example(), lambda s: s.logp.sum(), lr=1e-5) for e in (learner, whole)]
            assert reports[0].grad_norm == pytest.approx(reports[1].grad_norm, rel=0.1)
        for name, weight in model.trainable.items():
            step = sharding.whole(weight.detach() - start[name]).abs().max()
            assert (weight.dtype, 1e-6 < step < 3e-5) == (torch.float32, True), name
    finally:
        dist.destroy_process_group()
