"""What makes a run independent of the run or the adapter that it started from."""

import hashlib
import json
import shutil
from pathlib import Path

import torch
from safetensors import safe_open

from agentgym.errors import AgentGymError
from agentgym.util.atomic import remove, staged, write_atomically
from agentgym.util.redaction import redact, to_json
from agentgym_train.config.algorithm import OTHER_MODELS
from agentgym_train.config.settings import ModelSettings
from agentgym_train.model.adapter_files import (
    ADAPTER_CONFIG,
    BASE,
    ORIGIN_FILE,
    origin_of,
    point_at_base,
)
from agentgym_train.model.loading import bare_model, base_model, loading, save_merged
from agentgym_train.model.lora import stack_lora
from agentgym_train.run.checkpoint import ALGORITHM, BUFFER, JOURNAL, OPTIMIZER
from agentgym_train.run.folder import RunFolder
from agentgym_train.run.state import STATE_FILE, RunState, read_state

_ONLY_TO_RESUME = {OPTIMIZER, JOURNAL, ALGORITHM, BUFFER, STATE_FILE}


def stand_alone(state: RunState, folder: RunFolder) -> None:
    """Copy into the run what another run may delete, and point the config at the copies."""
    model, algorithm, run = state.config.model, state.config.algorithm, folder.path.resolve()
    last = folder.last_checkpoint()
    for copy in (run / name for name in (BASE, *OTHER_MODELS)):  # Of a start that saved nothing.
        in_use = str(copy) in (model.name, *algorithm.models.values())
        if not (last or in_use) and origin_of(copy):
            remove(copy)
    if base_model(model.name) or _is_of_a_run(model.name):
        model.name = _keep(model, run / BASE, merge=not _can_be_copied(model.name))
    if (teacher := algorithm.path("teacher")) and _is_of_a_run(teacher):
        settings = ModelSettings(name=teacher, dtype=model.dtype)
        kept_at = _keep(settings, run / "teacher", merge=not _can_be_copied(teacher))
        state.config.algorithm = algorithm = algorithm.model_copy(update={"teacher": kept_at})
    if encoder := algorithm.path("encoder"):
        is_adapter = _is_of_a_run(encoder) and bool(base_model(encoder))
        # Saved critics name the weights as they were loaded, and merging renames an adapter's.
        if _is_of_a_run(encoder) and not (last and is_adapter):
            settings = ModelSettings(name=encoder, dtype="float32")
            kept_at = _keep(settings, run / "encoder", merge=is_adapter)
            state.config.algorithm = algorithm.model_copy(update={"encoder": kept_at})
    state.started_from = origin_of(run / BASE)
    check_base(model.name, state)
    state.base_digest = _digest(bare := bare_model(model.name))
    if state.started_from:
        point_at_base(run / BASE, bare)
    for kept in folder.kept_checkpoints(state):
        _bring_up_to_date(kept, model, bare)


def check_base(name: str, state: RunState) -> None:
    """An adapter loads on any model of the same shape, and then computes nonsense."""
    base = bare_model(name)
    if state.base_digest and Path(base).is_dir() and _digest(base) != state.base_digest:
        raise AgentGymError(
            f"{base} is not the model that this run was trained on: its weights differ. Put that "
            "model back."
        )


def _is_of_a_run(name: str) -> bool:
    return (Path(name) / STATE_FILE).is_file() or origin_of(Path(name)) is not None


def _can_be_copied(name: str) -> bool:
    """A run's adapter on a plain model stays one: each checkpoint stacks the new one on it."""
    base = base_model(name)
    return _is_of_a_run(name) and not (base and (_is_of_a_run(base) or base_model(base)))


def _keep(model: ModelSettings, copy: Path, merge: bool) -> str:
    source = Path(model.name)
    if source == copy or origin_of(copy) == model.name:
        return str(copy)
    if copy.exists():
        raise AgentGymError(f"The run needs {copy} for its copy of {source}. Move that away.")
    try:
        with staged(copy) as partial:
            partial.mkdir()
            if merge:
                save_merged(model, partial)
            else:
                for file in source.iterdir():
                    if file.is_file() and file.name not in _ONLY_TO_RESUME:
                        shutil.copyfile(file, partial / file.name)
                point_at_base(partial, bare_model(model.name))
            if (source / STATE_FILE).is_file():  # What that model was trained on.
                (partial / STATE_FILE).write_bytes(to_json(read_state(source), indent=2))
            (partial / ORIGIN_FILE).write_bytes(to_json({"copied_from": model.name}))
    except AgentGymError:
        raise
    except Exception as error:  # The libraries that write have error types of their own.
        raise AgentGymError(f"Could not copy {source} to {copy}: {error}") from error
    return str(copy)


def _bring_up_to_date(checkpoint: Path, model: ModelSettings, bare: str) -> None:
    """Its base may have moved. Format 1 did not stack adapters, and stored secrets."""
    with loading(str(checkpoint)):
        if model.lora_rank and model.name != bare:
            rank = json.loads((checkpoint / ADAPTER_CONFIG).read_bytes())["r"]
            if rank == model.lora_rank:
                stack_lora(checkpoint, Path(model.name))
        point_at_base(checkpoint, bare)
    if (stored := read_state(checkpoint)) is not (clean := redact(stored)):
        write_atomically(checkpoint / STATE_FILE, to_json(clean, indent=2))


def _digest(name: str) -> str | None:
    """Of the first row of each tensor, which is quick at any size. None for a hub's model."""
    rows = {}
    with loading(name):
        for file in Path(name).glob("model*.safetensors"):
            with safe_open(file, "pt") as tensors:
                for key in tensors.keys():  # noqa: SIM118 - It is no dict.
                    part = tensors.get_slice(key)
                    row = part[:1] if part.get_shape() else tensors.get_tensor(key)
                    rows[key] = row.flatten()[:4096].to(torch.float32).numpy().tobytes()
    data = b"".join(rows[key] for key in sorted(rows))
    return hashlib.sha256(data).hexdigest()[:16] if rows else None
