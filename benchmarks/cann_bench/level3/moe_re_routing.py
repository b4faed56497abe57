import tiledsl as td
from tiledsl import In, Out, f32, i32, i64

T, Count = td.dtype_var("T", td.f16, td.bf16, td.i8), td.dtype_var("Count", i32, i64)
M, N, R, E = td.dims("M N R E")


@td.kernel
def regroup(
    x: In[T, M, N],
    counts: In[Count, R * E],
    scales: In[f32, M] | None = None,
    *,
    y: Out[T, M, N],
    y_scales: Out[f32, M],
    sources: Out[i32, M],
    totals: Out[i64, E],
):
    """Rows that are ordered by rank and then expert become ordered by expert and then rank."""
    c = td.whole(R * E)
    for rank, expert in td.tasks(td.each(R), td.each(E)):
        count, own = counts[c].to(i32), rank * E + expert
        source = td.sum(count, c, where=c.pos < own)
        target = td.sum(count, c, where=c.pos % E * R + c.pos // E < expert * R + rank)
        if rank == 0:
            totals[expert] = td.sum(count, c, where=c.pos % E == expert).to(i64)
        for m in td.steps(M, stop=counts[own]):
            td.store(sources[target + m], source + m.pos, unique=True)
            td.store(y_scales[target + m], td.zeros(f32, m) if scales is None else scales[source + m], unique=True)
            for n in td.steps(N):
                td.store(y[target + m, n], x[source + m, n], unique=True)


def moe_re_routing(tokens, expert_token_num_per_rank, per_token_scales=None, expert_token_num_type=1, idx_type=0):
    if (expert_token_num_type, idx_type) != (1, 0):
        raise ValueError("the operator is defined for expert_token_num_type=1 and idx_type=0")
    return regroup(tokens, expert_token_num_per_rank.view(-1), per_token_scales, E=expert_token_num_per_rank.shape[1])
