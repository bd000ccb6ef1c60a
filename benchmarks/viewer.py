"""The viewer on 100,000 episodes, against loading them with `agentgym.read_episodes`.

    python benchmarks/viewer.py [--json] [--episodes N] [--against COMMIT] [--repeats N]

The episodes are those of tests/fixtures/run-v1, repeated with other seeds and log-probabilities,
as tries at 5,000 tasks with four columns. One category always fails, with a tool error. Each view
is opened in a new process, and is asked over HTTP, as its page asks it. Seconds are those of the
CPU, which a busy machine changes least, and the least of the repeats. Loading is measured on a
tenth of the episodes, and `ratio` is ten times its memory over the viewer's.

With `--against`, that commit's list is measured too, on the same episodes without their columns
and tool errors. `slowest_view` is then the most that a view takes to read them all, over that list.
"""

import gzip
import io
import itertools
import json
import random
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import httpx

import agentgym
import command_line
from agentgym.episodes.files import episode_line
from agentgym.viewer.server import ViewerApi, ViewerServer
from processes import apart, forget_peak, megabytes

ROOT = Path(__file__).parent.parent
RUN = ROOT / "tests" / "fixtures" / "run-v1" / "run"
FILES_OF_A_RUN = 1000
TASKS = 5000
Figures = dict[str, float]


