"""Gradient steps on tree-packed batches. Algorithms supply only the loss."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from agentgym_train.config.settings import OptimizerSettings
from agentgym_train.data.batch import Batch
from agentgym_train.data.columns import Columns
from agentgym_train.data.tree import IDLE, Pack, deal_packs, pack_sequences
from agentgym_train.learner.optimizer import Optimizer
from agentgym_train.model.forward import Forward
from agentgym_train.model.language_model import NEVER

LOGITS_PER_CHUNK = {"cpu": 2**23 - 2**10, "cuda": 2**28}
"""On a CPU, just under the size whose memory is kept from one chunk to the next."""


@dataclass(frozen=True)
class Scores:
    """Some of a batch's targets under the current weights. Shape of each: [targets]."""

    index: Tensor
    logp: Tensor
    entropy: Tensor
    hidden: Tensor
    """The states that the logits came from, with no gradient. Shape: [targets, width]."""
    logits: Tensor
    """Of the distributions that they were drawn from. With choices, a column is a choice."""
    rows: Tensor
    columns: Tensor
    """Where each target is in `logits`."""

    def logp_at(self, columns: Tensor) -> Tensor:
        """Of other tokens in each target's place. Shape: [targets, n] -> the same."""
        normaliser = self.logits[self.rows, self.columns] - self.logp
        return self.logits[self.rows[:, None], columns] - normaliser[:, None]


class TopLogprobs(NamedTuple):
    logp: Tensor
    """Of each target."""
    columns: Tensor
    """The likeliest tokens in its place, as columns of `Scores.logits`. Shape: [targets, k]."""
    top: Tensor
    """Their log-probs. `NEVER` fills the row of a target with fewer than k choices."""


