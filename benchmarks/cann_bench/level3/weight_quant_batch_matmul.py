import tiledsl as td
from tiledsl import In, Out, f32, i8

T, Bias = td.dtype_var("T", td.f16, td.bf16), td.dtype_var("Bias", td.f16, td.bf16, f32)
M, N, K = td.dims("M N K")


@td.kernel
def product(
    x: In[T, M, K],
    w: In[i8, K, N],
    scale: In[T, N],
    offset: In[T, N] | None = None,
    bias: In[Bias, N] | None = None,
    *,
    y: Out[T, M, N],
):
    """The weights stay exact: each column's offset meets the sum of the row, and its scale the result."""
    for m, n in td.tasks(M, N):
        acc, total = td.zeros(f32, m, n), td.zeros(f32, m)
        for k in td.steps(K):
            acc += td.dot(x[m, k], w[k, n].to(T), over=k)
            total += td.sum(x[m, k], k)
        scaled = (acc if offset is None else acc + total * offset[n]) * scale[n]
        y[m, n] = (scaled if bias is None else scaled + bias[n]).to(T)


def weight_quant_batch_matmul(x, weight, antiquantScale, antiquantOffset=None, bias=None):
    return product(
        x, weight, *(each if each is None else each.view(-1) for each in (antiquantScale, antiquantOffset, bias))
    )
