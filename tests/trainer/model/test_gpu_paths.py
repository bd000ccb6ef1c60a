"""What is meant for a GPU, as far as a CPU can run it."""

import collections
import functools
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.attention import flex_attention

from agentgym_train.data.batch import Batch
from agentgym_train.data.tree import pack_sequences
from agentgym_train.model import tree_forward, trial
from agentgym_train.model.attention import flex, plan
from agentgym_train.model.attention.pages import PAGE
from agentgym_train.model.attention.plan import Plan
from agentgym_train.model.attention.runs import Rule, take_missing
from agentgym_train.model.state_cache import Cursor, StateCache
from support.models import (
    gradient,
    gradient_error,
    make_learner,
    random_episodes,
    relative_error,
    small_network,
)

CPU = torch.device("cpu")
TREES = st.lists(
    st.lists(
        st.tuples(st.integers(0, 1), st.sampled_from([1, 7, 128, 150])), min_size=1, max_size=4
    ),
    min_size=1,
    max_size=5,
).map(lambda rows: [[token for token, count in row for _ in range(count)] for row in rows])
WINDOWS = st.sampled_from([None, 1, 3, 200])
pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")


def example():
    batch = Batch()
    for episode in random_episodes(0):
        batch.add_episode(episode)
    return batch


def as_the_kernel_sees(mask):
    """It skips tiles that are not listed, and asks the rule only in those that are not full."""
    rows, _, queries, keys = mask.shape

    def listed(counts, columns):
        tiles = torch.zeros(columns.shape, dtype=torch.int32)
        is_used = torch.arange(columns.shape[-1]) < counts[..., None]
        tiles.scatter_add_(-1, columns.long(), is_used.int())
        assert tiles.max() <= 1
        whole = tiles[:, 0].bool().repeat_interleave(128, 1).repeat_interleave(128, 2)
        return whole[:, :queries]

    places = (
        torch.arange(rows)[:, None, None],
        0,
        torch.arange(queries)[:, None],
        torch.arange(keys),
    )
    seen = mask.mask_mod(*places) & listed(mask.kv_num_blocks, mask.kv_indices)
    if mask.full_kv_indices is not None:
        seen = seen | listed(mask.full_kv_num_blocks, mask.full_kv_indices)
    return seen


def tiles_of(sequences):
    (pack,) = pack_sequences(sequences, budget=10**6)
    return pack, Plan.of_pack(pack, CPU, flex=True).parts[0]


@settings(max_examples=25)
@given(TREES, WINDOWS)
def test_the_tiles_show_each_node_its_ancestors_and_nothing_else(sequences, window):
    pack, tiles = tiles_of(sequences)
    (seen,) = as_the_kernel_sees(tiles.mask(window)).numpy()
    expected = np.eye(len(seen), dtype=bool)
    for path in pack.paths.values():
        for depth, node in enumerate(path):
            expected[node, path[: depth + 1][-(window or 999) :]] = True
    assert (seen == expected).all()


@pytest.mark.parametrize(("shared", "most"), [(0, 1), (1536, 0.6)])
def test_the_tiles_are_no_more_work_than_causal_rows(shared, most):
    mask = tiles_of([[9] * shared + [row] * (2048 - shared) for row in range(4)])[1].mask(None)
    assert mask.kv_num_blocks.sum() + mask.full_kv_num_blocks.sum() <= most * 4 * (16 * 17 / 2)


def paged_plans(cache, sequences):
    for _, paths in cache.in_turns([Cursor(tokens) for tokens in sequences]):
        if runs := take_missing(paths, cache.policy_done):
            yield Plan.with_cache(runs, CPU, cache.remember, cache.pages)


@settings(max_examples=25)
@given(TREES, WINDOWS)
def test_the_pages_show_each_node_its_ancestors_and_nothing_else(sequences, window):
    cache = StateCache(100 * PAGE, paged=True)
    for step in (sequences[:1], sequences, [[*row, 2] for row in sequences]):
        for each in paged_plans(cache, step):
            slots, nodes = np.array(cache.pages.slots), iter(each.nodes)
            assert len(set(slots)) == len(cache.tree)
            for part in each.parts:
                seen = as_the_kernel_sees(part.mask(window, group=2))
                for heads in seen.view(-1, 2, seen.shape[-1])[part._places].numpy():
                    path = cache.tree.path(next(nodes))[-(window or 999) :]
                    assert np.flatnonzero(heads.all(0)).tolist() == slots[path].tolist()
                    assert heads.sum() == 2 * len(path)


@pytest.mark.integration
@pytest.mark.parametrize(
    "weights",
    [{"checkpointing": True}, pytest.param({"lora_rank": 0}, marks=pytest.mark.slow)],
    ids=str,
)
def test_flex_attention_gives_the_oracles_gradient(weights, monkeypatch):
    """Gemma 2 has windows and capped scores. It is traced as for a GPU, and not lowered."""
    traced = functools.partial(torch.compile, backend="aot_eager", fullgraph=True)
    monkeypatch.setattr(flex, "compiled", lambda kernel, _: traced(kernel))
    monkeypatch.setattr(flex_attention, "_validate_device", lambda *_: None)
    learner, plain = make_learner(small_network("gemma2"), flex=True, cache_mb=4, **weights)
    assert learner.model.settings.flex
    assert gradient_error(learner, plain, random_episodes(0, count=4)) < 1e-4
    with torch.no_grad():
        gaps = trial.gaps_to_blocks(learner.model)
    assert len(gaps) == 4
    assert max(gaps) < 1e-4
    torch.compiler.reset()


def test_cudnn_is_not_asked_to_plan_each_shape():
    torch.backends.cuda.enable_cudnn_sdp(True)
    make_learner(small_network(), rows=True)
    assert not torch.backends.cuda.cudnn_sdp_enabled()


