"""The `cluster` section of a config. `docs/cluster.md` explains it."""

from pydantic import Field

from agentgym.settings import Settings


class ClusterSettings(Settings):
    address: str = Field("local", pattern=r"^(local|auto|[\w.\[\]:-]+:\d+)$")
    ranks: int = Field(1, ge=1, le=4096)
    workers: int = Field(0, ge=0, le=4096)
    pools: int = Field(0, ge=0, le=4096)
    cpus: int = Field(1, ge=1)
    wait_seconds: float = Field(300, gt=0)

    @property
    def uses_ray(self) -> bool:
        return bool(self.ranks > 1 or self.workers or self.pools)
