"""Loading a model and its tokenizer from a hub, a folder or an adapter."""

import json
import shutil
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from safetensors import SafetensorError

from agentgym.errors import AgentGymError
from agentgym_train.config import ModelSettings


def load_pretrained(settings: ModelSettings) -> tuple[Any, Any]:
    """The network and its tokenizer. An adapter is merged into the model that it was made for."""
    device = _device(settings.device)
    dtype = settings.dtype
    if dtype == "auto":
        dtype = (
            "bfloat16" if device.type == "cuda" and torch.cuda.is_bf16_supported() else "float32"
        )
    transformers.logging.disable_progress_bar()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(settings.name)
        network = _network(settings.name, getattr(torch, dtype))
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        raise AgentGymError(f"Could not load the model '{settings.name}': {cause}") from error
    return network.to(device), tokenizer


def is_adapter(name: str) -> bool:
    return (Path(name) / "adapter_config.json").is_file()


def _network(name: str, dtype: torch.dtype) -> Any:
    if not is_adapter(name):
        return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    base = json.loads((Path(name) / "adapter_config.json").read_text())["base_model_name_or_path"]
    network = peft.PeftModel.from_pretrained(_network(base, dtype), name).merge_and_unload()
    network.name_or_path = name  # A further adapter belongs on this one, not on the bare base.
    return network


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise AgentGymError(
            f"model.device={name}, but torch sees {torch.cuda.device_count()} GPUs. "
            "`agentgym doctor` shows the build."
        )
    return device


def describe_device() -> str:
    if torch.cuda.is_available():
        return f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    cpu = f"CPU, {torch.get_num_threads()} threads"
    if shutil.which("nvidia-smi") and torch.version.cuda is None:
        return f"{cpu}. There is an NVIDIA driver, but this torch has no CUDA: install PyPI's."
    return cpu
