"""The bytes that a learner or a sampler needs, worked out from the model's config alone.

`tests/trainer/run/test_memory.py` holds these sums to the peak of the learner's real steps.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any, Self

import torch
import transformers
from torch import nn
from transformers.pytorch_utils import Conv1D

from agentgym_train.data.image_processor import takes_images
from agentgym_train.learner.learner import LOGITS_PER_CHUNK
from agentgym_train.model.device import ResolvedSettings
from agentgym_train.model.language_model import find_layers
from agentgym_train.model.loading import load_architecture, loading, network_class
from agentgym_train.model.lora import expert_weights

START, SAMPLING, UPDATE = PHASES = ("start", "sampling", "update")
Usage = Counter[tuple[str, str]]
"""Bytes, by what they are for and by phase."""


@dataclass(frozen=True)
class Layer:
    weights: int
    maps: list[tuple[str, int, int]]
    """Each linear map's name, inputs and outputs."""
    expert_width: int
    """Of the experts that a token goes through, together."""


@dataclass(frozen=True)
class Shape:
    """Sizes are numbers of weights."""

    config: Any
    layers: list[Layer]
    head: int
    outside: int
    """The embeddings and the head."""
    total: int
    """With a vision tower."""
    takes_images: bool

    @classmethod
    def of(cls, name: str) -> Self:
        whole = load_architecture(name)
        config, sees = whole.get_text_config(), takes_images(whole)
        with loading(name), torch.device("meta"):
            network = network_class(whole).from_config(whole)
        decoder, head = network.get_decoder() if sees else network, network.get_output_embeddings()
        layers = [_layer(each, config) for each in find_layers(decoder, config.num_hidden_layers)]
        outside = _count(nn.ModuleList([decoder, head])) - sum(each.weights for each in layers)
        return cls(config, layers, _count(head), outside, _count(network), sees)

    @property
    def state_width(self) -> int:
        """A token's keys and values in one layer."""
        heads = getattr(self.config, "num_attention_heads", 0)
        size = getattr(self.config, "head_dim", None) or self.config.hidden_size // (heads or 1)
        return int(2 * size * (getattr(self.config, "num_key_value_heads", None) or heads))


