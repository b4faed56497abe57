"""Each kernel as an operator, with its gradient where training needs one."""

from __future__ import annotations

from typing import Any

from tiledsl.ops import (
    activations,
    decode,
    embeddings,
    experts,
    norms,
    optimisers,
    prefill,
    probabilities,
    projections,
    recurrent,
    rotary,
    sampling,
)
from tiledsl.ops.custom_op import Gradient, Operator, Tensor

_Gradients = dict[str, Tensor]


def _norm(call: Any, dy: Tensor, centred: bool = False) -> _Gradients:
    found = norm_backward(dy=dy, x=call.x, weight=call.weight, eps=call.eps, centred=centred)
    return dict(zip(("x", "weight", "bias"), found, strict=True))


def _add_norm(call: Any, dy: Tensor, dtotal: Tensor) -> _Gradients:
    dx, dweight, _ = norm_backward(dy=dy, x=call.total, weight=call.weight, dtotal=dtotal, eps=call.eps)
    return {"x": dx, "residual": dx, "weight": dweight}


norm_backward = Operator(norms.norm_backward)
rms_norm = Operator(norms.rms_norm, _norm, "x weight", batch="M")
layer_norm = Operator(norms.layer_norm, lambda call, dy: _norm(call, dy, centred=True), "x weight", batch="M")
add_rms_norm = Operator(norms.add_rms_norm, _add_norm, "total weight", batch="M")
add_rms_norm_quant = Operator(norms.add_rms_norm_quant, batch="M")
dynamic_quant = Operator(norms.dynamic_quant, batch="M")


def _activation(backward: Operator) -> Gradient:
    return lambda call, dy: {"x": backward(dy=dy, x=call.x, activation=call.activation)}


activate_backward = Operator(activations.activate_backward)
gated_backward = Operator(activations.gated_backward)
activate = Operator(activations.activate, _activation(activate_backward), "x", batch="N")
gated = Operator(activations.gated, _activation(gated_backward), "x", batch="M")


def _rope(call: Any, dy: Tensor) -> _Gradients:
    return {"x": rope(x=dy, cos=call.cos, sin=call.sin, interleaved=call.interleaved, inverse=not call.inverse)}


rope = Operator(rotary.rope, _rope, "cos sin", batch="M")


def _cross_entropy(call: Any, dloss: Tensor, *unused: Tensor) -> _Gradients:
    saved = {"logits": call.logits, "target": call.target, "peak": call.peak, "rest": call.rest}
    return {"logits": cross_entropy_backward(dloss=dloss, **saved, ignore_index=call.ignore_index)}


def _total_loss(call: Any, dtotal: Tensor, dshare: Tensor) -> _Gradients:
    return {"loss": total_loss_backward(dtotal=dtotal, share=call.share, loss=call.loss)}


softmax_backward = Operator(probabilities.softmax_backward)
cross_entropy_backward = Operator(probabilities.cross_entropy_backward)
total_loss_backward = Operator(probabilities.total_loss_backward)
softmax = Operator(probabilities.softmax, lambda call, dy: {"x": softmax_backward(dy=dy, y=call.y)}, "y", batch="M")
cross_entropy = Operator(probabilities.cross_entropy, _cross_entropy, "logits target peak rest", batch="M")
total_loss = Operator(probabilities.total_loss, _total_loss, "loss share")


def _linear(call: Any, dy: Tensor) -> _Gradients:
    return {
        "x": "x" in call.needs and linear_backward_input(dy=dy, weight=call.weight),
        "weight": "weight" in call.needs and linear_backward_weight(dy=dy, x=call.x),
        "bias": "bias" in call.needs and linear_backward_bias(dy=dy),
        "residual": dy,
    }


linear_backward_input = Operator(projections.linear_backward_input)
linear_backward_weight = Operator(projections.linear_backward_weight)
linear_backward_bias = Operator(projections.linear_backward_bias)
linear = Operator(projections.linear, _linear, "x weight", batch="M")
linear_w8a8 = Operator(projections.linear_w8a8, batch="M")
linear_w8a16 = Operator(projections.linear_w8a16, batch="M")
linear_w4a16 = Operator(projections.linear_w4a16, batch="M")
grouped_linear = Operator(projections.grouped_linear, batch="M")


def _attention(call: Any, do: Tensor, dlse: Tensor) -> _Gradients:
    saved = {name: getattr(call, name) for name in ("q", "k", "v", "o", "lse", "scale", "diagonal", "causal")}
    return dict(zip("qkv", attention_backward(do=do, **saved), strict=True))


attention_backward = Operator(prefill.attention_backward)
attention = Operator(prefill.attention, _attention, "q k v o lse", batch="B,S,L")
packed_attention = Operator(prefill.packed_attention, batch="B,S,L")
paged_attention = Operator(decode.paged_attention, batch="B,P,W")
mla_attention = Operator(decode.mla_attention, batch="B,P,W")
sparse_attention = Operator(decode.sparse_attention, batch="B,L")
append_kv = Operator(decode.append_kv)
gated_delta_rule = Operator(recurrent.gated_delta_rule, batch="B")
gated_delta_step = Operator(recurrent.gated_delta_step, batch="B")

moe_gate = Operator(experts.moe_gate, batch="M")
moe_route = Operator(experts.moe_route)
moe_permute = Operator(experts.moe_permute)
moe_unpermute = Operator(experts.moe_unpermute, batch="M,R")
sample = Operator(sampling.sample, batch="M")
sample_top_k = Operator(sampling.sample_top_k, batch="M")


def _embedding(call: Any, dy: Tensor) -> _Gradients:
    return {"weight": embedding_backward(dy=dy, ids=call.ids, weight=call.weight)}


embedding_backward = Operator(embeddings.embedding_backward)
embedding = Operator(embeddings.embedding, _embedding, "ids weight")
adamw = Operator(optimisers.adamw)
