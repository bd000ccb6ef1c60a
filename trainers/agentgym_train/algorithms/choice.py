"""From an algorithm's settings to the algorithm."""

from agentgym_train.algorithms import settings as kinds
from agentgym_train.algorithms.archer import ArCHer
from agentgym_train.algorithms.arpo import ARPO
from agentgym_train.algorithms.arpo_replay import ReplayARPO
from agentgym_train.algorithms.base import Algorithm
from agentgym_train.algorithms.grpo import GRPO
from agentgym_train.algorithms.ppo import PPO
from agentgym_train.learner import Learner
from agentgym_train.sampler import Sampler


def make_algorithm(
    settings: kinds.AnyAlgorithm, learner: Learner, seed: int, sampler: Sampler
) -> Algorithm[kinds.AlgorithmSettings]:
    match settings:
        case kinds.ArCHerSettings():
            return ArCHer(settings, learner, seed, sampler)
        case kinds.ARPOSettings():
            return ARPO(settings, learner, seed)
        case kinds.ReplaySettings():
            return ReplayARPO(settings, learner, seed)
        case kinds.PPOSettings():
            return PPO(settings, learner, seed)
        case kinds.GRPOSettings():
            return GRPO(settings, learner, seed)
