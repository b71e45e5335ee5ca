#!/usr/bin/env python3
"""Tries a model with each of some placement files, and draws their speeds. It needs libmoe and matplotlib.

    examples/sweep.py model.gguf a.toml b.toml -o sweep.png
    examples/sweep.py model.gguf a.toml b.toml --gpus 3090 --topology "pack:2 [numa(memory=256GB)] core:22 pu:2"

The speeds are measured here, or predicted if another machine is described.
"""

import argparse
import sys
from pathlib import Path

from matplotlib.figure import Figure

import libmoe


def measure(options: argparse.Namespace, wishes: libmoe.Wishes) -> libmoe.Speeds:
    with libmoe.Model(options.model, wishes) as model:
        return libmoe.bench(model, prompt=options.prompt, generate=options.generate)


def predict(options: argparse.Namespace, wishes: libmoe.Wishes) -> libmoe.Speeds:
    plan = libmoe.plan(options.model, wishes, topology=options.topology, gpus=options.gpus)
    return libmoe.Speeds(plan.prompt_tokens_per_second, plan.decode_tokens_per_second)


def draw(speeds: dict[str, libmoe.Speeds], title: str, path: Path) -> None:
    figure = Figure(figsize=(9, 1.5 + 0.4 * len(speeds)), layout="constrained")
    figure.suptitle(title)
    for axes, work, rates in zip(figure.subplots(1, 2, sharey=True), ("Prompt", "Decode"), zip(*speeds.values())):
        axes.bar_label(axes.barh(list(speeds), rates), fmt="%.1f", padding=3)
        axes.set(xlabel=f"{work}, tokens/s", xmargin=0.2, ylim=(len(speeds) - 0.5, -0.5))
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("placements", type=Path, nargs="+")
    parser.add_argument("-o", "--output", type=Path, default=Path("sweep.png"))
    parser.add_argument("-p", "--prompt", type=int, default=512)
    parser.add_argument("-n", "--generate", type=int, default=128)
    parser.add_argument("--topology")
    parser.add_argument("--gpus")
    options = parser.parse_args()
    is_here = options.topology is None and options.gpus is None
    method, how = (measure, "measured") if is_here else (predict, "predicted")

    speeds = {}
    for path in options.placements:
        try:
            speeds[str(path)] = speed = method(options, libmoe.Wishes(placement=path))
            print(f"{path}: prompt {speed[0]:.1f}, decode {speed[1]:.1f} tokens/s, {how}", flush=True)
        except libmoe.Error as error:
            print(f"{path} is left out: {error}", file=sys.stderr)
    if not speeds:
        sys.exit("no placement works")
    draw(speeds, f"{options.model.name}, {how}", options.output)


if __name__ == "__main__":
    main()
