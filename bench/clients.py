#!/usr/bin/env python3
"""Measures the tokens/s that moe-run serve generates for several clients together, against one, in turns.

    bench/clients.py URL [--clients 8]

Each client has a prompt and a seed of its own. The time runs from the first request to the last answer.
"""

import argparse
import json
import random
import statistics
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Optional

from compare import Row, print_cells, print_header

FEWEST_TOKENS = 256  # in any vocabulary
LIKELIEST = 20


def generate(options: argparse.Namespace, seed: int, logprobs: Optional[int] = None) -> Any:
    prompt = random.Random(seed).choices(range(FEWEST_TOKENS), k=options.prompt)
    body = {"prompt": prompt, "seed": seed, "max_tokens": options.generated, "ignore_eos": True, "logprobs": logprobs}
    with urllib.request.urlopen(f"{options.url}/v1/completions", json.dumps(body).encode()) as response:
        return json.load(response)


def generate_together(clients: int, options: argparse.Namespace, logprobs: Optional[int] = None) -> dict[int, Any]:
    seeds = [random.randrange(1 << 32) for _ in range(clients)]
    with ThreadPoolExecutor(clients) as pool:
        return dict(zip(seeds, pool.map(lambda seed: generate(options, seed, logprobs), seeds)))


def speed_of(clients: int, options: argparse.Namespace) -> float:
    begin = time.perf_counter()
    results = generate_together(clients, options).values()
    return int(sum(result["usage"]["completion_tokens"] for result in results)) / (time.perf_counter() - begin)


def compare_with_alone(options: argparse.Namespace) -> str:
    """Two answers can be compared only until they choose different tokens."""
    differences = []
    for seed, result in generate_together(options.clients, options, LIKELIEST).items():
        shared, alone = (each["choices"][0]["logprobs"] for each in (result, generate(options, seed, LIKELIEST)))
        for step, (ours, theirs) in enumerate(zip(shared["top_logprobs"], alone["top_logprobs"])):
            differences.append(max(abs(own - other) for own, other in zip(ours.values(), theirs.values())))
            if shared["tokens"][step] != alone["tokens"][step]:
                break
    return (
        f"Against each run alone, over {len(differences)} of {options.clients * options.generated} tokens, the {LIKELIEST} "
        f"highest logprobs differ by up to {statistics.median(differences):.1e} (median) and {max(differences):.1e} (worst)."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="of a server with no key, --cache-ram 0, and an -np of at least --clients")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("-p", "--prompt", type=int, default=16)
    parser.add_argument("-n", "--generated", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if min(options.clients, options.prompt, options.generated, options.rounds) < 1:
        parser.error("every number must be at least 1")
    try:
        rounds = [(speed_of(options.clients, options), speed_of(1, options)) for _ in range(options.rounds)]
        comparison = compare_with_alone(options)
    except (OSError, ValueError) as error:
        raise SystemExit(f"{options.url}: {error}") from None
    together, alone = map(list, zip(*rounds))
    print_header(["Clients", "Prompt and answer", "Together", "One", "Times as fast"])
    print_cells(Row(str(options.clients), f"{options.prompt} and {options.generated}", together, alone).cells())
    print(f"\n{comparison}")


if __name__ == "__main__":
    main()
