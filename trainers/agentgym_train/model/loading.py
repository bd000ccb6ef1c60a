"""Loading a model and its tokenizer from a hub, a folder or an adapter."""

import copy
import functools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import peft
import torch
import transformers
from safetensors import SafetensorError
from transformers.utils import cached_file, find_adapter_config_file

from agentgym.errors import AgentGymError
from agentgym_train.config.settings import ModelSettings, SamplingSettings
from agentgym_train.data.image_processor import takes_images
from agentgym_train.data.renderer import Renderer
from agentgym_train.model.adapter_files import ADAPTER_CONFIG, base_of
from agentgym_train.model.device import card_of, resolve


def load_pretrained(settings: ModelSettings) -> tuple[Any, Any]:
    """The network and its tokenizer. An adapter is merged into the model that it was made for."""
    device = choose_device(settings.device)
    transformers.logging.disable_progress_bar()
    with loading(settings.name):
        tokenizer = _tokenizer(settings.name)
        network = _network(settings.name, getattr(torch, choose_dtype(settings)))
    return network.to(device), tokenizer


def load_renderer(model: ModelSettings, sampling: SamplingSettings) -> Renderer:
    """For a process that needs none of the weights."""
    with loading(model.name):
        tokenizer, name = _tokenizer(model.name), bare_model(model.name)
        config = transformers.AutoConfig.from_pretrained(name)
        try:
            generation = transformers.GenerationConfig.from_pretrained(name)
        except OSError:
            generation = transformers.GenerationConfig.from_model_config(config)
    outline = SimpleNamespace(config=config, generation_config=generation)
    return Renderer(tokenizer, sampling, outline)


def save_merged(settings: ModelSettings, folder: Path) -> None:
    """A whole model, with the weights that `load_pretrained` gives."""
    on_cpu = settings.model_copy(update={"device": "cpu", "dtype": choose_dtype(settings)})
    network, tokenizer = load_pretrained(on_cpu)
    network.save_pretrained(folder)
    if takes_images(network.config):
        with suppress(OSError, ValueError):  # A run with sampling.images=false needs none.
            processor = transformers.AutoProcessor.from_pretrained(bare_model(settings.name))
            processor.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def load_architecture(name: str) -> Any:
    """The `transformers` config of a model, or of the one under an adapter."""
    with loading(name):
        return transformers.AutoConfig.from_pretrained(bare_model(name))


def count_layers(name: str) -> int:
    return int(load_architecture(name).get_text_config().num_hidden_layers)


def network_class(config: Any) -> Any:
    sees = takes_images(config)
    return transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM


def choose_dtype(settings: ModelSettings) -> str:
    if settings.dtype != "auto":
        return settings.dtype
    return resolve(settings, card_of(choose_device(settings.device))).dtype


@contextmanager
def loading(name: str, what: str = "the model") -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        cause = str(error).strip().splitlines()[0]
        is_missing = isinstance(error, OSError) and not Path(name).is_dir()
        where = "There is no such folder, and the hub failed too: " if is_missing else ""
        raise AgentGymError(f"Could not load {what} '{name}': {where}{cause}") from error


def _tokenizer(name: str) -> Any:
    """A run asks for it before its weights and with them, and it is slow to read."""
    if (base := base_model(name)) and not cached_file(
        name, "tokenizer_config.json", _raise_exceptions_for_missing_entries=False
    ):
        return _tokenizer(base)
    written = tuple(sorted((file.name, file.stat().st_mtime_ns) for file in Path(name).glob("*.*")))
    return copy.copy(_read_tokenizer(name, written))  # A renderer may give it a template.


@functools.lru_cache(maxsize=1)
def _read_tokenizer(name: str, written: object) -> Any:
    return transformers.AutoTokenizer.from_pretrained(name)


def bare_model(name: str) -> str:
    """The model under all of a chain of adapters."""
    chain = [name]
    while base := base_model(chain[-1]):
        if base in chain:
            raise AgentGymError(f"The adapter '{base}' names itself as its base.")
        chain.append(base)
    return chain[-1]


def base_model(name: str) -> str | None:
    """The model that an adapter was made for. None if `name` is no adapter."""
    with loading(name):
        if Path(name).is_dir() or Path(name).is_absolute():
            file = Path(name) / ADAPTER_CONFIG
            return base_of(file) if file.is_file() else None
        found = _on_the_hub(name)
        return base_of(Path(found)) if found else None


_on_the_hub = functools.cache(find_adapter_config_file)


def _network(name: str, dtype: torch.dtype) -> Any:
    if not (base := base_model(name)):
        kind = network_class(transformers.AutoConfig.from_pretrained(name))
        return kind.from_pretrained(name, dtype=dtype)
    with loading(base, f"the base of '{name}', which is"):
        network = _network(base, dtype)
    network = peft.PeftModel.from_pretrained(network, name).merge_and_unload()
    network.name_or_path = name  # A further adapter belongs on this one, not on the bare base.
    return network


def choose_device(name: str) -> torch.device:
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
