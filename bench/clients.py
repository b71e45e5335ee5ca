#!/usr/bin/env python3
"""Measures the tokens/s that moe-run serve generates for several clients together, against one, in turns.

    bench/clients.py URL [--clients 8]

Each client has a prompt and a seed of its own. The time runs from the first request to the last answer.
"""

import argparse
import json
import random
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from compare import Row, print_cells, print_header

FEWEST_TOKENS = 256  # in any vocabulary


def generate(options: argparse.Namespace, seed: int) -> int:
    prompt = random.Random(seed).choices(range(FEWEST_TOKENS), k=options.prompt)
    body = {"prompt": prompt, "seed": seed, "temperature": 1, "max_tokens": options.generated, "ignore_eos": True}
    with urllib.request.urlopen(f"{options.url}/v1/completions", json.dumps(body).encode()) as response:
        return int(json.load(response)["usage"]["completion_tokens"])


def speed_of(clients: int, options: argparse.Namespace) -> float:
    seeds = [random.randrange(1 << 32) for _ in range(clients)]
    begin = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        tokens = sum(pool.map(lambda seed: generate(options, seed), seeds))
    return tokens / (time.perf_counter() - begin)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("url", help="of a server with no key, and an -np of at least --clients")
    parser.add_argument("--clients", type=int, default=8)
    parser.add_argument("-p", "--prompt", type=int, default=16)
    parser.add_argument("-n", "--generated", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if min(options.clients, options.prompt, options.generated, options.rounds) < 1:
        parser.error("every number must be at least 1")
    try:
        rounds = [(speed_of(options.clients, options), speed_of(1, options)) for _ in range(options.rounds)]
    except (OSError, ValueError) as error:
        raise SystemExit(f"{options.url}: {error}") from None
    together, alone = map(list, zip(*rounds))
    print_header(["Clients", "Prompt and answer", "Together", "One", "Times as fast"])
    print_cells(Row(str(options.clients), f"{options.prompt} and {options.generated}", together, alone).cells()[:-1])


if __name__ == "__main__":
    main()
