"""The public functions. They read shapes, allocate and launch; all arithmetic on tensors is in the kernels."""

from __future__ import annotations

import math
from typing import Any, Literal

from tiledsl.errors import InputError
from tiledsl.ir.reductions import MOST_RANKS
from tiledsl.ops import operators
from tiledsl.ops.custom_op import Tensor, empty, shape_of

__all__ = [
    "adamw",
    "add_rms_norm",
    "add_rms_norm_quant",
    "append_kv",
    "cross_entropy",
    "dynamic_quant",
    "embedding",
    "gated_delta_rule",
    "geglu",
    "gelu",
    "grouped_linear",
    "layer_norm",
    "linear",
    "linear_w4a16",
    "linear_w8a8",
    "linear_w8a16",
    "mla_attention",
    "moe_gate",
    "moe_permute",
    "moe_route",
    "moe_unpermute",
    "packed_attention",
    "paged_attention",
    "rms_norm",
    "rope",
    "sample",
    "scaled_dot_product_attention",
    "silu",
    "softmax",
    "sparse_attention",
    "swiglu",
]


def rms_norm(x: Tensor, weight: Tensor | None = None, eps: float = 1e-6) -> Tensor:
    """Divides each row of `x` by its root mean square, and multiplies it by `weight`.

    >>> rms_norm(np.float32([[3, -3]]), np.float32([1, 2])).round(3)
    array([[ 1., -2.]], dtype=float32)
    """
    return operators.rms_norm(x=x, weight=weight, eps=eps)


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-6) -> tuple[Tensor, Tensor]:
    """Gives `rms_norm(x + residual, weight)`, and that sum.

    >>> y, total = add_rms_norm(np.float32([[1, 2]]), np.float32([[2, 1]]), np.float32([1, 2]))
    >>> y.round(3), total
    (array([[1., 2.]], dtype=float32), array([[3., 3.]], dtype=float32))
    """
    y, total = operators.add_rms_norm(x=x, residual=residual, weight=weight, eps=eps)
    return y, total


def add_rms_norm_quant(x: Tensor, residual: Tensor, weight: Tensor, eps: float = 1e-6) -> tuple[Tensor, Tensor, Tensor]:
    """As `add_rms_norm` and `dynamic_quant` with no rounding between: gives the int8 rows, their scales, and the sum.

    >>> add_rms_norm_quant(np.float32([[1, 2]]), np.float32([[2, 1]]), np.float32([1, -4]))[0]
    array([[  32, -127]], dtype=int8)
    """
    q, scale, total = operators.add_rms_norm_quant(x=x, residual=residual, weight=weight, eps=eps)
    return q, scale, total


def dynamic_quant(x: Tensor) -> tuple[Tensor, Tensor]:
    """Gives int8 rows, and a float32 scale for each that brings it back to `x`. A row of zeros has the scale 0.

    >>> dynamic_quant(np.float32([[254, -20]]))
    (array([[127, -10]], dtype=int8), array([2.], dtype=float32))
    """
    q, scale = operators.dynamic_quant(x=x)
    return q, scale


def layer_norm(x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-5) -> Tensor:
    """Gives each row of `x` a mean of 0 and a variance of 1, and then applies `weight` and `bias`.

    >>> layer_norm(np.float32([[10, 20]])).round(3)
    array([[-1.,  1.]], dtype=float32)
    """
    return operators.layer_norm(x=x, weight=weight, bias=bias, eps=eps)


def silu(x: Tensor) -> Tensor:
    """Gives `x * sigmoid(x)`.

    >>> silu(np.float32([0, 1])).round(3)
    array([0.   , 0.731], dtype=float32)
    """
    return operators.activate(x=x, activation="silu")


