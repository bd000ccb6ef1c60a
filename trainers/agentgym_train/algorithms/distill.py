"""On-policy distillation: the student plays, and a teacher scores each token that it chose.

A token's advantage is the teacher's log-prob less the student's, so the policy gradient is that of
the reverse KL. `docs/methods/distill.md` has the rule.
"""

import re
import statistics
import time
from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field, field_validator, model_validator
from torch import Tensor

from agentgym.episodes.episode import Episode
from agentgym.errors import AgentGymError
from agentgym.policies.loading import SCRIPTED
from agentgym_train.algorithms.advantages import Row, discounted_returns
from agentgym_train.algorithms.base import Metrics
from agentgym_train.algorithms.clipped import batch_of
from agentgym_train.algorithms.grpo import GRPO
from agentgym_train.algorithms.hooks import Hooks
from agentgym_train.algorithms.teachers import hints, local, served
from agentgym_train.config.settings import Config
from agentgym_train.config.vllm import URL
from agentgym_train.data.batch import Batch
from agentgym_train.learner.learner import Scores, TopLogprobs
from agentgym_train.model.language_model import NEVER
from agentgym_train.rollouts.collector import Collected, Collector
from agentgym_train.rollouts.worker import Group
from agentgym_train.sampling.vllm.sampler import TOP_LOGPROBS


