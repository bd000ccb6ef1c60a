"""An episode as one row of a table."""

from collections import Counter
from typing import Any

from agentgym.episodes.episode import Episode
from agentgym.episodes.metrics import named_scores
from agentgym.util.redaction import redact

PREVIEW = 200


def episode_row(episode: Episode) -> dict[str, Any]:
    """An error has no success and no reward, so that a column's mean leaves it out."""
    turns, scored, task_type = episode.turns, episode.scored, episode.info.get("task_type")
    parts: Counter[str] = Counter()
    for turn in turns if scored else ():
        parts.update(turn.rewards.get(episode.players[0], {}))
    texts = {"opening": opening_of(episode), "last_action": turns[-1].action if turns else ""}
    # Before the texts are cut, which could leave half a secret.
    shown: list[dict[str, Any]] = [texts, episode.columns]
    texts, columns = redact({"info": shown})["info"]
    return {
        "env": episode.env,
        "task": episode.task,
        "seed": episode.seed,
        "repeat": episode.repeat,
        **({"task_type": task_type} if isinstance(task_type, str) else {}),
        "success": int(episode.success) if scored else None,
        "total_reward": float(episode.total_reward()) if scored else None,
        **{f"reward_parts.{name}": value for name, value in parts.items()},
        **{f"scores.{k}": v for k, v in named_scores(episode.info.get("scores")).items()},
        "status": episode.status,
        "reason": episode.reason,
        "turns": len(turns),
        "invalid_turns": sum(turn.invalid for turn in turns),
        "tool_calls": episode.executed_tool_calls,
        "prompt_tokens": sum(turn.prompt_tokens for turn in turns),
        "reply_tokens": sum(turn.reply_tokens for turn in turns),
        **{name: preview(text) for name, text in texts.items()},
        **{f"columns.{name}": value for name, value in columns.items()},
    }


def opening_of(episode: Episode) -> str:
    return next((each.content for each in episode.messages if each.role == "user"), "")


def preview(text: str, length: int = PREVIEW) -> str:
    """With both ends, as a question may stand before its instructions or after them."""
    text = " ".join(text.split())
    return text if len(text) <= length else f"{text[: length // 2]} … {text[-length // 2 :]}"
