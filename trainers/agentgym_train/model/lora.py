"""Adding, saving and reading a `peft` adapter."""

import json
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from agentgym.errors import AgentGymError
from agentgym.util.atomic import write_atomically
from agentgym_train.config.settings import ModelSettings
from agentgym_train.model.adapter_files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, base_of

logger = logging.getLogger("agentgym")
_PREFIX = "base_model.model."
_NO_EXPERTS = "LoRA does not reach this model's experts, which only model.lora_rank=0 trains."


def add_lora(network: nn.Module, layers: nn.ModuleList, settings: ModelSettings, seed: int) -> Any:
    """Adapters on the linear maps of `layers`. They are put into `network` in place."""
    inside = set(layers.modules())
    maps = {
        name: module
        for name, module in network.named_modules()
        if module in inside and isinstance(module, nn.Linear | Conv1D)
    }
    wanted = settings.lora_targets
    targets = [name for name in maps if not wanted or name.rpartition(".")[2] in wanted]
    names = sorted({name.rpartition(".")[2] for name in maps})
    experts = sum(p.numel() for p in expert_weights(layers))
    if not targets or not set(wanted) <= set(names):
        raise AgentGymError(
            f"model.lora_targets must be a list such as [a, b], from: {', '.join(names)}."
            + (f" {_NO_EXPERTS}" if experts else "")
        )
    if experts:
        share = experts / sum(p.numel() for p in layers.parameters())
        logger.warning("%s They are %.0f%% of the trained layers.", _NO_EXPERTS, 100 * share)
    config = peft.LoraConfig(
        r=settings.lora_rank,
        lora_alpha=settings.lora_alpha or 2 * settings.lora_rank,
        target_modules=targets,
        fan_in_fan_out=isinstance(maps[targets[0]], Conv1D),
        task_type="CAUSAL_LM",
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        try:
            return peft.get_peft_model(network, config)
        except ValueError as error:
            raise AgentGymError(
                f"peft cannot adapt this model: {error} Set model.lora_targets, or "
                "model.lora_rank=0 to train the weights themselves."
            ) from error


def expert_weights(layers: nn.Module) -> list[nn.Parameter]:
    """`transformers` stacks a layer's experts into tensors of three axes, with no linear maps."""
    return [p for name, p in layers.named_parameters() if p.ndim == 3 and "expert" in name]


def save_lora(adapter: Any, folder: Path, weights: Mapping[str, Tensor]) -> None:
    state = {_PREFIX + name: value for name, value in weights.items()}
    adapter.save_pretrained(folder, state_dict=state, save_embedding_layers=False)
    (folder / "README.md").unlink(missing_ok=True)  # An empty model card.


def stack_lora(folder: Path, under: Path) -> None:
    """Make a saved adapter and the one that it was trained on top of into one, of both ranks.

    `transformers` and `peft` load only one adapter on a model. The upper one's rows come first,
    unscaled, so that `read_lora` finds them as they were.
    """
    config, other = (json.loads((each / ADAPTER_CONFIG).read_bytes()) for each in (folder, under))
    upper, lower = (load_file(each / ADAPTER_WEIGHTS) for each in (folder, under))
    scale, rank = config["lora_alpha"] / config["r"], config["r"] + other["r"]
    stacked = {}
    for name, sample in {**upper, **lower}.items():
        axis = _rank_axis(name)
        whole = torch.zeros(rank, sample.shape[1 - axis])
        if name in upper:
            whole[: config["r"]] = upper[name].movedim(axis, 0)[: config["r"]]
        if name in lower:
            factor = other["lora_alpha"] / other["r"] / scale if axis else 1
            whole[config["r"] :] = lower[name].movedim(axis, 0) * factor
        stacked[name] = whole.movedim(0, axis).contiguous()
    write_atomically(folder / ADAPTER_WEIGHTS, save(stacked, {"format": "pt"}))
    config |= {
        "r": rank,
        "lora_alpha": scale * rank,
        "target_modules": sorted(
            {name.removeprefix(_PREFIX).rsplit(".", 2)[0] for name in stacked}
        ),
        "base_model_name_or_path": base_of(under / ADAPTER_CONFIG),
    }
    write_atomically(folder / ADAPTER_CONFIG, json.dumps(config, indent=2).encode())


def read_lora(folder: Path, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Saved values for the network's `weights`, without any adapter that is stacked under them."""
    saved = load_file(folder / ADAPTER_WEIGHTS)
    return {
        name: saved[_PREFIX + name.replace(".default.", ".")].narrow(axis, 0, like.shape[axis])
        for name, like in weights.items()
        for axis in [_rank_axis(name)]
    }


def _rank_axis(name: str) -> int:
    return int(".lora_B." in name)
