"""Tunes every kernel of one decoder layer at a real model's sizes, for prefill and for decode, and prints their times.

    python -m examples.decoder --model qwen2.5-7b --soc Ascend910B1

The winners are stored, so a `Layer` of those sizes then uses them.
"""

import argparse

import ml_dtypes
import numpy as np

from .layer import Config, Layer

MODELS = {
    "qwen2.5-7b": Config(hidden=3584, intermediate=18944, heads=28, kv_heads=4, head_dim=128),
    "qwen2.5-0.5b": Config(hidden=896, intermediate=4864, heads=14, kv_heads=2, head_dim=64),
    "llama-3-8b": Config(hidden=4096, intermediate=14336, heads=32, kv_heads=8, head_dim=128, rope_theta=5e5, eps=1e-5),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", choices=MODELS, default="qwen2.5-7b")
    parser.add_argument("--soc", help="a chip's name or platform file")
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--prompt", type=int, default=2048, help="tokens of each sequence in the prefill")
    parser.add_argument("--trials", type=int, default=20, help="for each kernel")
    options = parser.parse_args()
    config, times = MODELS[options.model], []

    def tune(step, kernel, *tensors, **scalars):
        result = kernel.options(soc=options.soc).tune(*tensors, arguments=scalars, trials=options.trials)
        times.append(result.best)
        print(
            f"  {step:16}{result.default.time_us:10.1f}{result.best.time_us:10.1f}  {result.best.schedule}", flush=True
        )

    weights = {name: np.zeros(shape, ml_dtypes.bfloat16) for name, shape in config.weight_shapes().items()}
    layer = Layer(config, weights, options.batch, options.prompt + 1, run=tune)
    for phase, tokens in (("prefill", options.prompt), ("decode", 1)):
        print(f"{phase + ', us':18}{'default':>10}{'tuned':>10}  schedule")
        layer(np.zeros((options.batch, tokens, config.hidden), ml_dtypes.bfloat16))
        print(f"  {'total':16}{'':10}{sum(time.time_us for time in times):10.1f}  {times[0].kind}\n")
        times.clear()


if __name__ == "__main__":
    main()
