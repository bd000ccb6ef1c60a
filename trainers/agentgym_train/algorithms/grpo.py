"""GRPO: play each task several times, and move towards the episodes that did better."""

import random
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from agentgym.episode import Episode
from agentgym.seeding import derive_seed
from agentgym_train import losses
from agentgym_train.batch import Batch
from agentgym_train.collect import Collected, Group, GroupCollector
from agentgym_train.config import GRPOSettings
from agentgym_train.credit import group_advantages, overlong_penalty
from agentgym_train.learner import Learner, Scores

Row = tuple[Episode, int, float]
"""An episode, a player in it, and that player's advantage."""


class GRPO:
    def __init__(self, settings: GRPOSettings, learner: Learner) -> None:
        self.settings, self.learner = settings, learner
        self.reference: Mapping[str, Tensor] | None = None

    async def collect(self, collector: GroupCollector) -> Collected:
        groups, size = self.settings.groups, self.settings.group_size
        if self.settings.dynamic_sampling:
            return await collector.collect_mixed(groups, size, self.settings.max_sampling_rounds)
        collected = await collector.collect(groups, size)
        return Collected(collected, [episode for group in collected for episode in group])

    def update(
        self, groups: Sequence[Group], lr: float, seed: int = 0, number: int = 1
    ) -> dict[str, Any]:
        bonus = self.settings.entropy_bonus_at(number)
        credited = [self.credit(group) for group in groups]
        parts = self.settings.minibatches
        steps = []
        for epoch in range(self.settings.epochs):
            # Groups stay whole, as their episodes share the most tokens.
            order = random.Random(derive_seed(seed, number, epoch)).sample(credited, len(credited))
            for part in range(parts):
                minibatch = [row for rows in order[part::parts] for row in rows]
                steps.append(self._step(minibatch, lr, bonus))
        steps = [step for step in steps if step]
        metrics = {key: statistics.fmean(s[key] for s in steps) for key in (steps or [{}])[0]}
        flat = [not any(advantage for _, _, advantage in rows) for rows in credited]
        return {**metrics, "flat_groups": statistics.fmean(flat)}

    def credit(self, group: Group) -> list[Row]:
        scored = [episode for episode in group if episode.scored]
        rows: list[Row] = []
        for player in sorted({player for episode in scored for player in episode.players}):
            returns = [self._return(episode, player) for episode in scored]
            tensor = torch.tensor(returns, dtype=torch.float64)
            advantages = group_advantages(tensor, self.settings.baseline).tolist()
            rows += [(e, player, a) for e, a in zip(scored, advantages, strict=True)]
        return rows

    def _return(self, episode: Episode, player: int) -> float:
        reward = episode.total_reward(player)
        if overlong := self.settings.overlong:
            length = sum(
                len(t.tokens.sampled) for t in episode.turns if t.tokens and t.player == player
            )
            reward += overlong_penalty(length, overlong.limit, overlong.buffer, overlong.factor)
        return reward

    def _step(self, rows: Sequence[Row], lr: float, entropy_bonus: float) -> dict[str, float]:
        settings, device = self.settings, self.learner.model.device
        batch = Batch()
        for episode, player, _ in rows:
            batch.add_episode(episode, player)
        if not batch.targets:
            return {}

        # Shape of each: [tokens]. Episodes through one node keep their own values.
        row = torch.tensor([target.row for target in batch.targets], device=device)
        old_logp = torch.tensor([target.logprob for target in batch.targets], device=device)
        advantages = torch.tensor([advantage for _, _, advantage in rows], device=device)[row]
        weights = losses.token_weights(row, settings.aggregation, settings.constant_length)
        reference = self.learner.logprobs(batch, self.reference) if self.reference else None
        clips = settings.clip_low, settings.clip_high, settings.dual_clip

        def loss(scores: Scores) -> Tensor:
            here = scores.index
            ratio = losses.ratio(scores.logp, old_logp[here])
            token_loss = losses.clipped_loss(ratio, advantages[here], *clips)
            if settings.kl and reference is not None:
                token_loss = token_loss + settings.kl * losses.k3_kl(scores.logp, reference[here])
            if entropy_bonus:
                token_loss = token_loss - entropy_bonus * scores.entropy
            return (weights[here] * token_loss).sum()

        report = self.learner.step(batch, loss, lr)
        ratio = losses.ratio(report.logp, old_logp)
        clipped = losses.clipped_loss(ratio, advantages, *clips) != -advantages * ratio
        metrics = {
            "loss": report.loss,
            "grad_norm": report.grad_norm,
            "entropy": report.entropy.mean().item(),
            "clip_fraction": clipped.float().mean().item(),
            "logprob_gap": (report.logp - old_logp).abs().max().item(),
            "trained_tokens": len(batch.targets),
            "packed_tokens": report.packed_tokens,
            "unshared_tokens": batch.unshared_tokens,
        }
        if reference is not None:
            metrics["kl"] = losses.k3_kl(report.logp, reference).mean().item()
        return metrics
