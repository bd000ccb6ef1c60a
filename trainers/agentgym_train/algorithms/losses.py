"""Losses on tokens and on sequences, and the weights that turn them into one number."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from agentgym.episodes.episode import Episode

Aggregation = Literal["token-mean", "seq-mean-token-mean", "seq-mean-token-sum", "constant-length"]


@dataclass(frozen=True)
class LossInputs:
    """All the tokens that the policy chose in a minibatch, in order. Shape of each: [tokens].

    A sequence is one player's side of one episode, however many turns and contexts it spans.
    """

    logp: Tensor
    """Under the current weights. Only this has a gradient."""
    old_logp: Tensor
    advantages: Tensor
    weights: Tensor
    """Each token's share of the loss under `algorithm.aggregation`."""
    sequence: Tensor
    """The number of each token's sequence, counted from 0."""
    turn: Tensor
    """The number of its turn, counted from 0 across all the sequences."""
    episodes: list[Episode]
    """One for each sequence."""

    def sequence_sum(self, values: Tensor) -> Tensor:
        """Shape: [tokens] -> [sequences]. Index the result with `sequence` to go back."""
        return _sums(values, self.sequence)

    def sequence_mean(self, values: Tensor) -> Tensor:
        return self.sequence_sum(values) / self.sequence.bincount()

    def turn_sum(self, values: Tensor) -> Tensor:
        """Shape: [tokens] -> [turns]."""
        return _sums(values, self.turn)

    def turn_mean(self, values: Tensor) -> Tensor:
        return self.turn_sum(values) / self.turn.bincount()


def _sums(values: Tensor, index: Tensor) -> Tensor:
    return values.new_zeros(int(index.max()) + 1).index_add(0, index, values)


def ratio(logp: Tensor, old_logp: Tensor) -> Tensor:
    return (logp - old_logp).clamp(-20, 20).exp()


def clipped_loss(
    ratio: Tensor, advantages: Tensor, clip_low: float, clip_high: float, dual_clip: float | None
) -> Tensor:
    """PPO's clipped objective, as a loss. Shape of each: [tokens]."""
    loss = torch.maximum(
        -advantages * ratio, -advantages * ratio.clamp(1 - clip_low, 1 + clip_high)
    )
    if dual_clip is None:
        return loss
    # A bad token that has become far likelier would otherwise have an unbounded loss.
    return torch.where(advantages < 0, torch.minimum(loss, -dual_clip * advantages), loss)


def sequence_log_ratios(log_ratios: Tensor, rows: Tensor, counted: Tensor) -> Tensor:
    """For each token, the mean over the `counted` tokens of its row. Shape of each: [tokens]."""
    counts = _sums(counted.to(log_ratios), rows).clamp(min=1)
    return (_sums(log_ratios * counted, rows) / counts)[rows]


def gspo_ratio(logp: Tensor, sequence_log_ratio: Tensor) -> Tensor:
    """Its value is the sequence's, and its gradient the token's own: the paper's GSPO-token."""
    return (logp - logp.detach() + sequence_log_ratio).clamp(max=10).exp()


def cispo_loss(
    logp: Tensor, ratio: Tensor, advantages: Tensor, clip_low: float, clip_high: float
) -> Tensor:
    """The ratio is only a weight, so a clipped token keeps a gradient. Shape of each: [tokens]."""
    return -ratio.detach().clamp(1 - clip_low, 1 + clip_high) * advantages * logp


def importance_weights(proximal_logp: Tensor, behaviour_logp: Tensor, cap: float) -> Tensor:
    """For tokens that other weights, or another engine, sampled. Shape: [tokens]."""
    return ratio(proximal_logp, behaviour_logp).clamp(max=cap)


def k3_kl(logp: Tensor, reference_logp: Tensor) -> Tensor:
    """An estimate of KL(policy || reference) that is never negative. Shape: [tokens]."""
    gap = (reference_logp - logp).clamp(-20, 20)
    return (gap.exp() - gap - 1).clamp(max=10)


def token_weights(rows: Tensor, aggregation: Aggregation, constant_length: int) -> Tensor:
    """Each token's weight in the loss, from the row that it belongs to. Shape: [tokens].

    The denominators are fixed here for the whole batch, so that splitting it changes nothing.
    """
    lengths = rows.bincount()
    filled_rows = (lengths > 0).sum()
    denominator = {
        "token-mean": lengths.sum(),
        "seq-mean-token-mean": lengths[rows] * filled_rows,
        "seq-mean-token-sum": filled_rows,
        "constant-length": filled_rows * constant_length,
    }[aggregation]
    return torch.ones_like(rows) / denominator
