#!/usr/bin/env python3
"""Measures moe-run against ik_llama.cpp's llama-bench on the CPU, in interleaved rounds, and prints a table.

    bench/compare.py path/to/llama-bench a.gguf b.gguf --thorough c.gguf --ceilings COMMAND --chart speed.svg

Every model gets a prompt of 512 tokens and a decode of 32. Those after --thorough also get small batches, a long
prompt, a deep context and the start. A ratio is the median of the rounds'. Rows go to standard error as they are
measured. The machine's limits are measured again after each round, since they drift.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from chart import Bar, draw
from turns import Program, Result, Series, Work, take_turns

BUILD = Path(__file__).resolve().parents[1] / "build"
USUAL = Series((Work(prompt=512), Work(generated=32)))
THOROUGH = (
    Series((Work(prompt=2), Work(prompt=4), Work(prompt=8)), rounds_factor=5),
    # These take minutes a turn, beside which a warm-up makes no difference.
    Series((Work(prompt=4096),), warm_ups=0),
    Series((Work(generated=64, depth=8192),), warm_ups=0),
)


@dataclass
class Limits:
    """Of the machine, in a second."""

    read_bytes: float
    multiplies: float

    @staticmethod
    def measured_by(command: str) -> "Limits":
        rates = json.loads(output_of(shlex.split(command)))
        return Limits(1e9 * rates["read_gb_s"], 1e9 * rates["int8_gmac_s"])

    def share_of(self, result: Result) -> float:
        """The least time that the test's work could take, over the time that it took."""
        least = max(float(result["token_bytes"]) / self.read_bytes, float(result["token_multiplies"]) / self.multiplies)
        return least * float(result["avg_ts"])


@dataclass(frozen=True)
class Row:
    """Figures by round. They are rates, unless the unit is seconds."""

    model: str
    work: str
    ours: list[float]
    theirs: list[float]
    unit: str = "tokens/s"
    shares: Sequence[float] = ()  # of the limits, in per cent

    def bar(self) -> Bar:
        ratios = [peer / own if self.unit == "s" else own / peer for own, peer in zip(self.ours, self.theirs)]
        return Bar(self.model, self.work, statistics.median(ratios), min(ratios), max(ratios))

    def cells(self) -> list[str]:
        bar = self.bar()
        medians = [f"{statistics.median(figures):.1f} {self.unit}" for figures in (self.ours, self.theirs)]
        return [self.model, self.work, *medians, f"{bar.ratio:.2f} ({bar.least:.2f} to {bar.most:.2f})"]


