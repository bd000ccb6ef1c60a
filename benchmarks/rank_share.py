"""The host's time for one rank's part of an update, with a model that costs nothing.

The batch is 256 episodes of 8 turns and 7,980 tokens, about half of them sampled. GRPO with a KL
term makes two passes over it. The other ranks are left out, and so is waiting for them.

    python benchmarks/rank_share.py --ranks 8
"""

import argparse
import random
import time

import torch
import transformers
from pydantic import TypeAdapter

from agentgym.episodes.episode import Episode, Message, Tokens, Turn
from agentgym_train.algorithms.base import load_algorithm
from agentgym_train.config.settings import ModelSettings, OptimizerSettings
from agentgym_train.learner.learner import Learner
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.model.ranks import Ranks

VOCABULARY, WIDTH = 16, 8
GROUPS = TypeAdapter(list[list[Episode]])


class OneOfSeveral(Ranks):
    def __init__(self, rank, size):
        self.rank, self.size = rank, size

    def sum(self, tensor):
        return tensor

    def total(self, number):
        return number

    def sum_gradients(self, parameters):
        pass


class NoForward:
    pack_budget = 8192

    def __init__(self, ranks):
        sizes = {"n_embd": WIDTH, "n_layer": 1, "n_head": 1, "vocab_size": VOCABULARY}
        config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
        network = transformers.GPT2LMHeadModel(config)
        self.model = LanguageModel(network, ModelSettings(lora_rank=0), ranks=ranks)

    def pack_hidden(self, pack, needed=None):
        return torch.ones(len(pack.tree), WIDTH, requires_grad=True)


def make_groups(count=32, turns=8, half=480):
    generator = random.Random(0)

    def draw(length):
        return generator.choices(range(VOCABULARY), k=length)

    def episode(prompt, reward):
        made, length = [], 0
        for index in range(turns):
            context = draw(half) if index else prompt + draw(half)
            ids = {"reused": length, "context": context, "sampled": draw(half)}
            tokens = Tokens(tokenizer="", logprobs=[-2.7] * half, **ids)
            made.append(Turn(message=0, action="", tokens=tokens, rewards={0: {"task": reward}}))
            length += len(context) + half
        messages = [Message(role="assistant", content="")]
        return Episode(env="", seed=0, messages=messages, turns=made, status="terminated")

    prompts = [draw(300) for _ in range(count)]
    return [[episode(prompt, member % 2) for member in range(8)] for prompt in prompts]


def make_algorithm(name, rank, ranks):
    learner = Learner(NoForward(OneOfSeveral(rank, ranks)), OptimizerSettings())
    kind = load_algorithm(name)
    algorithm = kind(kind.Settings(kl=0.01), learner, None, seed=0)
    algorithm.reference = learner.model.snapshot()
    return algorithm


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 8, 32])
    parser.add_argument("--algorithm", choices=["grpo", "ppo"], default="grpo")
    arguments = parser.parse_args()
    sent, started = GROUPS.dump_json(make_groups()), time.process_time()
    groups = GROUPS.validate_json(sent)
    print(
        f"Reading the episodes that rank zero sends: {time.process_time() - started:.2f} s of CPU"
    )
    for ranks in arguments.ranks:
        algorithm = make_algorithm(arguments.algorithm, 0, ranks)
        wall, cpu = time.perf_counter(), time.process_time()
        algorithm.update(groups, lr=1e-6)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"One rank of {ranks}: {cpu:.2f} s of CPU, in {wall:.2f} s")


if __name__ == "__main__":
    main()