def _count(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def _layer(layer: nn.Module, config: Any) -> Layer:
    maps = []
    for name, module in layer.named_modules():
        if isinstance(module, nn.Linear | Conv1D):
            sizes = module.weight.shape if isinstance(module, Conv1D) else module.weight.shape[::-1]
            maps.append((name.rpartition(".")[2], sizes[0], sizes[1]))
    each = sum(p.numel() // len(p) for p in expert_weights(layer)) // (3 * config.hidden_size)
    active = getattr(config, "num_experts_per_tok", None) or 1
    return Layer(_count(layer), maps, active * (each + config.hidden_size) if each else 0)


class Footprint:
    """Of one process that holds the model."""

    def __init__(self, shape: Shape, settings: ResolvedSettings, ranks: int = 1) -> None:
        self.shape, self.settings, self.ranks = shape, settings, ranks
        self.is_sharded = ranks > 1 or settings.offload
        self.size = 4 if settings.dtype == "float32" else 2
        self.top = shape.layers[-(settings.top_layers or len(shape.layers)) :]
        self.has_frozen_layers = len(self.top) < len(shape.layers)
        in_top, rank = sum(layer.weights for layer in self.top), settings.lora_rank
        self.outside = 0 if rank or self.has_frozen_layers else shape.outside
        """The weights outside the layers that are trained."""
        adapters = sum(rank * (i + o) for layer in self.top for i, o in self._trained_maps(layer))
        self.trained = adapters if rank else in_top + self.outside
        self._frozen_in_top = in_top if rank else 0
        self._frozen_rest = shape.total - in_top - self.outside

    def cache(self, length: int) -> int:
        """One sequence that is too long for `model.cache_mb` gets room to double."""
        shape, bound = self.shape, int(self.settings.cache_mb * 2**20)
        token = self.size * shape.state_width * len(shape.layers) + 8 * shape.config.hidden_size
        return bound if length * token <= bound else 2 * length * token

    def held(self, copies: int) -> dict[str, int]:
        """This rank's slices during an update. `copies` are such as the reference for KL."""
        share = 4 * self.trained // self.ranks
        return {
            "weights": share + self.size * self._frozen_in_top // self.ranks,
            "gradients": share,
            "optimizer": 2 * share,
            "weight copies": copies * share,
        }

    def learner(self, tokens: int, reference: bool, proximal: bool, device: str) -> Usage:
        """For passes of so many tokens, all of which carry loss."""
        shape, size, usage = self.shape, self.size, Usage()
        layer = max(each.weights for each in shape.layers)
        if not self.settings.offload:
            usage.update({(part, UPDATE): n for part, n in self.held(reference + proximal).items()})
            usage.update({(part, SAMPLING): n for part, n in self.held(reference).items()})
            del usage["gradients", SAMPLING]
        for phase in (SAMPLING, UPDATE):
            usage["weights", phase] += size * self._frozen_rest
        usage["activations", UPDATE] = self._activations(tokens, LOGITS_PER_CHUNK[device])
        # The whole model is loaded before it is sharded, and the trial widens a part at a time.
        usage["weights", START] = size * shape.total
        usage["activations", START] = (size < 4) * 4 * max(layer, shape.head)
        if self.is_sharded:  # To hand the weights on, they are gathered one by one.
            usage["activations", SAMPLING] = (4 + size) * max(layer, min(shape.head, self.outside))
        return usage

    def sampler(self, episodes: int) -> int:
        """Beside the weights and the cache: 16-bit copies, a pass over prompts, and logits."""
        working = self.settings.tokens_per_pass * max(map(self._working, self.shape.layers))
        logits = 12 * episodes * self.shape.config.vocab_size
        return int((self.size < 4) * 2 * self.trained + max(working, logits))

    def _activations(self, tokens: int, most_logits: int) -> int:
        """The largest of three moments: the logits, a layer's way back, and the embeddings'."""
        shape, size, width = self.shape, self.size, self.shape.config.hidden_size
        is_full = not self.settings.lora_rank
        casts = is_full and size < 4 and not self.is_sharded
        stream = 4 if casts and self.outside else size
        layers = [
            tokens * self._kept(layer, stream) + casts * size * layer.weights for layer in self.top
        ]
        checkpointed = self.settings.checkpointing
        kept = len(layers) * tokens * width * stream if checkpointed else sum(layers)
        kept += tokens * width * (4 + 3 * stream)  # The last norm, its output and the gradient.

        vocabulary, head = shape.config.vocab_size, shape.head if self.outside else 0
        logits = min(tokens, max(1, most_logits // vocabulary)) * vocabulary
        working = tokens * max(map(self._working, self.top))
        back = kept + checkpointed * max(layers) + working
        largest = max(layer.weights for layer in self.top)
        if not self.is_sharded:
            head_gradient = (4 + casts * size) * head
            at_logits = kept + max(casts * size * head + 12 * logits, 4 * logits + head_gradient)
            return int(max(at_logits, back + is_full * 4 * largest // 3))
        # FSDP keeps the embeddings and the head gathered, and reduces gradients in 32 bits.
        at_logits = kept + size * head + max(12 * logits, 6 * logits + size * head)
        back += size * head + largest * (3 * size + is_full * (4 + size))
        at_embeddings = (4 + size) * self.outside + 4 * self.outside // self.ranks
        return int(max(size * self.outside + max(at_logits, back), at_embeddings))

    def _trained_maps(self, layer: Layer) -> list[tuple[int, int]]:
        wanted = self.settings.lora_targets if self.settings.lora_rank else ()
        return [(i, o) for name, i, o in layer.maps if not wanted or name in wanted]

    def _inner(self, layer: Layer) -> int:
        return max((inputs for _, inputs, _ in layer.maps), default=0) + layer.expert_width

    def _kept(self, layer: Layer, stream: int) -> int:
        """For each token, until the backward pass."""
        width: int = self.shape.config.hidden_size
        norms = 2 * width * (4 + (not self.settings.lora_rank) * stream)
        inputs = sum(inputs for inputs, _ in self._trained_maps(layer))
        if self.is_sharded:  # The maps then share their inputs, as none has to cast its own.
            inputs = min(inputs, 3 * width + self._inner(layer))
        attention = 2 * width + self.shape.state_width
        return norms + self.size * (inputs + attention + 3 * self._inner(layer))

    def _working(self, layer: Layer) -> int:
        """For each token, while one layer runs."""
        widens = self.settings.lora_rank and not self.is_sharded  # An adapter does, its input.
        return (4 if widens else 2) * self.size * self._inner(layer)


def encoder(name: str, tokens: int) -> Usage:
    """A critic's text encoder in float32, with its optimizer and its target network."""
    config = load_architecture(name)
    with torch.device("meta"):
        weights = _count(transformers.AutoModel.from_config(config))
    kept = 4 * 18 * config.hidden_size * config.num_hidden_layers * tokens
    return Usage(
        {
            ("critic", SAMPLING): 16 * weights,
            ("critic", UPDATE): 20 * weights,
            ("activations", UPDATE): kept,
        }
    )
