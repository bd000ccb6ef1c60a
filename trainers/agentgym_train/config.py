"""Every setting of a run. `docs/training.md` explains them. Nothing here imports torch."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from agentgym.runner import Limits
from agentgym.settings import Settings

Baseline = Literal["standardize", "mean", "leave-one-out"]
Aggregation = Literal["token-mean", "seq-mean-token-mean", "seq-mean-token-sum", "constant-length"]
Strings = Annotated[
    list[Annotated[str, StringConstraints(min_length=1)]],
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value),
]


class EnvSettings(Settings):
    id: str
    options: dict[str, Any] = Field(default_factory=dict)


class ModelSettings(Settings):
    name: str = "HuggingFaceTB/SmolLM2-135M-Instruct"
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$")
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    lora_rank: int = Field(16, ge=0)
    lora_alpha: float | None = Field(None, gt=0)
    lora_targets: Strings = Field(default_factory=list)
    top_layers: int | None = Field(None, ge=1)
    tokens_per_pass: int | None = Field(None, ge=1)
    cache_mb: float = Field(2048, gt=0)
    rows: bool = False


class SamplingSettings(Settings):
    temperature: float = Field(1.0, ge=0)
    choices: bool = True
    max_new_tokens: int = Field(256, ge=1)
    stop: Strings = Field(default_factory=list)
    rendering: Literal["auto", "chat", "inline"] = "auto"
    system: str | None = None
    template_options: dict[str, Any] = Field(default_factory=dict)
    max_context: int | None = Field(None, ge=2)
    max_observation_tokens: int | None = Field(None, ge=1)


class OverlongSettings(Settings):
    limit: int = Field(ge=1)
    buffer: int = Field(ge=1)
    factor: float = Field(1.0, ge=0)


class GRPOSettings(Settings):
    name: Literal["grpo"] = "grpo"
    groups: int = Field(8, ge=1)
    group_size: int = Field(8, ge=1)
    baseline: Baseline = "standardize"
    aggregation: Aggregation = "token-mean"
    constant_length: int = Field(256, ge=1)
    clip_low: float = Field(0.2, gt=0, le=1)
    clip_high: float = Field(0.2, gt=0)
    dual_clip: float | None = Field(3.0, gt=1)
    epochs: int = Field(1, ge=1)
    minibatches: int = Field(1, ge=1)
    kl: float = Field(0.0, ge=0)
    log_kl: bool = True
    entropy_bonus: float = Field(0.0, ge=0)
    entropy_decay: int = Field(0, ge=0)
    dynamic_sampling: bool = False
    max_sampling_rounds: int = Field(10, ge=1)
    overlong: OverlongSettings | None = None

    @model_validator(mode="after")
    def _groups_fill_minibatches(self) -> Self:
        if self.minibatches > self.groups:
            raise ValueError(f"{self.groups} groups cannot fill {self.minibatches} minibatches.")
        return self

    @property
    def needs_reference(self) -> bool:
        return self.kl > 0 or self.log_kl

    def entropy_bonus_at(self, update: int) -> float:
        """Updates count from 1. The bonus falls to nothing over `entropy_decay` of them."""
        faded = (update - 1) / self.entropy_decay if self.entropy_decay else 0.0
        return self.entropy_bonus * max(0.0, 1 - faded)


class OptimizerSettings(Settings):
    lr: float = Field(1e-5, gt=0)
    lr_warmup: int = Field(0, ge=0)
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (
        0.9,
        0.999,
    )
    weight_decay: float = Field(0.0, ge=0)
    max_grad_norm: float = Field(1.0, gt=0)

    def lr_at(self, update: int) -> float:
        """Updates count from 1. The total plays no part, so that a run can be extended."""
        return self.lr * min(1.0, update / (self.lr_warmup or 1))


class WarmupSettings(Settings):
    source: str | None = None
    episodes: int = Field(64, ge=1)
    successful_only: bool = True
    epochs: int = Field(1, ge=1)
    batch_size: int = Field(8, ge=1)
    lr: float = Field(5e-4, gt=0)


class EvalSetSettings(Settings):
    id: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    episodes: int | None = Field(None, ge=1)


class EvalSettings(Settings):
    every: int = Field(10, ge=0)
    episodes: int = Field(100, ge=1)
    temperature: float | None = Field(None, ge=0)
    seed: int = 0
    sets: dict[Annotated[str, StringConstraints(pattern=r"^[\w-]+$")], EvalSetSettings] = Field(
        default_factory=dict
    )


class LogSettings(Settings):
    checkpoint_every: int = Field(10, ge=1)
    episodes_every: int = Field(1, ge=0)
    tensorboard: bool = False
    wandb: str | None = None
    progress: bool = True


class Config(Settings):
    version: Literal[1] = 1
    description: str = ""
    seed: int = 0
    updates: int = Field(100, ge=0)
    deterministic: bool = False
    max_error_rate: float = Field(0.25, ge=0, le=1)
    env: EnvSettings
    model: ModelSettings = ModelSettings()
    sampling: SamplingSettings = SamplingSettings()
    algorithm: GRPOSettings = GRPOSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    warmup: WarmupSettings = WarmupSettings()
    eval: EvalSettings = EvalSettings()
    limits: Limits = Limits()
    log: LogSettings = LogSettings()

    @model_validator(mode="after")
    def _can_explore(self) -> Self:
        if self.sampling.temperature == 0 and self.updates:
            raise ValueError(
                "Training needs sampling.temperature above 0. For greedy scores, set "
                "eval.temperature=0."
            )
        return self

    def eval_sets(self) -> dict[str, tuple[EnvSettings, int]]:
        """Each set's environment and size. The first gives the run's headline score."""
        resolved = {}
        for name, chosen in (self.eval.sets or {"eval": EvalSetSettings()}).items():
            env_id = chosen.id or self.env.id
            inherited = self.env.options if env_id == self.env.id else {}
            env = EnvSettings(id=env_id, options={**inherited, **chosen.options})
            resolved[name] = env, chosen.episodes or self.eval.episodes
        return resolved
