import tiledsl as td
from tiledsl import In, Out, Scratch, f32, i32

T = td.dtype_var("T", td.f16, td.f32)
B, C, H, W, R, HO, WO, S = td.dims("B C H W R HO WO S")  # along each dim, a bin has up to S taps: two for each sample


@td.kernel
def align(
    x: In[T, B, C, H * W],
    boxes: In[T, R, 5],
    y: Out[T, R * C, HO * WO],
    taps: Scratch[i32, R, (HO + WO) * S],
    weights: Scratch[f32, R, (HO + WO) * S],
    pixels: Scratch[T, B, H * W, C],
    rows: Scratch[f32, R, HO, W, C],
    means: Scratch[T, HO, WO, R * C],
    scale: f32,
    adaptive: bool,
    aligned: bool,
):
    def bins(r, column, count):
        """Along one dim: where a box starts, the size of its bins, and the samples in each."""
        start, stop = (boxes[r, at].to(f32) * scale - (0.5 if aligned else 0) for at in (column, column + 2))
        size = (stop - start if aligned else td.maximum(stop - start, 1)) / count
        return start, size, td.maximum(td.ceil(size).to(i32), 1) if adaptive else S // 2

    def line(r, at, limit):
        """The row or column of a tap. Past an edge, it is the edge."""
        return min(max(taps[r, at], 0), limit - 1)

    for r in td.tasks(R):
        for column, count, limit, at in ((2, HO, H, 0), (1, WO, W, HO * S)):
            start, size, samples = bins(r, column, count)
            for s in td.steps(count * S):
                bin_index, sample, side = s.pos // S, s.pos % S >> 1, s.pos & 1
                place = td.maximum(start + bin_index * size + (sample + 0.5) * (size / samples), 0)
                first = td.minimum((place - 0.5).to(i32), limit - 1)
                taps[r, at + s], weights[r, at + s] = (
                    first + side,
                    td.abs(td.minimum(place - first, 1) + (side - 1)) / samples,
                )
    for b, c, p in td.tasks(td.each(B), C, H * W):
        pixels[b, p, c] = x[b, c, p]
    for r, h, c in td.tasks(td.each(R), td.each(HO), C):
        b, (left, width, _), samples = min(max(boxes[r, 0].to(i32), 0), B - 1), bins(r, 1, WO), bins(r, 2, HO)[2]
        low, high = (pick(left, left + width * WO).to(i32) for pick in (td.minimum, td.maximum))
        for w in td.steps(W, start=min(low, W) - 1, stop=max(high, 0) + 2):
            total = td.zeros(f32, w, c)
            for s in td.steps(td.each(S), stop=2 * samples):
                total += pixels[b, line(r, h * S + s, H) * W + w, c] * weights[r, h * S + s]
            rows[r, h, w, c] = total
    for r, h, c in td.tasks(td.each(R), HO, C):
        samples = bins(r, 1, WO)[2]
        for v in td.steps(td.each(WO)):
            total = td.zeros(f32, h, c)
            for s in td.steps(td.each(S), stop=2 * samples):
                total += rows[r, h, line(r, (HO + v) * S + s, W), c] * weights[r, (HO + v) * S + s]
            means[h, v, r * C + c] = total.to(T)
    for n, p in td.tasks(R * C, HO * WO):
        y[n, p] = means[p.pos // WO, p.pos % WO, n]


def roi_align(x, boxes, outputHeight, outputWidth, spatial_scale, sampling_ratio=-1, aligned=False):
    """Mixes rows, then columns, with channels last. Without a ratio, a bin has at most a sample for each pixel."""
    sizes = {"HO": outputHeight, "WO": outputWidth, "S": 2 * (max(sampling_ratio, 0) or max(x.shape[2:]))}
    options = {"scale": spatial_scale, "adaptive": sampling_ratio <= 0, "aligned": aligned}
    y = align(x.view(*x.shape[:2], -1), boxes, W=x.shape[3], **sizes, **options)
    return y.view(len(boxes), x.shape[1], outputHeight, outputWidth)
