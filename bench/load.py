#!/usr/bin/env python3
"""Times the start of moe-run against memcpy and a plain read of the file, in turns, and sets its memory against the plan.

A start is a whole run that makes one token, and the load is the part of it that moe-run reports as such.
Each figure is the best of the rounds, since noise only lowers a rate.
"""

import argparse
import ctypes
import json
import mmap
import os
import re
import resource
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MOE_RUN = Path(__file__).resolve().parents[1] / "build/moe-run"
THREADS = len(os.sched_getaffinity(0))
COPIED_BYTES = 1 << 30


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def new_memory() -> "ctypes.Array[ctypes.c_char]":
    memory = mmap.mmap(-1, COPIED_BYTES, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    return (ctypes.c_char * COPIED_BYTES).from_buffer(memory)


def copy_rates() -> dict[str, float]:
    """On all cores. The system has to clear new pages, for a load as well."""
    source, target = new_memory(), new_memory()
    ctypes.memset(source, 1, COPIED_BYTES)
    share = COPIED_BYTES // THREADS

    def copy_share(thread: int) -> None:
        ctypes.memmove(ctypes.byref(target, thread * share), ctypes.byref(source, thread * share), share)

    with ThreadPoolExecutor(THREADS) as pool:
        return {
            name: COPIED_BYTES / seconds_of(lambda: list(pool.map(copy_share, range(THREADS))))
            for name in ("memcpy into new memory", "memcpy into used memory")
        }


def warm_read_rate(model: Path) -> float:
    """From the page cache into new memory, on all cores. A load does this, and packs the weights as well."""
    target = memoryview(new_memory()).cast("B")
    share = min(COPIED_BYTES, model.stat().st_size) // THREADS
    with model.open("rb") as file, ThreadPoolExecutor(THREADS) as pool:

        def read_share(thread: int) -> None:
            os.preadv(file.fileno(), [target[thread * share : (thread + 1) * share]], thread * share)

        return THREADS * share / seconds_of(lambda: list(pool.map(read_share, range(THREADS))))


def file_rates(model: Path, start: list[str]) -> dict[str, float]:
    size = model.stat().st_size
    notes = []

    def read() -> None:
        with model.open("rb", buffering=0) as file:
            buffer = bytearray(1 << 22)
            while file.readinto(buffer):
                pass

    def rate_of(work: Callable[[], object], is_cold: bool) -> float:
        if is_cold:
            with model.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return size / seconds_of(work)

    def load() -> None:
        notes.append(subprocess.run(start, check=True, capture_output=True, text=True).stderr)

    return {
        "cold read": rate_of(read, True),
        "cold start": rate_of(load, True),
        "warm start": rate_of(load, False),
        "warm load": size / max(float(re.findall(r"Loaded in (\S+) s", notes[-1])[0]), 0.01),
        "warm read into new memory": warm_read_rate(model),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if not options.model.is_file() or options.rounds < 1:
        parser.error("it needs a model's file, and at least one round")
    flags = ["-m", str(options.model), "-c", "512"]
    start = [str(MOE_RUN), "bench", *flags, "-p", "0", "-n", "1", "-r", "1"]
    rounds = [file_rates(options.model, start) | copy_rates() for _ in range(options.rounds)]
    for name in rounds[0]:
        print(f"{name}: {max(each[name] for each in rounds) / 1e9:.1f} GB/s")
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    plan = json.loads(subprocess.run([str(MOE_RUN), "plan", *flags, "--json"], check=True, capture_output=True).stdout)
    print(f"peak memory: {peak_bytes / plan['ram']['planned_bytes']:.3f} times the plan's")


if __name__ == "__main__":
    main()
