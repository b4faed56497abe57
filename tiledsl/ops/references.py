# mypy: ignore-errors
"""Each kernel's meaning in plain torch, under the kernel's name, for tests and exports.

A reference takes the tensors that its kernel reads and then its scalars, and returns the tensors that it writes.
"""

import math

import torch
from torch.nn import functional


def rms_norm(x, weight=None, eps=1e-6):
    y = x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)
    return y if weight is None else y * weight


def add_rms_norm(x, residual, weight, eps=1e-6, T=None):
    total = (x + residual).to(T or x.dtype).to(x.dtype)  # the norm is of the sum as it is stored
    return rms_norm(total, weight, eps), total


def dynamic_quant(x):
    scale = x.abs().amax(-1) / 127
    return torch.where(scale[..., None] == 0, 0, x / scale[..., None]).round().to(torch.int8), scale


def add_rms_norm_quant(x, residual, weight, eps=1e-6):
    return *dynamic_quant(rms_norm(x + residual, weight, eps)), x + residual


def layer_norm(x, weight=None, bias=None, eps=1e-5):
    return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def gradients(function, grad, *inputs):
    return torch.func.vjp(function, *inputs)[1](grad)


def norm_backward(dy, x, weight=None, dtotal=None, eps=1e-6, centred=False):
    def norm(x, weight, bias):
        return layer_norm(x, weight, bias, eps) if centred else rms_norm(x, weight, eps) + bias

    ones = x.new_ones(x.shape[-1])
    dx, dweight, dbias = gradients(norm, dy, x, ones if weight is None else weight, ones)
    return dx if dtotal is None else dx + dtotal, dweight, dbias


def activate(x, activation="silu"):
    if activation == "silu":
        return functional.silu(x)
    return functional.gelu(x, approximate="tanh" if activation == "gelu_tanh" else "none")


def activate_backward(dy, x, activation="silu"):
    return gradients(lambda x: activate(x, activation), dy, x)[0]


def gated(x, activation="silu"):
    gate, value = x.chunk(2, -1)
    return activate(gate, activation) * value


def gated_backward(dy, x, activation="silu"):
    return gradients(lambda x: gated(x, activation), dy, x)[0]


def rope(x, cos, sin, interleaved=False, inverse=False):
    cos, sin = cos[..., None, :], (-sin if inverse else sin)[..., None, :]
    a, b = (x[..., 0::2], x[..., 1::2]) if interleaved else x.chunk(2, -1)
    return torch.stack([a * cos - b * sin, b * cos + a * sin], -1 if interleaved else -2).flatten(-2)


def softmax(x):
    return x.softmax(-1)


def softmax_backward(dy, y):
    return y * (dy - (dy * y).sum(-1, keepdim=True))


def cross_entropy(logits, target, ignore_index=-100):
    rows = logits.reshape(-1, logits.shape[-1])
    loss = functional.cross_entropy(rows, target.long().flatten(), ignore_index=ignore_index, reduction="none")
    peak = logits.amax(-1)
    return loss.reshape(target.shape), peak, (logits - peak[..., None]).logsumexp(-1)


def cross_entropy_backward(dloss, logits, target, peak, rest, ignore_index=-100):
    hot = torch.arange(logits.shape[-1]) == target[..., None]
    p = (logits - peak[..., None] - rest[..., None]).exp()
    return (p - hot.int()) * (dloss * (target != ignore_index))[..., None]


def total_loss(loss, target, ignore_index=-100, mean=True):
    share = 1 / (target != ignore_index).sum().to(loss.dtype) if mean else loss.new_ones(())
    return loss.sum() * share, share


def total_loss_backward(dtotal, share, loss):
    return torch.ones_like(loss) * dtotal * share


def linear(x, weight, bias=None, residual=None):
    y = functional.linear(x, weight, bias)
    return y if residual is None else y + residual


def linear_backward_input(dy, weight):
    return dy @ weight


def linear_backward_weight(dy, x):
    return torch.einsum("...n,...k->nk", dy, x)


def linear_backward_bias(dy):
    return torch.einsum("...n->n", dy)


def linear_w8a8(x, weight, x_scale, weight_scale, bias=None):
    y = functional.linear(x.double(), weight.double()).to(x_scale.dtype) * x_scale[..., None] * weight_scale
    return y if bias is None else y + bias


def linear_w8a16(x, weight, weight_scale, bias=None):
    return functional.linear(x, weight * weight_scale[:, None], bias)


def linear_w4a16(x, weight, weight_scale, bias=None, group=128):
    nibbles = torch.stack([weight & 15, weight >> 4 & 15], -1).flatten(-2).int()
    scales = weight_scale.repeat_interleave(group, -1)[:, : x.shape[-1]]
    return functional.linear(x, ((nibbles ^ 8) - 8) * scales, bias)


