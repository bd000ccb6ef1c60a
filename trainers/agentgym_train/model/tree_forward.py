"""Running a model over a token tree, so that each node is computed once.

The layers below the trainable ones are frozen. Their states outlive a change of weights, and serve
sampler and learner alike. Those of the trainable layers are kept for one policy version.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from agentgym.errors import warn_once
from agentgym_train.data.tree import Nodes, Pack, TokenTree
from agentgym_train.model.attention.plan import Plan, reads_in_place
from agentgym_train.model.attention.runs import RUN_LENGTH, Run, split_runs, take_missing
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.model.recording import Recording
from agentgym_train.model.state_cache import Cursor, StateCache


class TreeForward:
    def __init__(self, model: LanguageModel) -> None:
        self.model, self.pack_budget = model, model.settings.tokens_per_pass
        self.recording: Recording | None = None
        self._version = model.version
        layers = list(model.layers)
        self._frozen, self._top = layers[: model.frozen_layers], layers[model.frozen_layers :]

    @cached_property
    def cache(self) -> StateCache:
        """What a node takes is measured on one token, as architectures differ."""
        probe, settings = self.fresh(), self.model.settings
        probe.cache = StateCache(1, paged=False)
        probe.last_hidden([Cursor([0])])
        return StateCache(int(settings.cache_mb * 2**20) // probe.cache.nbytes, settings.flex)

    def admit(self, cursors: Sequence[Cursor]) -> list[int]:
        if self._version != self.model.version:
            self.forget_policy_states()
        tree, admitted = self.cache.tree, self.cache.admit(cursors)
        if tree is not self.cache.tree and len(admitted) < len(cursors):
            warn_once(
                f"The episodes in play outgrow the sampler's cache of {self.cache.bound:,} tokens, "
                "so they take turns. That can be many times slower. Lower limits.concurrency, "
                "raise model.cache_mb, or on a GPU, sample with vllm=true."
            )
        return admitted

    @torch.no_grad()
    def last_hidden(self, cursors: Sequence[Cursor]) -> Tensor:
        self.admit([])
        order, states = [], []
        for indices, paths in self.cache.in_turns(cursors):
            order += indices
            states.append(self._last_states(paths))
        return states[0] if len(states) == 1 else torch.cat(states)[np.argsort(order).tolist()]

    def pack_hidden(self, pack: Pack, needed: Sequence[int] | None = None) -> Tensor:
        plan, below = Plan.of_pack(pack, self.model.device, self.model.settings.flex), None
        if needed:
            plan.outputs = torch.tensor(sorted(set(needed)), device=plan.device)
        if self._frozen:
            below = self._frozen_pack(pack)
        if self.recording and self.recording.source and torch.is_grad_enabled():
            plan.read = self.recording.reader(self._source(), self.cache.tree.find(pack.tree))
        return self._run_top(pack.tree, plan, below)

    def frozen_hidden(self, sequences: Sequence[list[int]]) -> list[Tensor]:
        states = {}
        for indices, paths in self.cache.in_turns([Cursor(tokens) for tokens in sequences]):
            self._fill_frozen(paths)
            for index, path in zip(indices, paths, strict=True):
                states[index] = self.cache.read("frozen", path)
        return [states[index] for index in range(len(sequences))]

    def forget_policy_states(self) -> None:
        self._forget(keep_frozen=bool(self._frozen))

    @property
    def holds_images(self) -> bool:
        return bool(self.model.vision and self._is_used and min([0, *self.cache.tree.tokens]) < 0)

    def fresh(self) -> "TreeForward":
        return TreeForward(self.model)

    def state_dict(self) -> dict[str, Tensor]:
        """How the frozen states came about, which is far smaller than they are.

        Their last bits depend on the batches that they were computed in. An exact resume has to
        run the same batches again, which it cannot over images, as it no longer has those.
        """
        if not self._is_used or self.holds_images:
            return {}
        cache = self.cache
        lists = {
            "tokens": cache.tree.tokens,
            "parents": cache.tree.parents,
            "journal": [node for entry in cache.journal for node in entry],
            "journal_sizes": [len(entry) for entry in cache.journal],
            "enlarged_to": [cache.capacity if cache.capacity > cache.bound else 0],
        }
        return {name: torch.tensor(values, dtype=torch.int64) for name, values in lists.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        """A cache that no longer fits is left out. It only saves time."""
        self._forget(keep_frozen=False)
        if not len(state.get("journal", ())):
            return
        cache, tokens = self.cache, state["tokens"].tolist()
        cache.clear(int(state.get("enlarged_to", 0)))
        for token, parent in zip(tokens, state["parents"].tolist(), strict=True):
            if not cache.has_room(parent, 1):
                return cache.clear()
            cache.add([token], parent)
        for entry in state["journal"].split(state["journal_sizes"].tolist()):
            self._fill_frozen([cache.tree.path(node) for node in entry.tolist()])

    @property
    def _is_used(self) -> bool:
        return "cache" in vars(self)

    def _source(self) -> object:
        return self.cache.tree, self.model.weights_stamp()

    def _forget(self, keep_frozen: bool) -> None:
        self._version = self.model.version
        if self.recording:
            self.recording.restart(None)
        if self._is_used and keep_frozen:
            nodes = len(self.cache.tree)
            self.cache.policy_done[:nodes] = self.cache.last_done[:nodes] = False
        elif self._is_used:
            self.cache.clear()

    def _last_states(self, paths: Sequence[Nodes]) -> Tensor:
        cache, ends = self.cache, np.array([path[-1] for path in paths])
        self._fill_frozen(paths)
        with self._cleared_on_failure():
            for plan in self._plans(self._missing(paths, cache.policy_done)):
                if self.recording:
                    plan.keep = self.recording.keeper(self._source(), plan.nodes)
                self._fill_last(plan, ends)
            # A node that was only passed through has its keys and values, and no last state.
            lacking = np.flatnonzero(~cache.last_done[ends]).tolist()
            again = {ends[index]: paths[index] for index in lacking}
            for plan in self._plans([Run(path, 1) for path in _depth_first(again.values())]):
                self._fill_last(plan, ends)
        return cache.read("last", ends)

    def _fill_last(self, plan: Plan, ends: Nodes) -> None:
        cache, rows = self.cache, np.flatnonzero(np.isin(plan.nodes, ends))
        outputs = torch.from_numpy(rows).to(plan.device)
        if len(rows) < len(plan.nodes):
            plan.outputs = outputs if len(rows) else outputs.new_zeros(1)
        below = cache.read("frozen", plan.nodes) if self._frozen else None
        plan.remember("last", self._run_top(cache.tree, plan, below)[outputs].float(), outputs)
        cache.last_done[plan.nodes[rows]] = True

    def _frozen_pack(self, pack: Pack) -> Tensor:
        leaves = [pack.paths[leaf] for leaf in pack.leaves]
        cursors = [Cursor([pack.tree.tokens[node] for node in path.tolist()]) for path in leaves]
        below = None
        for indices, paths in self.cache.in_turns(cursors):
            self._fill_frozen(paths)
            own = np.concatenate([leaves[index] for index in indices])
            nodes, places = np.unique(own, return_index=True)
            states = self.cache.read("frozen", np.concatenate(paths)[places])
            below = states.new_empty(len(pack.tree), states.shape[1]) if below is None else below
            below.index_copy_(0, torch.from_numpy(nodes).to(states.device), states)
        assert below is not None
        return below

    @torch.no_grad()
    def _fill_frozen(self, paths: Sequence[Nodes]) -> None:
        cache, inputs = self.cache, list[Tensor]()
        missing = (
            [path for path in paths if not cache.frozen_done[path[-1]]] if self._frozen else []
        )
        if not missing:
            return

        def capture(hidden: Tensor) -> Tensor:
            inputs[:] = [hidden[0]]
            return hidden

        cache.journal.append([int(path[-1]) for path in missing])
        with self._cleared_on_failure(), _bypassed(self._top, capture):
            for plan in self._plans(self._missing(missing, cache.frozen_done)):
                self._run(_tokens(cache.tree, plan), plan, len(self._frozen))
                plan.remember("frozen", inputs[0])

    def _missing(self, paths: Sequence[Nodes], done: NDArray[np.bool_]) -> list[Run]:
        """Paths that lack one token need no order, so that a token's cost ignores their length."""
        in_place = reads_in_place(self.model.device, self.cache.pages)
        groups: tuple[list[Nodes], list[Nodes]] = [], []
        for path in paths:
            groups[in_place and bool(len(path) == 1 or done[path[-2]])].append(path)
        return take_missing([*_depth_first(groups[0]), *groups[1]], done)

    def _plans(self, runs: Sequence[Run]) -> Iterator[Plan]:
        cache = self.cache
        shortest = RUN_LENGTH // 4 if cache.pages else 1  # On pages, each run is padded.
        for chunk in split_runs(runs, self.pack_budget, shortest):
            yield Plan.with_cache(chunk, self.model.device, cache.remember, cache.pages)

    @contextmanager
    def _cleared_on_failure(self) -> Iterator[None]:
        """Nodes are marked as done when their passes are planned."""
        try:
            yield
        except BaseException:
            self.cache.clear()
            raise

    def _run_top(self, tree: TokenTree, plan: Plan, below: Tensor | None) -> Tensor:
        tokens = _tokens(tree, plan)
        if below is not None:  # The embeddings go unused, so no image need be looked up.
            tokens = [max(token, 0) for token in tokens]
        with _bypassed(self._frozen, lambda hidden: hidden if below is None else below[None]):
            return self._run(tokens, plan, len(self._top))

    def _run(self, tokens: list[int], plan: Plan, layers: int) -> Tensor:
        hidden: Tensor = self.model.run(
            tokens, position_ids=plan.positions[None], use_cache=False, tree_plan=plan
        ).last_hidden_state
        if plan.layers_attended != layers:
            raise NotImplementedError("not all of its layers use the standard attention")
        return hidden[0]


def _depth_first(paths: Iterable[Nodes]) -> list[Nodes]:
    return sorted(paths, key=lambda path: path.tobytes())


def _tokens(tree: TokenTree, plan: Plan) -> list[int]:
    return [tree.tokens[node] for node in plan.nodes.tolist()]


@contextmanager
def _bypassed(layers: Iterable[nn.Module], instead: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Have `layers` call `instead`. The model keeps its own embeddings, positions and last norm."""

    def forward(hidden_states: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return instead(hidden_states)

    for layer in layers:
        vars(layer)["_call_impl"] = forward  # Not `forward`, or FSDP's hooks would gather them.
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["_call_impl"]
