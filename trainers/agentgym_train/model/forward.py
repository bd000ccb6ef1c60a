"""The two ways to run a model, over a tree or row by row, and the choice between them."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor

from agentgym_train.data.tree import Pack
from agentgym_train.model.fused import fuse
from agentgym_train.model.language_model import LanguageModel
from agentgym_train.model.recording import Recording
from agentgym_train.model.row_forward import RowForward
from agentgym_train.model.state_cache import Cursor
from agentgym_train.model.tree_forward import TreeForward
from agentgym_train.model.trial import try_tree


class Forward(Protocol):
    model: LanguageModel
    pack_budget: int

    def admit(self, cursors: Sequence[Cursor]) -> list[int]:
        """The indices of those that the cache has room for. The others should wait."""

    def last_hidden(self, cursors: Sequence[Cursor]) -> Tensor:
        """For sampling: the state after each sequence. Shape: [cursors, width]."""

    def pack_hidden(self, pack: Pack, needed: Sequence[int] | None = None) -> Tensor:
        """For learning: the state at each node, with gradients. Shape: [nodes, width].

        If only some nodes are `needed`, the others' rows may hold anything.
        """

    def frozen_hidden(self, sequences: Sequence[list[int]]) -> list[Tensor]:
        """For critics: what the frozen layers put out. Shape of each: [tokens, width]."""

    def forget_policy_states(self) -> None:
        """Drop all that the trainable layers computed."""

    @property
    def holds_images(self) -> bool:
        """Whether states over images outlast a change of weights."""

    def fresh(self) -> "Forward":
        """The same model with an empty cache."""

    def state_dict(self) -> dict[str, Tensor]: ...

    def load_state_dict(self, state: dict[str, Tensor]) -> None: ...


def choose_forward(model: LanguageModel) -> Forward:
    """Also shards the model if it has to be, which can be done only after the trial passes."""
    takes_tree = try_tree(model)
    forward = TreeForward(model) if takes_tree else RowForward(model)
    if model.wants_shards:
        model.shard()
    elif isinstance(forward, TreeForward) and model.device.type == "cpu":
        is_whole = fuse(model)
        if is_whole and model.trainable and not model.settings.checkpointing:
            forward.recording = Recording(max_nodes=2 * forward.pack_budget)
    return forward
