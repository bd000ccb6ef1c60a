"""Several gloo ranks with FSDP2, against one."""

import math
import multiprocessing
import random

import pytest
import torch
import torch.distributed as dist
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode

import agentgym
from agentgym_train.config.recipe import load_config
from agentgym_train.data.tree import IDLE, deal_packs
from agentgym_train.model.ranks import ALONE, Ranks
from agentgym_train.run.folder import RunFolder
from agentgym_train.run.state import RunState
from agentgym_train.run.worker import TrainWorker
from support.models import relative_error, token_episode

SMALL_PACKS = {"model.tokens_per_pass": 24}
FULL = {"model.lora_rank": 0, "model.top_layers": None}
UNCLIPPED = {"algorithm.clip_low": 1, "algorithm.clip_high": 99, "algorithm.dual_clip": None}
ARCHER = {"algorithm": "archer", "algorithm.critic_steps": 3, "algorithm.batch_size": 9}
ARCHER["sampling.max_new_tokens"] = 6
CASES = {
    "top lora": SMALL_PACKS,
    "full, with KL and two steps": {**FULL, "algorithm.kl": 0.5, "algorithm.minibatches": 2},
    "full, with an idle rank": {**FULL, "algorithm.groups": 1, "groups": 0},
    "checkpointed and offloaded": {**FULL, "model.checkpointing": True, "model.offload": True},
    "stale": {**SMALL_PACKS, "staleness": 1, "algorithm.epochs": 2},
    "rows": {"model.rows": True},
    # With no clipping, which rounding would switch on for other tokens.
    "bfloat16": {"model.dtype": "bfloat16", "model.top_layers": None, **UNCLIPPED},
    "ppo": {"algorithm": "ppo", "algorithm.epochs": 2, **SMALL_PACKS},
    "archer": {**ARCHER, "algorithm.critic_warmup": 0, "algorithm.token_baseline": True},
    "archer-ridge": {
        **SMALL_PACKS,
        "algorithm": "archer-ridge",
        "algorithm.actor_steps": 2,
        "algorithm.batch_size": 9,
        "sampling.max_new_tokens": 6,
    },
}


def groups(count):
    generator = random.Random(0)

    def episode(prompt, reward):
        turns = [
            {"context": prompt, "sampled": generator.choices(range(3, 9), k=3)},
            {"reused": len(prompt) + 3, "context": [7], "sampled": [generator.randrange(3, 9)]},
        ]
        return token_episode(turns, reward)

    prompts = [generator.choices(range(50), k=9) for _ in range(count)]
    made = [[episode(prompt, reward) for reward in (0, 1, 0.5, 0)] for prompt in prompts]
    return made or [[episode([5], 1), episode([], 0).model_copy(update={"turns": []})]]


def gradients(case, model, folder, ranks):
    """AdamW's first moments, which are linear in the gradients of its steps."""
    changes = {**CASES[case], "model": model, "model.device": "cpu", "optimizer.lr": 1e-5}
    played = groups(changes.pop("groups", 3))
    if ranks.size == 1:  # The plainest way to compute the same.
        changes |= {"model.checkpointing": False, "model.offload": False}
    config = load_config("quickstart", {"model.top_layers": 2, **changes})
    worker = TrainWorker(RunState(recipe="", config=config), RunFolder(folder), ranks)
    about_even = -0.2 - math.log(len(worker.renderer.codec.tokenizer))
    for episode in (episode for group in played for episode in group):
        for turn in episode.turns:
            turn.tokens.tokenizer = worker.renderer.codec.fingerprint
            turn.tokens.logprobs = [about_even] * len(turn.tokens.sampled)
    if ranks.rank:
        return worker.run_other_rank()
    worker.begin_rl()
    worker.share_algorithm_state()
    report = worker.update(played, 1e-5, 1)
    state = worker.optimizer_state() | worker.algorithm.state_dict().tensors
    worker.stop_other_ranks()
    moments = [state[key].flatten() for key in sorted(state) if key.endswith("exp_avg")]
    return torch.cat(moments), dict(report)


class HostCopies(TorchFunctionMode):
    """Counts the numbers that would leave a GPU."""

    count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.Tensor.cpu:
            self.count += args[0].numel()
        return function(*args, **(kwargs or {}))


def publish(model, folder, ranks):
    config = load_config("quickstart", {**FULL, "model": model, "model.device": "cpu"})
    worker = TrainWorker(RunState(recipe="", config=config), RunFolder(folder), ranks)
    with HostCopies() as copies:
        if ranks.rank:
            worker.run_other_rank()
        else:
            worker.weights()
            worker.stop_other_ranks()
    return copies.count / sum(weights.numel() for weights in worker.model.trainable.values())


def rank_main(rank, model, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    ranks = Ranks(joined=True)
    for case in CASES:
        found = gradients(case, model, folder, ranks)
        if found:
            torch.save(found, folder / f"{case}.pt")
    (folder / f"copies-{rank}").write_text(str(publish(model, folder, ranks)))


@pytest.fixture(scope="module")
def two_ranks(small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    # By this file's path, as a new process cannot import a test module by name.
    code = f"import runpy; runpy.run_path({__file__!r})['rank_main'](*given)"
    processes = [
        multiprocessing.get_context("spawn").Process(
            target=exec, args=(code, {"given": (rank, small_model, folder)})
        )
        for rank in range(2)
    ]
    for process in processes:
        process.start()
    for process in processes:
        process.join(300)
        process.kill()
    return folder


@pytest.mark.parametrize("case", CASES)
def test_two_ranks_give_the_gradient_of_one(case, two_ranks, small_model, tmp_path):
    expected, report = gradients(case, small_model, tmp_path, ALONE)
    found, shared_report = torch.load(two_ranks / f"{case}.pt")
    tolerance = 0.1 if case == "bfloat16" else 1e-4
    assert relative_error(found, expected) < tolerance
    for each in (report, shared_report):
        del each["packed_tokens"]
    assert shared_report == pytest.approx(report, rel=10 * tolerance, abs=tolerance)


def test_only_rank_zero_copies_the_weights_to_the_host(two_ranks):
    assert [float((two_ranks / f"copies-{rank}").read_text()) for rank in range(2)] == [1, 0]


@given(
    st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=12), max_size=20),
    st.integers(0, 40),
    st.integers(2, 4),
)
def test_each_sequence_goes_to_one_rank_and_all_ranks_get_equally_many_packs(
    sequences, budget, ranks
):
    dealt = [list(deal_packs(sequences, budget, rank, ranks)) for rank in range(ranks)]
    packs = [pack for each in dealt for pack in each if IDLE not in pack.paths]
    assert len({len(each) for each in dealt}) == 1
    assert sorted(index for pack in packs for index in pack.paths) == list(range(len(sequences)))
    assert all(len(pack.tree) <= budget or len(pack.leaves) == 1 for pack in packs)


def test_ranks_are_balanced_by_tokens_and_not_by_episodes():
    sequences = [[0] * 400, *([first] * 20 for first in range(1, 21))]
    sizes = [sum(len(pack.tree) for pack in deal_packs(sequences, 8192, r, 2)) for r in range(2)]
    assert sizes == [400, 400]


def test_one_rank_can_offload(quick, tmp_path):
    try:
        summary = agentgym.train("quickstart", {**quick, "model.offload": True}, out=tmp_path / "a")
    finally:
        dist.destroy_process_group()
    plain = agentgym.train("quickstart", quick, out=tmp_path / "b")
    assert summary["after"] == plain["after"]
