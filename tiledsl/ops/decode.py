# mypy: ignore-errors
"""Attention for one new token of each sequence, and the update of its cache of P pages of S tokens."""

import tiledsl as td
from tiledsl import In, InOut, Out, f32, i32
from tiledsl.ops.online_softmax import finish, merged, start

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
Index = td.dtype_var("Index", td.i32, td.i64)
B, G, R, H, P, S, W, D, C, E, L, X = td.dims("B G R H P S W D C E L X")


@td.kernel
def paged_attention(
    q: In[T, B, G * R, D],
    k_cache: In[T, P, S, G, D],
    v_cache: In[T, P, S, G, E],
    table: In[i32, B, W],
    lengths: In[i32, B],
    o: Out[T, B, G * R, E],
    scale: f32 = 0.125,
):
    """o[b] = softmax(q[b] @ transpose(k) * scale) @ v, over the first lengths[b] tokens of the pages in table[b]"""
    d, e = td.whole(D), td.whole(E)
    for b, g, r in td.tasks(td.each(B), td.each(G), R):
        length, state = lengths[b], start(r, e)
        for w in td.steps(td.each(W), stop=(length + S - 1) // S):
            page = table[b, w]
            for j in td.steps(S, stop=length - w * S):
                scores = td.dot(q[b, g * R + r, d], k_cache[page, j, g, d], over=d) * scale
                state = merged(state, scores, v_cache[page, j, g, e], j)
        o[b, g * R + r, e] = finish(state).to(T)


@td.kernel
def mla_attention(
    q: In[T, B, H, D],
    q_rope: In[T, B, H, C],
    kv_cache: In[T, P, S, D],
    rope_cache: In[T, P, S, C],
    table: In[i32, B, W],
    lengths: In[i32, B],
    o: Out[T, B, H, D],
    scale: f32 = 0.125,
):
    """Multi-head latent attention: all heads share one paged cache, whose rows are both keys and values."""
    d, c = td.whole(D), td.whole(C)
    for b, h in td.tasks(td.each(B), H):
        length, state = lengths[b], start(h, d)
        for w in td.steps(td.each(W), stop=(length + S - 1) // S):
            page = table[b, w]
            for j in td.steps(S, stop=length - w * S):
                latent = kv_cache[page, j, d]
                scores = td.dot(q[b, h, d], latent, over=d) + td.dot(q_rope[b, h, c], rope_cache[page, j, c], over=c)
                state = merged(state, scores * scale, latent, j)
        o[b, h, d] = finish(state).to(T)


@paged_attention.inputs
@mla_attention.inputs
def pages(rng, B, P, S, W, **dims):
    return {"table": rng.integers(0, P, (B, W)), "lengths": rng.integers(0, W * S + 1, B)}


@td.kernel
def sparse_attention(
    q: In[T, B, G * R, D],
    k: In[T, L, G, D],
    v: In[T, L, G, E],
    indices: In[i32, B, G, X],
    o: Out[T, B, G * R, E],
    scale: f32 = 0.125,
):
    """Each query attends to the rows of k and v that its indices name. An index outside them names none."""
    d, e = td.whole(D), td.whole(E)
    for b, g, r in td.tasks(td.each(B), td.each(G), R):
        state = start(r, e)
        for j in td.steps(X):
            rows = indices[b, g, j]
            scores = td.dot(q[b, g * R + r, d], k[rows, g, d], over=d) * scale
            state = merged(state, td.where((rows >= 0) & (rows < L), scores, -float("inf")), v[rows, g, e], j)
        o[b, g * R + r, e] = finish(state).to(T)


@sparse_attention.inputs
def picks(rng, B, G, X, L, **dims):
    return {"indices": rng.integers(-1, L, (B, G, X))}


@td.kernel
def append_kv(
    k: In[T, B, G, D],
    v: In[T, B, G, E],
    slots: In[Index, B],
    k_cache: InOut[T, P, S, G, D],
    v_cache: InOut[T, P, S, G, E],
):
    """Writes each token's keys and values to its slot, which is page * S + row. A negative slot is skipped."""
    d, e = td.whole(D), td.whole(E)
    for b, g in td.tasks(td.each(B), G):
        page, row = slots[b] // S, slots[b] % S
        td.store(k_cache[page, row, g, d], k[b, g, d], unique=True)  # a promise that the slots differ
        td.store(v_cache[page, row, g, e], v[b, g, e], unique=True)


@append_kv.inputs
def free_slots(rng, B, P, S, **dims):
    return {"slots": rng.permutation(range(min(P * S - B, -1), P * S))[:B]}
