"""Small kernels that each take lowering down one path that the examples do not."""

import tiledsl as td
from tiledsl import In, InOut, Out, f16, f32, i32, i64

M, N, K, B, S, L, D = td.dims("M N K B S L D")


@td.kernel
def neighbours(x: In[f32, M, N], left: Out[f32, M, N], up: Out[f32, M, N]):
    for m, n in td.tasks(M, N):
        left[m, n] = x[m, n + 1] - x[m, n - 3]
        up[m, n] = td.where(m.pos > 0, x[m - 1, n], -1.0) + x[m, n]


@td.kernel
def shifted_store(x: In[f16, M, N], y: Out[f16, M, N]):
    for m, n in td.tasks(M, N):
        y[m + 1, n - 5] = x[m, n]


@td.kernel
def transposed(x: In[f16, M, N], y: Out[f16, N, M]):
    for m, n in td.tasks(M, N):
        y[n, m] = x[m, n] * 2


@td.kernel
def mirrored(x: In[f32, M, N], y: Out[f32, M, N], z: Out[f32, M, N]):
    for m, n in td.tasks(M, N):
        y[m, n] = x[M - 1 - m, N - 1 - n]
        z[m, N - 1 - n] = x[m, n]


@td.kernel
def strided(x: In[f32, M, 20 * N], cube: In[f32, M, N, 3], y: Out[f32, M, 3 * N], z: Out[f32, M, 1]):
    for m in td.tasks(M):
        top = td.full(f32, td.LOWEST, m)
        for n in td.steps(N):
            v = x[m, 2 * n + 1] + x[m, 20 * n] + cube[m, n, 2]
            y[m, 3 * n + 1] = v
            top = td.maximum(top, td.max(v, n))
        z[m, 0] = top + x[m, 0]


@td.kernel
def column_sums(x: In[f32, M, N], y: Out[f32, N]):
    for n in td.tasks(N):
        total = td.full(f32, 3.0, n)
        for m in td.steps(M):
            total += td.sum(x[m, n], m)
        y[n] = total


@td.kernel
def masked_store(x: In[f32, M, N], y: InOut[f32, M, N], z: Out[f32, M, N]):
    for m, n in td.tasks(M, N):
        td.store(y[m, n], x[m, n], mask=x[m, n] > 0)
        td.store(z[m, n], x[m, n], mask=(n.pos >= 3) & (m.pos < M - 2))


@td.kernel
def band(x: In[f32, M, N], y: Out[f32, M, N], total: Out[f32, M]):
    for m in td.tasks(M):
        acc = td.zeros(f32, m)
        for n in td.steps(N, start=2 * m.pos - 7, stop=2 * m.pos + 9):
            y[m, n] = x[m, n]
            acc += td.sum(x[m, n], n)
        total[m] = acc


@td.kernel
def ragged_rows(x: In[f32, M, N], lengths: In[i32, M], y: Out[f32, M]):
    for m in td.tasks(M):
        top = td.full(f32, -7.0, m)
        for n in td.steps(N, stop=lengths[m]):
            top = td.maximum(top, td.max(x[m, n], n))
        y[m] = top


@td.kernel
def convolution(x: In[f32, M, N], w: In[f32, 5], y: Out[f32, M, N]):
    for m, n in td.tasks(M, N):
        acc = td.zeros(f32, m, n)
        for t in td.steps(td.each(5)):
            acc += x[m, n + t - 2] * w[t]
        y[m, n] = acc


@td.kernel
def recurrence(x: In[f32, S, N], y: InOut[f32, S + 1, N]):
    for n in td.tasks(N):
        for s in td.steps(td.each(S)):
            y[s + 1, n] = y[s, n] * 0.5 + x[s, n]


@td.kernel
def running(x: In[f32, M, N], y: Out[f32, M, N], best: Out[i64, M]):
    for m in td.tasks(M):
        before = td.zeros(f32, m)
        top, place = td.full(f32, td.LOWEST, m), td.full(i32, -1, m)
        for n in td.steps(N):
            y[m, n] = before + td.cumsum(x[m, n], n)
            before += td.sum(x[m, n], n)
            here = td.max(x[m, n], n)
            place = td.where(here > top, td.argmax(x[m, n], n), place)
            top = td.maximum(top, here)
        best[m] = place.to(i64)


@td.kernel
def steered(x: In[f32, B, D], table: In[f32, D, N], y: Out[f32, B, N]):
    d = td.whole(D)
    for b, n in td.tasks(td.each(B), N):
        row = table[td.argmax(x[b, d], d), n]
        if x[b, 0] > 0:
            row = row * 2
        y[b, n] = row


