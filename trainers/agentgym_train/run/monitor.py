"""Where a run's metrics and episodes go: their files, the trackers, the curve and the terminal."""

import io
import logging
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from agentgym.episodes.episode import Episode
from agentgym.episodes.metrics import Result, summarize
from agentgym.errors import AgentGymError
from agentgym.util.atomic import write_atomically
from agentgym.util.progress import ProgressBar
from agentgym.util.redaction import redact
from agentgym.util.seeding import derive_seed
from agentgym_train.config.settings import Config
from agentgym_train.rollouts.collector import Collected
from agentgym_train.rollouts.tasks import task_key
from agentgym_train.run.folder import RunFolder
from agentgym_train.run.spending import share_done
from agentgym_train.run.state import FORMAT_VERSION

_BY_SOURCE = {"episodes", "success_rate", "mean_return"}
logger = logging.getLogger("agentgym")
WINDOW = 10
Tracker = Callable[[int, dict[str, float]], None]
_PANELS = {"success_rate": "Success", "mean_return": "Return", "entropy": "Entropy (nats)"}


class Monitor:
    def __init__(
        self, config: Config, folder: RunFolder, rows: list[dict[str, Any]], cleanup: ExitStack
    ) -> None:
        self.config, self.folder, self.rows = config, folder, rows
        self.bar = cleanup.enter_context(ProgressBar(enabled=config.log.progress))
        self._trackers = open_trackers(config, folder.path, cleanup)
        self._signs = collapse_signs(rows)

    def warmup(self, step: int, metrics: dict[str, Any]) -> None:
        self._record({"kind": "warmup", "step": step, **metrics}, step)
        self.bar.advance(f"loss {metrics['loss']:.3f}")

    def selection(self, played: Sequence[Episode]) -> None:
        if self.config.log.episodes_every:
            self.folder.write_episodes(0, "selection", played)
        tasks = len({task_key(episode) for episode in played})
        kept = len({task_key(episode) for episode in played if episode.success})
        result = summarize(played).model_dump(mode="json")
        self._record({"kind": "selection", **result, "tasks": tasks, "kept_tasks": kept}, 0)
        self.bar.say(f"Task selection kept {kept} of {tasks} tasks.")

    def start_training(self, update: int) -> None:
        """Under a budget, nobody knows how many updates are left."""
        if self.config.stop.budgets:
            self.bar.start("Training (%)", 100, _percent(self.config, self.rows))
        else:
            self.bar.start("Training", self.config.updates, update)

    def update(
        self, update: int, collected: Collected, metrics: dict[str, Any], version: int
    ) -> None:
        """`version` is that of the weights which the update began with."""
        played, every = summarize(collected.played), self.config.log.episodes_every
        if collected.played and every and update % every == 0:
            self.folder.write_episodes(update, "train", collected.played)
        if self.config.algorithm.success_filter:
            metrics["kept_groups"] = len(collected.groups)
        inherited = (
            turn for e in collected.played for turn in e.turns[: e.inherited_turns] if e.scored
        )
        if tokens := sum(turn.reply_tokens for turn in inherited):
            metrics["inherited_tokens"] = tokens
        if tokens := sum(episode.unplayed_tokens for episode in collected.played):
            metrics["unplayed_tokens"] = tokens
        if self.config.staleness:
            versions = (turn.policy_version for e in collected.played for turn in e.turns)
            metrics["versions_behind"] = version - min(versions, default=version)
        row = {"kind": "train", "update": update, **played.model_dump(mode="json"), **metrics}
        if self.config.mix:
            row["mix"] = {
                name: summarize(episodes).model_dump(include=_BY_SOURCE)
                for name, episodes in collected.by_source.items()
            }
        has_cost = getattr(self.config.algorithm, "tool_cost", None)
        if update == 1 and has_cost and not played.tool_calls:
            logger.warning("No tool was called, so algorithm.tool_cost has had nothing to count.")
        signs = collapse_signs([*self.rows, row])
        row["warnings"] = [message for name, message in signs.items() if name not in self._signs]
        self._signs = signs
        for message in row["warnings"]:
            logger.warning("Update %d: the run may have collapsed: %s", update, message)
        self._record(row, update)
        steps = 1
        if self.config.stop.budgets:
            steps = _percent(self.config, self.rows) - _percent(self.config, self.rows[:-1])
        for _ in range(steps):
            self.bar.advance(f"success {played.success_rate:.2f}" if played.episodes else "")

    def evaluation(
        self, update: int, name: str, result: Result, scored_on: str, untrained: bool
    ) -> None:
        kind = "untrained" if untrained else "eval"
        about = {"kind": kind, "update": update, "set": name, "scored_on": scored_on}
        self._record({**about, **result.model_dump(mode="json")}, update)
        stage = "Untrained" if untrained else f"Update {update}"
        self.bar.say(f"{stage}, {name} ({scored_on}): {result}")

    def draw(self) -> None:
        if not self.config.log.curve:
            return
        title = f"{self.config.env.id}, {self.config.model.name.rpartition('/')[2]}"
        write_atomically(self.folder.path / "curve.png", draw_curve(self.rows, title))

    def _record(self, row: dict[str, Any], step: int) -> None:
        row["version"] = FORMAT_VERSION
        self.rows.append(row)
        self.folder.append_metrics(row)
        for track in self._trackers:
            track(step, scalars(row))


def _percent(config: Config, rows: Sequence[Mapping[str, Any]]) -> int:
    return int(100 * share_done(config, rows))


