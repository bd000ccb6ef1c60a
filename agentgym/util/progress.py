"""A progress bar with the time left. In a log file, it is a line now and then."""

import contextlib
import copy
import html
import time
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console

SECONDS_BETWEEN_LINES = 15
REFRESHES_PER_SECOND = 2


class ProgressBar:
    def __init__(self, enabled: bool = True) -> None:
        self._console = Console(
            stderr=True, quiet=not enabled, highlight=False, soft_wrap=True, force_jupyter=False
        )
        # Rich's own bar needs ipywidgets there.
        self._cell = _NotebookBar() if enabled and Console().is_jupyter else None
        self._live = enabled and not self._cell and self._console.is_interactive
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[status]}"),
            console=self._console,
            transient=True,
            refresh_per_second=REFRESHES_PER_SECOND,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("", status="", visible=False)

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()
        if self._cell:
            self._cell.show([])

    def start(self, label: str, total: int, done: int = 0) -> None:
        self._label, self._total, self._first, self._done = label, total, done, done
        self._started = self._last_line = time.monotonic()
        self._bar.reset(
            self._task, total=total, completed=done, description=label, visible=True, status=""
        )
        if self._cell:
            self._cell.show(self._bar.tasks)

    @contextlib.contextmanager
    def below(self, label: str, total: int) -> Iterator[Self]:
        """A second bar, for a part of the work."""
        part = copy.copy(self)
        part._task = self._bar.add_task("", status="", visible=False)
        part.start(label, total)
        try:
            yield part
        finally:
            self._bar.remove_task(part._task)

    def advance(self, status: str = "") -> None:
        self._done += 1
        now = time.monotonic()
        left = (now - self._started) / (self._done - self._first) * (self._total - self._done)
        status = ", ".join(filter(None, (status, f"{timedelta(seconds=round(left))} left")))
        self._bar.update(self._task, completed=self._done, status=status)
        if self._cell:
            if now - self._last_line >= 1 / REFRESHES_PER_SECOND:
                self._last_line = now
                self._cell.show(self._bar.tasks)
        elif not self._live and now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            self.say(f"{self._label} {self._done}/{self._total}: {status}")

    def say(self, line: str) -> None:
        if self._cell:
            print(line)  # A notebook shows stderr as a warning.
        else:
            self._console.print(line, markup=False)


class _NotebookBar:
    def __init__(self) -> None:
        from IPython.display import display

        self._output = display({"text/plain": ""}, raw=True, display_id=True)

    def show(self, tasks: Sequence[progress.Task]) -> None:
        lines, bars = [], []
        for task in (each for each in tasks if each.visible):
            lines.append(
                f"{task.description} {task.completed}/{task.total} {task.fields['status']}"
            )
            bar = f'<progress value="{task.completed}" max="{task.total}"></progress>'
            bars.append(f'<div class="mathjax_ignore">{bar} {html.escape(lines[-1])}</div>')
        self._output.update({"text/plain": "\n".join(lines), "text/html": "".join(bars)}, raw=True)
