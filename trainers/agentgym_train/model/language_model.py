"""A `transformers` model with its trainable weights chosen."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from agentgym.errors import AgentGymError
from agentgym_train.config import ModelSettings
from agentgym_train.model.linear import linear

NEVER = -1e30  # A logit for what may not be sampled. Finite, so that p * log p is 0 and not NaN.


class LanguageModel:
    def __init__(
        self, network: Any, settings: ModelSettings, seed: int = 0, train: bool = True
    ) -> None:
        self.network, self.settings = network, settings
        self.config = network.config.get_text_config()
        self.device: torch.device = network.device
        self.dtype: torch.dtype = network.dtype
        self.layers = _find_layers(network, self.config.num_hidden_layers)
        self.frozen_layers = max(0, len(self.layers) - (settings.top_layers or len(self.layers)))
        self.version = 0
        """Counts changes to the weights. States cached under another version are stale."""

        top = self.layers[self.frozen_layers :]
        self._adapter = None
        if not train:
            network.requires_grad_(False)
        elif settings.lora_rank:
            self._adapter = _add_lora(network, top, settings, seed)
        else:
            network.requires_grad_(not self.frozen_layers)
            top.requires_grad_(True)
        self.trainable = {name: p for name, p in network.named_parameters() if p.requires_grad}
        for parameter in self.trainable.values():
            parameter.data = parameter.data.float()  # Small steps would round away in 16 bits.
        network.eval()  # Dropout would make the learner disagree with the sampler.

    def run(self, **inputs: Any) -> Any:
        """The model without its head."""
        with self.precision():
            return self.network.base_model(**inputs)

    def precision(self) -> torch.autocast:
        lowered = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if lowered else None, enabled=lowered)

    def log_distribution(
        self, hidden: Tensor, temperature: float, allowed: Sequence[Sequence[int]] | None = None
    ) -> Tensor:
        """Next-token log-probs, for sampler and learner alike.

        Shape: [n, width] -> [n, vocabulary], or [n, longest row of `allowed`] in its order.
        """
        if allowed is None:
            logits = self.logits(hidden)
            return (logits if temperature == 1 else logits / temperature).log_softmax(-1)
        width = max(map(len, allowed))
        padded = [[*row, *[-1] * (width - len(row))] for row in allowed]
        ids = torch.tensor(padded, device=self.device)
        needed, columns = ids.clamp(min=0).unique(return_inverse=True)
        logits = self.logits(hidden, needed).gather(1, columns) / temperature
        return logits.masked_fill(ids < 0, NEVER).log_softmax(-1)

    def logits(self, hidden: Tensor, ids: Tensor | None = None) -> Tensor:
        head = self.network.get_output_embeddings()
        weight, bias = head.weight, getattr(head, "bias", None)
        if ids is not None:
            weight, bias = weight[ids], None if bias is None else bias[ids]
        with self.precision():
            logits = linear(hidden, weight, bias).float()
        if scale := getattr(self.config, "logit_scale", None):
            logits = logits * scale
        if divisor := getattr(self.config, "logits_scaling", None):
            logits = logits / divisor
        if cap := getattr(self.config, "final_logit_softcapping", None):
            logits = torch.tanh(logits / cap) * cap
        return logits

    def snapshot(self) -> dict[str, Tensor]:
        return {name: parameter.detach().clone() for name, parameter in self.trainable.items()}

    @contextmanager
    def using(self, weights: Mapping[str, Tensor]) -> Iterator[None]:
        """Stand in for a reference model, which differs only in the trainable weights."""
        own = {name: parameter.data for name, parameter in self.trainable.items()}
        try:
            for name, parameter in self.trainable.items():
                parameter.data = weights[name]
            yield
        finally:
            for name, parameter in self.trainable.items():
                parameter.data = own[name]

    def save(self, folder: Path) -> None:
        """An adapter for `peft`, or a whole model for `transformers`."""
        if self._adapter is None:
            self.network.save_pretrained(folder)
        else:
            self._adapter.save_pretrained(folder, save_embedding_layers=False)
            (folder / "README.md").unlink(missing_ok=True)  # An empty model card.

    def restore(self, folder: Path) -> None:
        """Take the trainable weights from what `save` wrote."""
        if self._adapter is None:
            # Through `transformers`, which may rename or merge tensors as it saves them.
            saved = type(self.network).from_pretrained(folder, dtype=torch.float32).state_dict()
            with torch.no_grad():
                for name, parameter in self.trainable.items():
                    parameter.copy_(saved[name])
        else:
            weights = load_file(folder / "adapter_model.safetensors")
            peft.set_peft_model_state_dict(self._adapter, weights)
        self.version += 1


def _find_layers(network: nn.Module, count: int) -> nn.ModuleList:
    for module in network.modules():
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return module
    raise AgentGymError(f"{type(network).__name__} has no list of {count} layers to train.")


def _add_lora(network: nn.Module, layers: nn.ModuleList, settings: ModelSettings, seed: int) -> Any:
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
    if not targets or not set(wanted) <= set(names):
        raise AgentGymError(
            f"model.lora_targets must be a list such as [a, b], from: {', '.join(names)}."
        )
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