Loss = Callable[[Scores], Tensor]
"""These targets' share of the batch's loss. The shares are summed, so any split gives the same."""
ProbeLoss = Callable[[Tensor, Tensor], Tensor]
"""The same for some of its probes, from their indices and their states."""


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
        self.ranks = self.model.ranks

    @cached_property
    def optimizer(self) -> Optimizer:
        """A model that only scores has none."""
        return Optimizer(self.model.trainable, self.settings)

    def step(
        self, batch: Batch, loss: Loss, lr: float, probe_loss: ProbeLoss | None = None
    ) -> StepReport:
        """One optimizer step on the whole batch, unless there is nothing to learn from it."""
        report = self.accumulate(batch, loss, probe_loss)
        self.model.version += self.optimizer.step(lr, report.grad_norm)
        return report

    def accumulate(
        self, batch: Batch, loss: Loss, probe_loss: ProbeLoss | None = None
    ) -> StepReport:
        """Add the batch's gradient to the weights' `.grad`, one pack at a time."""
        logp, entropy = torch.zeros(2, len(batch.targets), device=self.model.device)
        total, packed_tokens = 0.0, 0
        for pack, targets, probes in self._packs(batch):
            hidden = self._hidden(batch, pack, targets, probes)
            # Each chunk's logits are freed by its own backward pass, which stops here.
            junction = hidden.detach().requires_grad_()
            for scores in self._score_pack(batch, pack, targets, junction):
                share = loss(scores)
                share.backward()
                total += share.item()
                logp[scores.index] = scores.logp.detach()
                entropy[scores.index] = scores.entropy.detach()
            if probe_loss and probes:
                probe_loss(*self._probe_pack(batch, pack, probes, junction)).backward()
            if not targets and self.model.wants_shards:  # All ranks reduce the same gradients.
                first = torch.zeros(1, dtype=torch.int64, device=hidden.device)
                (0 * self.model.logits(junction[:1], first)).sum().backward()
            hidden.backward(junction.grad)
            packed_tokens += len(pack.tree) * (IDLE not in pack.paths)
        ranks, norm = self.ranks, self.optimizer.grad_norm()
        total, packed_tokens = ranks.total(total), int(ranks.total(packed_tokens))
        return StepReport(total, norm, ranks.sum(logp), ranks.sum(entropy), packed_tokens)

    def logprobs(self, batch: Batch, weights: Mapping[str, Tensor] | None = None) -> Tensor:
        """Each target's log-prob, under other trainable `weights` if they are given."""
        return self.top_logprobs(batch, 0, weights).logp

    @torch.no_grad()
    def top_logprobs(
        self, batch: Batch, k: int, weights: Mapping[str, Tensor] | None = None
    ) -> TopLogprobs:
        logp = torch.zeros(len(batch.targets), device=self.model.device)
        columns, top = (logp.new_zeros(len(logp), k, dtype=t) for t in (torch.int64, logp.dtype))
        with self.model.using(weights) if weights else nullcontext():
            for pack, targets, _ in self._packs(batch):
                hidden = self._hidden(batch, pack, targets, [])
                for scores in self._score_pack(batch, pack, targets, hidden):
                    logp[scores.index] = scores.logp
                    if found := min(k, scores.logits.shape[1]):
                        best = scores.logits.topk(found).indices[scores.rows]
                        columns[scores.index, :found] = best
                        top[scores.index] = pad(scores.logp_at(best), (0, k - found), value=NEVER)
        self.model.release()
        parts = logp, columns, top
        return TopLogprobs(*(self.ranks.sum(each) if each.numel() else each for each in parts))

    @torch.no_grad()
    def values(self, batch: Batch, head: Callable[[Tensor], Tensor], *shape: int) -> Tensor:
        """What `head` makes of each probe's state. Shape: [probes, *shape]."""
        values = torch.zeros(len(batch.probes), *shape, device=self.model.device)
        for pack, _, probes in self._packs(batch):
            hidden = self._hidden(batch, pack, [], probes)
            index, states = self._probe_pack(batch, pack, probes, hidden)
            values[index] = head(states)
        self.model.release()
        return self.ranks.sum(values)

    def states(self, batch: Batch) -> Tensor:
        """The last layer's state at each probe, with no gradient. Shape: [probes, width]."""
        return self.values(batch, Tensor.float, self.model.config.hidden_size)

    def _packs(self, batch: Batch) -> Iterator[tuple[Pack, list[int], list[int]]]:
        """Each of this rank's packs, with the indices of its targets and of its probes."""
        ranks, budget = self.ranks, self.forward.pack_budget
        if ranks.size == 1:
            packs = pack_sequences(batch.sequences, budget)
        else:
            packs = deal_packs(batch.sequences, budget, ranks.rank, ranks.size)
        for pack in packs:
            yield pack, batch.targets.indices(pack.paths), batch.probes.indices(pack.paths)

    def _hidden(self, batch: Batch, pack: Pack, targets: list[int], probes: list[int]) -> Tensor:
        needed = _nodes(pack, batch.targets, targets) + _nodes(pack, batch.probes, probes)
        return self.forward.pack_hidden(pack, needed)

    def _probe_pack(
        self, batch: Batch, pack: Pack, probes: Sequence[int], hidden: Tensor
    ) -> tuple[Tensor, Tensor]:
        nodes = _nodes(pack, batch.probes, probes)
        indices, nodes_here = torch.tensor([probes, nodes], dtype=torch.int64, device=hidden.device)
        return indices, hidden.index_select(0, nodes_here)

    def _score_pack(
        self, batch: Batch, pack: Pack, targets: Sequence[int], hidden: Tensor
    ) -> Iterator[Scores]:
        """Logits only where there is loss, and once for targets that share a distribution."""
        kinds: dict[tuple[bool, float], dict[tuple[int, tuple[int, ...]], list[int]]] = {}
        tokens, choices, temperatures = map(
            batch.targets.column, ("token", "allowed", "temperature")
        )
        for index, node in zip(targets, _nodes(pack, batch.targets, targets), strict=True):
            sharers = kinds.setdefault((choices[index] is not None, temperatures[index]), {})
            sharers.setdefault((node, choices[index] or ()), []).append(index)

        size = max(1, LOGITS_PER_CHUNK[hidden.device.type] // self.model.config.vocab_size)
        for (restricted, temperature), sharers in kinds.items():
            distributions = list(sharers)
            for start in range(0, len(distributions), size):
                chunk = distributions[start : start + size]
                allowed = [ids for _, ids in chunk] if restricted else None
                states = hidden[[node for node, _ in chunk]]
                logits = self.model.scaled_logits(states, temperature, allowed)
                picks = [
                    (index, row, ids.index(tokens[index]) if restricted else tokens[index])
                    for row, (node, ids) in enumerate(chunk)
                    for index in sharers[node, ids]
                ]
                indices, rows, columns = torch.tensor(picks, device=self.model.device).T
                logp, entropy = _Picked.apply(logits, rows, columns)  # type: ignore[no-untyped-call]
                place = logits, rows, columns
                yield Scores(indices, logp, entropy[rows], states.detach()[rows], *place)


def _nodes(pack: Pack, places: Columns[Any], indices: Sequence[int]) -> list[int]:
    """Where those targets or probes are in the pack's tree."""
    sequences, positions = places.column("sequence"), places.column("position")
    return [pack.paths[sequences[index]].item(positions[index]) for index in indices]


class _Picked(torch.autograd.Function):
    """From logits to some tokens' log-probs, and each row's entropy.

    Autograd's own way back would make five more tensors as large as the logits.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        p = logits.softmax(-1)
        largest, share = logits.amax(-1), p.amax(-1).log()
        mean = (p[:, None] @ logits[:, :, None]).flatten()
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(logits, p, mean, rows, columns)
        logp = logits[rows, columns] - largest[rows] + share[rows]
        return logp, (largest - mean - share).clamp_(min=0)

    @staticmethod
    def backward(ctx: Any, of_logp: Tensor | None, of_entropy: Tensor | None) -> Any:
        logits, p, mean, rows, columns = ctx.saved_tensors
        of_logp = mean.new_zeros(len(rows)) if of_logp is None else of_logp
        factor = -torch.zeros_like(mean).index_put_((rows,), of_logp, accumulate=True)[:, None]
        if of_entropy is None:
            grad = p * factor
        else:
            slope = -of_entropy[:, None]
            grad = torch.addcmul(factor - slope * mean[:, None], logits, slope).mul_(p)
        return grad.index_put_((rows, columns), of_logp, accumulate=True), None, None