def collapse_signs(rows: Sequence[Mapping[str, Any]]) -> dict[str, str]:
    """A message for each sign in the last `WINDOW` updates, by the sign's name."""
    updates = [row for row in rows if row["kind"] == "train"]
    if len(updates) < WINDOW:
        return {}

    def mean(key: str, end: int = len(updates)) -> float:
        values = [row[key] for row in updates[end - WINDOW : end] if row.get(key) is not None]
        return statistics.fmean(values) if values else float("nan")

    signs = {}
    success, entropy, invalid = mean("success_rate"), mean("entropy"), mean("invalid_rate")
    peak = max(mean("success_rate", end) for end in range(WINDOW, len(updates) + 1, WINDOW))
    if peak >= 0.2 and success < peak / 2:
        signs["success"] = (
            f"success fell from {peak:.2f} to {success:.2f}. Try a lower optimizer.lr or a "
            "higher algorithm.kl."
        )
    if success < 0.9 and entropy < min(0.05, mean("entropy", WINDOW) / 4):
        signs["entropy"] = (
            f"entropy fell to {entropy:.3f} with success at {success:.2f}, so it has stopped "
            "exploring. Try a higher algorithm.entropy_bonus."
        )
    if success < 0.9 and mean("flat_groups") == 1:
        signs["signal"] = (
            f"no group's rewards have differed for {WINDOW} updates, so there is nothing to learn "
            "from. Try a warm-up, easier tasks or larger groups."
        )
    if invalid > max(0.5, mean("invalid_rate", WINDOW) + 0.25):
        signs["invalid"] = f"{invalid:.0%} of actions are now invalid. Try a lower optimizer.lr."
    return signs


def open_trackers(config: Config, folder: Path, cleanup: ExitStack) -> list[Tracker]:
    trackers = [_tensorboard(folder, cleanup)] if config.log.tensorboard else []
    return trackers + ([_wandb(config, folder, cleanup)] if config.log.wandb else [])


def scalars(row: Mapping[str, Any]) -> dict[str, float]:
    """A row's numbers, named like `train/entropy` or `eval/SET/success_rate`."""
    prefix = "/".join(filter(None, (row["kind"], row.get("set"))))
    parts = {f"reward/{name}": value for name, value in row.get("reward_parts", {}).items()}
    parts |= {f"score/{name}": value for name, value in row.get("scores", {}).items()}
    for name, result in row.get("by_task_type", {}).items():
        parts[f"success_rate/{name}"] = result["success_rate"]
    for source, result in row.get("mix", {}).items():
        parts |= {f"mix/{source}/{name}": value for name, value in result.items()}
    return {
        f"{prefix}/{name}": value
        for name, value in {**row, **parts}.items()
        if type(value) in (int, float) and name not in ("version", "update", "step")
    }


def _tensorboard(folder: Path, cleanup: ExitStack) -> Tracker:
    from torch.utils.tensorboard import SummaryWriter

    writer = cleanup.enter_context(SummaryWriter(folder / "tensorboard", flush_secs=10))

    def track(step: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            writer.add_scalar(name, value, step)

    return track


def _wandb(config: Config, folder: Path, cleanup: ExitStack) -> Tracker:
    import wandb

    marker = folder / "wandb-id"  # So that a resumed run continues the same chart.
    if not marker.exists():
        drawn = derive_seed(str(folder.resolve()), folder.stat().st_mtime_ns)
        write_atomically(marker, f"{drawn:x}".encode())
    name = folder.resolve().name
    variant = folder.resolve().parent.name if name == f"seed-{config.seed}" else None
    try:
        run = wandb.init(
            project=config.log.wandb,
            name=f"{variant}/{name}" if variant else name,
            group=variant,
            id=marker.read_text(),
            resume="allow",
            dir=folder,
            config=redact(config.model_dump(mode="json")),
            settings=wandb.Settings(x_disable_meta=True),  # That holds the command line.
        )
    except wandb.Error as error:
        raise AgentGymError(f"Weights & Biases did not start: {error}") from error
    cleanup.callback(run.finish)
    run.define_metric("*", step_metric="update")
    return lambda step, values: run.log({"update": step, **values})


def draw_curve(rows: Sequence[Mapping[str, Any]], title: str) -> bytes:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    figure.suptitle(title, parse_math=False)
    series = {"training": [row for row in rows if row["kind"] == "train"]}
    for row in rows:
        if row["kind"] == "eval":
            series.setdefault(f"set: {row['set']}", []).append(row)
    for axes, (key, label) in zip(figure.subplots(1, 3), _PANELS.items(), strict=True):
        for name, all_points in series.items():
            points = [row for row in all_points if row.get(key) is not None]
            x, y = [row["update"] for row in points], [row[key] for row in points]
            if name == "training":
                axes.plot(x, y, color="0.6", linewidth=1, label=name)
            elif points:
                (line,) = axes.plot(x, y, marker="o", markersize=4, label=name)
                # Each point is on the same tasks, so how they were drawn plays no part.
                bounds = [row.get("fixed_tasks_ci95", row["ci95"]) for row in points]
                if key == "success_rate" and all(bounds):
                    axes.fill_between(
                        x, *zip(*bounds, strict=True), color=line.get_color(), alpha=0.2
                    )
        axes.set(title=label, xlabel="Update")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylim(-0.02, 1.02)
    figure.axes[0].legend()
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110)
    return picture.getvalue()
