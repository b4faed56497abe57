import tiledsl as td
from tiledsl import In, Out, f32

from ._precision import parts

T = td.bf16
M, K, Q, H, D, R, C = td.dims("M K Q H D R C")
PARTS, RUN = 3, 512  # a long sum in f32 loses the results near zero, so it is made in runs
RUNS = (K + RUN - 1) // RUN


def project(x, w, partial, width):
    for s, m, n in td.tasks(td.each(RUNS), M, width):
        acc = td.zeros(f32, m, n)
        for k in td.steps(K, start=s * RUN, stop=(s + 1) * RUN):
            acc += td.dot(x[m, k], w[k, n], over=k)
        partial[s, m, n] = acc


def inverse_rms(v, n, size, eps):
    return td.rsqrt(td.sum(v * v, n) / size + eps)


@td.kernel
def prolog(
    x: In[T, *M, K],
    w_dq: In[T, K, Q],
    w_uq: In[T, Q, H * (D + 2 * R)],
    w_uk: In[T, H, D, C],
    w_dkv: In[T, K, C + 2 * R],
    gamma_q: In[T, Q],
    gamma_kv: In[T, C],
    sin: In[T, *M, 2 * R],
    cos: In[T, *M, 2 * R],
    query: Out[T, *M, H, C],
    query_rope: Out[T, *M, H, 2 * R],
    kv: Out[T, *M, C],
    key_rope: Out[T, *M, 2 * R],
    raw_q: td.Scratch[f32, RUNS, M, Q],
    raw_kv: td.Scratch[f32, RUNS, M, C + 2 * R],
    latent: td.Scratch[T, PARTS, M, Q],
    inverse: td.Scratch[f32, M],
    heads: td.Scratch[f32, M, H * (D + 2 * R)],
    eps_q: f32,
    eps_kv: f32,
):
    q, c, d, r = td.whole(Q), td.whole(C), td.whole(D), td.whole(R)

    def turned(a, b, m):
        return (a * cos[m, r] - b * sin[m, r]).to(T), (b * cos[m, r + R] + a * sin[m, r + R]).to(T)

    project(x, w_dq, raw_q, Q)
    project(x, w_dkv, raw_kv, C + 2 * R)
    for m in td.tasks(M):
        u, v, a, b = (td.zeros(f32, m, n) for n in (q, c, r, r))
        for s in td.steps(td.each(RUNS)):
            u, v = u + raw_q[s, m, q], v + raw_kv[s, m, c]
            a, b = a + raw_kv[s, m, C + r], b + raw_kv[s, m, C + R + r]
        for at, part in enumerate(parts(u * gamma_q[q], T, PARTS)[::-1]):
            latent[at, m, q] = part
        inverse[m] = inverse_rms(u, q, Q, eps_q)
        kv[m, c] = (v * inverse_rms(v, c, C, eps_kv) * gamma_kv[c]).to(T)
        key_rope[m, r], key_rope[m, r + R] = turned(a, b, m)
    for m, n in td.tasks(M, H * (D + 2 * R)):
        acc = td.zeros(f32, m, n)
        for k in td.steps(Q):  # scaling each step's product keeps its sum short, and the least part comes first
            acc += sum(td.dot(latent[at, m, k], w_uq[k, n], over=k) for at in range(PARTS)) * inverse[m]
        heads[m, n] = acc
    for h, m in td.tasks(td.each(H), M):
        first = h * (D + 2 * R)
        query_rope[m, h, r], query_rope[m, h, r + R] = turned(heads[m, first + D + r], heads[m, first + D + R + r], m)
        plain = parts(heads[m, first + d], T, PARTS)[::-1]
        for n in td.steps(C):
            query[m, h, n] = sum(td.dot(part, w_uk[h, d, n], over=d) for part in plain).to(T)


def mla_prolog(
    token_x,
    w_dq,
    w_uq_qr,
    w_uk,
    w_dkv_kr,
    rmsnorm_gamma_cq,
    rmsnorm_gamma_ckv,
    rope_sin,
    rope_cos,
    n_heads,
    rmsnorm_epsilon_cq=1e-5,
    rmsnorm_epsilon_ckv=1e-5,
):
    tensors = token_x, w_dq, w_uq_qr, w_uk, w_dkv_kr, rmsnorm_gamma_cq, rmsnorm_gamma_ckv, rope_sin, rope_cos
    return prolog(*tensors, H=n_heads, eps_q=rmsnorm_epsilon_cq, eps_kv=rmsnorm_epsilon_ckv)
