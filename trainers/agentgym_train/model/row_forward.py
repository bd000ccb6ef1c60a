"""One sequence at a time, for models that cannot take a tree, such as recurrent ones."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from agentgym_train.data.tree import Pack
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.model.state_cache import Cursor

_CACHE_NAMES = ("cache", "past_key_values", "cache_params")
"""The keyword differs between releases of `transformers`, and in older ones between models."""


class RowForward:
    pack_budget = 0  # A pack is then one row, with the earlier turns that it continues.
    holds_images = False

    def __init__(self, model: LanguageModel) -> None:
        self.model = model
        self._caches: dict[Cursor, tuple[int, int, Any, Any]] = {}
        takes = inspect.signature(model.network.base_model.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in takes), _CACHE_NAMES[0])

    def admit(self, cursors: Sequence[Cursor]) -> list[int]:
        return list(range(len(cursors)))

    @torch.no_grad()
    def last_hidden(self, cursors: Sequence[Cursor]) -> Tensor:
        caches, self._caches = self._caches, {}
        states, trunk = [], self.model.network.base_model
        for cursor in cursors:
            version, length, cache, shift = caches.get(cursor, (None, 0, None, None))
            # A recurrent state can only be trusted to take one token at a time.
            if cache is None or (version, length) != (self.model.version, len(cursor.tokens) - 1):
                length, cache, shift = 0, None, None
            # With multi-axis positions, the model itself keeps how far images have shifted them.
            trunk.rope_deltas = shift
            inputs = {self._cache_name: cache, "use_cache": True}
            output = self.model.run(cursor.tokens[length:], **inputs)
            kept = output.get(self._cache_name), trunk.rope_deltas
            self._caches[cursor] = (self.model.version, len(cursor.tokens), *kept)
            states.append(output.last_hidden_state[0, -1])
        return torch.stack(states)

    def pack_hidden(self, pack: Pack, needed: Sequence[int] | None = None) -> Tensor:
        states: list[Tensor] = []
        for leaf in pack.leaves:
            nodes = pack.paths[leaf]
            tokens = [pack.tree.tokens[node] for node in nodes]
            hidden = self.model.run(tokens, use_cache=False).last_hidden_state[0]
            seen = int((nodes < sum(map(len, states))).sum())
            states.append(hidden[seen:])
        return torch.cat(states)

    @torch.no_grad()
    def frozen_hidden(self, sequences: Sequence[list[int]]) -> list[Tensor]:
        states: list[Tensor] = []

        def capture(layer: Any, inputs: Any, output: Any) -> None:
            states.append((output[0] if isinstance(output, tuple) else output)[0])

        with self.model.layers[self.model.frozen_layers - 1].register_forward_hook(capture):
            for tokens in sequences:
                self.model.run(tokens, use_cache=False)
        return states

    def forget_policy_states(self) -> None:
        self._caches = {}

    def fresh(self) -> "RowForward":
        return RowForward(self.model)

    def state_dict(self) -> dict[str, Tensor]:
        return {}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        pass
