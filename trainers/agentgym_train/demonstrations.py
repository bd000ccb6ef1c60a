"""What a supervised warm-up learns from: an expert, stored episodes or chat files."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from agentgym.episode import Episode
from agentgym.episode_files import parse_episode
from agentgym.errors import AgentGymError
from agentgym.policy import ExpertPolicy
from agentgym.text_files import read_records
from agentgym_train.chat_files import Conversation, parse_conversation
from agentgym_train.collect.groups import play
from agentgym_train.collect.tasks import Source, TaskStream
from agentgym_train.config import Config
from agentgym_train.stored import files_to_learn_from
from agentgym_train.text.renderer import Renderer, Transcript

logger = logging.getLogger("agentgym")

Demonstration = list[tuple[list[int], int]]
"""For each reply to learn: all ids up to its end, and how many of them are the reply."""


async def gather(config: Config, sources: Mapping[str, Source]) -> list[Episode | Conversation]:
    """Needs no model, so that a bad file is refused before one loads."""
    source = config.warmup.source
    if source is None:
        return []
    if source == "expert":
        tasks = TaskStream(sources, config.seed, purpose="warm-up")
        rollouts = [tasks.draw(1)[1][0] for _ in range(config.warmup.episodes)]
        return [each for each in await play(rollouts, ExpertPolicy(), config) if each.scored]

    examples: list[Episode | Conversation] = []
    for file in files_to_learn_from(Path(source)):
        for place, record in read_records(file):
            if "turns" in record and "status" in record:
                episode = parse_episode(place, record)
                if episode.success or (episode.scored and not config.warmup.successful_only):
                    examples.append(episode)
            elif (conversation := parse_conversation(place, record)).replies:
                examples.append(conversation)
    if not examples:
        raise AgentGymError(
            f"{source} has nothing to learn from: no assistant reply, and no successful episode "
            "(see warmup.successful_only)."
        )
    return examples


def tokenize(examples: Sequence[Episode | Conversation], renderer: Renderer) -> list[Demonstration]:
    demonstrations, too_long = [], 0
    for example in examples:
        turns = (
            [turn for p in example.players for turn in reply_paths(example, p, renderer)]
            if isinstance(example, Episode)
            else _chat(example, renderer)
        )
        fitting = [turn for turn in turns if len(turn[0]) <= renderer.max_context]
        too_long += len(turns) - len(fitting)
        demonstrations += [fitting] if fitting else []
    if too_long:
        message = (
            f"{too_long} warm-up replies end past the context of {renderer.max_context} tokens"
        )
        if not demonstrations:
            raise AgentGymError(f"All {message}.")
        logger.warning("%s, and are left out.", message)
    return demonstrations


def reply_paths(episode: Episode, player: int, renderer: Renderer) -> Demonstration:
    """A player's turns in the ids that were sampled, or failing those, from their text."""
    ours = renderer.codec.fingerprint
    if all(turn.tokens and turn.tokens.tokenizer == ours for turn in episode.turns):
        paths = episode.token_paths()
        return [(path, len(ids.sampled)) for turn, ids, path in paths if turn.player == player]
    messages = [message for message in episode.messages if message.player == player]
    replies = [i for i, message in enumerate(messages) if message.role == "assistant"]
    return _chat(Conversation(messages, replies), renderer)


def _chat(conversation: Conversation, renderer: Renderer) -> Demonstration:
    """Each reply under the prompt that it would have had if it had been sampled."""
    messages, transcript, turns = conversation.messages, Transcript(), []
    for index in conversation.replies:
        prompt = renderer.prompt(messages[:index], transcript)
        calls_tool = index + 1 < len(messages) and messages[index + 1].role == "tool"
        # Inline, a tool's result follows the call directly, with no end token between.
        ids = renderer.reply_ids(
            messages[index].content, closed=not (renderer.inline and calls_tool)
        )
        transcript = renderer.with_reply(prompt, messages[index].content, ids)
        turns.append((transcript.ids, len(ids)))
    return turns
