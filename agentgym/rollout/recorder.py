"""The record of an episode, while it is being played."""

from collections.abc import Mapping

from agentgym.env.base import Step
from agentgym.episodes.episode import Episode, Message, as_json
from agentgym.errors import warn_once
from agentgym.rollout.spec import RolloutSpec


class Recorder:
    """Writes an episode down as it is played."""

    def __init__(self, episode: Episode) -> None:
        self.episode = episode
        # By identity, as a page may repeat. The episode keeps each alive, so no id is reused.
        self._places = {id(message): place for place, message in enumerate(episode.messages)}

    @classmethod
    def of(cls, spec: RolloutSpec, earlier: Episode | None = None) -> "Recorder":
        episode = Episode(
            env=spec.env,
            options=as_json(spec.options),
            context=spec.context.changed(),
            seed=spec.seed,
            task=spec.task,
            status="error",
        )
        if earlier:
            episode.attempts, episode.repeat = earlier.attempts + 1, earlier.repeat
            episode.first_failure = earlier.first_failure or earlier.reason
        return cls(episode)

    def fork(self, replayed_tool_calls: int) -> "Recorder":
        episode = self.episode
        changes = {
            "messages": list(episode.messages),
            "turns": list(episode.turns),
            "inherited_turns": len(episode.turns),
            "replayed_tool_calls": replayed_tool_calls,
        }
        return Recorder(episode.model_copy(update=changes))

    def inherit(self, earlier: Episode) -> None:
        """The retry of a branch is that branch still, if it has played its parent's turns again."""
        episode, inherited = self.episode, earlier.inherited_turns
        if earlier.parent is not None and len(episode.turns) >= inherited:
            episode.parent, episode.inherited_turns = earlier.parent, inherited
            episode.replayed_tool_calls = sum(t.tool_calls for t in episode.turns[:inherited])

    def go_back_to(self, earlier: Episode) -> None:
        counts = {"attempts": self.episode.attempts, "first_failure": self.episode.first_failure}
        self.episode = earlier.model_copy(update=counts)

    def place(self, *messages: Message) -> tuple[int, ...]:
        """Their indices. Those that are new are appended."""
        for message in messages:
            if id(message) not in self._places:
                self._places[id(message)] = len(self.episode.messages)
                self.episode.messages.append(message)
        return tuple(self._places[id(message)] for message in messages)

    def finish(self, step: Step) -> None:
        episode = self.episode
        episode.status = "terminated" if step.terminated else "truncated"
        if "success" not in step.info:
            who = (
                f"{episode.env}, in its wrapper," if episode.options.get("wrapper") else episode.env
            )
            warn_once(f"{who} puts no 'success' in its last info, so a return above 0 counts.")
        episode.success = bool(step.info.get("success", episode.total_reward() > 0))
        episode.info = as_json(step.info)

    def add_rewards(self, player: int, parts: Mapping[str, float]) -> None:
        """Add to the last turn's rewards. It is replaced, as a fork's parent may have it too."""
        if parts and (turns := self.episode.turns):
            rewards = turns[-1].rewards
            paid = {**rewards, player: {**rewards.get(player, {}), **parts}}
            turns[-1] = turns[-1].model_copy(update={"rewards": paid})


def step_rewards(step: Step, player: int) -> dict[int, dict[str, float]]:
    parts = dict(step.reward_parts)
    rest = step.reward - sum(parts.values())
    if not parts or abs(rest) > 1e-9:
        parts["task"] = parts.get("task", 0.0) + rest
    others = {other: {"task": reward} for other, reward in step.other_rewards.items()}
    return {**others, player: parts}
