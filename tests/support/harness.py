"""What the tests of the programs share."""

import functools
import math
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import unittest
from array import array
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SHARED = Path(os.environ.get("MOE_SHARED_DIR", ROOT.parent / "shared"))
BUILD = Path(os.environ.get("MOE_BUILD_DIR", ROOT / "build"))
MOE_RUN = BUILD / "moe-run"
MOE_RUN_EMULATED = BUILD / "moe-run-emulated"
KEPT = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "libmoe-tests").expanduser()  # downloads, for all builds
CACHE = tempfile.TemporaryDirectory()  # so that rates measured on a busy machine are not kept
for variable in [name for name in os.environ if name.startswith("LLAMA_")]:  # They stand for flags.
    del os.environ[variable]

# The median relative error of a row of logits. The mean may be twice that: near ties in a router fall either way.
F32_TOLERANCE = 0.002
QUANTISED_TOLERANCE = 0.05


def run(*arguments, program=MOE_RUN, stdin="", **variables):
    """Runs on the CPU whatever cards the machine has, unless the program is the emulated one."""
    return subprocess.run(
        [program, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        errors="replace",
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "MOE_CACHE": CACHE.name, **variables},
        check=False,
    )


@functools.cache
def why_no_peer():
    if not (SHARED / "tools/peer").exists():
        return f"{SHARED}/tools/peer is missing"
    if run("run", "python", "--version", program=SHARED / "tools/peer").returncode != 0:
        return "llama.cpp cannot be installed"
    return None


def read_rows(path, count):
    values = array("f", Path(path).read_bytes())
    width = len(values) // count
    return [values[row * width : (row + 1) * width] for row in range(count)]


def estimate_in(output):
    """A perplexity and its standard error."""
    return [float(number) for number in re.search(r"Final estimate: PPL = (\S+) \+/- (\S+)", output).groups()]


def is_sanitized():
    return b"san_init" in MOE_RUN.read_bytes()


class ProgramTest(unittest.TestCase):
    def setUp(self):
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.tokens_file = self.folder / "tokens.txt"
        self.choose_tokens(150)

    def choose_tokens(self, count):
        self.use_tokens(random.Random(count).choices(range(280), k=count))

    def use_tokens(self, tokens):
        self.token_count = len(tokens)
        self.tokens_file.write_text(" ".join(map(str, tokens)))

    def succeed(self, *arguments, **options):
        result = run(*arguments, **options)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result

    def peer(self, *arguments):
        """llama.cpp and its tools."""
        if why_no_peer():
            self.skipTest(why_no_peer())
        return self.succeed(*arguments, program=SHARED / "tools/peer")

    def synthesise(self, *arguments):
        self.peer("synth", "tiny", self.folder / "synthetic.gguf", *arguments)
        return self.folder / "synthetic.gguf"

    def logits(self, model, *flags, **options):
        output = self.folder / "ours.f32"
        self.notes = self.succeed(
            "logits", "-m", model, "--tokens", self.tokens_file, "-o", output, *flags, **options
        ).stderr
        return read_rows(output, self.token_count)

    def peer_logits(self, model):
        self.peer("logits", model, self.tokens_file, self.folder / "peer.f32")
        return read_rows(self.folder / "peer.f32", self.token_count)

    def perplexity(self, *flags):
        return estimate_in(self.succeed("perplexity", *flags).stdout)

    def peer_perplexity(self, *flags):
        result = self.peer("run", "llama-perplexity", *flags)
        return estimate_in(result.stdout + result.stderr)

    def assert_close(self, actual, expected, tolerance, label):
        errors = [math.dist(ours, theirs) / math.hypot(*theirs) for ours, theirs in zip(actual, expected)]
        median, mean = statistics.median(errors), statistics.fmean(errors)
        print(f"{label}: median error {median:.1e}, mean {mean:.1e}")
        with self.subTest(label):
            self.assertLessEqual(median, tolerance)
            self.assertLessEqual(mean, 2 * tolerance)


def main():
    """Like unittest's, but a skip shows in the exit status."""
    result = unittest.main(exit=False).result
    for test, reason in result.skipped:
        print(f"SKIPPED: {test}: {reason}")
    sys.exit(1 if not result.wasSuccessful() or result.testsRun == 0 else 77 if result.skipped else 0)
