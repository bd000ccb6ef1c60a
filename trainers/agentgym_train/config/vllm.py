"""The `vllm` section of a run's settings."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from agentgym.util.settings import Settings, Strings

URL = r"https?://[^\s@?]+"


def _as_urls(value: object) -> object:
    urls = value if isinstance(value, list) else [value]
    if not all(re.fullmatch(URL, str(url)) for url in urls):
        raise ValueError("Write each as http://HOST:PORT. A key goes in vllm.key_variable.")
    return urls


def _as_words(value: object) -> object:
    """YAML reads the 64 of `[--max-num-seqs, 64]` as a number."""
    if isinstance(value, str):
        return value.split()
    return [str(word) for word in value] if isinstance(value, list) else value


class VllmSettings(Settings):
    urls: Annotated[list[str], BeforeValidator(_as_urls)] = Field(default_factory=list)
    """Servers to attach to. With none, the trainer starts its own."""
    key_variable: str | None = None
    seconds: float = Field(600, gt=0)
    tolerance: float = Field(0.1, gt=0)
    transfer: Literal["auto", "nccl", "memory", "disk"] = "auto"
    """How full weights reach the servers."""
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
        if self.share and self.transfer == "nccl":
            raise ValueError(
                "NCCL cannot send within one card, as share needs. Take transfer=memory."
            )
        return self
