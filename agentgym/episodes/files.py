"""Episodes on disk: JSONL, one episode a line, gzipped if the name ends in `.gz`."""

import base64
import gzip
import itertools
import json
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pydantic_core
from pydantic import ValidationError

from agentgym.episodes.episode import FORMAT_VERSION, Episode
from agentgym.episodes.rows import episode_row
from agentgym.errors import AgentGymError
from agentgym.util.atomic import write_atomically
from agentgym.util.files import check_version, first_problem, read_records
from agentgym.util.image_files import REFERENCE, load_image, store_image
from agentgym.util.redaction import redact
from agentgym.util.tabular import SHOWN_ROWS, Tabular, rows_as_html

_RUN_FILE = re.compile(r"update-(\d{1,12})-(.+?)\.jsonl?(\.gz)?")


def write_episodes(
    path: str | os.PathLike[str], episodes: Iterable[Episode], *, share_images: bool = False
) -> None:
    """With `share_images`, images go into a folder beside the file, and not into the file."""
    path = Path(path)
    images = path.parent if share_images else None
    data = b"".join(episode_line(episode, images) for episode in episodes)
    write_atomically(path, gzip.compress(data, 6, mtime=0) if path.suffix == ".gz" else data)


def episode_line(episode: Episode, images: Path | None = None) -> bytes:
    """`images` is the folder of the file that the line is for. Without it, they are base64."""
    episode = redact_episode(episode)
    if images is None or not any(message.images for message in episode.messages):
        return episode.model_dump_json().encode() + b"\n"
    record = episode.model_dump(mode="json", exclude={"messages": {"__all__": {"images"}}})
    for written, message in zip(record["messages"], episode.messages, strict=True):
        written["images"] = [store_image(images, image) for image in message.images]
    return pydantic_core.to_json(record) + b"\n"


def redact_episode(episode: Episode) -> Episode:
    """Token ids spell out their text, so they go if that held a secret."""
    clean = redact(episode)
    if clean.messages is episode.messages:
        return clean
    turns = [turn.model_copy(update={"tokens": None}) for turn in clean.turns]
    return clean.model_copy(update={"turns": turns})


class EpisodeTable(Tabular):
    """A row for each stored episode. Its `file` and `episode` say where that is."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def rows(self) -> list[dict[str, Any]]:
        return list(self._rows())

    def _repr_html_(self) -> str:
        """Without reading them all."""
        rows = list(itertools.islice(self._rows(), SHOWN_ROWS + 1))
        rest = f"<p>The first {SHOWN_ROWS} rows</p>" if rows[SHOWN_ROWS:] else ""
        return rows_as_html(rows[:SHOWN_ROWS]) + rest

    def _rows(self) -> Iterator[dict[str, Any]]:
        for file, number, episode in numbered_episodes(self.path):
            label, update = label_and_update(file.name)
            in_run = {} if update is None else {"update": update, "label": label}
            yield {**in_run, **episode_row(episode), "file": str(file), "episode": number}


class Episodes(EpisodeTable, Iterator[Episode]):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._unread = numbered_episodes(path)

    def __next__(self) -> Episode:
        return next(self._unread)[2]


def read_episodes(path: str | os.PathLike[str]) -> Episodes:
    """The episodes in a file, in a folder of such files, or in a run's folder, one at a time.

    `to_pandas()` gives a row for each.
    """
    return Episodes(Path(path).expanduser())


def numbered_episodes(path: Path) -> Iterator[tuple[Path, int, Episode]]:
    """Each with its file and its place there, from 0."""
    files = episode_files(path)
    if not files and path.name != "episodes" and not (path / "episodes").is_dir():
        raise AgentGymError(f"{path} holds no file of episodes, and no folder `episodes`.")
    for file in files:
        for number, (place, record) in enumerate(_records(file)):
            yield file, number, parse_episode(place, record, file.parent)


def read_episode(path: Path, number: int) -> tuple[Path, Episode]:
    """The one at that place of a file, from 0. A folder will do if it holds just one file."""
    files = episode_files(path.expanduser())
    if len(files) != 1:
        hint = f" Name one, such as {files[-1]}." if files else ""
        raise AgentGymError(f"{path} holds {len(files)} files of episodes.{hint}")
    count = 0
    for count, (place, record) in enumerate(_records(files[0]), 1):
        if count > number:
            return files[0], parse_episode(place, record, files[0].parent)
    raise AgentGymError(f"{files[0]} has {count:,} episodes, which count from 0.")


def _records(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    in_result = (file.parent.parent / "result.json").exists()  # A kill leaves half a line.
    return read_records(file, growing=in_result)


def label_and_update(name: str) -> tuple[str, int | None]:
    """Of a run's file, such as `train` or `eval-SET`. Any other file's label is its name."""
    found = _RUN_FILE.fullmatch(name)
    return (found[2], int(found[1])) if found else (name, None)


def episode_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    folder = path / "episodes" if (path / "episodes").is_dir() else path
    endings = (".jsonl", ".jsonl.gz", ".json", ".json.gz")
    files = [f for f in sorted(folder.iterdir()) if f.name.endswith(endings) and f.name[0] != "."]
    if folder != path or any(file.name.endswith(endings[:2]) for file in files):
        return files
    results = (report.parent / "episodes" for report in sorted(path.rglob("result.json")))
    return [file for each in results if (file := each / "episodes.jsonl").is_file()] or files


def parse_episode(place: str, record: dict[str, Any], folder: Path) -> Episode:
    """`folder` is that of the record's file, where its images are."""
    check_version(place, record, FORMAT_VERSION)
    try:
        episode = Episode.model_validate_json(json.dumps(_with_images(record, folder)))
    except ValidationError as error:
        raise AgentGymError(f"{place}: not an episode ({first_problem(error)}).") from error
    if not math.isfinite(sum(turn.reward(who) for turn in episode.turns for who in turn.rewards)):
        raise AgentGymError(f"{place}: not an episode (a reward is not a finite number).")
    return episode


def _with_images(record: dict[str, Any], folder: Path) -> dict[str, Any]:
    def image(given: Any) -> Any:
        if isinstance(given, str) and REFERENCE.fullmatch(given):
            return base64.urlsafe_b64encode(load_image(folder, given)).decode()
        return given

    def message(given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("images"), list):
            return {**given, "images": [image(each) for each in given["images"]]}
        return given

    messages = record.get("messages")
    return {**record, "messages": [*map(message, messages)]} if type(messages) is list else record
