#!/usr/bin/env python3
"""Measures a model of transformers on the CPU with and without libmoe.torch.offload, in interleaved rounds."""

import argparse
import time
from typing import Any

import torch
import transformers
from compare import print_cells, print_header, spread

import libmoe.torch


def speed_of(model: Any, batches: torch.Tensor) -> float:
    cache = None
    start = time.perf_counter()
    for batch in batches:
        cache = model(batch[None], past_key_values=cache, logits_to_keep=1).past_key_values
    return float(batches.numel() / (time.perf_counter() - start))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a repository of Hugging Face, or a folder")
    parser.add_argument("--dtype", default="bfloat16", choices=("bfloat16", "float16", "float32"))
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    models = [transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype) for _ in range(2)]
    libmoe.torch.offload(models[0])

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    print_header(["Work", "Offloaded, tokens/s", "Original, tokens/s", "Times as fast"])
    for work, shape in ("prompt of 128", (1, 128)), ("decode", (16, 1)):
        batches = torch.randint(models[0].config.vocab_size, shape)
        _warm_up, *rounds = ([speed_of(model, batches) for model in models] for _ in range(1 + options.rounds))
        ratios = [ours / original for ours, original in rounds]
        print_cells([work, *(spread(speeds, 1) for speeds in zip(*rounds)), spread(ratios, 2)])


if __name__ == "__main__":
    main()
