"""Small kernels for the tests of the runtime and the command line."""

import tiledsl as td
from tiledsl import In, InOut, Out, f32, i8, i32

M, N, V, B = td.dims("M N V B")
T = td.dtype_var("T", f32, td.f16, td.bf16)


@td.kernel
def axpy(x: In[T, M, N], y: In[T, M, N], z: Out[T, M, N], a: f32 = 2.0):
    for m, n in td.tasks(M, N):
        z[m, n] = (x[m, n].to(f32) * a + y[m, n].to(f32)).to(T)


@td.kernel
def swap_halves(x: InOut[f32, M, N], y: InOut[f32, M, N]):
    for m, n in td.tasks(M, N):
        left, right = x[m, n], y[m, n]
        x[m, n] = right
        y[m, n] = left


@td.kernel
def keep_positive(x: In[f32, M, N], y: Out[f32, M, N]):
    for m, n in td.tasks(M, N):
        td.store(y[m, n], x[m, n], mask=x[m, n] > 0)


@td.kernel
def row_sum(x: In[f32, M, N], total: Out[f32, M]):
    for m in td.tasks(M):
        acc = td.zeros(f32, m)
        for n in td.steps(N):
            acc += td.sum(x[m, n], n)
        total[m] = acc


@td.kernel
def twice(x: In[f32, N], between: td.Scratch[f32, N], y: Out[f32, N]):
    for n in td.tasks(N):
        between[n] = x[n] + 1
    for n in td.tasks(N):
        y[n] = between[n] * 2


@td.kernel
def shifted(x: In[f32, N], y: Out[f32, N], by: i32):
    for n in td.tasks(N):
        y[n] = x[n] + by


@td.kernel
def logarithm(x: In[f32, N], y: Out[f32, N]):
    for n in td.tasks(N):
        y[n] = td.log(x[n])


@td.kernel
def quantise(x: In[f32, N], q: Out[i8, N]):
    for n in td.tasks(N):
        q[n] = (x[n] * 40).to(i8)


@td.kernel
def gather_rows(table: In[f32, V, N], ids: In[i32, M], y: Out[f32, M, N]):
    for m, n in td.tasks(td.each(M), N):
        y[m, n] = table[ids[m], n]


@td.kernel
def scatter_rows(x: In[f32, M, N], slots: In[i32, M], cache: InOut[f32, V, 4, N]):
    for m, n in td.tasks(td.each(M), N):
        td.store(cache[slots[m] // 4, slots[m] % 4, n], x[m, n], unique=True)


@td.kernel
def segment_sum(x: In[f32, N], starts: In[i32, B + 1], total: Out[f32, B]):
    for b in td.tasks(td.each(B)):
        acc = td.zeros(f32)
        for n in td.steps(N, start=starts[b], stop=starts[b + 1]):
            acc += td.sum(x[n], n)
        total[b] = acc
