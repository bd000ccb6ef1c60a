"""The `cluster` section of a run's settings."""

import re

from pydantic import Field, field_validator

from agentgym.util.settings import Settings


class ClusterSettings(Settings):
    address: str = "local"
    ranks: int = Field(1, ge=1, le=4096)
    workers: int = Field(0, ge=0, le=4096)
    pools: int = Field(0, ge=0, le=4096)
    nodes: int = Field(1, ge=1, le=4096)
    restarts: int = Field(3, ge=0, le=100)
    cpus: int = Field(1, ge=1)
    wait_seconds: float = Field(300, gt=0)

    @field_validator("address", mode="before")
    @classmethod
    def _is_an_address(cls, address: object) -> object:
        if not re.fullmatch(r"local|auto|[\w.\[\]:-]+:\d+", str(address)):
            raise ValueError("Give local, auto or HOST:PORT. For a count, set cluster.workers.")
        return address

    @property
    def uses_ray(self) -> bool:
        return bool(self.ranks > 1 or self.workers or self.pools)
