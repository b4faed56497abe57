"""`tiledsl.ops` on torch tensors: gradients, a training step, and tracing."""

import subprocess
import sys

import pytest

import tiledsl as td

torch = pytest.importorskip("torch")
functional = torch.nn.functional

from tiledsl import ops  # noqa: E402

WIDTH, HEADS, VOCABULARY = 32, 4, 50


class Plain:
    """torch's own operators, under the names and conventions of ours."""

    gelu, silu = functional.gelu, functional.silu

    def embedding(ids, weight):
        return functional.embedding(ids, weight)

    def softmax(x):
        return x.softmax(-1)

    def rms_norm(x, weight):
        return functional.rms_norm(x, x.shape[-1:], weight, 1e-6)

    def add_rms_norm(x, residual, weight):
        return Plain.rms_norm(x + residual, weight), x + residual

    def layer_norm(x, weight, bias):
        return functional.layer_norm(x, x.shape[-1:], weight, bias)

    def linear(x, weight, bias=None, residual=0):
        return functional.linear(x, weight, bias) + residual

    def swiglu(x):
        return functional.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1]

    def rope(x, cos, sin):
        turned = torch.complex(*x.chunk(2, -1)) * torch.complex(cos, sin)[..., None, :]
        return torch.cat([turned.real, turned.imag], -1)

    def scaled_dot_product_attention(q, k, v, is_causal):
        return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal, enable_gqa=True)

    def cross_entropy(logits, target):
        return functional.cross_entropy(logits.flatten(0, 1), target.flatten())


def parameters():
    shapes = {
        "table": (VOCABULARY, WIDTH),
        **dict.fromkeys(["norm1", "norm2", "norm3", "shift", "bias"], (WIDTH,)),
        **dict.fromkeys(["q", "kv", "out", "down"], (WIDTH, WIDTH)),
        "up": (2 * WIDTH, WIDTH),
    }
    generator = torch.Generator().manual_seed(0)
    return {name: (0.3 * torch.randn(shape, generator=generator)).requires_grad_() for name, shape in shapes.items()}


def loss_of(library, w):
    generator = torch.Generator().manual_seed(1)
    ids, target = torch.randint(VOCABULARY, (2, 2, 19), generator=generator)
    target[0, 3:6] = -100
    angles = torch.randn(2, 19, WIDTH // HEADS // 2, generator=generator)
    x = library.embedding(ids, w["table"])
    h = library.rms_norm(x, w["norm1"])
    q = library.linear(h, w["q"]).unflatten(-1, (HEADS, -1))
    k, v = library.linear(h, w["kv"]).unflatten(-1, (HEADS, -1)).chunk(2, 2)
    q, k = (library.rope(each, angles.cos(), angles.sin()) for each in (q, k))
    mixed = library.scaled_dot_product_attention(*(each.transpose(1, 2) for each in (q, k, v)), is_causal=True)
    h, x = library.add_rms_norm(library.linear(mixed.transpose(1, 2).flatten(2), w["out"]), x, w["norm2"])
    x = library.linear(library.swiglu(library.linear(h, w["up"])), w["down"], w["bias"], residual=x)
    x = library.gelu(library.layer_norm(x, w["norm3"], w["shift"])) + library.softmax(x)
    return library.cross_entropy(library.linear(x, w["table"]), target)


def test_a_training_step_matches_torch():
    ours, theirs = parameters(), parameters()
    losses = loss_of(ops, ours), loss_of(Plain, theirs)
    torch.testing.assert_close(*losses)
    for loss in losses:
        loss.backward()
    torch.testing.assert_close(*({name: p.grad for name, p in each.items()} for each in (ours, theirs)))

    param, twin = ours["up"], theirs["up"]
    optimiser, state = torch.optim.AdamW([twin], lr=0.01), torch.zeros(2, *param.shape)
    for step in (1, 2, 3):
        twin.grad = twin.grad.roll(1)
        optimiser.step()
        with torch.no_grad():
            ops.adamw(param, twin.grad, *state, step=step, lr=0.01)
    torch.testing.assert_close(param, twin)


def test_an_operator_traces_as_one_custom_op():
    x, weight = torch.randn(2, 19, WIDTH), torch.randn(WIDTH)
    ops.rms_norm(x, weight)
    traced = torch.compile(lambda x: ops.rms_norm(x, weight) + 1, backend="aot_eager", fullgraph=True)
    torch.testing.assert_close(traced(x), Plain.rms_norm(x, weight) + 1)
    torch.library.opcheck(torch.ops.tiledsl.rms_norm.default, (x.requires_grad_(), weight.requires_grad_()))


def test_an_update_in_place_traces_with_symbolic_scalars():
    ours, theirs = ([torch.ones(3) for _ in range(4)] for _ in range(2))
    torch.compile(ops.adamw, backend="aot_eager", fullgraph=True, dynamic=True)(*ours, step=2, lr=0.5)
    ops.adamw(*theirs, step=2, lr=0.5)
    torch.testing.assert_close(ours, theirs)


def test_an_output_of_a_given_dtype_traces():
    rows, scales = torch.ones(2, 8, dtype=torch.int8), torch.ones(2)
    traced = torch.compile(ops.linear_w8a8, backend="aot_eager", fullgraph=True)
    assert (traced(rows, rows, scales, scales, out_dtype=torch.float16) == 8).all()


def test_a_gradient_that_no_kernel_gives_is_an_error():
    angles = torch.ones(3, 4, requires_grad=True)
    with pytest.raises(td.InputError, match="rope has no gradient for cos"):
        ops.rope(torch.ones(3, 2, 8), angles, angles).sum().backward()


def test_numpy_callers_never_import_torch():
    code = "import sys, numpy, tiledsl.ops as ops; ops.silu(numpy.float32([0, 1])); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0