@pytest.mark.integration
@pytest.mark.parametrize("way", ["pages", "blocks"])
@pytest.mark.parametrize(("kind", "layers"), [("gemma2", None), ("llama", 1)])
def test_sampling_as_on_a_gpu_gives_the_models_own_states(kind, layers, way, monkeypatch):
    if way == "blocks":
        monkeypatch.setattr(plan, "reads_in_place", lambda *_: False)
        monkeypatch.setattr(tree_forward, "reads_in_place", lambda *_: False)
    learner, plain = make_learner(small_network(kind), flex=way == "pages", top_layers=layers)
    assert bool(learner.forward.cache.pages) == (way == "pages")
    generator = random.Random(0)
    stem = generator.choices(range(50), k=126)
    cursors = [Cursor(tokens) for tokens in (stem[:], stem[:], stem[:40], [*stem, *stem])]
    for _ in range(4):
        with torch.no_grad():
            own = [plain.model(torch.tensor([c.tokens])).last_hidden_state[0, -1] for c in cursors]
        assert relative_error(learner.forward.last_hidden(cursors), torch.stack(own)) < 1e-4
        for index, cursor in enumerate(cursors):
            cursor.tokens += generator.choices(range(50), k=3 if index == 2 else 1)


@pytest.fixture
def graphs(monkeypatch):
    """What Dynamo compiles, for each function. The inputs of the latest call are under None."""
    found = collections.defaultdict(list)

    @functools.cache
    def compiled(kernel, device):
        def backend(graph, inputs):
            found[kernel.__name__].append(graph)
            return lambda *given: [None] * len(graph.graph.output_node().args[0])

        dynamo = torch.compile(kernel, backend=backend, fullgraph=True)

        def call(*arguments):
            found[None] = arguments
            dynamo(*arguments)
            return arguments[0]

        return call

    monkeypatch.setattr(flex, "compiled", compiled)
    monkeypatch.setattr(flex_attention, "_validate_device", lambda *_: None)
    yield found
    torch.compiler.reset()


@pytest.mark.integration
def test_the_learners_kernel_is_compiled_a_few_times_whatever_the_passes(graphs):
    sizes = [13, 34, 1, 700, 650, 1, 90, 768, 3000, 128, 129]
    for index, size in enumerate(sizes * 2):
        learns, window = index % 3 == 2, [None, 50][index % 2]
        q, k, v = (torch.randn(size, heads, 16) for heads in (7, 1, 1))
        v.requires_grad_(learns), q.requires_grad_(learns and size > 100)
        with torch.set_grad_enabled(learns):
            tiles_of([[3] * size])[1](q, k, v, Rule(0.25, None, window))
    assert 1 <= len(graphs["_on_tree"]) <= 4


@pytest.mark.integration
def test_the_samplers_kernels_read_the_cache_itself_and_are_compiled_a_few_times(graphs):
    cache, generator = StateCache(400 * PAGE, paged=True), random.Random(0)
    for count in (1, 2, 5, 17, 1, 40):
        rows = [generator.choices(range(999), k=generator.randint(2, 300)) for _ in range(count)]
        for step in (rows, [[*row, 0] for row in rows]):
            for each in paged_plans(cache, step):
                q, k, v = (torch.randn(len(each.nodes), heads, 16) for heads in (7, 1, 1))
                each.attend(0, q, k, v, Rule(0.25, None, None))
                assert graphs[None][1].data_ptr() == cache.rows["keys 0"].data_ptr()
    assert 1 <= len(graphs["_on_runs"]) <= 3
    assert 1 <= len(graphs["_on_tokens"]) <= 3


@pytest.mark.slow
def test_the_compiled_kernels_give_the_same_states(monkeypatch):
    """Inductor's kernel for a CPU reads the same lists of tiles as its kernel for a GPU."""
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", True)  # Its probe fails on conda.
    compiled = functools.cache(lambda kernel, _: torch.compile(kernel, dynamic=False))
    monkeypatch.setattr(flex, "compiled", compiled)
    network = functools.partial(small_network, head_dim=16)
    blocks, tiles = (make_learner(network(), flex=on)[0] for on in (False, True))
    assert tiles.model.settings.flex
    generator = random.Random(0)
    stem = generator.choices(range(50), k=300)
    rows = [stem, stem[:140] + stem[:150], stem[5:50]]
    (pack,) = pack_sequences(rows, 10**4)
    with torch.no_grad():
        assert relative_error(*(e.forward.pack_hidden(pack) for e in (tiles, blocks))) < 1e-4
    for step in (rows, [[*row, 7] for row in rows]):
        states = (each.forward.last_hidden(list(map(Cursor, step))) for each in (tiles, blocks))
        assert relative_error(*states) < 1e-4


@pytest.mark.integration
@pytest.mark.parametrize("weights", [{}, {"lora_rank": 0}, {"top_layers": 2}], ids=str)
def test_checkpointing_gives_the_same_gradient_and_keeps_less(weights):
    gradients, kept = [], []
    for checkpointing in (False, True):
        learner, _ = make_learner(small_network(), checkpointing=checkpointing, **weights)
        learner.accumulate(example(), lambda scores: scores.logp.sum())
        gradients.append(gradient(learner.model.network))
        (pack,) = pack_sequences([[3] * 100], budget=100)
        learner.forward.pack_hidden(pack)  # Fills the frozen layers' cache.
        with torch.profiler.profile(profile_memory=True) as profile:
            hidden = learner.forward.pack_hidden(pack)
        assert hidden.requires_grad
        kept.append(sum(event.self_cpu_memory_usage for event in profile.key_averages()))
    assert relative_error(*gradients) < 1e-5
    assert kept[1] < kept[0] / 2
