"""The gate and up projections of an MLP, fused with their activation. Weights are `[out, in]`, as in torch."""

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.bf16, td.f16)
M, N, K = td.dims("M N K")


@td.kernel
def gated_linear(x: In[T, M, K], w_gate: In[T, N, K], w_up: In[T, N, K], y: Out[T, M, N]):
    for m, n in td.tasks(M, N):
        gate, up = td.zeros(f32, m, n), td.zeros(f32, m, n)
        for k in td.steps(K):  # one loop, so that x is read once
            gate += td.dot(x[m, k], w_gate[n, k], over=k)
            up += td.dot(x[m, k], w_up[n, k], over=k)
        y[m, n] = (gate * td.sigmoid(gate) * up).to(T)
