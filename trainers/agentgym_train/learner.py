"""Gradient steps on tree-packed batches. Algorithms supply only the loss."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from agentgym_train.batch import Batch
from agentgym_train.config import OptimizerSettings
from agentgym_train.model.forward import Forward
from agentgym_train.tree import Pack, pack_sequences

LOGITS_PER_CHUNK = 2**22
logger = logging.getLogger("agentgym")


@dataclass(frozen=True)
class Scores:
    """Some of a batch's targets under the current weights. Shape of each: [targets]."""

    index: Tensor
    logp: Tensor
    entropy: Tensor


Loss = Callable[[Scores], Tensor]
"""These targets' share of the batch's loss. The shares are summed, so any split gives the same."""


@dataclass(frozen=True)
class StepReport:
    loss: float
    grad_norm: float
    logp: Tensor
    entropy: Tensor
    packed_tokens: int


class Learner:
    def __init__(self, forward: Forward, settings: OptimizerSettings) -> None:
        self.forward, self.model, self.settings = forward, forward.model, settings
        self.reset_optimizer()

    def reset_optimizer(self) -> None:
        self.optimizer = torch.optim.AdamW(
            self.model.trainable.values(),
            betas=self.settings.betas,
            weight_decay=self.settings.weight_decay,
            fused=True,
        )

    def step(self, batch: Batch, loss: Loss, lr: float) -> StepReport:
        """One optimizer step on the whole batch, unless there is nothing to learn from it."""
        report = self.accumulate(batch, loss)
        if 0 < report.grad_norm < float("inf"):
            parameters = self.model.trainable.values()
            norm = torch.tensor(report.grad_norm)
            torch.nn.utils.clip_grads_with_norm_(parameters, self.settings.max_grad_norm, norm)
            self.optimizer.param_groups[0]["lr"] = lr
            self.optimizer.step()
            self.model.version += 1
        elif report.grad_norm != 0:
            logger.warning("The gradient was not finite, so this step was skipped.")
        self.optimizer.zero_grad()
        return report

    def accumulate(self, batch: Batch, loss: Loss) -> StepReport:
        """Add the batch's gradient to the weights' `.grad`, one pack at a time."""
        logp, entropy = torch.zeros(2, len(batch.targets), device=self.model.device)
        total, packed_tokens = 0.0, 0
        for pack, targets in self._packs(batch):
            hidden = self.forward.pack_hidden(pack)
            # Each chunk's logits are freed by its own backward pass, which stops here.
            junction = hidden.detach().requires_grad_()
            for scores in self._score_pack(batch, pack, targets, junction):
                share = loss(scores)
                share.backward()
                total += share.item()
                logp[scores.index] = scores.logp.detach()
                entropy[scores.index] = scores.entropy.detach()
            hidden.backward(junction.grad)
            packed_tokens += len(pack.tree)
        gradients = [p.grad for p in self.model.trainable.values() if p.grad is not None]
        grad_norm = float(torch.nn.utils.get_total_norm(gradients))
        return StepReport(total, grad_norm, logp, entropy, packed_tokens)

    @torch.no_grad()
    def logprobs(self, batch: Batch, weights: Mapping[str, Tensor] | None = None) -> Tensor:
        """Each target's log-prob, under other trainable `weights` if they are given."""
        logp = torch.zeros(len(batch.targets), device=self.model.device)
        with self.model.using(weights or {n: p.data for n, p in self.model.trainable.items()}):
            for pack, targets in self._packs(batch):
                hidden = self.forward.pack_hidden(pack)
                for scores in self._score_pack(batch, pack, targets, hidden):
                    logp[scores.index] = scores.logp
        return logp

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{name}/{key}": value
            for name, parameter in self.model.trainable.items()
            for key, value in self.optimizer.state.get(parameter, {}).items()
        }

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self.reset_optimizer()
        for full_name, value in state.items():
            name, _, key = full_name.rpartition("/")
            moments = self.optimizer.state[self.model.trainable[name]]
            moments[key] = value.to(self.model.device, copy=True)

    def _packs(self, batch: Batch) -> Iterator[tuple[Pack, list[int]]]:
        by_sequence = defaultdict(list)
        for index, target in enumerate(batch.targets):
            by_sequence[target.sequence].append(index)
        for pack in pack_sequences(batch.sequences, self.forward.pack_budget):
            yield pack, [index for sequence in pack.paths for index in by_sequence[sequence]]

    def _score_pack(
        self, batch: Batch, pack: Pack, targets: Sequence[int], hidden: Tensor
    ) -> Iterator[Scores]:
        """Logits only where there is loss, and once for targets that share a distribution."""
        kinds: dict[tuple[bool, float], dict[tuple[int, tuple[int, ...]], list[int]]] = {}
        for index in targets:
            target = batch.targets[index]
            node = int(pack.paths[target.sequence][target.position])
            sharers = kinds.setdefault((target.allowed is not None, target.temperature), {})
            sharers.setdefault((node, target.allowed or ()), []).append(index)

        size = max(1, LOGITS_PER_CHUNK // self.model.config.vocab_size)
        for (restricted, temperature), sharers in kinds.items():
            distributions = list(sharers)
            for start in range(0, len(distributions), size):
                chunk = distributions[start : start + size]
                allowed = [ids for _, ids in chunk] if restricted else None
                states = hidden[[node for node, _ in chunk]]
                logp = self.model.log_distribution(states, temperature, allowed)
                entropy = -torch.einsum("nv,nv->n", logp.exp(), logp)
                picks = [
                    (index, row, ids.index(token) if restricted else token)
                    for row, (node, ids) in enumerate(chunk)
                    for index in sharers[node, ids]
                    for token in [batch.targets[index].token]
                ]
                indices, rows, columns = torch.tensor(picks, device=self.model.device).T
                yield Scores(indices, logp[rows, columns], entropy[rows])
