import tiledsl as td
from tiledsl import In, Out, f32, i16, i32, i64

from ._broadcast import elementwise

T = td.dtype_var("T", i16, i32, i64)
A, M, N = td.dims("A M N")


def reduced(u, v):
    """u less a multiple of v, which keeps their common divisors. So a rounded quotient will do, and any if v is 0."""
    return u - (u.to(f32) / v.to(f32)).to(u.dtype) * v


def narrowed(u, v, excess):
    """Shrinks both by the factor `excess`, or one to 0. Least remainders shrink at least as Pell's numbers do.

    That is by 1 + sqrt(2) a division. Three more divisions make up for the order of u and v, and for rounding.
    """
    rounds = (0.284 * td.log(excess) + 1).to(i32)
    for done in td.steps(td.each(7)):
        a, b = u, v
        for _ in range(4):
            a, b = b, reduced(a, b)
        u, v = td.where(done < rounds, a, u), td.where(done < rounds, b, v)
    return u, v


@td.kernel
def euclid(x1: In[T, A, M, N], x2: In[T, A, M, N], y: Out[T, A, M, N]):
    for a, m, n in td.tasks(td.each(A), M, N):
        u, v = x1[a, m, n], x2[a, m, n]
        size = td.maximum(td.abs(u.to(f32)), td.abs(v.to(f32)))
        if i64 == T:  # until 32 bits are enough
            u, v = narrowed(u, v, size / 2**31)
        divisor = td.abs(sum(narrowed(u.to(i32), v.to(i32), size)))
        if i64 == T:
            divisor = td.where((u == 0) | (v == 0), td.abs(u + v), divisor.to(T))
        y[a, m, n] = ((divisor << 16) >> 16 if i16 == T else divisor).to(T)  # 2 ** 15 wraps, as in torch


def gcd(x1, x2):
    return elementwise(euclid, x1, x2)
