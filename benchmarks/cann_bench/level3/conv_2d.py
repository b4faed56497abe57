import tiledsl as td
from tiledsl import In, Out, Scratch, f32

from ._windows import places

T = td.dtype_var("T", td.f16, td.bf16, td.f32)
N, C, F, H, W, K, P = td.dims("N C F H W K P")
Int = td.Const[int]


@td.kernel
def convolve(
    x: In[T, N, C, H * W], w: In[T, F, C * K], bias: In[T, F], y: Out[T, N, F, P],
    pixels: Scratch[T, N, H, W, C], taps: Scratch[T, C * K, F],
    wi: Int, wo: Int, kh: Int, kw: Int, sh: Int, sw: Int, dh: Int, dw: Int, top: Int, left: Int,
):  # fmt: skip
    """A sum of one matmul for each tap, over copies that have their channels last. Rows have `wi` and `wo` pixels."""
    for n, q, i in td.tasks(td.each(N), H * W, C):
        td.store(pixels[n, q.pos // wi, q.pos % wi, i], x[n, i, q], unique=True)
    for k, j in td.tasks(C * K, F):
        taps[k, j] = w[j, k]
    for n, f, p in td.tasks(td.each(N), F, P):
        acc = td.zeros(f32, f, p)
        for i in td.steps(td.each(kh)):
            part = td.zeros(f32, f, p)  # one long sum would lose the results near zero
            for j in td.steps(td.each(kw)):
                row, col = p.pos // wo * sh + i * dh - top, p.pos % wo * sw + j * dw - left
                for c in td.steps(C):
                    part += td.dot(taps[(c * kh + i) * kw + j, f], td.load(pixels[n, row, col, c], other=0), over=c)
            acc += part
        y[n, f, p] = (acc + bias[f]).to(T)


def conv_2d(x, filter, bias, strides, pads, dilations=(1, 1)):
    (n, c, h, w), (f, _, kh, kw), (sh, sw), (dh, dw) = x.shape, filter.shape, strides, dilations
    ho, wo = places(h, kh, sh, dh, pads[0] + pads[1]), places(w, kw, sw, dw, pads[2] + pads[3])
    window = {"sh": sh, "sw": sw, "dh": dh, "dw": dw, "top": pads[0], "left": pads[2], "kh": kh, "kw": kw}
    y = convolve(x.view(n, c, -1), filter.view(f, -1), bias, wi=w, wo=wo, W=w, P=ho * wo, **window)
    return y.view(n, f, ho, wo)
