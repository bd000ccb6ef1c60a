"""The host's own work on the path for a GPU: for each sampled token, and to plan a learner's pass.

The sampler, its cache, the stop strings and the masks are real, for Qwen2.5-7B's seven query heads
to a key head. The model's arithmetic is left out, and so is the time to launch its kernels.
"""

import random
import statistics
import time
from collections.abc import Callable
from unittest import mock

import torch
import transformers

import command_line
from agentgym_train.config.settings import ModelSettings, SamplingSettings
from agentgym_train.data.renderer import Renderer
from agentgym_train.data.tree import pack_sequences
from agentgym_train.model.attention.flex import Paged, TreeTiles
from agentgym_train.model.attention.plan import Plan
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.model.state_cache import MAX_NODES, StateCache
from agentgym_train.model.tree_forward import TreeForward
from agentgym_train.sampling.base import GenerationRequest
from agentgym_train.sampling.local import Sampler
from workloads import MODEL

SIZES = ((64, 1024), (64, 4096), (256, 4096))
GROUP, PROMPT, TOKENS_PER_PASS, VOCABULARY = 8, 300, 8192, 128
RANDOM = random.Random(0)


def draw(count: int) -> list[int]:
    return RANDOM.choices(range(100, 40_000), k=count)


def milliseconds(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        started = time.thread_time()
        work()
        times.append(time.thread_time() - started)
    return 1000 * statistics.median(times)


def masks_alone(tokens: list[int], plan: Plan, layers: int) -> torch.Tensor:
    for part in plan.parts:
        assert isinstance(part, Paged)
        part.mask(None, group=7)
    return torch.zeros(len(tokens), 8)


def sampling(episodes: int, length: int) -> float:
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=1, vocab_size=VOCABULARY)
    config.max_position_embeddings = 2 * length
    network = transformers.LlamaForCausalLM(config)
    settings = ModelSettings(tokens_per_pass=TOKENS_PER_PASS)
    forward = TreeForward(LanguageModel(network, settings, train=False))
    forward.cache = StateCache(MAX_NODES, paged=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    renderer = Renderer(tokenizer, SamplingSettings(stop=["</search>", "</answer>"]), network)
    renderer.end_ids, sampler = [], Sampler(forward, renderer)
    prompts = [draw(PROMPT) for _ in range(episodes // GROUP)]
    requests = (prompt + draw(length - PROMPT) for prompt in prompts for _ in range(GROUP))
    batch = [sampler._begin(GenerationRequest(ids, 0)) for ids in requests]
    with mock.patch.object(forward, "_run", masks_alone):
        sampler._sample_one_token(batch)
        taken = milliseconds(lambda: sampler._sample_one_token(batch), 40)
    assert {len(each.sampled) for each in batch} == {41}
    return taken


def planning(length: int) -> float:
    rows = [draw(length) for _ in range(TOKENS_PER_PASS // length)]
    (pack,) = pack_sequences(rows, TOKENS_PER_PASS)

    def plan() -> None:
        (tiles,) = Plan.of_pack(pack, torch.device("cpu"), flex=True).parts
        assert isinstance(tiles, TreeTiles)
        tiles.mask(None)

    return milliseconds(plan, 9)


def main() -> None:
    arguments = command_line.parser(__doc__).parse_args()
    torch.set_num_threads(1)
    figures = {
        "token_ms": {f"{count} x {length}": sampling(count, length) for count, length in SIZES},
        "plan_ms": {f"rows of {length}": planning(length) for length in (16, 2048, 8192)},
    }
    command_line.report(arguments, figures)


if __name__ == "__main__":
    main()