@td.kernel
def gathered(x: In[f32, M, N], ids: In[i32, K], y: Out[f32, K, N]):
    for k, n in td.tasks(K, N):
        y[k, n] = x[ids[k], n] + x[ids[k] // 2 - 1, n]


@td.kernel
def centred(x: In[f32, M, N], mean: td.Scratch[f32, N], y: Out[f32, M, N]):
    for n in td.tasks(N):
        total = td.zeros(f32, n)
        for m in td.steps(M):
            total += td.sum(x[m, n], m)
        mean[n] = total / M
    for m, n in td.tasks(M, N):
        y[m, n] = x[m, n] - mean[n]


@td.kernel
def matvec(a: In[f16, M, K], x: In[f16, K], y: Out[f32, M]):
    for m in td.tasks(M):
        acc = td.zeros(f32, m)
        for k in td.steps(K):
            acc += td.dot(a[m, k], x[k], over=k)
        y[m] = acc


@td.kernel
def gated(a: In[f16, K, M], gate: In[f16, K, N], up: In[f16, N, K], start: In[f32, M, N], y: Out[f16, M, N]):
    for m, n in td.tasks(M, N):
        g, u = td.zeros(f32, m, n), start[m, n]
        for k in td.steps(K):
            g += td.dot(a[k, m], gate[k, n], over=k)
            u += td.dot(a[k, m], up[n, k], over=k)
        y[m, n] = (td.sigmoid(g) * u).to(f16)


@td.kernel
def prologue(a: In[f16, M, K], w: In[td.i8, N, K], scale: In[f16, N], y: Out[f32, M, N]):
    for m, n in td.tasks(M, N):
        acc = td.zeros(f32, m, n)
        for k in td.steps(K):
            acc += td.dot(td.abs(a[m, k + 1]), w[n, k].to(f16) * scale[n], over=k)
        y[m, n] = acc


@td.kernel
def triangular(a: In[f16, M, M], b: In[f16, M, N], y: Out[f32, M, N]):
    for m, n in td.tasks(M, N):
        acc = td.zeros(f32, m, n)
        for k in td.steps(M, stop=m.pos + 1):
            acc += td.dot(a[m, k], b[k, n], over=k)
        y[m, n] = acc


@td.kernel
def batch_summed(a: In[f16, B, M, K], b: In[f16, B, K, N], y: Out[f16, N, M]):
    for m, n in td.tasks(M, N):
        acc = td.zeros(f32, m, n)
        for batch in td.steps(td.each(B)):
            for k in td.steps(K):
                acc += td.dot(a[batch, m, k], b[batch, k, n], over=k)
        y[n, m] = acc.to(f16)


@td.kernel
def windowed(q: In[f16, S, D], k: In[f16, L, D], v: In[f16, L, D], o: Out[f32, S, D]):
    """Online softmax as it is usually written, without a combiner, over a sliding window."""
    d = td.whole(D)
    for i in td.tasks(S):
        top, den, acc = td.full(f32, td.LOWEST, i), td.zeros(f32, i), td.zeros(f32, i, d)
        for j in td.steps(L, start=i.pos - 40, stop=i.pos + 1):
            s = td.dot(q[i, d], k[j, d], over=d) * 0.125
            new = td.maximum(top, td.max(s, j))
            p, fade = td.exp(s - new), td.exp(top - new)
            top, den = new, den * fade + td.sum(p, j)
            acc = acc * fade + td.dot(p.to(f16), v[j, d], over=j)
        o[i, d] = td.where(den > 0, acc / den, 0)


@td.kernel
def padded(x: In[f32, M, N], y: Out[f32, M, N]):
    for m, n in td.tasks(M, N):
        y[m, n] = td.where(n.pos >= 2, x[m, n - 2], 0) + td.where(n.pos + 1 >= N, -1, x[m, n + 1])


@td.kernel
def block_scaled(x: In[f32, M, N], scale: In[f32, (M + 7) // 8, N], shift: In[i32, (N + 63) // 64], y: Out[f32, M, N]):
    for m in td.tasks(M):
        for n in td.steps(N):
            y[m, n] = x[m, n] * scale[m.pos // 8, n] + shift[n.pos // 64]
        for n in td.steps(N, start=5):
            y[m, n] += shift[n.pos // 64]


@td.kernel
def chunked(q: In[f16, S, D], k: In[f16, S, D], v: In[f16, S, N], o: Out[f32, S, N]):
    """Linear attention, whose last chunk hangs over the end of every tensor."""
    d, i, j = td.whole(D), td.whole(32), td.whole(32)
    for n in td.tasks(N):
        state = td.zeros(f32, d, n)
        for c in td.steps(td.each((S + 31) // 32)):
            queries, keys, values = q[c * 32 + i, d], k[c * 32 + j, d], v[c * 32 + j, n]
            scores = td.where(i.pos >= j.pos, td.dot(queries, keys, over=d), 0).to(f16)
            o[c * 32 + i, n] = td.dot(scores, values, over=j) + td.dot(queries, state.to(f16), over=d)
            state = state * 0.5 + td.dot(keys, values, over=j)


@td.kernel
def overhanging(a: In[f16, M, K], b: In[f16, N, K], y: Out[f32, M, N]):
    for m, n in td.tasks(M, N):
        acc = td.zeros(f32, m, n)
        for k in td.steps(K):
            acc += td.dot(a[2 * m + 3, k + 21], b[n + 70, k + 21], over=k)
        y[m, n] = acc


@td.kernel
def histogram(ids: In[i32, L], counts: Out[i32, K]):
    k = td.whole(K)
    for _ in td.tasks(td.each(1)):
        total = td.zeros(i32, k)
        for j in td.steps(L):
            total += td.sum((ids[j] == k.pos).to(i32), j)
        counts[k] = total


SHAPE = {"M": 37, "N": 150, "K": 70, "B": 3, "S": 90, "L": 130, "D": 48}
PROBES = {name: value for name, value in dict(globals()).items() if isinstance(value, td.Kernel)}
