#!/usr/bin/env python3
"""Measures llama.cpp's llama-bench on the CPU with and without libggml-moe.so, in interleaved rounds."""

import argparse
import os
from pathlib import Path

from compare import USUAL, Row, name_of, print_cells, print_header
from turns import Program, take_turns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "llama_bench", "backend", "model":
        parser.add_argument(name, type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)), help="[all allowed CPUs]")
    options = parser.parse_args()
    for path in options.llama_bench, options.backend, options.model:
        if not path.is_file():
            parser.error(f"there is no file {path}")
    command = (str(options.llama_bench.absolute()), "-t", str(options.threads))
    settings = (f"GGML_BACKEND_PATH={options.backend.absolute()}", "--unset=GGML_BACKEND_PATH")
    programs = [Program(("env", setting, *command), is_peer=False) for setting in settings]

    print_header(["Model", "Work", "With the backend", "Without", "Times as fast", "Rounds won"])
    for work, rounds in take_turns(programs, options.model, USUAL, options.rounds):
        if "MOE" not in rounds[0][0]["backends"]:
            raise SystemExit(f"llama-bench did not load {options.backend}; build it against the same source")
        ours, theirs = ([float(result["avg_ts"]) for result in each] for each in zip(*rounds))
        won = sum(own > other for own, other in zip(ours, theirs))
        print_cells([*Row(options.model.stem, name_of(work), ours, theirs).cells(), f"{won} of {len(rounds)}"])


if __name__ == "__main__":
    main()
