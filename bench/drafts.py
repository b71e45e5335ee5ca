#!/usr/bin/env python3
"""Measures what speculative decoding gains on a trained model, in interleaved rounds, and prints a table.

    bench/drafts.py model.gguf [FLAG...]

Each task is answered greedily by moe-run, with --spec-type none and with the flags given, which may be none at all.
A ratio is the median of the rounds'.
"""

import argparse
import re
import statistics
import subprocess
from pathlib import Path

from compare import BUILD, print_cells, print_header, spread

CODE = Path(__file__).with_name("chart.py").read_text()
TASKS = {
    "copying code": f"Repeat this file exactly, in a code block.\n\n```python\n{CODE}```",
    "prose": "Tell the story of a lighthouse keeper and a storm, in about 400 words.",
}


def answer(command: list[str]) -> tuple[float, str, str]:
    """The speed of decoding, how many drafted tokens passed, and the text."""
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    speed = re.search(r"Decode: .* s, (\S+) tokens/s(?:, (\d+ of \d+) drafted)?", result.stderr)
    if speed is None:
        raise SystemExit(result.stderr)
    return float(speed[1]), speed[2] or "none", result.stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=256, help="of each answer, at most")
    parser.add_argument("model")
    parser.add_argument("flags", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    print_header(["Task", "No drafts, tokens/s", "With drafts", "Times as fast", "Accepted, last round", "Same text"])
    for task, prompt in TASKS.items():
        command = [str(BUILD / "moe-run"), "-m", options.model, "-p", prompt, "-n", str(options.tokens)]
        command += ["--temp", "0", "-c", "4096"]
        rounds = [
            (answer([*command, "--spec-type", "none"]), answer(command + options.flags)) for _ in range(options.rounds)
        ]
        speeds = [f"{statistics.median(each[0] for each in side):.1f}" for side in zip(*rounds)]
        ratios = [drafting[0] / plain[0] for plain, drafting in rounds]
        is_same = all(plain[2] == drafting[2] for plain, drafting in rounds)
        print_cells([task, *speeds, spread(ratios, 2), rounds[-1][1][1], "yes" if is_same else "no"])


if __name__ == "__main__":
    main()
