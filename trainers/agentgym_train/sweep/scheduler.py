"""Training a list of runs, several at once, with one progress bar for them all."""

import contextlib
import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from agentgym.errors import AgentGymError
from agentgym.util.progress import ProgressBar
from agentgym.util.redaction import redact_error
from agentgym_train.run.spending import share_done
from agentgym_train.sweep.launchers import Launcher
from agentgym_train.sweep.plan import Run
from agentgym_train.sweep.warmups import shared_warmups, start_from

POLL_SECONDS = 1.0
logger = logging.getLogger("agentgym")


class Scheduler:
    def __init__(
        self, launcher: Launcher, recipe: str, out: Path, bar: ProgressBar, stop: threading.Event
    ) -> None:
        self._launcher, self._recipe, self._out = launcher, recipe, out
        self._bar, self._stop = bar, stop
        self.failures: dict[Path, str] = {}
        """Why a run failed, by its folder."""

    def train(self, label: str, runs: Sequence[Run], on_end: Callable[[Run], None]) -> None:
        """Those that have not finished. A failure does not stop the others."""
        warmups = shared_warmups(runs, self._out)
        self._train_all("Warm-ups", list(warmups), {}, lambda _: None)
        starts = {run: warmup for warmup, waiting in warmups.items() for run in waiting}
        # By seed, so that an early table has every row.
        self._train_all(label, sorted(runs, key=lambda run: run.config.seed), starts, on_end)

    def _train_all(
        self, label: str, runs: Sequence[Run], starts: dict[Run, Run], on_end: Callable[[Run], None]
    ) -> None:
        left = [run for run in runs if not run.is_finished]
        if not left or self._stop.is_set():
            return
        percent = 100 * (len(runs) - len(left)) // len(runs)
        self._bar.start(f"{label} (%)", 100, percent)
        pool = ThreadPoolExecutor(self._launcher.jobs)
        pending: dict[Future[str], Run] = {
            pool.submit(self._train, run, starts.get(run)): run for run in left
        }
        try:
            while pending:
                if self._stop.is_set():
                    self._launcher.stop()
                for future in wait(pending, POLL_SECONDS, FIRST_COMPLETED).done:
                    run, failure = pending.pop(future), future.result()
                    if failure and not self._stop.is_set():
                        self.failures[run.path] = failure
                        log = f" See {run.log}." if run.log.exists() else ""
                        logger.warning("%s failed: %s%s", run.name, failure, log)
                    on_end(run)
                running = [run for future, run in pending.items() if future.running()]
                ended = len(runs) - len(pending)
                reached = int(100 * (ended + sum(map(_share_done, running))) / len(runs))
                while percent < reached:
                    percent += 1
                    self._bar.advance(f"{ended} of {len(runs)} runs ended")
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _train(self, run: Run, warmup: Run | None) -> str:
        if self._stop.is_set():
            return ""
        try:
            if warmup and (failure := self.failures.get(warmup.path)):
                return f"Its warm-up failed: {failure}"
            if warmup:
                start_from(warmup, run, self._recipe)
            run.log.parent.mkdir(parents=True, exist_ok=True)
            run.log.touch()
        except (AgentGymError, OSError) as error:
            return redact_error(str(error))
        paths = {"path": str(run.path.absolute()), "log": str(run.log.absolute())}
        config = run.config.model_dump(mode="json")
        return self._launcher.train({"recipe": self._recipe, "config": config, **paths})


def _share_done(run: Run) -> float:
    with contextlib.suppress(AgentGymError, OSError):  # The run itself will say what is wrong.
        return share_done(run.config, list(run.folder.read_metrics()))
    return 0.0
