"""A decoder layer of a Llama- or Qwen2-style model, with its key-value cache.

Kernels do all the arithmetic. Between them the host only takes views: the queries, keys and values stay where the fused
projection put them, and attention reads the cache in place.
"""

from dataclasses import dataclass

import numpy as np

from tiledsl.ops.decode import append_kv
from tiledsl.ops.projections import linear
from tiledsl.ops.rotary import rope

from ..attention import attention
from ..decode_attention import decode_attention
from ..rmsnorm import rmsnorm
from .projections import gated_linear


@dataclass(frozen=True)
class Config:
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int
    rope_theta: float = 1e6
    eps: float = 1e-6

    def weight_shapes(self):
        """`qkv` is the three projections stacked. A model without their biases passes zeros."""
        fused = (self.heads + 2 * self.kv_heads) * self.head_dim
        return {
            "attention_norm": (self.hidden,),
            "qkv": (fused, self.hidden),
            "qkv_bias": (fused,),
            "out": (self.hidden, self.heads * self.head_dim),
            "mlp_norm": (self.hidden,),
            "gate": (self.intermediate, self.hidden),
            "up": (self.intermediate, self.hidden),
            "down": (self.hidden, self.intermediate),
        }


def launch(step, kernel, *tensors, **scalars):
    kernel(*tensors, **scalars)


class Layer:
    """Serves `batch` sequences of up to `capacity` tokens. `run` is given each step's name, kernel and arguments."""

    def __init__(self, config, weights, batch, capacity, run=launch):
        self.config, self.weights, self.run = config, weights, run
        self.dtype = weights["qkv"].dtype
        self.keys, self.values = np.zeros((2, batch, capacity, config.kv_heads, config.head_dim), self.dtype)
        self.length = 0

    def __call__(self, x):
        """The layer's output for the next tokens of every sequence, `[batch, tokens, hidden]`."""
        batch, tokens, hidden = x.shape
        if self.length + tokens > self.keys.shape[1]:
            raise ValueError(f"the cache holds {self.keys.shape[1]} tokens, and this makes {self.length + tokens}")
        w, x = self.weights, x.reshape(batch * tokens, hidden)
        normed = self._step("attention norm", rmsnorm, x.shape, x, w["attention_norm"], eps=self.config.eps)
        qkv = self._project("qkv projection", normed, w["qkv"], bias=w["qkv_bias"])
        mixed = self._attend(qkv.reshape(len(x), -1, self.config.head_dim), batch, tokens)
        x = self._project("out projection", mixed.reshape(len(x), -1), w["out"], residual=x)
        normed = self._step("mlp norm", rmsnorm, x.shape, x, w["mlp_norm"], eps=self.config.eps)
        gated = self._step("gate and up", gated_linear, (len(x), len(w["up"])), normed, w["gate"], w["up"])
        return self._project("down projection", gated, w["down"], residual=x).reshape(batch, tokens, hidden)

    def _project(self, step, x, weight, bias=None, residual=None):
        return self._step(step, linear, (len(x), len(weight)), x, weight, bias, residual)

    def _step(self, step, kernel, shape, *inputs, **scalars):
        result = np.empty(shape, self.dtype)
        self.run(step, kernel, *inputs, result, **scalars)
        return result

    def _attend(self, qkv, batch, tokens):
        heads, rotated, dim = self.config.heads, self.config.heads + self.config.kv_heads, self.config.head_dim
        positions = self.length + np.arange(tokens)
        angles = np.tile(positions, batch)[:, None] * self.config.rope_theta ** -(np.arange(0, dim, 2) / dim)
        cos, sin = np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)
        qk = self._step("rope", rope, (len(qkv), rotated, dim), qkv[:, :rotated], cos, sin)

        slots = (np.arange(batch)[:, None] * self.keys.shape[1] + positions).astype(np.int32).ravel()
        self.run("cache append", append_kv, qk[:, heads:], qkv[:, rotated:], slots, self.keys, self.values)
        self.length += tokens

        k, v = (cache[:, : self.length].swapaxes(1, 2) for cache in (self.keys, self.values))
        if tokens == 1:
            return self._step("attention", decode_attention, (batch, heads, dim), qk[:, :heads], k, v, scale=dim**-0.5)
        q = qk.reshape(batch, tokens, rotated, dim)[:, :, :heads]
        mixed = np.empty(q.shape, self.dtype)
        self.run("attention", attention, q.swapaxes(1, 2), k, v, mixed.swapaxes(1, 2), scale=dim**-0.5)
        return mixed
