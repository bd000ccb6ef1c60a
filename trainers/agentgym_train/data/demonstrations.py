"""Stored episodes and chat files, as something to learn from."""

import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from agentgym.contexts.extracts import uses_lost_word
from agentgym.episodes.episode import Episode, Message, Turn
from agentgym.episodes.files import episode_files, parse_episode, read_episodes
from agentgym.errors import AgentGymError
from agentgym.util.files import read_records
from agentgym_train.config.settings import WarmupSettings
from agentgym_train.data.batch import Example
from agentgym_train.data.chat_files import Conversation, parse_conversation
from agentgym_train.data.renderer import Renderer, Transcript

_EVALUATION = re.compile(r"update-\d+-(eval|untrained)-")
logger = logging.getLogger("agentgym")


Demonstration = list[Example]


def files_to_learn_from(path: Path) -> list[Path]:
    """Of a folder, all but a run's evaluations, whose seeds training must never see."""
    return [f for f in episode_files(path) if f == path or not _EVALUATION.match(f.name)]


def stored_episodes(path: Path) -> Iterator[Episode]:
    for file in files_to_learn_from(path):
        yield from (episode for episode in read_episodes(file) if episode.scored)


def read(settings: WarmupSettings) -> list[Episode | Conversation]:
    """Needs no model, so that a bad file is refused before one loads."""
    if (source := settings.source) is None or source == "expert":
        return []
    examples: list[Episode | Conversation] = []
    left_out = 0
    for file in files_to_learn_from(Path(source)):
        for place, record in read_records(file):
            if "turns" in record and "status" in record:
                episode = parse_episode(place, record, file.parent)
                if episode.success or (episode.scored and not settings.successful_only):
                    examples.append(episode)
            elif (conversation := parse_conversation(place, record)).replies:
                examples.append(conversation)
            else:
                left_out += 1
    if not examples:
        raise AgentGymError(
            f"{source} has nothing to learn from: no assistant reply, and no successful episode "
            "(see warmup.successful_only)."
        )
    if left_out:
        logger.warning("%d chats of %s have no reply that is marked as good.", left_out, source)
    return examples


def tokenize(examples: Sequence[Episode | Conversation], renderer: Renderer) -> list[Demonstration]:
    demonstrations, too_long = [], 0
    for example in examples:
        if isinstance(example, Episode):
            episode = rendered_alike(example, renderer)
            turns = [turn for p in episode.players for turn in _as_sampled(episode, p, renderer)]
        else:
            said = example.messages
            turns = _from_text(((said[:i], said[i : i + 2]) for i in example.replies), renderer)
        fitting = [turn for turn in turns if len(turn.path) <= renderer.max_context]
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


def _as_sampled(episode: Episode, player: int, renderer: Renderer) -> Iterator[Example]:
    """Tokens that the choices force need not be learned, and would drown out the rest."""
    turns = (turn for turn in episode.turns if turn.player == player)
    for turn, example in zip(turns, reply_paths(episode, player, renderer), strict=True):
        if _cannot_be_known(episode, turn):
            continue
        trie = renderer.choice_trie(turn.choices)
        allowed = trie.allowed_along(example.path[-example.length :]) if trie else None
        yield example._replace(allowed=allowed)


def _cannot_be_known(episode: Episode, turn: Turn) -> bool:
    """The expert knows what random notes have lost. To imitate that would teach making it up."""
    if episode.context.get("teacher") != "format" or turn.kind != "action":
        return False
    return uses_lost_word(turn.action, episode.messages[: turn.message], episode.shown(turn))


def rendered_alike(episode: Episode, renderer: Renderer) -> Episode:
    """Without its ids, unless they are of the prompts that this run's policy will be given.

    Another run may share the tokenizer, and still have another rendering or system prompt.
    """
    for first, ids, _ in itertools.islice(episode.token_paths(), 1):
        is_ours = ids.tokenizer == renderer.fingerprint
        if is_ours and ids.context == renderer.prompt(episode.shown(first)).ids:
            return episode
    turns = [turn.model_copy(update={"tokens": None}) for turn in episode.turns]
    return episode.model_copy(update={"turns": turns})


def reply_paths(episode: Episode, player: int, renderer: Renderer) -> Demonstration:
    """A player's turns in the ids that were sampled, or failing those, from their text."""
    ours = renderer.fingerprint
    if all(turn.tokens and turn.tokens.tokenizer == ours for turn in episode.turns):
        return [
            Example(path, len(ids.sampled), images=_images(episode.shown(turn)))
            for turn, ids, path in episode.token_paths()
            if turn.player == player
        ]
    messages, turns = episode.messages, (each for each in episode.turns if each.player == player)
    pairs = ((episode.shown(turn), messages[turn.message : turn.message + 2]) for turn in turns)
    return _from_text(pairs, renderer)


def _from_text(
    replies: Iterable[tuple[Sequence[Message], Sequence[Message]]], renderer: Renderer
) -> Demonstration:
    """Takes each prompt, and its reply with the message after. Gives the ids as if sampled."""
    transcript, turns = Transcript(), []
    for shown, (reply, *after) in replies:
        prompt = renderer.prompt(shown, transcript)
        calls_tool = bool(after) and after[0].role == "tool"
        # Inline, a tool's result follows the call directly, with no end token between.
        ids = renderer.reply_ids(
            reply.content, closed=not (renderer.inline and calls_tool), after=prompt
        )
        transcript = renderer.with_reply(prompt, reply.content, ids)
        turns.append(Example(transcript.ids, len(ids), images=_images(shown)))
    return turns


def _images(messages: Sequence[Message]) -> tuple[bytes, ...]:
    return tuple(image for message in messages for image in message.images)
