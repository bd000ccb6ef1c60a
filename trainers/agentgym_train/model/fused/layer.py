"""A decoder layer of Llama's kind as one operation, with its backward pass written out."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from agentgym_train.model.attention import window
from agentgym_train.model.attention.blocks import Blocks
from agentgym_train.model.attention.plan import Plan
from agentgym_train.model.attention.runs import Rule
from agentgym_train.model.fused.linear import Gradients, Packed, Plain
from agentgym_train.model.kernels import silu_backward_

Maps = tuple[Any, Any, Any, Any]
"""To queries, keys and values; from the attention; to the gates and their inputs; and from them."""
Rotation = tuple[Tensor, Tensor]


class Activations(NamedTuple):
    """With the layer's input, all that the backward pass needs."""

    qkv: Tensor
    attended: Tensor
    middle: Tensor
    gates: Tensor
    ups: Tensor


class FusedLayer:
    def __init__(self, layer: Any, dtype: torch.dtype, is_last: bool) -> None:
        self._dtype, self.is_last = dtype, is_last
        attention, mlp = layer.self_attn, layer.mlp
        self._modules = (
            (attention.q_proj, attention.k_proj, attention.v_proj),
            (attention.o_proj,),
            (mlp.gate_proj, mlp.up_proj),
            (mlp.down_proj,),
        )
        self._heads = [each.out_features // attention.head_dim for each in self._modules[0]]
        self._norms = layer.input_layernorm, layer.post_attention_layernorm
        self._head_norms = (
            (attention.q_norm, attention.k_norm) if "q_norm" in dir(attention) else ()
        )
        self.index, self._rule = (
            attention.layer_idx,
            Rule(attention.scaling, None, window(attention)),
        )
        self.trainable = [each for each in layer.parameters() if each.requires_grad]
        self.packed: Callable[[], Maps] | None = None

    def pack(self) -> Maps:
        qkv, out, gated, down = self._modules
        packed = partial(Packed, dtype=self._dtype)
        return packed(*qkv, as_one=True), packed(*out), packed(*gated), packed(*down)

    def __call__(
        self,
        hidden_states: Tensor,
        *,
        position_embeddings: tuple[Tensor, Tensor],
        tree_plan: Plan,
        **unused: Any,
    ) -> Tensor:
        x, plan = hidden_states[0].float(), tree_plan
        plan.layers_attended += 1
        if plan.rotation is None:
            cos, sin = (each[0, :, None].float() for each in position_embeddings)
            plan.rotation = cos, sin.chunk(2, -1)[0]  # Both halves hold the same angles.
        with torch.autocast("cpu", enabled=False):
            if torch.is_grad_enabled():
                output: Tensor = _Layer.apply(x, self, plan, *self.trainable)
                return output[None]
            maps = self.packed() if self.packed and plan.cache else self.plain()
            keep = None if self.is_last else plan.keep
            output, activations = self.forward(maps, x, plan, is_kept=bool(keep))
        if keep:
            keep(self.index, {**activations._asdict(), "output": output})
        return output[None]

    def plain(self) -> Maps:
        qkv, out, gated, down = (Plain(*modules) for modules in self._modules)
        return qkv, out, gated, down

    def forward(
        self, maps: Maps, x: Tensor, plan: Plan, is_kept: bool
    ) -> tuple[Tensor, Activations]:
        """Shape of `x`: [tokens, width], in float32."""
        to_qkv, out, gated, down = maps
        projected = to_qkv(_norm(self._norms[0], x).to(self._dtype))
        qkv = projected[0] if len(projected) == 1 else torch.cat(projected, dim=1)
        attended = plan.attend(self.index, *self._split(qkv, plan), self._rule).flatten(1)
        rows, middle = plan.outputs if self.is_last else None, x
        if rows is not None:
            attended, middle = attended[rows], x[rows]
        attended = attended.to(self._dtype)
        middle = out(attended)[0].float().add_(middle)
        normed = _norm(self._norms[1], middle).to(self._dtype)
        if is_kept:
            gates, ups = gated(normed)
            wide = nn.functional.silu(gates).mul_(ups)
        else:
            gates = ups = wide = gated.gated(normed)
        output = down(wide)[0].float().add_(middle)
        output = output if rows is None else x.index_copy(0, rows, output)
        return output, Activations(qkv, attended, middle, gates, ups)

    def backward(
        self, maps: Maps, grad: Tensor, x: Tensor, kept: Activations, plan: Plan, to_input: bool
    ) -> tuple[Tensor | None, Gradients]:
        (to_qkv, out, gated, down), found = maps, Gradients()
        rows, whole = plan.outputs if self.is_last else None, grad
        grad = grad.contiguous() if rows is None else grad[rows]

        activated = nn.functional.silu(kept.gates)
        of_wide = down.backward([grad], activated * kept.ups, found)
        of_ups = activated.mul_(of_wide)
        of_gates = silu_backward_(of_wide.mul_(kept.ups), kept.gates)
        norm = _Normed(self._norms[1], kept.middle)
        of_normed = gated.backward([of_gates, of_ups], norm.output.to(self._dtype), found)
        grad = norm.backward(of_normed, found).add_(grad)

        of_attended = out.backward([grad], kept.attended, found)
        if rows is not None:
            grad = whole.index_copy(0, rows, grad)
            of_attended = of_attended.new_zeros(len(x), of_attended.shape[1]).index_copy_(
                0, rows, of_attended
            )
        (blocks,) = plan.parts
        assert isinstance(blocks, Blocks)
        assert plan.rotation
        of_attended = of_attended.view(len(x), self._heads[0], -1)
        *turned, of_v = blocks.backward(of_attended, *self._split(kept.qkv, plan), self._rule)
        of_qk = [_turn(each, plan.rotation, -1) for each in turned]
        projected = kept.qkv.view(len(x), sum(self._heads), -1).split(self._heads, dim=1)
        for index, module in enumerate(self._head_norms):
            of_qk[index] = _Normed(module, projected[index].float()).backward(of_qk[index], found)

        norm, grads = _Normed(self._norms[0], x), [each.flatten(1) for each in (*of_qk, of_v)]
        goes_on = to_input or self._norms[0].weight.requires_grad
        of_normed = to_qkv.backward(grads, norm.output.to(self._dtype), found, goes_on)
        return norm.backward(of_normed, found).add_(grad) if goes_on else None, found

    def _split(self, qkv: Tensor, plan: Plan) -> tuple[Tensor, Tensor, Tensor]:
        """Ready for the attention. Shape of each: [tokens, heads, dim]."""
        assert plan.rotation
        heads = self._heads
        qk, v = qkv.float().view(len(qkv), sum(heads), -1).split([heads[0] + heads[1], heads[2]], 1)
        if self._head_norms:
            qk = torch.cat(list(map(_norm, self._head_norms, qk.split(heads[:2], 1))), dim=1)
        q, k = _turn(qk, plan.rotation, 1).split(heads[:2], 1)
        return q, k, v


class _Layer(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layer: FusedLayer, plan: Plan, *trainable: Tensor) -> Tensor:
        ctx.layer, ctx.plan, ctx.maps = layer, plan, layer.plain()
        if plan.read and not layer.is_last:  # Sampling finishes few of the last one's rows.
            ctx.save_for_backward(x)
            return plan.read(layer.index, "output")
        output, activations = layer.forward(ctx.maps, x, plan, is_kept=True)
        ctx.save_for_backward(x, *activations)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        layer, plan, (x, *kept) = ctx.layer, ctx.plan, ctx.saved_tensors
        activations = Activations(*kept or (plan.read(layer.index, n) for n in Activations._fields))
        of_x, found = layer.backward(ctx.maps, grad, x, activations, plan, ctx.needs_input_grad[0])
        return of_x, None, None, *map(found.get, layer.trainable)


def _scale(x: Tensor, epsilon: float) -> Tensor:
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    return torch.full_like(length, epsilon).addcmul_(length, length, value=1 / x.shape[-1]).rsqrt_()


def _norm(module: Any, x: Tensor) -> Tensor:
    return torch.mul(x, _scale(x, module.variance_epsilon)).mul_(module.weight)


class _Normed:
    """The same norm, made again on the way back."""

    def __init__(self, module: Any, x: Tensor) -> None:
        self._weight, self._scale = module.weight, _scale(x, module.variance_epsilon)
        self._unit = x * self._scale
        self.output = self._unit * self._weight

    def backward(self, grad: Tensor, found: Gradients) -> Tensor:
        """It writes over `grad` and `output`."""
        grad, unit = grad.float(), self._unit
        if self._weight.requires_grad:
            found[self._weight] = (grad * unit).flatten(0, -2).sum(0)
        along = self.output.mul_(grad).mean(-1, keepdim=True)
        return grad.mul_(self._weight).addcmul_(unit, along, value=-1).mul_(self._scale)


def _turn(x: Tensor, rotation: Rotation, direction: int) -> Tensor:
    """Rotary positions. A gradient turns by the same angles, the other way."""
    turned, sin = x * rotation[0], rotation[1]
    (first, second), (into_first, into_second) = x.chunk(2, -1), turned.chunk(2, -1)
    into_first.addcmul_(second, sin, value=-direction)
    into_second.addcmul_(first, sin, value=direction)
    return turned
