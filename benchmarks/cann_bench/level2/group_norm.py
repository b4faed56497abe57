import math

import tiledsl as td
from tiledsl import In, Out, f32

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
B, G, C, S = td.dims("B G C S")


@td.kernel
def normalise(
    x: In[T, B, G, C, S],
    flat: In[T, B, G, C * S],
    gamma: In[T, G, C],
    beta: In[T, G, C],
    y: Out[T, B, G, C, S],
    moments: td.Scratch[f32, 2, B, G],
    eps: f32,
):
    for b, g in td.tasks(td.each(B), td.each(G)):
        guess = flat[b, g, 0].to(f32)  # sums around a sample keep a large mean from swamping the variance
        total, squares = td.zeros(f32), td.zeros(f32)
        for n in td.steps(C * S):
            v = flat[b, g, n] - guess
            total += td.sum(v, n)
            squares += td.sum(v * v, n)
        mean = total / (C * S)
        moments[0, b, g] = guess + mean
        moments[1, b, g] = td.rsqrt(td.maximum(squares / (C * S) - mean * mean, 0) + eps)
    for b, g, c, s in td.tasks(td.each(B), td.each(G), C, S):
        mean, gain = moments[0, b, g], gamma[g, c] * moments[1, b, g]
        centre = td.where(td.abs(gain) < math.inf, mean, 0)  # torch scales x and its mean apart, which infinities show
        y[b, g, c, s] = ((x[b, g, c, s] - centre) * gain + (beta[g, c] - (mean - centre) * gain)).to(T)


def group_norm(x, gamma, beta, num_groups, epsilon=1e-5):
    groups = x.view(len(x), num_groups, x.shape[1] // num_groups, -1)
    return normalise(
        groups, groups.flatten(2), gamma.view(num_groups, -1), beta.view(num_groups, -1), eps=epsilon
    ).view(x.shape)
