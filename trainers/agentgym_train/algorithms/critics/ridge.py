"""A critic that is linear in fixed features, and is solved for on all of the buffer at once."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

ITERATIONS = 20
SPARED = 10.0
"""A scalar feature is scaled up by this, so that the ridge falls on the hidden states."""
INTERCEPT = 100.0


class Turns(NamedTuple):
    """The buffer in order: a turn that is not `done` is followed by its next."""

    states: Tensor
    """Shape: [turns, features]."""
    replies: Tensor
    """Shape: [turns, replies, features]."""
    priors: Tensor
    """The log of each reply's weight under the reference policy. Shape: [turns, replies]."""
    logp: Tensor
    """The reference's log-prob of each. It is the prior too, unless the replies were sampled."""
    pairs: Tensor
    """Equal numbers for the same reply to the same prompt. Shape: [turns, replies]."""
    played: Tensor
    """Which of the replies. Shape: [turns]."""
    rewards: Tensor
    done: Tensor


class Fit(NamedTuple):
    policy: Tensor
    """Shape: [turns, replies]."""
    q: Tensor
    """Of the replies that were played. Shape: [turns]."""
    v: Tensor
    goals: Tensor
    """What `q` was last regressed on."""


def improved_policy(priors: Tensor, logp: Tensor, q: Tensor, kl: float, bonus: float) -> Tensor:
    """In each row, the policy with the most `E[Q] - kl KL(policy, reference) + bonus entropy`."""
    return (priors + (q - bonus * logp) / (kl + bonus)).softmax(-1)


def fitted_q(
    turns: Turns,
    gamma: float,
    ridge: float,
    kl: float,
    offset_ridge: float | None = None,
    entropy_bonus: float = 0.0,
) -> Fit:
    """Regress Q on `r + gamma V(next)` again and again, with V the improved policy's mean Q.

    With `offset_ridge`, each pair of a prompt and a reply also has an offset under that penalty.
    """
    played = torch.arange(len(turns.played), device=turns.played.device), turns.played
    # The mean reply describes the state. Only what sets a reply apart from it ranks the replies,
    # or what tells good states from bad would pass for a reply's merit.
    mean = (turns.priors.softmax(-1)[:, None] @ turns.replies)[:, 0]
    states = torch.cat([turns.states, mean, torch.full_like(mean[:, :1], INTERCEPT)], dim=1)
    rows = torch.cat([states, turns.replies[played] - mean], dim=1).double()
    pairs, size = turns.pairs[played], int(turns.pairs.max()) + 1
    counts = pairs.bincount(minlength=size).double()
    shrinkage = 1 / (counts + (offset_ridge or math.inf))
    # Solving for the offsets first leaves a regression in which a common pair's rows count less.
    weighted = rows.T * (1 - (counts * shrinkage)[pairs])
    gram = weighted @ rows
    gram.diagonal().add_(ridge)
    factor, split = torch.linalg.cholesky(gram), states.shape[1]
    lowest, highest = _return_range(turns.rewards, turns.done)

    v = torch.zeros_like(turns.rewards)
    for _ in range(ITERATIONS):
        goals = turns.rewards + gamma * v.roll(-1) * ~turns.done
        weights = torch.cholesky_solve(weighted @ goals.double()[:, None], factor)[:, 0]
        linear = rows @ weights
        offsets = (shrinkage * linear.new_zeros(size).index_add_(0, pairs, goals - linear)).float()
        of_state, of_reply = weights[:split].float(), weights[split:].float()
        advantages = turns.replies @ of_reply - (mean @ of_reply)[:, None] + offsets[turns.pairs]
        policy = improved_policy(turns.priors, turns.logp, advantages, kl, entropy_bonus)
        # Off policy, a linear Q can grow without bound.
        v = (states @ of_state + (policy * advantages).sum(1)).clamp(lowest, highest)
    q = linear.float() + offsets[pairs]
    return Fit(policy, q, v, goals)


def standardized(features: Tensor, like: Tensor, scalars: int) -> Tensor:
    """By the rows of `like`. A hidden state comes first, and then some `scalars`."""
    spread = like.std(0, correction=0)
    spread = spread + spread[:-scalars].mean() / 2 + 0.01  # What hardly varies stays small.
    spread[-scalars:] /= SPARED
    return (features - like.mean(0)).div_(spread)


def _return_range(rewards: Tensor, done: Tensor) -> tuple[Tensor, Tensor]:
    """What an episode as long as the longest could be paid."""
    ends = done.nonzero()[:, 0]
    longest = ends.diff(prepend=ends.new_tensor([-1])).max()
    return longest * rewards.min().clamp(max=0), longest * rewards.max().clamp(min=0)
