"""The `vllm` section of a config. `docs/vllm.md` explains it."""

from typing import Annotated, Self

from pydantic import BeforeValidator, Field, StringConstraints, model_validator

from agentgym.settings import Settings, Strings

Url = Annotated[str, StringConstraints(pattern=r"^https?://[^\s@?]+$")]


def _as_words(value: object) -> object:
    """YAML reads the 64 of `[--max-num-seqs, 64]` as a number."""
    if isinstance(value, str):
        return value.split()
    return [str(word) for word in value] if isinstance(value, list) else value


class VllmSettings(Settings):
    urls: Annotated[list[Url], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)] = Field(
        default_factory=list
    )
    """Servers to attach to. With none, the trainer starts its own."""
    key_variable: str | None = None
    seconds: float = Field(600, gt=0)
    tolerance: float = Field(0.1, gt=0)
    command: Strings = Field(default_factory=lambda: ["vllm", "serve"], min_length=1)
    arguments: Annotated[list[str], BeforeValidator(_as_words)] = Field(default_factory=list)
    gpus: int = Field(1, ge=0)
    tensor_parallel: int = Field(1, ge=1)
    share: bool = False
    memory: float | None = Field(None, gt=0, le=1)
    start_seconds: float = Field(900, gt=0)

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.gpus % self.tensor_parallel:
            raise ValueError(
                f"gpus={self.gpus} must be a multiple of tensor_parallel={self.tensor_parallel}."
            )
        return self
