#!/usr/bin/env python3
"""Measures two things of moe-run serve, in interleaved rounds: two models at once, and a prefix after a restart.

    bench/serving.py FIRST.gguf SECOND.gguf [-- FLAGS FOR THE SERVER]

Each model decodes alone and then beside the other. The first model then reads a prompt, the server is killed, and a new
one gets the same prompt, with the file of the prefix dropped from the page cache.
"""

import argparse
import json
import os
import random
import re
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

BUILD = Path(__file__).resolve().parents[1] / "build"
FEWEST_TOKENS = 256  # in any vocabulary
WINDOW_SECONDS = 4


@contextmanager
def serving(options: argparse.Namespace, folder: Path, *flags: str | Path) -> Iterator[str]:
    log = folder / "log"
    with log.open("w") as file:
        command = [options.build / "moe-run", "serve", "--port", "0", "-c", "4096", *flags, *options.flags]
        server = subprocess.Popen(command, stderr=file)
    try:
        while not (found := re.search(r"Listening on (\S+),", log.read_text())):
            if server.poll() is not None:
                raise SystemExit(log.read_text())
            time.sleep(0.05)
        yield found[1]
    finally:
        server.kill()
        server.wait()


def complete(url: str, **body: Any) -> Any:
    return urllib.request.urlopen(f"{url}/v1/completions", json.dumps(body).encode())


def decode_speed(url: str, model: str) -> float:
    """Over a window of time, so that two models run together for all of it."""
    times: list[float] = []
    with complete(url, model=model, prompt=[1], ignore_eos=True, stream=True, logprobs=0) as response:
        for _ in (line for line in response if line.startswith(b"data: {")):
            times.append(time.perf_counter())
            if times[-1] - times[0] > WINDOW_SECONDS:
                break
    return (len(times) - 1) / (times[-1] - times[0])


def first_token_seconds(url: str, prompt: list[int]) -> float:
    begin = time.perf_counter()
    complete(url, prompt=prompt, max_tokens=1).read()
    return time.perf_counter() - begin


def report(name: str, ratios: list[float]) -> None:
    print(f"{name}: {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})", flush=True)


def measure_sharing(options: argparse.Namespace, folder: Path) -> None:
    names = "first", "second"
    presets = folder / "models.ini"
    presets.write_text("".join(f"[{name}]\nm = {getattr(options, name)}\nload-on-startup = on\n" for name in names))
    with serving(options, folder, "--models-preset", presets) as url, ThreadPoolExecutor() as pool:
        rounds = [
            ([decode_speed(url, name) for name in names], list(pool.map(decode_speed, [url] * 2, names)))
            for _ in range(options.rounds)
        ]
    for index, name in enumerate(names):
        report(f"Speed of the {name} beside the other, over its speed alone", [b[index] / a[index] for a, b in rounds])


def measure_restart(options: argparse.Namespace, folder: Path) -> None:
    ratios = []
    for seed in range(options.rounds):
        prompt = random.Random(seed).choices(range(FEWEST_TOKENS), k=options.prompt)
        kept = folder / str(seed)
        with serving(options, folder, "-m", options.first, "--prefix-dir", kept) as url:
            reading = first_token_seconds(url, prompt)
            while not (files := list(kept.rglob("*.prefix"))):
                time.sleep(0.05)
        with files[0].open() as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        with serving(options, folder, "-m", options.first, "--prefix-dir", kept) as url:
            ratios.append(reading / first_token_seconds(url, prompt))
    report(f"Times as soon a first token after {options.prompt} stored ones", ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("first", type=Path)
    parser.add_argument("second", type=Path)
    parser.add_argument("flags", nargs="*")
    parser.add_argument("--build", type=Path, default=BUILD)
    parser.add_argument("-p", "--prompt", type=int, default=2000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if options.prompt < 1000 or options.rounds < 1:
        parser.error("the prompt must have at least 1000 tokens, and there must be a round")
    with tempfile.TemporaryDirectory() as folder:
        measure_sharing(options, Path(folder))
        measure_restart(options, Path(folder))


if __name__ == "__main__":
    main()
