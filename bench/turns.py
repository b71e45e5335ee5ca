"""Runs benchmark programs in turns. They stay loaded, and each is stopped while it is not its turn."""

import csv
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

Result = dict[str, str]  # a line of CSV
AfterRound = Callable[[list[Result]], None]

# llama-bench makes a new context for each test. This keeps its freed memory, so that no test pays for touching it.
KEEP_MEMORY = "glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold=1099511627776"


@dataclass(frozen=True)
class Work:
    """One of `prompt` and `generated` is zero."""

    prompt: int = 0
    generated: int = 0
    depth: int = 0


@dataclass(frozen=True)
class Series:
    """Work that one process can do in this order: prompts come first, and all share a depth."""

    works: tuple[Work, ...]
    rounds_factor: int = 1  # Short work needs more rounds.
    warm_ups: int = 1  # the first turns of each work, which do not count


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    is_peer: bool

    def arguments(self, model: Path, works: Sequence[Work]) -> list[str]:
        words = [*self.command, "-m", str(model), "-ngl", "0", "-o", "csv", "-r", "1"]
        depth = works[0].depth
        if depth and self.is_peer:  # ik_llama.cpp has no -d
            return [*words, "-p", "0", "-n", "0", *(w for work in works for w in ("-gp", f"{depth},{work.generated}"))]
        prompts = ",".join(str(work.prompt) for work in works if work.prompt)
        generated = ",".join(str(work.generated) for work in works if work.generated)
        return [*words, "-p", prompts or "0", "-n", generated or "0", *(("-d", str(depth)) if depth else ())]


def turns(program: Program, model: Path, works: Sequence[Work]) -> Generator[Result, None, None]:
    """The process runs only while a result is awaited. It is stopped during the warm-up of its next test."""
    command = program.arguments(model, works)
    variables = {**os.environ, "GLIBC_TUNABLES": KEEP_MEMORY}
    with ExitStack() as stack:
        errors = stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
        process = stack.enter_context(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=errors, text=True, env=variables)
        )
        stack.callback(process.kill)
        results = csv.DictReader(table_lines(process.stdout or ()))
        stopped = time.perf_counter()
        for work in works:
            resumed = time.perf_counter()
            pause = resumed - stopped
            process.send_signal(signal.SIGCONT)
            result = next(results, None)
            process.send_signal(signal.SIGSTOP)
            stopped = time.perf_counter()
            if result is None:
                errors.seek(0)
                raise SystemExit(f"{errors.read()[-2000:]}\n{shlex.join(command)} failed")
            tokens = work.prompt + work.generated
            seconds = tokens / float(result["avg_ts"])
            if seconds > max(pause, stopped - resumed):  # The stop came late, when the test's clock was running.
                result["avg_ts"] = str(tokens / (seconds - pause))
            yield result


def table_lines(lines: Iterable[str]) -> Iterator[str]:
    """llama-bench's log may come between them."""
    return (line for line in lines if "avg_ts" in line or line.startswith('"'))


def free_memory_bytes() -> int:
    words = Path("/proc/meminfo").read_text().split()
    return 1024 * int(words[words.index("MemAvailable:") + 1])


def measure(
    programs: Sequence[Program], model: Path, series: Series, rounds: int, after_round: AfterRound
) -> Iterator[tuple[Work, list[list[Result]]]]:
    """Loads the programs together, and runs a series through."""
    works = [work for work in series.works for _ in range(series.warm_ups + rounds)]
    with ExitStack() as stack:
        runs = zip(*[stack.enter_context(closing(turns(each, model, works))) for each in programs])
        for work in series.works:
            counted = []
            for results in islice(runs, series.warm_ups, series.warm_ups + rounds):
                counted.append(list(results))
                after_round(counted[-1])
            yield work, counted


def take_turns(
    programs: Sequence[Program], model: Path, series: Series, rounds: int, after_round: AfterRound = lambda _: None
) -> Iterator[tuple[Work, list[list[Result]]]]:
    """For each work, its rounds, and in each the result of each program. None of them runs while the caller does."""
    rounds *= series.rounds_factor
    if 1.3 * len(programs) * model.stat().st_size < free_memory_bytes():
        yield from measure(programs, model, series, rounds, after_round)
        return
    by_work: dict[Work, list[list[Result]]] = {work: [] for work in series.works}
    for _ in range(rounds):
        loads = [dict(measure([program], model, series, 1, lambda _: None)) for program in programs]
        for work, counted in by_work.items():
            counted.append([load[work][0][0] for load in loads])
            after_round(counted[-1])
    yield from by_work.items()