def lines(count: int, with_columns: bool) -> Iterator[bytes]:
    """They repeat far apart, so that gzip gains nothing by it."""
    generator, distinct = random.Random(0), []
    episodes = itertools.cycle(agentgym.read_episodes(RUN))
    for task, episode in zip(range(min(TASKS, count // 2)), episodes, strict=False):
        category, level = generator.randrange(12), generator.randrange(5)
        episode.seed, episode.task = 123456789, task
        episode.success = category > 0 and generator.random() < 0.6
        episode.columns = {"id": f"q{task}", "category": f"c{category}", "level": level}
        episode.columns["words"] = generator.randrange(300)
        episode.turns[0].tool_errors = () if category else (f"search: no page {task}",)
        for _, tokens, _ in episode.token_paths():
            tokens.logprobs = [-generator.random() for _ in tokens.sampled]
        newer: Any = {"columns": True, "turns": {"__all__": {"tool_errors"}}}
        older = episode.model_dump_json(exclude=newer).encode() + b"\n"
        distinct.append(episode_line(episode) if with_columns else older)
    for number, line in zip(range(count), itertools.cycle(distinct)):
        yield line.replace(b"123456789", b"%d" % number, 1)


def write_layouts(folder: Path, count: int, with_columns: bool = True) -> dict[str, Path]:
    plain, packed = folder / "all.jsonl", folder / "all.jsonl.gz"
    run, evaluated = folder / "run", folder / "evaluated"
    for each in (run, evaluated):
        (each / "episodes").mkdir(parents=True)
    source, size = lines(count, with_columns), -(-count // FILES_OF_A_RUN)
    for update in range(FILES_OF_A_RUN):
        data = b"".join(itertools.islice(source, size))
        small, half = gzip.compress(data, 1), 2 * update // FILES_OF_A_RUN
        for path in (
            plain,
            packed,
            run / "episodes" / f"update-{update:06}-train.jsonl.gz",
            evaluated / "episodes" / f"update-{half:06}-eval-eval.jsonl.gz",
        ):
            with path.open("ab") as file:
                file.write(data if path == plain else small)
    return {
        "one_file": plain,
        "one_gzipped_file": packed,
        "run_of_1000_files": run,
        "two_evaluations": evaluated,
    }


class Page:
    """Asks as the viewer's page does, and keeps the times."""

    def __init__(self, path: Path) -> None:
        server = ViewerServer(ViewerApi([path]))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._client = httpx.Client(
            base_url=server.url, params={"source": path.name}, trust_env=False, timeout=600
        )
        self._figures: Figures = {}
        self._before = megabytes("VmRSS")
        forget_peak()

    def timed(self, name: str, route: str, whole: bool = True, **asked: Any) -> Any:
        started = time.process_time()
        while True:
            answer = self._client.get(f"api/{route}", params=asked).raise_for_status().json()
            if answer["complete"] or not whole:
                self._figures[f"{name}_seconds"] = round(time.process_time() - started, 3)
                return answer

    def figures(self) -> Figures:
        return {**self._figures, "added_megabytes": megabytes("VmHWM") - self._before}


def episodes(path: Path, count: int, code: Path = ROOT) -> Figures:
    assert Path(agentgym.__file__).resolve().is_relative_to(code.resolve())
    page = Page(path)
    assert len(page.timed("first_page", "episodes", whole=False)["rows"]) == 50
    assert page.timed("the_rest", "episodes")["total"] == count
    last = page.timed("last_page", "episodes", page=-(-count // 50))["rows"][-1]
    page.timed("filtered_and_sorted_page", "episodes", outcome="success", order="longest", page=9)
    assert page.timed("one_episode", "episode", file=last["file"], number=last["number"])["episode"]
    assert page.timed("text_search", "episodes", text="in no episode")["total"] == 0
    return page.figures()


def failures(path: Path, count: int) -> Figures:
    page = Page(path)
    assert page.timed("first_page", "groups", whole=False)["groups"]
    answer = page.timed("the_rest", "groups")
    assert (answer["total"], answer["outliers"][0]["value"]) == (count, "c0")
    assert len(page.timed("another_grouping", "groups", by="column:level")["groups"]) == 5
    where = json.dumps([["column:category", "c0"]])
    assert page.timed("episodes_of_a_group", "episodes", where=where)["rows"]
    return page.figures()


def before_and_after(path: Path, count: int) -> Figures:
    page = Page(path)
    page.timed("first_page", "changes", whole=False)
    assert page.timed("the_rest", "changes")["paired"] == min(TASKS, count // 2)
    assert page.timed("another_list", "changes", kind="same")["rows"]
    return page.figures()


def load(path: Path, count: int) -> Figures:
    before, started = megabytes("VmRSS"), time.process_time()
    assert len(list(itertools.islice(agentgym.read_episodes(path), count))) == count
    seconds = round(time.process_time() - started, 1)
    return {"seconds": seconds, "added_megabytes": megabytes("VmHWM") - before}


def earlier_episodes(code: Path, path: Path, count: int) -> Figures:
    sys.path.insert(0, str(code))  # The new process starts with this path.
    try:
        return apart(episodes, path, count, code)
    finally:
        sys.path.remove(str(code))


def check_out(commit: str, folder: Path) -> None:
    packed = subprocess.check_output(["git", "archive", commit, "agentgym"], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        archive.extractall(folder, filter="data")


def least(views: Mapping[str, Callable[[], Figures]], repeats: int) -> dict[str, Figures]:
    """The views take turns, so that a busy spell slows them alike."""
    rounds = [{name: view() for name, view in views.items()} for _ in range(repeats)]
    return {
        name: {key: min(each[name][key] for each in rounds) for key in figures}
        for name, figures in rounds[0].items()
    }


def main() -> None:
    parser = command_line.parser(__doc__)
    parser.add_argument("--episodes", type=int, default=100_000)
    parser.add_argument("--against", metavar="COMMIT")
    parser.add_argument("--repeats", type=int, default=1)
    chosen = parser.parse_args()
    count, measured = chosen.episodes, {}
    with tempfile.TemporaryDirectory() as name:
        layouts, earlier = write_layouts(Path(name), count), Path(name) / "earlier"
        if chosen.against:
            check_out(chosen.against, earlier)
            older = write_layouts(earlier, count, with_columns=False)
        for layout, path in layouts.items():
            own = (before_and_after,) if layout == "two_evaluations" else (episodes, failures)
            views = {view.__name__: partial(apart, view, path, count) for view in own}
            if chosen.against:
                views["earlier"] = partial(earlier_episodes, earlier, older[layout], count)
            measured[layout] = least(views, chosen.repeats)
        size = layouts["one_file"].stat().st_size >> 20
        loaded = apart(load, layouts["one_file"], count // 10)
    ours = [(v, all_) for all_ in measured.values() for n, v in all_.items() if n != "earlier"]
    ratio = 10 * loaded["added_megabytes"] / max(1, *(each["added_megabytes"] for each, _ in ours))
    found = {"episodes": count, "megabytes": size, **measured, "loading_a_tenth": loaded}
    if chosen.against:
        slowest = max(to_read_all(each) / to_read_all(all_["earlier"]) for each, all_ in ours)
        found["slowest_view"] = round(slowest, 2)
    command_line.report(chosen, {**found, "ratio": round(ratio, 1)})


def to_read_all(figures: Figures) -> float:
    return figures["first_page_seconds"] + figures["the_rest_seconds"]


if __name__ == "__main__":
    main()
