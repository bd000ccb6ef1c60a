"""The tree against the plain model, run once for each turn."""

import pytest
import torch

from agentgym_train.config.settings import ModelSettings
from agentgym_train.data.batch import Batch
from agentgym_train.data.tree import pack_sequences
from agentgym_train.model.loading import load_pretrained
from agentgym_train.model.row_forward import RowForward
from agentgym_train.model.state_cache import Cursor
from agentgym_train.model.tree_forward import TreeForward
from support import partly_slow
from support.models import (
    REAL_MODEL,
    gradient,
    gradient_error,
    make_learner,
    random_episodes,
    relative_error,
    small_network,
    token_episode,
)

TREE_MODELS = ["llama", "qwen2", "qwen3", "mistral", "gemma2", "gemma3_text", "gpt2"]
WEIGHTS = {
    "lora": {},
    "full": {"lora_rank": 0},
    "top lora": {"top_layers": 2},
    "top full in small packs": {"lora_rank": 0, "top_layers": 1, "tokens_per_pass": 24},
}


@pytest.mark.parametrize("seed", partly_slow(range(3), lambda seed: seed > 0))
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("kind", TREE_MODELS)
def test_tree_and_rows_give_the_same_gradient(kind, weights, seed):
    learner, plain = make_learner(small_network(kind), **WEIGHTS[weights])
    assert isinstance(learner.forward, TreeForward)
    assert gradient_error(learner, plain, random_episodes(seed)) < 1e-4


@pytest.mark.integration
@pytest.mark.parametrize("kind", ["llama", "gemma3_text"])
def test_long_branches_that_span_many_blocks(kind):
    learner, plain = make_learner(small_network(kind), top_layers=2, tokens_per_pass=700)
    assert gradient_error(learner, plain, random_episodes(0, prompt_length=600)) < 1e-4


@pytest.mark.model
def test_the_real_model():
    learner, plain = make_learner(load_pretrained(ModelSettings(name=REAL_MODEL, device="cpu"))[0])
    assert isinstance(learner.forward, TreeForward)
    assert gradient_error(learner, plain, random_episodes(0, count=5)) < 1e-4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize("flex", [True, False])
def test_on_cuda(weights, flex):
    torch.compiler.reset()  # Each model has its own few compiles.
    network = small_network("gemma3_text", head_dim=16).cuda()
    learner, plain = make_learner(network, flex=flex, cache_mb=64, **WEIGHTS[weights])
    assert isinstance(learner.forward, TreeForward)
    assert learner.model.settings.flex == flex
    assert gradient_error(learner, plain, random_episodes(0, prompt_length=300)) < 1e-4
    cursors = [Cursor([n % 50 for n in range(length)]) for length in (1, 127, 128, 300)]
    for _ in range(3):
        with torch.no_grad():
            own = [plain.model(torch.tensor([c.tokens]).cuda())[0][0, -1] for c in cursors]
        assert relative_error(learner.forward.last_hidden(cursors), torch.stack(own)) < 1e-4
        for index, cursor in enumerate(cursors):
            cursor.tokens.append(index)


@pytest.mark.integration
@pytest.mark.parametrize("kind", ["mamba", "lfm2", "bloom"])
def test_a_model_that_cannot_take_a_tree_is_detected_and_trained_by_rows(kind, caplog):
    learner, plain = make_learner(small_network(kind), lora_rank=0)
    assert isinstance(learner.forward, RowForward)
    assert "row by row" in caplog.text
    assert gradient_error(learner, plain, random_episodes(0)) < 1e-4


@pytest.mark.integration
def test_a_cache_too_small_for_the_batch_changes_nothing():
    learner, plain = make_learner(small_network(), top_layers=1, cache_mb=0.001, tokens_per_pass=20)
    assert gradient_error(learner, plain, random_episodes(1, count=20)) < 1e-4


@pytest.mark.parametrize("weights", WEIGHTS)
def test_bfloat16_computes_about_the_same_and_keeps_trainable_weights_in_float32(weights):
    batch = Batch()
    for episode in random_episodes(0):
        batch.add_episode(episode)
    gradients = []
    for dtype in (torch.float32, torch.bfloat16):
        learner, _ = make_learner(small_network().to(dtype), **WEIGHTS[weights])
        assert isinstance(learner.forward, TreeForward)
        learner.accumulate(batch, lambda scores: scores.logp.sum())
        gradients.append(gradient(learner.model.network))
    assert gradients[1].dtype == torch.float32
    assert relative_error(*gradients) < 0.1


def test_world_tokens_get_exactly_zero_loss():
    learner, _ = make_learner(small_network(), lora_rank=0)
    turns = [
        {"context": [10, 11, 12], "sampled": [20, 21]},
        {"reused": 5, "context": [13, 14], "sampled": [22, 2], "allowed": [[22, 23], [2]]},
    ]
    batch = Batch()
    batch.add_episode(token_episode(turns))
    seen = []

    def watch(module, inputs, output):
        output.register_hook(seen.append)

    learner.model.network.model.norm.register_forward_hook(watch)
    learner.accumulate(batch, lambda scores: scores.logp.sum() + scores.entropy.sum())
    # Only the positions that predict 20, 21 and 22 get a gradient from the head.
    assert seen[0][0].abs().sum(-1).nonzero().flatten().tolist() == [2, 3, 6]


@pytest.mark.integration
def test_what_is_kept_for_the_backward_pass_grows_linearly_with_a_branch():
    def kept(length):
        learner, _ = make_learner(small_network(max_position_embeddings=4096, head_dim=64))
        (pack,) = pack_sequences([[3] * length], budget=length)
        with torch.profiler.profile(profile_memory=True) as profile:
            hidden = learner.forward.pack_hidden(pack)
        assert hidden.requires_grad
        return sum(event.self_cpu_memory_usage for event in profile.key_averages())

    assert kept(2048) < 4.2 * kept(512)
