"""Which model an adapter belongs on. Nothing here imports torch."""

import json
from pathlib import Path

from agentgym.util.atomic import write_atomically
from agentgym_train.config.moved_files import find_moved

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
BASE = "base"
"""The folder in which a run keeps a model that it took from another run or an adapter."""
ORIGIN_FILE = "origin.json"
"""Marks a run's own copy of a model, and says where that came from."""
_KEY = "base_model_name_or_path"


def origin_of(folder: Path) -> str | None:
    """None if the folder is not a run's own copy of a model."""
    try:
        return str(json.loads((folder / ORIGIN_FILE).read_bytes())["copied_from"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def base_of(config_file: Path) -> str:
    """The model that an adapter's config names, where it is now."""
    described = json.loads(config_file.read_bytes())
    if not isinstance(described, dict) or not (base := described.get(_KEY)):
        raise ValueError(f"its {ADAPTER_CONFIG} has no {_KEY}")
    adapter = config_file.parent.resolve()
    run = adapter.parent.parent if adapter.parent.name == "checkpoints" else adapter
    own = run / BASE
    if origin_of(own) and not (own / ADAPTER_CONFIG).exists():
        return str(own)
    return find_moved(str(base), run)


def point_at_base(adapter: Path, base: str) -> None:
    """Write down where the base is now, as `transformers` and `peft` look nowhere else."""
    if (file := adapter / ADAPTER_CONFIG).is_file():
        described = json.loads(file.read_bytes())
        if described.get(_KEY) != base:
            write_atomically(file, json.dumps({**described, _KEY: base}, indent=2).encode())
