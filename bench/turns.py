"""Runs benchmark programs in turns. They stay loaded, and each is stopped while it is not its turn."""

import csv
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

Result = dict[str, str]  # a line of CSV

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
    repetitions: int = 1
    warm_ups: int = 1  # the first turns of each work, which do not count


@dataclass(frozen=True)
class Program:
    command: tuple[str, ...]
    is_peer: bool

    def arguments(self, model: Path, works: Sequence[Work], repetitions: int) -> list[str]:
        words = [*self.command, "-m", str(model), "-ngl", "0", "-o", "csv", "-r", str(repetitions)]
        depth = works[0].depth
        if depth and self.is_peer:  # ik_llama.cpp has no -d
            return [*words, "-p", "0", "-n", "0", *(w for work in works for w in ("-gp", f"{depth},{work.generated}"))]
        prompts = ",".join(str(work.prompt) for work in works if work.prompt)
        generated = ",".join(str(work.generated) for work in works if work.generated)
        return [*words, "-p", prompts or "0", "-n", generated or "0", *(("-d", str(depth)) if depth else ())]


def turns(program: Program, model: Path, works: Sequence[Work], repetitions: int) -> Generator[Result, None, None]:
    """The process runs only while a result is awaited. It is stopped during the warm-up of its next test."""
    command = program.arguments(model, works, repetitions)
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


def take_turns(programs: Sequence[Program], model: Path, series: Series, rounds: int) -> dict[Work, list[list[Result]]]:
    """For each work and round, the result of each program. Programs that do not fit together load in every round."""
    results: dict[Work, list[list[Result]]] = {work: [[] for _ in range(rounds)] for work in series.works}
    fit_together = 1.3 * len(programs) * model.stat().st_size < free_memory_bytes()
    loads = (
        [(programs, range(rounds))]
        if fit_together
        else [([program], range(turn, turn + 1)) for turn in range(rounds) for program in programs]
    )
    for loaded, counted in loads:
        schedule = [(work, turn) for work in series.works for turn in (*[None] * series.warm_ups, *counted)]
        works = [work for work, _ in schedule]
        with ExitStack() as stack:
            runs = [stack.enter_context(closing(turns(each, model, works, series.repetitions))) for each in loaded]
            for (work, turn), *each_result in zip(schedule, *runs):
                if turn is not None:
                    results[work][turn] += each_result
    return results