def grouped_linear(x, weight, offsets):
    y = x.new_zeros(len(x), weight.shape[1])
    for expert, first, last in zip(weight, offsets, offsets[1:], strict=False):
        y[first:last] = functional.linear(x[first:last], expert)
    return y


def ranked(x, count):
    """The positions of the greatest along the last dim, with ties to the lower one."""
    return x.argsort(dim=-1, descending=True, stable=True)[..., :count]


def moe_gate(logits, bias=None, scoring="softmax", groups=1, top_groups=1, normalise=True, *, K):
    score = logits.softmax(-1) if scoring == "softmax" else logits.sigmoid()
    merit = (score if bias is None else score + bias).unflatten(-1, (groups, -1))
    if top_groups < groups:
        worth = merit.topk(1 if bias is None else 2).values.sum(-1)
        closed = torch.ones_like(worth, dtype=torch.bool).scatter(-1, ranked(worth, top_groups), False)
        merit = merit.masked_fill(closed[..., None], -math.inf)
    ids = ranked(merit.flatten(-2), K)
    weights = score.gather(-1, ids)
    return weights / weights.sum(-1, keepdim=True) if normalise else weights, ids.int()


def moe_route(ids, *, E):
    experts = torch.where((ids >= 0) & (ids < E), ids, E).flatten()
    slots = torch.where(experts < E, experts.argsort(stable=True).argsort(), -1)
    counts = experts.bincount(minlength=E + 1)
    return slots.reshape(ids.shape).int(), (counts.cumsum(0) - counts).int()


def moe_permute(x, slots):
    y = x.new_zeros(slots.numel(), x.shape[-1])
    y[slots[slots >= 0].long()] = x[..., None, :].expand(*slots.shape, -1)[slots >= 0]
    return y


def moe_unpermute(x, slots, weights):
    rows = functional.pad(x, (0, 0, 0, 1))[torch.where((slots >= 0) & (slots < len(x)), slots, -1).long()]
    return (weights[..., None] * rows).sum(-2)


def rand(seed, counter):
    """`td.rand`: the top 24 bits of an XXH32, as the language's manual defines it."""
    word = 2**32 - 1
    state = ((seed ^ seed >> 32) & word) + 0x165667B1 + 8
    for each in (counter & word, ((counter >> 32) + (seed & word)) & word):
        state = (state + each * 0xC2B2AE3D) & word
        state = ((state << 17 | state >> 15) * 0x27D4EB2F) & word
    for bits, prime in ((15, 0x85EBCA77), (13, 0xC2B2AE3D)):
        state = ((state ^ state >> bits) * prime) & word
    return ((state ^ state >> 16) >> 8).double() / 2**24


def sample_top_k(logits, seed=0, temperature=1.0, top_p=1.0, top_k=50):
    uniform = rand(seed, torch.arange(logits.numel())).reshape(logits.shape).clamp(min=2**-25)
    order = ranked(logits, top_k)
    x = logits.gather(-1, order).clamp(max=torch.finfo(logits.dtype).max)
    x = (x - x[..., :1]) / temperature
    p = x.softmax(-1)
    noisy = x - (-uniform.gather(-1, order).log()).log()
    noisy = noisy.masked_fill((p.cumsum(-1) - p >= top_p) & (top_p < 1), -math.inf)
    return order.gather(-1, noisy.argmax(-1, keepdim=True))[..., 0]


def sample(logits, seed=0, temperature=1.0, top_p=1.0):
    return sample_top_k(logits, seed, temperature, top_p, logits.shape[-1])


def attend(scores, v):
    """The softmax of the scores times the values, with zeros for a query that sees no key."""
    blind = (scores == -math.inf).all(-1, keepdim=True)
    return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0) @ v


def attention(q, k, v, scale=0.125, diagonal=0, causal=False):
    k, v = (each.repeat_interleave(q.shape[-3] // k.shape[-3], -3) for each in (k, v))
    scores = q @ k.transpose(-1, -2) * scale
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:], dtype=torch.bool).triu(diagonal + 1), -math.inf)
    return attend(scores, v), scores.logsumexp(-1)


def attention_backward(do, q, k, v, o, lse, scale=0.125, diagonal=0, causal=False):
    group = q.shape[1] // k.shape[1]
    keys, values = k.repeat_interleave(group, 1), v.repeat_interleave(group, 1)
    p = (q @ keys.transpose(-1, -2) * scale - lse[..., None]).exp()
    p = p.tril(diagonal) if causal else p
    ds = p * (do @ values.transpose(-1, -2) - (do * o).sum(-1, keepdim=True)) * scale
    dk, dv = ds.transpose(-1, -2) @ q, p.transpose(-1, -2) @ do
    return ds @ keys, dk.unflatten(1, (-1, group)).sum(2), dv.unflatten(1, (-1, group)).sum(2)


