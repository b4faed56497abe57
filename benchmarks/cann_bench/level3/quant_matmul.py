import torch

import tiledsl as td
from tiledsl import In, Out, f32, i8, i32

T, S = td.dtype_var("T", td.f16, td.bf16), td.dtype_var("S", f32, td.bf16)
Bias = td.dtype_var("Bias", i32, td.f16, td.bf16, f32)
B, M, N, K = td.dims("B M N K")


@td.kernel
def product(
    a: In[i8, B, M, K],
    w: In[i8, B, K, N],
    scale: In[S, N],
    offset: In[f32, N] | None = None,
    row_scale: In[f32, M] | None = None,
    bias: In[Bias, N] | None = None,
    *,
    y: Out[T, B, M, N],
):
    for b, m, n in td.tasks(td.each(B), M, N):
        acc = td.zeros(i32, m, n)
        for k in td.steps(K):
            acc += td.dot(a[b, m, k], w[b, k, n], over=k)
        early = bias is not None and Bias == i32
        v = (acc + bias[n] if early else acc) * scale[n].to(f32)
        v = v if offset is None else v + offset[n]
        v = v if row_scale is None else v * row_scale[m]
        y[b, m, n] = (v if bias is None or early else v + bias[n]).to(T)


def quant_matmul(x1, x2, scale, offset=None, pertoken_scale=None, bias=None, output_dtype=None):
    y = x1.new_empty((*x1.shape[:-1], x2.shape[-1]), dtype=getattr(torch, output_dtype or "float16"))
    a, out = x1.view(-1, *x1.shape[-2:]), y.view(-1, *y.shape[-2:])
    scale, offset = (each if each is None else each.expand(y.shape[-1]) for each in (scale, offset))
    w = x2.view(-1, *x2.shape[-2:]).expand(len(a), -1, -1)
    biases = [None] if bias is None else bias.view(-1, y.shape[-1])  # one for all, or one for each matrix
    for own, rows, columns, part in zip(biases, *(each.chunk(len(biases)) for each in (a, w, out)), strict=True):
        product(rows, columns, scale, offset, pertoken_scale, own, y=part)
    return y
