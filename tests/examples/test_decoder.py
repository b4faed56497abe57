"""The decoder layer agrees with that of Hugging Face transformers, through a prefill and two decode steps."""

import importlib
import sys
import types

import ml_dtypes
import numpy as np
import pytest

from support.examples import FOLDER
from support.lowering import A2, A5

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

BATCH, PROMPT, DECODED = 2, 37, 2


@pytest.fixture(scope="module")
def decoder():
    """Imported under a name of its own, since the tests have modules that are called `examples` too."""
    package = sys.modules["tiledsl_examples"] = types.ModuleType("tiledsl_examples")
    package.__path__ = [str(FOLDER)]
    return importlib.import_module("tiledsl_examples.decoder.layer")


@pytest.fixture(scope="module")
def reference():
    """A one-layer Qwen2 in f32, with weights that bf16 holds; an input; and the layer's output for all its tokens."""
    torch.manual_seed(0)
    config = transformers.Qwen2Config(
        vocab_size=8,
        hidden_size=192,
        intermediate_size=304,
        num_hidden_layers=1,
        num_attention_heads=6,
        num_key_value_heads=2,
        rope_theta=1e6,
    )
    model = transformers.Qwen2Model(config).eval().requires_grad_(False)
    model.norm = torch.nn.Identity()
    for name, weight in model.layers[0].named_parameters():
        spread = weight.shape[-1] ** -0.5 if weight.ndim == 2 else 0.3
        weight.copy_((torch.randn_like(weight) * spread + ("norm" in name)).bfloat16())
    x = torch.randn(BATCH, PROMPT + DECODED, config.hidden_size).bfloat16().float()
    return model.layers[0], x.numpy(), model(inputs_embeds=x).last_hidden_state.numpy()


def weights_of(layer):
    attention, mlp = layer.self_attn, layer.mlp
    projections = attention.q_proj, attention.k_proj, attention.v_proj
    tensors = {
        "attention_norm": layer.input_layernorm.weight,
        "qkv": torch.cat([each.weight for each in projections]),
        "qkv_bias": torch.cat([each.bias for each in projections]),
        "out": attention.o_proj.weight,
        "mlp_norm": layer.post_attention_layernorm.weight,
        "gate": mlp.gate_proj.weight,
        "up": mlp.up_proj.weight,
        "down": mlp.down_proj.weight,
    }
    return {name: tensor.numpy().astype(ml_dtypes.bfloat16) for name, tensor in tensors.items()}


@pytest.mark.sweep(2)
@pytest.mark.parametrize("soc", [A5, A2])
def test_prefill_then_decode(decoder, reference, soc):
    theirs, x, expected = reference

    def run(step, kernel, *tensors, **scalars):
        kernel.options(soc=soc, device="emulator")(*tensors, **scalars)

    config = decoder.Config(hidden=192, intermediate=304, heads=6, kv_heads=2, head_dim=32)
    layer = decoder.Layer(config, weights_of(theirs), BATCH, capacity=48, run=run)
    pieces = np.split(x.astype(ml_dtypes.bfloat16), range(PROMPT, PROMPT + DECODED), axis=1)
    found = np.concatenate([layer(np.ascontiguousarray(piece)) for piece in pieces], axis=1).astype(np.float32)
    step = float(ml_dtypes.finfo(ml_dtypes.bfloat16).eps)
    np.testing.assert_allclose(found, expected, rtol=2 * step, atol=2 * step * expected.std())
