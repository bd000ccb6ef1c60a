"""Episodes on disk: JSONL, one episode a line, gzipped if the name ends in `.gz`."""

import gzip
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from agentgym.atomic import write_atomically
from agentgym.episode import FORMAT_VERSION, Episode
from agentgym.errors import AgentGymError
from agentgym.text_files import read_records


def write_episodes(path: str | os.PathLike[str], episodes: Iterable[Episode]) -> None:
    path = Path(path)
    data = "".join(episode.model_dump_json() + "\n" for episode in episodes).encode()
    write_atomically(path, gzip.compress(data, 6, mtime=0) if path.suffix == ".gz" else data)


def read_episodes(path: str | os.PathLike[str]) -> Iterator[Episode]:
    """The episodes in a file, in a folder of such files, or in a run's folder."""
    for file in episode_files(Path(path)):
        for place, record in read_records(file):
            yield parse_episode(place, record)


def episode_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    folder = path / "episodes" if (path / "episodes").is_dir() else path
    endings = (".jsonl", ".jsonl.gz", ".json", ".json.gz")
    files = sorted(folder.iterdir())
    return [file for file in files if file.name.endswith(endings) and file.name[0] != "."]


def parse_episode(place: str, record: dict[str, Any]) -> Episode:
    version = record.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise AgentGymError(
            f"{place}: episode format {version} is newer than this AgentGym, which reads up to "
            f"{FORMAT_VERSION}. Upgrade it."
        )
    try:
        return Episode.model_validate_json(json.dumps(record))
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"])) or "the record"
        raise AgentGymError(f"{place}: not an episode ({field}: {problem['msg']}).") from error
