"""FSDP2: each rank keeps a slice of the trainable layers, and gathers one layer at a time.

Frozen layers stay whole. Each rank caches their states for its own trees, so the ranks run them
unequally often, and could not gather them in step.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, cast

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import (
    CPUOffloadPolicy,
    MixedPrecisionPolicy,
    OffloadPolicy,
    fully_shard,
)
from torch.distributed.tensor import DTensor, distribute_tensor


class Shards:
    def __init__(
        self,
        root: nn.Module,
        layers: Sequence[nn.Module],
        device: torch.device,
        dtype: torch.dtype,
        offload: bool,
    ) -> None:
        if not dist.is_initialized():  # One rank, which is sharded only to offload.
            store = dist.HashStore()  # type: ignore[attr-defined]
            dist.init_process_group(store=store, rank=0, world_size=1)
        pinned = CPUOffloadPolicy(pin_memory=device.type == "cuda")
        options: dict[str, Any] = {
            "mesh": init_device_mesh(device.type, (dist.get_world_size(),)),
            "mp_policy": MixedPrecisionPolicy(dtype, torch.float32, cast_forward_inputs=False),
            "offload_policy": pinned if offload else OffloadPolicy(),
        }
        inside = {parameter for layer in layers for parameter in layer.parameters()}
        whole = {p for p in root.parameters() if p not in inside and not p.requires_grad}
        self._layers: list[Any] = [fully_shard(layer, **options) for layer in layers]
        # The root stays gathered after its pass, as the head is used outside of it.
        self._root: Any = fully_shard(
            root, reshard_after_forward=False, ignored_params=whole, **options
        )
        for module in (*self._layers, self._root):
            # A loss has the whole batch's denominator already, so the ranks' shares add up.
            module.set_gradient_divide_factor(1.0)
            module.set_force_sum_reduction_for_comms(True)

    def release(self) -> None:
        for module in (*self._layers, self._root):
            module.reshard()

    @contextlib.contextmanager
    def gathered(self) -> Iterator[None]:
        """Inside, a rank can run the model without the others."""
        for layer in self._layers:
            layer.set_reshard_after_forward(False)
        for module in (self._root, *self._layers):
            module.unshard()
        try:
            yield
        finally:
            for layer in self._layers:
                layer.set_reshard_after_forward(True)
            self.release()


def is_sharded(tensor: Tensor) -> bool:
    return isinstance(tensor, DTensor)


def whole(tensor: Tensor) -> Tensor:
    """All ranks must ask for a sharded tensor. Each gets it on its device."""
    if not isinstance(tensor, DTensor):
        return tensor
    return cast(DTensor, tensor.to(tensor.device_mesh.device_type)).full_tensor()


def like(parameter: Tensor, value: Tensor) -> Tensor:
    """A copy of a whole `value`, sliced and placed as `parameter` is."""
    if isinstance(parameter, DTensor) and value.ndim:
        mesh, placements = parameter.device_mesh, parameter.placements
        value = distribute_tensor(value, mesh, placements, src_data_rank=None)
    return value.to(parameter.device, copy=True)
