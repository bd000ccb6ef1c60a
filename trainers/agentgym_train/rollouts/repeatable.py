"""Deterministic play beside a sharded learner, whose own model cannot sample."""

from agentgym.episodes.episode import Episode
from agentgym_train.config.settings import Config
from agentgym_train.rollouts.backend import Streaming, WeightSource
from agentgym_train.rollouts.worker import OnEpisode, RolloutJob, RolloutWorker
from agentgym_train.sampling.local import Sampler, load_sampler


class Repeatable(Streaming):
    """A second copy of the model plays each batch in rounds, and from an empty cache. So neither
    timing nor the batches before it can change its last bits.
    """

    def __init__(self, config: Config, source: WeightSource) -> None:
        self._sampler = load_sampler(config)
        super().__init__(config, source, RolloutWorker(config, self._sampler))

    async def _play(self, job: RolloutJob, on_episode: OnEpisode) -> list[Episode]:
        policy = Sampler(self._sampler.forward.fresh(), self._sampler.renderer)
        worker = RolloutWorker(self.config, policy, self._source.branching)
        return await worker.play(job, on_episode)
