"""Measures a loaded model, as llama-bench does."""

from __future__ import annotations

import random
import statistics
import time
from typing import NamedTuple

from .errors import BadInput
from .model import Model
from .values import whole


class Speeds(NamedTuple):
    """Medians."""

    prompt_tokens_per_second: float
    decode_tokens_per_second: float


def bench(model: Model, *, prompt: int = 512, generate: int = 128, repetitions: int = 3) -> Speeds:
    """Times a prompt of random tokens, and single ones, each from an empty context. Sequence 0 is put back afterwards."""
    longest = max(whole(prompt, "prompt", least=1), whole(generate, "generate", least=1))
    if longest > model.plan.context:
        raise BadInput(f"the test has {longest} tokens, and the context holds {model.plan.context}")
    whole(repetitions, "repetitions", least=1)
    generator = random.Random(0)

    def speed(batches: int, size: int) -> float:
        model.clear()
        tokens = [generator.choices(range(model.vocabulary), k=size) for _ in range(batches)]
        start = time.perf_counter()
        for batch in tokens:
            model.decode(batch)
        return batches * size / (time.perf_counter() - start)

    saved = model.save()
    try:
        speed(1, prompt)  # a warm-up
        rounds = [(speed(1, prompt), speed(generate, 1)) for _ in range(repetitions)]
    finally:
        model.restore(saved)
    return Speeds(*map(statistics.median, zip(*rounds)))