class Distill(GRPO):
    class Settings(GRPO.Settings):
        fixed = ("teacher",)

        teacher: str | None = None
        teacher_url: str | None = None
        teacher_key_variable: str | None = None
        teacher_training: dict[str, Any] | None = None
        hint: str | None = None
        teacher_weight: float = Field(1.0, gt=0)
        reward_weight: float = Field(0.0, ge=0)
        top_k: int = Field(16, ge=0, le=TOP_LOGPROBS)
        discount: float = Field(0.0, ge=0, le=1)
        log_kl: bool = False

        @field_validator("hint", mode="before")
        @classmethod
        def _can_be_filled(cls, hint: object) -> object:
            if isinstance(hint, dict):
                raise ValueError("YAML reads that as a mapping. Put words or quotes around it.")
            hints.fields_of(str(hint))
            return hint

        @field_validator("teacher")
        @classmethod
        def _has_logits(cls, name: str | None) -> str | None:
            if name and (name in SCRIPTED or re.search(r"\.(ya?ml|py)(:|$)", name)):
                raise ValueError(
                    f"That gives no log-probs of the student's tokens. {local.WAY_OUT}"
                )
            return name

        @field_validator("teacher_url")
        @classmethod
        def _is_a_url(cls, url: str | None) -> str | None:
            if url and not re.fullmatch(URL, url):
                raise ValueError("Write http://HOST:PORT. A key goes in teacher_key_variable.")
            return url

        @model_validator(mode="after")
        def _has_one_teacher(self) -> Self:
            if self.teacher and self.teacher_url:
                raise ValueError("Give teacher or teacher_url, and not both.")
            if self.teaches_itself and not self.hint:
                raise ValueError(
                    "distill needs a teacher. Set algorithm.teacher to a model or a run, "
                    "algorithm.teacher_url to a vLLM server, or algorithm.hint for the student "
                    "to teach itself."
                )
            if self.reward_weight and self.group_size == 1:
                raise ValueError(
                    "reward_weight compares the episodes of a group. Raise algorithm.group_size."
                )
            return self

        @property
        def teaches_itself(self) -> bool:
            return not (self.teacher or self.teacher_url) and self.teacher_training is None

        @property
        def teacher_to_train(self) -> dict[str, Any] | None:
            return None if self.teacher or self.teacher_url else self.teacher_training

        @property
        def needs_reference(self) -> bool:
            return super().needs_reference or self.teaches_itself

    settings: Settings
    teacher: local.LocalTeacher | served.ServedTeacher | None = None

    @classmethod
    def check(cls, config: Config) -> None:
        super().check(config)
        settings = config.algorithm_as(Distill.Settings)
        if Hooks(config.method).has("advantages") and not settings.reward_weight:
            raise AgentGymError("The method's advantages count only with algorithm.reward_weight.")
        if settings.teacher:
            local.check_teacher(settings.teacher, config)
        if settings.teacher_url:
            served.ServedTeacher(settings.teacher_url, settings.teacher_key_variable).check(config)

    @classmethod
    def check_episode(cls, config: Config, episode: Episode) -> None:
        settings = config.algorithm_as(Distill.Settings)
        if settings.teacher_url and any(message.images for message in episode.messages):
            raise AgentGymError(
                "A teacher on vLLM reads only text. Name a model in algorithm.teacher."
            )
        if settings.hint:
            hints.check(settings.hint, episode)

    def setup(self) -> None:
        settings = self.settings
        if settings.teacher:
            self.teacher = local.LocalTeacher(settings.teacher, self.learner, self.sampler.renderer)
        elif url := settings.teacher_url:
            self.teacher = served.ServedTeacher(url, settings.teacher_key_variable)

    async def collect(self, collector: Collector) -> Collected:
        collected = await super().collect(collector)
        if self.settings.hint:
            await hints.write(self.settings.hint, collected.groups, collector.backend.config)
        return collected

    def update(self, groups: Sequence[Group], lr: float, number: int = 1) -> Metrics:
        metrics = super().update(groups, lr, number)
        del metrics["flat_groups"]  # Such a group still has its teacher to learn from.
        return metrics

    def advantages(self, group: Group) -> list[Row]:
        if self.settings.reward_weight:
            return super().advantages(group)
        scored = (episode for episode in group if episode.scored)
        return [Row(e, player, [0.0] * len(e.turns)) for e in scored for player in e.players]

    def train_on(
        self, rows: Sequence[Row], lr: float, number: int, masked_rows: Sequence[int] = ()
    ) -> Metrics:
        settings, (batch, of_reward) = self.settings, batch_of(rows)
        if not batch.targets:
            return {}
        started, teacher = time.monotonic(), self.teacher_logprobs(batch)
        metrics = {"teacher_seconds": time.monotonic() - started}
        row = teacher.columns.new_tensor(batch.targets.column("row"))
        # Without its hint, the teacher may know no more than the student.
        is_taught = [not settings.hint or hints.KEY in each.episode.info for each in rows]
        taught = teacher.logp.new_tensor(is_taught)[row]
        gains = taught * (teacher.logp - teacher.logp.new_tensor(batch.targets.column("logprob")))
        by_row = (each.tolist() for each in gains.split(row.bincount().tolist()))
        returns = [x for each in by_row for x in discounted_returns(each, settings.discount)]
        whole = settings.teacher_weight * gains.new_tensor(returns)
        whole += settings.reward_weight * gains.new_tensor(of_reward)

        # The KL is summed exactly over the teacher's likeliest tokens. Sampling covers the rest.
        own = row.new_tensor(
            [t.allowed.index(t.token) if t.allowed else t.token for t in batch.targets]
        )
        is_listed = teacher.top > NEVER / 2
        is_summed = (is_listed & (teacher.columns == own[:, None])).any(1)
        sampled = whole - settings.teacher_weight * gains * is_summed

        def summed(scores: Scores) -> Tensor:
            here = scores.index
            # The teacher may have tokens that the student lacks.
            counts = is_listed[here] & (teacher.columns[here] < scores.logits.shape[1])
            logp = scores.logp_at(teacher.columns[here] * counts)
            gaps = (logp.detach() - teacher.top[here]).masked_fill(~counts, 0)
            return settings.teacher_weight * taught[here] * (logp.exp() * gaps).sum(1)

        metrics |= self.step(batch, sampled.tolist(), lr, number, None, masked_rows, summed)
        for first, indices in batch.turns():  # For the viewer.
            batch.episodes[first.row].turns[first.turn].advantage = whole[indices].mean().item()
        hinted = {"hinted": statistics.fmean(is_taught)} if settings.hint else {}
        kl = -gains.sum() / taught.sum().clamp(min=1)
        return {**metrics, **hinted, "teacher_kl": kl.item()}

    def teacher_logprobs(self, batch: Batch) -> TopLogprobs:
        """At the student's temperature, and among its choices."""
        learner, renderer, k = self.learner, self.sampler.renderer, self.settings.top_k
        read = hints.with_hints(batch, renderer) if self.settings.hint else batch
        if isinstance(self.teacher, served.ServedTeacher):
            found = self.teacher.top_logprobs(read, k, renderer, learner.ranks)
            return TopLogprobs(*(each.to(learner.model.device) for each in found))
        if self.teacher:
            return self.teacher.top_logprobs(read, k)
        # As it was when RL began. A teacher that moved with the student could drift with it.
        return learner.top_logprobs(read, k, self.reference)
