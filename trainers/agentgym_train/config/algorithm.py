"""The `algorithm` section of a config. Its `name` says which class has the rest of its settings."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    SerializeAsAny,
    ValidationInfo,
    model_validator,
)

from agentgym.contexts.loading import METHODS
from agentgym.errors import AgentGymError
from agentgym.util.settings import Settings
from agentgym.util.user_code import absolute_reference, load_class

ALGORITHMS = {
    "grpo": "agentgym_train.algorithms.grpo:GRPO",
    "ppo": "agentgym_train.algorithms.ppo:PPO",
    "archer": "agentgym_train.algorithms.archer:ArCHer",
    "archer-ridge": "agentgym_train.algorithms.archer_ridge:RidgeArCHer",
    "arpo": "agentgym_train.algorithms.arpo:ARPO",
    "arpo-replay": "agentgym_train.algorithms.arpo_replay:ReplayARPO",
    "gigpo": "agentgym_train.algorithms.gigpo:GiGPO",
    "digirl": "agentgym_train.algorithms.digirl:DigiRL",
    "filtered-bc": "agentgym_train.algorithms.filtered_bc:FilteredBC",
    "distill": "agentgym_train.algorithms.distill:Distill",
    "spiral": "agentgym_train.algorithms.spiral:SPIRAL",
    "refuel": "agentgym_train.algorithms.refuel:REFUEL",
}
"""Short names. Each stands for a reference, as a user would write it."""
OTHER_MODELS = ("encoder", "teacher")


class DifficultySettings(Settings):
    low: float = Field(0.3, ge=0, le=1)
    high: float = Field(0.7, ge=0, le=1)

    def holds(self, success_rate: float) -> bool:
        return self.low < success_rate < self.high


class AlgorithmSettings(Settings):
    fixed: ClassVar[tuple[str, ...]] = ()
    """What a checkpoint depends on, so a resumed run cannot change it."""

    name: str = "grpo"
    groups: int = Field(8, ge=1)
    group_size: int = Field(8, ge=1)
    entropy_bonus: float = Field(0.0, ge=0)
    entropy_decay: int = Field(0, ge=0)
    dynamic_sampling: bool | Literal["reward"] = False
    difficulty: DifficultySettings | None = None
    max_sampling_rounds: int = Field(10, ge=1)

    @model_validator(mode="after")
    def _filter_can_pass(self) -> Self:
        size = self.group_size
        if (kept := self.success_filter) and not any(kept.holds(n / size) for n in range(size)):
            raise ValueError(
                f"No group of {size} has a success rate above {kept.low:g} and below "
                f"{kept.high:g}, so the filter would keep none. Raise algorithm.group_size, or "
                "widen algorithm.difficulty."
            )
        return self

    @classmethod
    def outdated(cls, old: Mapping[str, Any], change: Mapping[str, Any]) -> set[str]:
        """Those of a recipe's settings that were meant for something that `change` replaces."""
        return set()

    @property
    def success_filter(self) -> DifficultySettings | None:
        """The success rates of the groups that are kept. DAPO's filter is the widest."""
        return self.difficulty or (
            DifficultySettings(low=0, high=1) if self.dynamic_sampling else None
        )

    @property
    def needs_reference(self) -> bool:
        return False

    @property
    def teacher_to_train(self) -> dict[str, Any] | None:
        """If the run first trains a teacher: how that one's settings differ from its own."""
        return None

    def plays_before(self, update: int) -> bool:
        """An offline update learns from stored episodes alone. Updates count from 1."""
        return True

    def entropy_bonus_at(self, update: int) -> float:
        """Updates count from 1. The bonus falls to nothing over `entropy_decay` of them."""
        faded = (update - 1) / self.entropy_decay if self.entropy_decay else 0.0
        return self.entropy_bonus * max(0.0, 1 - faded)

    def path(self, key: str) -> str | None:
        """The run looks after some settings that an algorithm may have: `offline` names episodes
        that it learns from, and `encoder` and `teacher` further models.
        """
        value = getattr(self, key, None)
        return value if isinstance(value, str) else None

    @property
    def models(self) -> dict[str, str]:
        """Its further models, by their settings. A run's copy of one has the setting's name."""
        return {key: name for key in OTHER_MODELS if (name := self.path(key))}


class StoredSettings(AlgorithmSettings):
    """Those of a user's algorithm, in a run that is only being read. Its code is not loaded."""

    model_config = ConfigDict(extra="allow")


def settings_class(name: str) -> type[AlgorithmSettings]:
    if context := METHODS.get(name.lower()):
        raise AgentGymError(f"{name} is a context, and goes with any algorithm: context={context}.")
    settings = getattr(load_class(name, object, ALGORITHMS), "Settings", None)
    if not (isinstance(settings, type) and issubclass(settings, AlgorithmSettings)):
        raise AgentGymError(
            f"{name} must be a subclass of agentgym_train.algorithms.Algorithm, and its Settings, "
            "if it has its own, a subclass of Algorithm.Settings. A class with hooks goes in "
            "method=, and a context strategy in context=."
        )
    return settings


def _by_name(section: Any, info: ValidationInfo) -> Any:
    if not isinstance(section, Mapping):
        return section
    name = str(section.get("name", "grpo"))
    if name not in ALGORITHMS and (info.context or {}).get("stored"):
        return StoredSettings.model_validate(section)
    name = next((k for k, v in ALGORITHMS.items() if v == name), absolute_reference(name))
    try:
        settings = settings_class(name)
    except AgentGymError as error:
        raise ValueError(str(error)) from error
    for key in section.keys() - settings.model_fields.keys():
        if owners := [each for each in ALGORITHMS if key in settings_class(each).model_fields]:
            raise ValueError(f"{key} is a setting of {', '.join(owners)}, and not of {name}.")
    return settings.model_validate({**section, "name": name})


AnyAlgorithm = Annotated[SerializeAsAny[AlgorithmSettings], BeforeValidator(_by_name)]