def gelu(x: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """Gives `x` times the normal distribution function of `x`.

    >>> gelu(np.float32([0, 1])).round(3)
    array([0.   , 0.841], dtype=float32)
    """
    return operators.activate(x=x, activation=_gelu(approximate))


def swiglu(x: Tensor) -> Tensor:
    """Gives `silu` of the first half of each row, times its second half.

    >>> swiglu(np.float32([1, 10])).round(2)
    array([7.31], dtype=float32)
    """
    return operators.gated(x=x, activation="silu")


def geglu(x: Tensor, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """Gives `gelu` of the first half of each row, times its second half.

    >>> geglu(np.float32([1, 10])).round(2)
    array([8.41], dtype=float32)
    """
    return operators.gated(x=x, activation=_gelu(approximate))


def rope(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    """Rotates the pairs of `x`, `[*tokens, heads, 2 * D]`, by the angles whose `cos` and `sin` are `[*tokens, D]`.

    Element `d` pairs with `d + D`, as in Llama. If it is `interleaved`, neighbours pair up, as in GPT-J.

    >>> rope(np.float32([[[1, 2]]]), cos=np.float32([[0]]), sin=np.float32([[1]]))
    array([[[-2.,  1.]]], dtype=float32)
    """
    return operators.rope(x=x, cos=cos, sin=sin, interleaved=interleaved)


def softmax(x: Tensor) -> Tensor:
    """The softmax along the last dim.

    >>> softmax(np.float32([[5, 5, -np.inf]]))
    array([[0.5, 0.5, 0. ]], dtype=float32)
    """
    return operators.softmax(x=x)


def cross_entropy(
    logits: Tensor, target: Tensor, ignore_index: int = -100, reduction: Literal["mean", "sum", "none"] = "mean"
) -> Tensor:
    """The float32 loss of `logits`, `[*rows, classes]`, for the classes in `target`, `[*rows]`.

    Unlike torch, it has the classes last at any rank. A class outside the row gives NaN, in the gradient too.

    >>> cross_entropy(np.zeros((2, 4), np.float32), np.int64([3, -100])).round(3)
    np.float32(1.386)
    """
    _check_choice("reduction", reduction, ("mean", "sum", "none"))
    loss, *_ = operators.cross_entropy(logits=logits, target=target, ignore_index=ignore_index)
    if reduction == "none":
        return loss
    return operators.total_loss(loss=loss, target=target, ignore_index=ignore_index, mean=reduction == "mean")[0]


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, residual: Tensor | None = None) -> Tensor:
    """Gives `x @ weight.T + bias + residual`, summed in float32 and rounded once.

    >>> linear(np.float16([[1, 2]]), np.float16([[3, 4]]), bias=np.float16([5]))
    array([[16.]], dtype=float16)
    """
    return operators.linear(x=x, weight=weight, bias=bias, residual=residual)


def linear_w8a8(
    x: Tensor, weight: Tensor, x_scale: Tensor, weight_scale: Tensor, bias: Tensor | None = None, *, out_dtype: Any
) -> Tensor:
    """A linear layer on int8 rows and weights, with a float32 scale for each token and each output channel.

    >>> linear_w8a8(np.int8([[1, 2]]), np.int8([[3, 4]]), np.float32([2]), np.float32([0.5]), out_dtype=np.float16)
    array([[11.]], dtype=float16)
    """
    y = empty(x, (*shape_of("x", x)[:-1], *shape_of("weight", weight)[:1]), out_dtype)
    operators.linear_w8a8(x=x, weight=weight, x_scale=x_scale, weight_scale=weight_scale, bias=bias, y=y)
    return y


def linear_w8a16(x: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor | None = None) -> Tensor:
    """A linear layer on 16-bit rows and int8 weights, with a scale for each output channel.

    >>> linear_w8a16(np.float16([[1, 2]]), np.int8([[3, 4]]), np.float16([0.5]))
    array([[5.5]], dtype=float16)
    """
    return operators.linear_w8a16(x=x, weight=weight, weight_scale=weight_scale, bias=bias)


def linear_w4a16(x: Tensor, weight: Tensor, weight_scale: Tensor, bias: Tensor | None = None) -> Tensor:
    """A linear layer on 16-bit rows and int4 weights, two to a byte with the low nibble first.

    `weight_scale` is `[out, groups]`, with a scale for each of the equal groups of a row's weights.

    >>> linear_w4a16(np.float16([[1, 10]]), np.uint8([[0xF3]]), np.float16([[2]]))
    array([[-14.]], dtype=float16)
    """
    width, groups = _width("x", x), math.prod(shape_of("weight_scale", weight_scale)[1:2])
    if not groups or width % groups:
        raise InputError(f"weight_scale has {groups} groups for rows of {width}", "give a number that divides the row")
    return operators.linear_w4a16(x=x, weight=weight, weight_scale=weight_scale, bias=bias, group=width // groups or 1)


def grouped_linear(x: Tensor, weight: Tensor, offsets: Tensor) -> Tensor:
    """Applies `weight[e]` to the rows of `x` from `offsets[e]` up to `offsets[e + 1]`. Other rows are left undefined.

    >>> grouped_linear(np.ones((3, 1), np.float16), np.float16([[[2]], [[7]]]), np.int32([0, 1, 3])).ravel()
    array([2., 7., 7.], dtype=float16)
    """
    return operators.grouped_linear(x=x, weight=weight, offsets=offsets)


def moe_gate(
    logits: Tensor,
    k: int,
    bias: Tensor | None = None,
    *,
    scoring: Literal["softmax", "sigmoid"] = "softmax",
    groups: int = 1,
    top_groups: int | None = None,
    normalise: bool = True,
) -> tuple[Tensor, Tensor]:
    """Gives the float32 scores and the int32 ids of each token's best `k` experts. To `normalise` makes those sum to 1.

    The float32 `bias` counts only for the choice. That is made within the `top_groups` best of `groups` equal groups.
    As in DeepSeek's models, a group counts as much as its best expert or, with a bias, as its best two.

    >>> weights, ids = moe_gate(np.log(np.float32([[1, 2, 6, 1]])), k=2)
    >>> weights.round(3), ids
    (array([[0.75, 0.25]], dtype=float32), array([[2, 1]], dtype=int32))
    """
    _check_choice("scoring", scoring, ("softmax", "sigmoid"))
    experts, top_groups = _width("logits", logits), groups if top_groups is None else top_groups
    least = 2 if bias is not None and top_groups < groups else 1
    if not 1 <= top_groups <= groups <= experts // least or experts % groups:
        cause = (
            f"{experts} experts cannot form {groups} equal groups of {least} or more, of which {top_groups} are kept"
        )
        raise InputError(cause, "let groups divide the experts, and keep top_groups from 1 to groups")
    if not 1 <= k <= (most := experts // groups * top_groups):
        raise InputError(f"k is {k}, and there are {most} experts to choose from", f"keep k from 1 to {most}")
    choice = {"scoring": scoring, "groups": groups, "top_groups": top_groups, "normalise": normalise}
    weights, ids = operators.moe_gate(logits=logits, bias=bias, **choice, K=k)
    return weights, ids


def moe_route(ids: Tensor, experts: int) -> tuple[Tensor, Tensor]:
    """Gives the slot of each int32 id in a stable sort by expert, and the offsets that `grouped_linear` takes.

    An id that is negative, or `experts` or more, gets the slot -1.

    >>> moe_route(np.int32([[2, 0], [0, -1]]), experts=3)
    (array([[ 2,  0],
           [ 1, -1]], dtype=int32), array([0, 2, 2, 3], dtype=int32))
    """
    slots, offsets = operators.moe_route(ids=ids, E=experts)
    return slots, offsets


def moe_permute(x: Tensor, slots: Tensor) -> Tensor:
    """Copies each token of `x` to the rows that its `slots`, `[*tokens, k]`, name. Other rows are left undefined.

    >>> moe_permute(np.float16([[5], [7]]), np.int32([[3, 0], [1, 2]])).ravel()
    array([5., 7., 7., 5.], dtype=float16)
    """
    return operators.moe_permute(x=x, slots=slots)


def moe_unpermute(x: Tensor, slots: Tensor, weights: Tensor) -> Tensor:
    """Gives each token the sum of the rows of `x` that its `slots` name, times its float32 `weights`. -1 names none.

    >>> moe_unpermute(np.float16([[4], [8]]), np.int32([[1, 0, -1]]), np.float32([[0.5, 0.25, 0.25]]))
    array([[5.]], dtype=float16)
    """
    return operators.moe_unpermute(x=x, slots=slots, weights=weights)


def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, *, is_causal: bool = False, scale: float | None = None, diagonal: int = 0
) -> Tensor:
    """Attention on `[batch, heads, tokens, dim]`. The query heads may be a multiple of the key and value heads.

    If it `is_causal`, query `i` sees the keys up to `i + diagonal`. A query that sees no key gives zeros.

    >>> zeros, value = np.zeros((1, 1, 2, 1), np.float16), np.float16([2, 4]).reshape(1, 1, 2, 1)
    >>> scaled_dot_product_attention(zeros, zeros, value, is_causal=True).ravel()
    array([2., 3.], dtype=float16)
    """
    scale = _scale(scale, query)
    return operators.attention(q=query, k=key, v=value, scale=scale, diagonal=diagonal, causal=is_causal)[0]


def packed_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    query_offsets: Tensor,
    key_offsets: Tensor,
    *,
    is_causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """Attention on `[tokens, heads, dim]`, within sequences that start at the offsets, which end with the total.

    If it `is_causal`, the queries of a sequence are its last positions.

    >>> zeros, value, offsets = np.zeros((3, 1, 1), np.float16), np.float16([[[2]], [[4]], [[9]]]), np.int32([0, 2, 3])
    >>> packed_attention(zeros, zeros, value, offsets, offsets).ravel()
    array([3., 3., 9.], dtype=float16)
    """
    offsets = {"q_offsets": query_offsets, "k_offsets": key_offsets}
    return operators.packed_attention(q=query, k=key, v=value, **offsets, scale=_scale(scale, query), causal=is_causal)


def paged_attention(
    query: Tensor, key_cache: Tensor, value_cache: Tensor, table: Tensor, lengths: Tensor, scale: float | None = None
) -> Tensor:
    """Attention for `query`, `[batch, heads, dim]`, over caches of `[pages, page size, heads, dim]`.

    Sequence `b` has `lengths[b]` tokens, in the pages that `table[b]` lists. A page outside the caches reads as zeros.

    >>> cache = np.float16([2, 4, 6, 8]).reshape(2, 2, 1, 1)
    >>> paged_attention(np.zeros((1, 1, 1), np.float16), cache, cache, np.int32([[1, 0]]), np.int32([2])).ravel()
    array([7.], dtype=float16)
    """
    caches = {"k_cache": key_cache, "v_cache": value_cache}
    return operators.paged_attention(q=query, **caches, table=table, lengths=lengths, scale=_scale(scale, query))


def mla_attention(
    query: Tensor,
    query_rope: Tensor,
    kv_cache: Tensor,
    rope_cache: Tensor,
    table: Tensor,
    lengths: Tensor,
    scale: float,
) -> Tensor:
    """Multi-head latent attention. It is `paged_attention` with caches of `[pages, page size, dim]` for all heads.

    A score is the sum of the products with both caches, and `kv_cache` also holds the values.

    >>> query, cache = np.zeros((1, 1, 1), np.float16), np.float16([[[2], [4]]])
    >>> mla_attention(query, query, cache, cache, np.int32([[0]]), np.int32([2]), scale=1.0).ravel()
    array([3.], dtype=float16)
    """
    caches = {"kv_cache": kv_cache, "rope_cache": rope_cache}
    return operators.mla_attention(q=query, q_rope=query_rope, **caches, table=table, lengths=lengths, scale=scale)


def sparse_attention(query: Tensor, key: Tensor, value: Tensor, indices: Tensor, scale: float | None = None) -> Tensor:
    """Attention for `query`, `[queries, heads, dim]`, over chosen rows of `key` and `value`, `[rows, heads, dim]`.

    `indices` is `[queries, key heads, picks]`, and one that is negative or past the rows picks nothing.

    >>> rows = np.float16([2, 4, 8]).reshape(3, 1, 1)
    >>> sparse_attention(np.zeros((1, 1, 1), np.float16), rows, rows, np.int32([[[2, 0, -1]]])).ravel()
    array([5.], dtype=float16)
    """
    return operators.sparse_attention(q=query, k=key, v=value, indices=indices, scale=_scale(scale, query))


def append_kv(key: Tensor, value: Tensor, key_cache: Tensor, value_cache: Tensor, slots: Tensor) -> None:
    """Writes `key` and `value`, `[tokens, heads, dim]`, to the caches of `paged_attention`.

    A token's slot is `page * page size + row`. Slots must differ, and a negative one is skipped.

    >>> token, (keys, values) = np.ones((1, 1, 1), np.float16), np.zeros((2, 2, 2, 1, 1), np.float16)
    >>> append_kv(token, token, keys, values, np.int32([2]))
    >>> keys.ravel()
    array([0., 0., 1., 0.], dtype=float16)
    """
    operators.append_kv(k=key, v=value, slots=slots, k_cache=key_cache, v_cache=value_cache)


def gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    gate: Tensor,
    beta: Tensor,
    state: Tensor | None = None,
    scale: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Gives the outputs for `[batch, tokens, heads, dim]`, and the float32 state `[batch, heads, key dim, value dim]`.

    For each token, `state *= exp(gate)`, `state += outer(key, beta * (value - key @ state))`, and the output is
    `scale * query @ state`. `gate` and `beta` are float32 and `[batch, tokens, heads]`. Keys should have unit length.

    >>> ones, half = np.ones((1, 2, 1, 1), np.float16), np.full((1, 2, 1), 0.5, np.float32)
    >>> gated_delta_rule(ones, ones, 4 * ones, gate=0 * half, beta=half)[0].ravel()
    array([2., 3.], dtype=float16)
    """
    rule = operators.gated_delta_step if math.prod(shape_of("query", query)[1:2]) == 1 else operators.gated_delta_rule
    o, last = rule(q=query, k=key, v=value, gate=gate, beta=beta, first=state, scale=_scale(scale, query))
    return o, last


def embedding(ids: Tensor, weight: Tensor) -> Tensor:
    """Gives `weight[ids]`, with zeros for an id outside the table.

    >>> embedding(np.int64([1, 1, 0]), np.float32([[5], [7]])).ravel()
    array([7., 7., 5.], dtype=float32)
    """
    return operators.embedding(ids=ids, weight=weight)


def sample(logits: Tensor, seed: int, temperature: float = 1.0, top_k: int | None = None, top_p: float = 1.0) -> Tensor:
    """Draws an int64 token for each row from `softmax(logits / temperature)`. Give each step another `seed`.

    Only the `top_k` likeliest count, and then only the fewest of those that hold `top_p` of their probability.
    A temperature of 0 gives the likeliest. Among equal logits, the lower token counts as the likelier.

    >>> sample(np.float32([[0, 3, 1], [2, 0, 1]]), seed=7, top_p=0.5)
    array([1, 0])
    """
    vocabulary = _width("logits", logits)
    if not (0 <= temperature < math.inf and 0 < top_p <= 1):
        cause = f"temperature is {temperature} and top_p is {top_p}"
        raise InputError(cause, "use a finite temperature of 0 or more, and a top_p in (0, 1]")
    if not vocabulary:
        raise InputError("the rows of logits are empty", "give each row a token or more")
    if top_k is not None and (top_k < 1 or MOST_RANKS < top_k < vocabulary):
        raise InputError(f"top_k is {top_k}", f"keep it from 1 to {MOST_RANKS:,}, or pass None for all tokens")
    if min(temperature, top_p) < 2**-126:  # which is 0 to the vector cores
        return operators.sample_top_k(logits=logits, top_k=1)
    draw = {"logits": logits, "seed": seed, "temperature": temperature, "top_p": top_p}
    if top_k is None or top_k >= vocabulary:
        return operators.sample(**draw)
    return operators.sample_top_k(**draw, top_k=top_k)


def adamw(
    param: Tensor,
    grad: Tensor,
    exp_avg: Tensor,
    exp_avg_sq: Tensor,
    step: int,
    lr: float = 1e-3,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 1e-2,
) -> None:
    """Takes the `step` of `torch.optim.AdamW`, counted from 1, in place. With torch, call it under `no_grad`.

    >>> param, mean, square = np.float32([1]), np.float32([0]), np.float32([0])
    >>> adamw(param, np.float32([3]), mean, square, step=1, lr=0.25, weight_decay=0)
    >>> param.round(3)
    array([0.75], dtype=float32)
    """
    if step < 1 or not all(0 <= beta < 1 for beta in betas):
        raise InputError(f"step is {step} and betas are {betas}", "count steps from 1, and keep each beta in [0, 1)")
    beta1, beta2 = betas
    operators.adamw(
        **{"param": param, "grad": grad, "exp_avg": exp_avg, "exp_avg_sq": exp_avg_sq},
        **{"decay": 1 - lr * weight_decay, "rate1": 1 - beta1, "rate2": 1 - beta2, "eps": eps},
        step_size=lr / (1 - beta1**step),
        correction=1 / math.sqrt(1 - beta2**step),
    )


def _gelu(approximate: str) -> str:
    _check_choice("approximate", approximate, ("none", "tanh"))
    return "gelu_tanh" if approximate == "tanh" else "gelu"


def _width(name: str, tensor: Tensor) -> int:
    return math.prod(shape_of(name, tensor)[-1:])


def _scale(scale: float | None, query: Tensor) -> float:
    return float(max(_width("query", query), 1) ** -0.5) if scale is None else scale


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}", f"use one of {', '.join(choices)}")