def output_of(command: list[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if result.returncode != 0:
        raise SystemExit(f"{result.stderr[-2000:]}\n{shlex.join(command)} failed")
    return result.stdout


def name_of(work: Work) -> str:
    return f"prompt of {work.prompt:,}" if work.prompt else f"decode at {work.depth:,}" if work.depth else "decode"


def series_rows(programs: list[Program], model: Path, series: Series, options: argparse.Namespace) -> Iterator[Row]:
    def add_share(results: list[Result]) -> None:
        if options.ceilings:
            results[-1]["share"] = str(100 * Limits.measured_by(options.ceilings).share_of(results[-1]))

    for work, rounds in take_turns(programs, model, series, options.rounds, add_share):
        theirs, ours = ([float(result["avg_ts"]) for result in each] for each in zip(*rounds))
        shares = [float(own["share"]) for _, own in rounds if "share" in own]
        yield Row(model.stem, name_of(work), ours, theirs, shares=shares)


def start_row(programs: list[Program], model: Path, rounds: int) -> Row:
    """A whole run that makes one token, with the file in the page cache."""

    def seconds_of(program: Program) -> float:
        with model.open("rb") as file:
            while file.read(1 << 24):
                pass
        begin = time.perf_counter()
        output_of(program.arguments(model, [Work(generated=1)]))
        return time.perf_counter() - begin

    theirs, ours = zip(*(map(seconds_of, programs) for _ in range(rounds)))
    return Row(model.stem, "start", list(ours), list(theirs), unit="s")


@contextmanager
def at_hand(model: Path, make: str) -> Iterator[None]:
    """A model that has to be made is kept no longer than it is needed."""
    if model.exists():
        yield
        return
    try:
        output_of([*shlex.split(make), str(model)])
        os.sync()
        yield
    finally:
        model.unlink(missing_ok=True)


def model_rows(programs: list[Program], options: argparse.Namespace) -> Iterator[Row]:
    for model in dict.fromkeys((*options.thorough, *options.models)):
        with at_hand(model, options.make):
            yield from series_rows(programs, model, USUAL, options)
    for model in options.thorough:
        with at_hand(model, options.make):
            for series in THOROUGH:
                yield from series_rows(programs, model, series, options)
            yield start_row(programs, model, options.rounds)


def spread(figures: Sequence[float], digits: int) -> str:
    return f"{statistics.median(figures):.{digits}f} ({min(figures):.{digits}f} to {max(figures):.{digits}f})"


def print_cells(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(cells: list[str]) -> None:
    print_cells(cells)
    print_cells(["---"] * len(cells))


def print_rows(rows: Sequence[Row]) -> None:
    print_header(["Model", "Work", "moe-run", "Peer", "Times as fast", "Share of the limit, %"])
    for row in rows:
        print_cells([*row.cells(), spread(row.shares, 0) if row.shares else ""])


def print_engine(options: argparse.Namespace) -> None:
    """Each run of bench-engine is set against the limits of just before."""
    times: dict[str, list[float]] = defaultdict(list)
    shares: dict[str, list[float]] = defaultdict(list)
    multiplies = []
    for _ in range(options.rounds):
        limits = Limits.measured_by(options.ceilings)
        multiplies.append(limits.multiplies / 1e9)
        for line in output_of([str(options.build.absolute() / "bench-engine")]).split("\n\n")[0].splitlines()[2:]:
            work, microseconds, rate = (cell.strip() for cell in line.split("|")[1:-1])
            times[work].append(float(microseconds))
            if rate:
                limit = limits.read_bytes if rate.endswith("GB/s") else limits.multiplies
                shares[work].append(100e9 * float(rate.split()[0]) / limit)
    print_header(["The experts alone", "Time, µs", "Share of the limit, %"])
    for work, figures in times.items():
        print_cells([work, spread(figures, 0 if shares[work] else 1), spread(shares[work], 0) if shares[work] else ""])
    print(f"\nMeanwhile the limit was {spread(multiplies, 0)} G multiplies/s.")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("llama_bench", type=Path)
    parser.add_argument("models", type=Path, nargs="*")
    parser.add_argument("--thorough", type=Path, nargs="+", default=[], metavar="MODEL")
    parser.add_argument("--peer-flags", default="-rtr 1 -thp 1 -muge 1", metavar="FLAGS", help="[%(default)s]")
    parser.add_argument(
        "--ceilings",
        metavar="COMMAND",
        help="prints JSON with read_gb_s and int8_gmac_s; adds the share of those limits, and the engine alone",
    )
    parser.add_argument("--make", metavar="COMMAND", help="is given the path of each missing model, and writes it")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    parser.add_argument("--build", type=Path, default=BUILD, metavar="FOLDER", help="that holds moe-run")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)), help="[all allowed CPUs]")
    options = parser.parse_args()
    needed = [options.llama_bench, options.build / "moe-run"]
    needed += [] if options.make else [*options.models, *options.thorough]
    needed += [options.build / "bench-engine"] if options.ceilings else []
    for path in needed:
        if not path.is_file():
            parser.error(f"there is no file {path}")
    if not options.models and not options.thorough:
        parser.error("name at least one model")
    if options.chart and (options.chart.suffix != ".svg" or not options.chart.parent.is_dir()):
        parser.error("--chart needs a name that ends in .svg, in a folder that exists")
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main() -> None:
    options = parse_options()
    threads = ("-t", str(options.threads))
    programs = [
        Program((str(options.llama_bench.absolute()), *shlex.split(options.peer_flags), *threads), is_peer=True),
        Program((str(options.build.absolute() / "moe-run"), "bench", *threads), is_peer=False),
    ]
    rows = []
    for row in model_rows(programs, options):
        print(*row.cells(), sep=", ", file=sys.stderr)
        rows.append(row)
    print_rows(rows)
    if options.chart:
        options.chart.write_text(draw([row.bar() for row in rows if row.work != "start"]))  # It would dwarf the others.
    if options.ceilings:
        print()
        print_engine(options)


if __name__ == "__main__":
    main()
