"""A run that first trains its own teacher, in a run of that teacher's own."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agentgym.errors import AgentGymError
from agentgym_train.config.algorithm import settings_class
from agentgym_train.config.recipe import with_overrides
from agentgym_train.config.settings import Config, StopSettings
from agentgym_train.run.folder import RunFolder
from agentgym_train.run.preparation import changed_settings, model_folder, resolved_state
from agentgym_train.run.state import RunState, read_state

TEACHER_RUN = "teacher-run"
logger = logging.getLogger("agentgym")


def teacher_config(config: Config) -> Config | None:
    """The run's own with GRPO, and then `teacher_training`. None if it trains no teacher."""
    changes = config.algorithm.teacher_to_train
    if changes is None or config.stop.after_warmup:
        return None
    plain = {"algorithm": settings_class("grpo")(), "stop": StopSettings(), "description": ""}
    try:
        return with_overrides(config.model_copy(update=plain), changes)
    except AgentGymError as error:
        raise AgentGymError(f"In algorithm.teacher_training: {error}") from error


def with_teacher(state: RunState, model: str) -> RunState:
    """A copy. Until the teacher is trained, checks and plans take the model that it starts from."""
    state, named = state.model_copy(deep=True), {"teacher": model_folder(model)}
    state.config.algorithm = state.config.algorithm.model_copy(update=named)
    return state


def train_teacher(
    teacher: Config,
    state: RunState,
    folder: RunFolder,
    run: Callable[[RunState, RunFolder, Path | None], Any],
) -> None:
    """Goes on with it if it has begun. Then it is the `teacher` of the state's config."""
    own = RunFolder(folder.path / TEACHER_RUN)
    last = own.last_checkpoint()
    if last and (changed := changed_settings(teacher, read_state(last), own)):
        raise AgentGymError(
            f"{own.path} was trained with another {min(changed)}. To use it all the same, set "
            f"algorithm.teacher={own.path}. Or remove it."
        )
    if not folder.last_checkpoint():  # So that --resume finds a run here.
        folder.metrics_file.touch()
        folder.write_config(state.config)
    if not own.summary_file.exists():
        logger.info("The teacher is trained first.")
        run(resolved_state(teacher, state.recipe, own), own, last)
    state.config.algorithm = with_teacher(state, str(own.path)).config.algorithm
