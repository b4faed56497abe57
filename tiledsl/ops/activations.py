# mypy: ignore-errors
"""Activations and their gradients. Each is computed in f32."""

import math

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
M, N = td.dims("M N")

SLOPE, CUBIC = math.sqrt(2 / math.pi), 0.044715
# The logarithm of the normal distribution's tail, highest power first. The fit gives the tail to within 1e-7.
LOG_TAIL = -9.6411e-07, 1.5701482e-05, -7.674679e-05, -2.1288234e-04, 0.0050377194, -0.03647671, -0.31827223, -0.7978883


def normal_cdf(v):
    """Cheaper than (1 + erf(v / sqrt(2))) / 2, and it does not cancel where v is negative."""
    size = td.abs(v)
    total = LOG_TAIL[0] * size
    for coefficient in LOG_TAIL[1:]:
        total = (total + coefficient) * size
    tail = td.exp(total - math.log(2))
    return td.where(v < 0, tail, 1 - tail)


def gate(v, activation):
    """The factor by which an activation scales its input, and the derivative of that factor."""
    if activation == "silu":
        share = td.sigmoid(v)
        return share, share * (1 - share)
    if activation == "gelu_tanh":
        share = td.sigmoid(2 * SLOPE * (v + CUBIC * v**3))
        return share, share * (1 - share) * 2 * SLOPE * (1 + 3 * CUBIC * v**2)
    assert activation == "gelu", "the activation is silu, gelu or gelu_tanh"
    return normal_cdf(v), td.exp(-0.5 * v * v) * (SLOPE / 2)


@td.kernel
def activate(x: In[T, *N], y: Out[T, *N], activation: str = "silu"):
    """y = activation(x)"""
    for n in td.tasks(N):
        v = x[n].to(f32)
        y[n] = (v * gate(v, activation)[0]).to(T)


@td.kernel
def activate_backward(dy: In[T, *N], x: In[T, *N], dx: Out[T, *N], activation: str = "silu"):
    """The gradient of activate."""
    for n in td.tasks(N):
        v = x[n].to(f32)
        share, slope = gate(v, activation)
        dx[n] = (dy[n] * (share + v * slope)).to(T)


@td.kernel
def gated(x: In[T, *M, 2 * N], y: Out[T, *M, N], activation: str = "silu"):
    """y = activation(x[..., :N]) * x[..., N:]"""
    for m, n in td.tasks(M, N):
        v = x[m, n].to(f32)
        y[m, n] = (v * gate(v, activation)[0] * x[m, n + N]).to(T)


@td.kernel
def gated_backward(dy: In[T, *M, N], x: In[T, *M, 2 * N], dx: Out[T, *M, 2 * N], activation: str = "silu"):
    """The gradient of gated."""
    for m, n in td.tasks(M, N):
        v, grad = x[m, n].to(f32), dy[m, n].to(f32)
        share, slope = gate(v, activation)
        dx[m, n] = (grad * x[m, n + N] * (share + v * slope)).to(T)
        dx[m, n + N] = (grad * v * share).to(T)
