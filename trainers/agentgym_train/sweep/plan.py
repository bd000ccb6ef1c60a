"""A sweep's runs: the settings and the folder of each, and the checks before any starts."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from agentgym.errors import AgentGymError, warn_once
from agentgym_train.config.recipe import combine, load_config
from agentgym_train.config.settings import Config
from agentgym_train.run.folder import RunFolder
from agentgym_train.run.inputs import edited, input_digests, stored_inputs
from agentgym_train.run.preparation import changed_settings, new_state
from agentgym_train.run.state import read_state
from agentgym_train.sweep.grid import Point, Sweep, Variant, describe, point_folder

_FREE_TO_CHANGE = ("description", "log.", "check_memory", "hardware", "max_error_rate")
_PROBLEMS_SHOWN = 10


@dataclass(frozen=True, eq=False)
class Run:
    name: str
    config: Config
    path: Path

    @property
    def folder(self) -> RunFolder:
        return RunFolder(self.path)

    @property
    def log(self) -> Path:
        return self.path.with_name(f"{self.path.name}.log")

    @property
    def is_finished(self) -> bool:
        last = self.folder.summary_file.is_file() and self.folder.last_checkpoint()
        return bool(last and read_state(last).config.updates == self.config.updates)


def reported_runs(sweep: Sweep, variant: Variant, point: Point, out: Path) -> list[Run]:
    return _runs(variant.name, _config(sweep, variant, point), sweep.seeds, out / variant.folder)


def tuning_runs(sweep: Sweep, variant: Variant, point: Point, out: Path) -> list[Run]:
    config = _config(sweep, variant, point)
    if "validation" not in config.eval.sets or len(config.eval.sets) == 1:
        config.eval.halves = ["validation"]
    folder = out / variant.folder / "tuning" / point_folder(point)
    return _runs(f"{variant.name}, trying {describe(point)}", config, sweep.tuning_seeds, folder)


def check_all(sweep: Sweep, out: Path, may_redraw: bool) -> list[Run]:
    """Raises with the problems of all the variants. Returns one run of each that has work left.

    With `may_redraw`, a row that has finished stands even if its files have been edited since.
    """
    problems, left = defaultdict[str, list[str]](list), []
    names: dict[str, str] = {}

    @contextmanager
    def noted(name: str) -> Iterator[None]:
        try:
            yield
        except AgentGymError as error:
            problems[str(error)].append(name)

    for variant in sweep.variants:
        for point in variant.points or [{}]:
            with noted(", ".join(filter(None, [variant.name, describe(point)]))):
                runs = reported_runs(sweep, variant, point, out)
                twin = names.setdefault(runs[0].config.model_dump_json(), variant.name)
                if twin != variant.name:
                    warn_once(f"{twin} and {variant.name} have the same settings.")
                stored = tuning_runs(sweep, variant, point, out) if point else runs
                check_stored(stored)
                is_finished = all(run.is_finished for run in (*stored, *runs))
                _check_unedited([*stored, *runs], may_stand=is_finished and may_redraw)
                if not is_finished:
                    left.append(runs[0])
    for run in () if problems else left:  # These import torch, and start environments.
        with noted(run.name):
            _check_can_run(run, sweep)
    if problems:
        lines = [f"{'; '.join(dict.fromkeys(who))}: {what}" for what, who in problems.items()]
        raise AgentGymError("\n".join(["No run was started.", *lines[:_PROBLEMS_SHOWN]]))
    return left


def check_stored(runs: Sequence[Run]) -> None:
    """A run that has begun can get more updates. Any other change would make it two runs in one."""
    for run in runs:
        if not (last := run.folder.last_checkpoint()):
            continue
        for key, was in changed_settings(run.config, read_state(last), run.folder).items():
            is_longer = key == "updates" and was < run.config.updates
            if not (is_longer or key.startswith(_FREE_TO_CHANGE)):
                raise AgentGymError(
                    f"{run.path} was trained with {describe({key: was})}. Choose another --out, "
                    f"or delete {run.path.parent}/seed-* to train those again."
                )


def _check_unedited(runs: Sequence[Run], may_stand: bool) -> None:
    """A row's seeds must all learn from the same code and files."""
    today = input_digests(runs[0].config)
    for run in runs:
        last = run.folder.last_checkpoint()
        for key in edited(stored_inputs(read_state(last), run.path), today) if last else ():
            if not may_stand:
                raise AgentGymError(
                    f"{key} was edited after {run.path} began. Undo that, choose another --out, "
                    f"or delete {run.path.parent}/seed-* to train those again."
                )
            warn_once(f"{key} has been edited. The table shows the runs from before that.")


def _config(sweep: Sweep, variant: Variant, point: Point) -> Config:
    overrides = combine(sweep.settings, variant.settings, point)
    if "seed" in overrides:
        raise AgentGymError("A sweep sets each run's seed. Give them as --seeds 0,1,2.")
    config = load_config(sweep.recipe, overrides)
    if config.stop.after_warmup:
        raise AgentGymError("For a row with the warm-up alone, set updates=0.")
    sets = config.eval.sets
    has_both = "validation" in sets and len(sets) > 1
    if config.eval.halves is None and not has_both and ("test" not in sets or variant.points):
        config.eval.halves = ["validation", "test"]
    if config.eval.halves == ["validation"]:
        raise AgentGymError("A sweep reports on test tasks, and eval.halves leaves those out.")
    if variant.points and not (has_both or config.eval.halves):
        raise AgentGymError("Tuning needs validation tasks. Leave out eval.halves.")
    if has_both:  # The first set picks a run's best checkpoint.
        config.eval.sets = {"validation": sets["validation"], **sets}
    return config


def _runs(name: str, config: Config, seeds: Sequence[int], folder: Path) -> list[Run]:
    """Each seed draws its own evaluation, so that an interval over seeds covers that luck too."""
    runs = []
    for seed in seeds:
        own = config.model_copy(deep=True, update={"seed": seed})
        own.eval.seed += seed
        runs.append(Run(f"{name}, seed {seed}", own, folder / f"seed-{seed}"))
    return runs


def _check_can_run(run: Run, sweep: Sweep) -> None:
    from agentgym_train.run.preflight.checks import check_known_elsewhere, check_run

    state = new_state(run.config, "")
    if sweep.ray and run.config.cluster.uses_ray:
        raise AgentGymError(
            "This run starts its own processes on Ray. Leave out --ray, and give cluster=ADDRESS."
        )
    if sweep.ray not in (None, "local"):  # Its cards cannot be seen from here.
        state.config.check_memory = False
    check_known_elsewhere(run.config, "A sweep's processes")
    sets = check_run(state, is_resumed=False)[0].eval_sets
    if not run.config.eval.halves and "validation" in sets:
        test = sets.get("test") or list(sets.values())[1]
        if test.keys & sets["validation"].keys:
            raise AgentGymError(
                "The validation and test sets have tasks in common. Give each its own, or name "
                "one set, which is then halved."
            )
