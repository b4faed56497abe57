# mypy: ignore-errors
"""The microbenchmarks' kernels. Each leans on one part of the chip. Their annotations are the language's, not types."""

import tiledsl as td
from tiledsl import In, Out, f16, f32

M, N, K = td.dims("M N K")
ROUNDS = 64


@td.kernel
def copy(x: In[f16, M, N], y: Out[f16, M, N]):
    for m, n in td.tasks(M, N):
        y[m, n] = x[m, n]


@td.kernel
def read(x: In[f32, M, N], u: In[f32, M, N], v: In[f32, M, N], y: Out[f16, M, N]):
    for m, n in td.tasks(M, N):
        y[m, n] = (x[m, n] * u[m, n] * v[m, n]).to(f16)


@td.kernel
def reduce(x: In[f32, M, N], y: Out[f32, M]):
    for m in td.tasks(M):
        top = td.full(f32, td.LOWEST, m)
        for n in td.steps(N):
            top = td.maximum(top, td.max(x[m, n], n))
        y[m] = top


@td.kernel
def fill(y: Out[f16, M, N]):
    for m, n in td.tasks(M, N):
        y[m, n] = td.full(f16, 1.0, m, n)


@td.kernel
def arithmetic(x: In[f32, M, N], y: Out[f32, M, N]):
    for m, n in td.tasks(M, N):
        v = x[m, n]
        total = v
        for _ in td.steps(td.each(ROUNDS)):
            total = (total * v + v) * (total - v) + (total + v) * (v - total) + total
        y[m, n] = total


@td.kernel
def exponential(x: In[f32, M, N], y: Out[f32, M, N]):
    for m, n in td.tasks(M, N):
        v = x[m, n]
        for _ in td.steps(td.each(ROUNDS)):
            v = td.exp(td.log(td.sqrt(v)))
        y[m, n] = v


@td.kernel
def transpose(x: In[f32, M, N], y: Out[f32, N, M]):
    for m, n in td.tasks(M, N):
        y[n, m] = x[m, n]


@td.kernel
def matmul(a: In[f16, M, K], b: In[f16, N, K], c: Out[f32, M, N]):
    for m, n in td.tasks(M, N):
        acc = td.zeros(f32, m, n)
        for k in td.steps(K):
            acc += td.dot(a[m, k], b[n, k], over=k)
        c[m, n] = acc


@td.kernel
def copy_beside_cube(x: In[f16, M, N], y: Out[f16, M, N], a: In[f16, M, K], b: In[f16, 16, K], c: Out[f32, M, 16]):
    j = td.whole(16)
    for m in td.tasks(M):
        acc = td.zeros(f32, m, j)
        for k in td.steps(K):
            acc += td.dot(a[m, k], b[j, k], over=k)
        c[m, j] = acc
        least = td.min(acc, j)  # a value from the cube makes the two vector cores share the rows
        for n in td.steps(N):
            y[m, n] = td.where(least > 0, x[m, n], 0)
