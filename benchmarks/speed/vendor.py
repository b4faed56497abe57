"""Our tuned estimates beside the times that were measured for the vendor's hand-tuned kernels on the same work.

    python benchmarks/speed/vendor.py [KERNEL ...]

The measurements are published ones, whose sources docs/speed.md names. The exit status is 1 if a ratio is over 1.2, or
their geometric mean over 1.05.
"""

import os
import statistics
import sys
import tempfile

import tiledsl as td
from tiledsl import In, Out, f32, i8, i32

T = td.dtype_var("T", td.f16, td.bf16)
U = td.dtype_var("U", td.f16, td.bf16, td.f32)
B, H, G, R, S, L, D, C, M, N, K, E, P, W, X = td.dims("B H G R S L D C M N K E P W X")


@td.combiner
def merge(left, right):
    (top1, den1, acc1), (top2, den2, acc2) = left, right
    top = td.maximum(top1, top2)
    e1, e2 = td.exp(top1 - top), td.exp(top2 - top)
    return top, den1 * e1 + den2 * e2, acc1 * e1 + acc2 * e2


@td.kernel
def attention_merged(
    q: In[T, B, G * R, S, D], k: In[T, B, G, L, D], v: In[T, B, G, L, D], o: Out[T, B, G * R, S, D], scale: f32 = 0.088
):
    """examples/attention.py without the causal bound."""
    d = td.whole(D)
    for b, h, i in td.tasks(td.each(B), td.each(G * R), S):
        state = td.full(f32, td.LOWEST, i), td.zeros(f32, i), td.zeros(f32, i, d)
        for j in td.steps(L):
            s = td.dot(q[b, h, i, d], k[b, h // R, j, d], over=d) * scale
            top = td.maximum(td.max(s, j), td.LOWEST)
            p = td.exp(s - top)
            state = merge(state, (top, td.sum(p, j), td.dot(p.to(T), v[b, h // R, j, d], over=j)))
        _, den, acc = state
        o[b, h, i, d] = td.where(den > 0, acc / den, 0).to(T)


@td.kernel
def attention_running(
    q: In[T, B, G * R, S, D], k: In[T, B, G, L, D], v: In[T, B, G, L, D], o: Out[T, B, G * R, S, D], scale: f32 = 0.088
):
    """The running-maximum form: the new tile needs no second factor."""
    d = td.whole(D)
    for b, h, i in td.tasks(td.each(B), td.each(G * R), S):
        top, den, acc = td.full(f32, td.LOWEST, i), td.zeros(f32, i), td.zeros(f32, i, d)
        for j in td.steps(L):
            s = td.dot(q[b, h, i, d], k[b, h // R, j, d], over=d) * scale
            new = td.maximum(top, td.max(s, j))
            p = td.exp(s - new)
            keep = td.exp(top - new)
            den = den * keep + td.sum(p, j)
            acc = acc * keep + td.dot(p.to(T), v[b, h // R, j, d], over=j)
            top = new
        o[b, h, i, d] = (acc / den).to(T)


@td.kernel
def mla_prefill(
    q: In[T, S, H, D],
    qr: In[T, S, H, C],
    k: In[T, S, H, D],
    kr: In[T, S, H, C],
    v: In[T, S, H, D],
    o: Out[T, S, H, D],
    scale: f32 = 0.07,
):
    """Causal, one sequence, token-major."""
    d, c = td.whole(D), td.whole(C)
    for h, i in td.tasks(td.each(H), S):
        top, den, acc = td.full(f32, td.LOWEST, i), td.zeros(f32, i), td.zeros(f32, i, d)
        for j in td.steps(S, stop=i.pos + 1):
            s = (td.dot(q[i, h, d], k[j, h, d], over=d) + td.dot(qr[i, h, c], kr[j, h, c], over=c)) * scale
            new = td.maximum(top, td.max(s, j))
            p = td.exp(s - new)
            keep = td.exp(top - new)
            den = den * keep + td.sum(p, j)
            acc = acc * keep + td.dot(p.to(T), v[j, h, d], over=j)
            top = new
        o[i, h, d] = (acc / den).to(T)


@td.kernel
def mla_decode_paged(
    q: In[T, B, H, D],
    qr: In[T, B, H, C],
    kv: In[T, P, S, D],
    kr: In[T, P, S, C],
    table: In[i32, B, W],
    lengths: In[i32, B],
    o: Out[T, B, H, D],
    scale: f32 = 0.135,
):
    d, c = td.whole(D), td.whole(C)
    for b, h in td.tasks(td.each(B), H):
        length = lengths[b]
        state = td.full(f32, td.LOWEST, h), td.zeros(f32, h), td.zeros(f32, h, d)
        for w in td.steps(td.each(W), stop=(length + S - 1) // S):
            page = table[b, w]
            for j in td.steps(S, stop=length - w * S):
                s = (td.dot(q[b, h, d], kv[page, j, d], over=d) + td.dot(qr[b, h, c], kr[page, j, c], over=c)) * scale
                top = td.maximum(td.max(s, j), td.LOWEST)
                p = td.exp(s - top)
                state = merge(state, (top, td.sum(p, j), td.dot(p.to(T), kv[page, j, d], over=j)))
        _, den, acc = state
        o[b, h, d] = td.where(den > 0, acc / den, 0).to(T)


@td.kernel
def sparse_mla(
    q: In[T, B, H, D],
    qr: In[T, B, H, C],
    kv: In[T, L, D],
    kr: In[T, L, C],
    picks: In[i32, B, X],
    o: Out[T, B, H, D],
    scale: f32 = 0.135,
):
    """Each query reads X chosen rows. The vendor's kernel also goes through a page table; this one does not."""
    d, c = td.whole(D), td.whole(C)
    for b, h in td.tasks(td.each(B), H):
        state = td.full(f32, td.LOWEST, h), td.zeros(f32, h), td.zeros(f32, h, d)
        for j in td.steps(X):
            rows = picks[b, j]
            keys = kv[rows, d]
            s = (td.dot(q[b, h, d], keys, over=d) + td.dot(qr[b, h, c], kr[rows, c], over=c)) * scale
            top = td.maximum(td.max(s, j), td.LOWEST)
            p = td.exp(s - top)
            state = merge(state, (top, td.sum(p, j), td.dot(p.to(T), keys, over=j)))
        _, den, acc = state
        o[b, h, d] = (acc / den).to(T)


@td.kernel
def gmm_int8(
    x: In[i8, M, K], w: In[i8, E, N, K], ws: In[T, E, N], xs: In[f32, M], offsets: In[i32, E + 1], y: Out[T, M, N]
):
    for e, n in td.tasks(td.each(E), N):
        for m in td.steps(M, start=offsets[e], stop=offsets[e + 1]):
            acc = td.zeros(i32, m, n)
            for k in td.steps(K):
                acc += td.dot(x[m, k], w[e, n, k], over=k)
            td.store(y[m, n], (acc * ws[e, n].to(f32) * xs[m]).to(T), unique=True)


@td.kernel
def gqa_causal(
    q: In[T, B, S, G * R, D], k: In[T, B, L, G, D], v: In[T, B, L, G, D], o: Out[T, B, S, G * R, D], scale: f32 = 0.088
):
    """BSND, causal with the queries last."""
    d = td.whole(D)
    for b, h, i in td.tasks(td.each(B), td.each(G * R), S):
        top, den, acc = td.full(f32, td.LOWEST, i), td.zeros(f32, i), td.zeros(f32, i, d)
        for j in td.steps(L, stop=i.pos + 1 + L - S):
            s = td.dot(q[b, i, h, d], k[b, j, h // R, d], over=d) * scale
            new = td.maximum(top, td.max(s, j))
            p = td.exp(s - new)
            keep = td.exp(top - new)
            den = den * keep + td.sum(p, j)
            acc = acc * keep + td.dot(p.to(T), v[b, j, h // R, d], over=j)
            top = new
        o[b, i, h, d] = (acc / den).to(T)


@td.kernel
def mla_decode(
    q: In[T, B, H, D], qr: In[T, B, H, C], kv: In[T, B, L, D], kr: In[T, B, L, C], o: Out[T, B, H, D], scale: f32 = 0.04
):
    """The values are the keys, as in the vendor's baseline."""
    d, c = td.whole(D), td.whole(C)
    for b, h in td.tasks(td.each(B), H):
        top, den, acc = td.full(f32, td.LOWEST, h), td.zeros(f32, h), td.zeros(f32, h, d)
        for j in td.steps(L):
            s = (td.dot(q[b, h, d], kv[b, j, d], over=d) + td.dot(qr[b, h, c], kr[b, j, c], over=c)) * scale
            new = td.maximum(top, td.max(s, j))
            p = td.exp(s - new)
            keep = td.exp(top - new)
            den = den * keep + td.sum(p, j)
            acc = acc * keep + td.dot(p.to(T), kv[b, j, d], over=j)
            top = new
        o[b, h, d] = (acc / den).to(T)


@td.kernel
def rope_interleaved(x: In[U, M, H, 2 * D], cos: In[f32, M, D], sin: In[f32, M, D], y: Out[U, M, H, 2 * D]):
    """Neighbouring elements pair up; the query and key heads are one tensor."""
    for m, h, d in td.tasks(td.each(M), H, D):
        even, odd = x[m, h, 2 * d].to(f32), x[m, h, 2 * d + 1].to(f32)
        c, s = cos[m, d], sin[m, d]
        y[m, h, 2 * d] = (even * c - odd * s).to(U)
        y[m, h, 2 * d + 1] = (odd * c + even * s).to(U)


@td.kernel
def gelu(x: In[T, M, N], y: Out[T, M, N]):
    """The tanh form. The vendor's rows ask for erf, but run the kernel that also serves this cheaper one."""
    for m, n in td.tasks(M, N):
        v = x[m, n].to(f32)
        y[m, n] = (0.5 * v * (1 + td.tanh(0.7978845608 * (v + 0.044715 * v * v * v)))).to(T)


# No source names its 950. These take the one with 32 cube cores.
A5 = "Ascend950PR_9589"
ROWS = [
    (attention_running, "910B2", "f16", {"B": 1, "G": 1, "R": 1, "S": 8192, "L": 8192, "D": 128}, 292.6),
    (attention_merged, "910B2", "f16", {"B": 1, "G": 1, "R": 1, "S": 32768, "L": 32768, "D": 128}, 3262.6),
    (gqa_causal, "910B2", "f16", {"B": 4, "S": 1024, "L": 1024, "G": 8, "R": 4, "D": 128}, 389.7),
    (mla_prefill, "910B4-1", "bf16", {"S": 8193, "H": 16, "D": 128, "C": 64}, 3028.0),
    (mla_decode, "910B2", "f16", {"B": 60, "H": 128, "L": 2048, "D": 512, "C": 64}, 287.8),
    (mla_decode_paged, "910B4-1", "bf16", {"B": 1, "H": 16, "D": 512, "C": 64, "P": 92, "S": 128, "W": 65}, 42.9),
    (sparse_mla, "910B4-1", "bf16", {"B": 8, "H": 16, "D": 512, "C": 64, "L": 160512, "X": 2048}, 89.4),
    (gmm_int8, "910B4-1", "bf16", {"M": 8244, "E": 2, "K": 2048, "N": 7168}, 531.6),
    (rope_interleaved, "910B2", "f32", {"M": 14329, "H": 14, "D": 64}, 183.0),
    (gelu, "910B2", "bf16", {"M": 4096, "N": 4096}, 62.32),
    (gelu, A5, "bf16", {"M": 4096, "N": 4096}, 30.14),
    (attention_merged, A5, "bf16", {"B": 1, "G": 1, "R": 1, "S": 131072, "L": 131072, "D": 128}, 21263.8),
    (gqa_causal, A5, "f16", {"B": 4, "S": 1024, "L": 1024, "G": 8, "R": 4, "D": 128}, 135.1),
    (mla_decode, A5, "f16", {"B": 60, "H": 128, "L": 2048, "D": 512, "C": 64}, 224.0),
]

if __name__ == "__main__":
    ratios = []
    for kernel, soc, dtype, shape, measured in ROWS:
        if sys.argv[1:] and kernel.name not in sys.argv:
            continue
        with tempfile.TemporaryDirectory() as os.environ["TILEDSL_HOME"]:  # so that no winner is kept
            ours = kernel.options(soc=soc).tune(shape=shape, dtype=dtype, trials=20).best.time_us
        ratios.append(ours / measured)
        times = f"{ours:9.1f} us estimated {measured:9.1f} us measured"
        print(f"{kernel.name:18} {soc:17} {times} {ratios[-1]:5.2f}", flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"geometric mean {mean:.2f}, worst {max(ratios):.2f}")
    sys.exit(mean > 1.05 or max(ratios) > 1.2)