def token_attention(q, k, v, scale, causal=False):
    """One sequence as `[tokens, heads, dim]`, whose queries are its last positions."""
    o, _ = attention(q.transpose(0, 1), k.transpose(0, 1), v.transpose(0, 1), scale, len(k) - len(q), causal)
    return o.transpose(0, 1)


def packed_attention(q, k, v, q_offsets, k_offsets, scale=0.125, causal=True):
    o = q.new_zeros(*q.shape[:2], v.shape[2])
    for b in range(len(q_offsets) - 1):
        queries, keys = slice(*q_offsets[b : b + 2]), slice(*k_offsets[b : b + 2])
        o[queries] = token_attention(q[queries], k[keys], v[keys], scale, causal)
    return o


def paged_attention(q, k_cache, v_cache, table, lengths, scale=0.125):
    o = q.new_zeros(*q.shape[:2], v_cache.shape[3])
    for b, (pages, length) in enumerate(zip(table.long(), lengths, strict=True)):
        k, v = k_cache[pages].flatten(0, 1)[:length], v_cache[pages].flatten(0, 1)[:length]
        o[b] = token_attention(q[b, None], k, v, scale)[0]
    return o


def mla_attention(q, q_rope, kv_cache, rope_cache, table, lengths, scale=0.125):
    keys = torch.cat([kv_cache, rope_cache], -1)[:, :, None]
    return paged_attention(torch.cat([q, q_rope], -1), keys, kv_cache[:, :, None], table, lengths, scale)


def sparse_attention(q, k, v, indices, scale=0.125):
    rows, heads = indices.long().clamp(0, len(k) - 1), torch.arange(k.shape[1])[:, None]
    scores = q.unflatten(1, (k.shape[1], -1)) @ k[rows, heads].transpose(-1, -2) * scale
    return attend(scores.masked_fill((indices != rows)[:, :, None], -math.inf), v[rows, heads]).flatten(1, 2)


def append_kv(k, v, slots, k_cache, v_cache):
    kept = slots >= 0
    k_cache.flatten(0, 1)[slots[kept].long()] = k[kept]
    v_cache.flatten(0, 1)[slots[kept].long()] = v[kept]
    return k_cache, v_cache


def gated_delta_rule(q, k, v, gate, beta, first=None, scale=1.0):
    state = v.new_zeros(*k[:, 0].shape, v.shape[-1]) if first is None else first
    o = torch.empty_like(v)
    for t in range(q.shape[1]):
        state = state * gate[:, t, :, None, None].exp()
        error = beta[:, t, :, None] * (v[:, t] - torch.einsum("bhd,bhde->bhe", k[:, t], state))
        state = state + k[:, t, :, :, None] * error[:, :, None]
        o[:, t] = torch.einsum("bhd,bhde->bhe", q[:, t], state) * scale
    return o, state


def gated_delta_step(q, k, v, gate, beta, first=None, scale=1.0):
    return gated_delta_rule(q, k, v, gate, beta, first, scale)


def embedding(ids, weight):
    return weight[ids.long()]


def embedding_backward(dy, ids, weight):
    return torch.zeros_like(weight).index_add(0, ids.long().flatten(), dy.reshape(-1, dy.shape[-1]))


def adamw(param, grad, exp_avg, exp_avg_sq, decay=1.0, step_size=1e-3, rate1=0.1, rate2=1e-3, correction=1.0, eps=1e-8):
    exp_avg, exp_avg_sq = exp_avg.lerp(grad, rate1), exp_avg_sq.lerp(grad * grad, rate2)
    return param * decay - step_size * exp_avg / (exp_avg_sq.sqrt() * correction + eps), exp_avg, exp_avg_sq


def all_gather_matmul(x, weight):
    return torch.einsum("pmk,cnk->cpmn", x, weight)


def matmul_reduce_scatter(x, weight):
    return torch.einsum("pcmk,pnk->cmn", x, weight)


def matmul_all_reduce(x, weight):
    return torch.einsum("pmk,pnk->mn", x, weight).expand(len(x), -1, -1)


def moe_dispatch(x, places, R):
    cards, _, width = x.shape
    rows, sent = x.new_zeros(cards * R, width), (places >= 0) & (places < cards * R)
    rows[places[sent]] = x[:, :, None].expand(*places.shape, width)[sent]
    return rows.reshape(cards, R, width)


def moe_combine(x, places, weights):
    rows = x.flatten(0, 1)
    sent = (places >= 0) & (places < len(rows))
    terms = x.new_zeros(*places.shape, x.shape[-1])
    terms[sent] = weights[sent][:, None] * rows[places[sent]]
    return terms.sum(2)
