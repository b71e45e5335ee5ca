"""The model that scripts/run downloads."""

import math
import os
import statistics
from pathlib import Path

from harness import MOE_RUN_EMULATED, QUANTISED_TOLERANCE, ROOT, ProgramTest, main, run

REPOSITORY = "ibm-granite/granite-3.1-1b-a400m-instruct"
CACHE = Path(os.environ.get("MOE_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "libmoe")).expanduser()
CHAT = (
    "<|start_of_role|>system<|end_of_role|>Knowledge Cutoff Date: April 2024.\nToday's Date: December 25, 2026.\n"
    "You are Granite, developed by IBM. You are a helpful AI assistant.<|end_of_text|>\n"
    "<|start_of_role|>user<|end_of_role|>Why is the sky blue during the day, but red at sunset?<|end_of_text|>\n"
    "<|start_of_role|>assistant<|end_of_role|>Sunlight is a mixture of all colours, and the molecules of the air "
    "scatter short wavelengths far more strongly than long ones. Blue light, at about 450 nanometres, is scattered "
    "roughly 5 times as much as red light, so it reaches your eyes from every part of the sky. At sunset the light "
    "crosses much more air on its way to you. Most of the blue is scattered away along that path, and what remains is "
    "orange and red. Dust and smoke can make the colours deeper still."
)


def log_softmax(row):
    peak = max(row)
    offset = peak + math.log(sum(math.exp(value - peak) for value in row))
    return [value - offset for value in row]


def divergence(reference, ours):
    return sum(math.exp(p) * (p - q) for p, q in zip(log_softmax(reference), log_softmax(ours)))


class RealModel(ProgramTest):
    quant = ""

    def setUp(self):
        super().setUp()
        result = run("-hf", REPOSITORY + self.quant, "--raw", "-p", "a", "-n", 1, MOE_CACHE=str(CACHE))
        if "-m MODEL.gguf" in result.stderr:
            self.skipTest(result.stderr.splitlines()[-1])
        self.assertEqual(result.returncode, 0, result.stderr)


class Quantised(RealModel):
    """The default conversion has no quantised weights to check kernels with."""

    quant = ":Q8_0"
    model = CACHE / REPOSITORY / "gguf" / f"{Path(REPOSITORY).name}-Q8_0.gguf"


class Quick(RealModel):
    def test_scripts_run_answers_its_question(self):
        self.assertRegex(self.succeed(program=ROOT / "scripts/run", MOE_CACHE=str(CACHE)).stdout, "(?i)scatter")


class Emulated(Quantised):
    def test_nvccs_code_gives_the_cpus_logits_with_experts_in_ram_and_a_cache(self):
        """As a prompt, and token by token. --reproducible takes the fused kernels whatever their times."""
        model = self.model
        self.use_tokens(self.succeed("tokenize", "-m", model, "-p", CHAT[CHAT.index("Sunlight") :]).stdout.split()[:12])
        for batch in 12, 1:
            flags = ("-c", 64, "-ub", batch)
            placement = ("--cpu-moe", "--expert-cache", "400MiB", "--reproducible")
            actual = self.logits(model, *flags, *placement, program=MOE_RUN_EMULATED, MOE_EMULATED_GPUS="1GiB")
            self.assertIn("CUDA graphs", self.notes)
            self.assertNotIn("warning: CUDA", self.notes)
            self.assert_close(actual, self.logits(model, *flags), QUANTISED_TOLERANCE, f"batches of {batch}")


class Full(Quantised):
    def test_divergence_from_llama_cpp(self):
        """llama.cpp gets the same weights as F32, since its own rounding of activations moves it by more than this."""
        model = self.model
        self.use_tokens(self.succeed("tokenize", "-m", model, "-p", CHAT).stdout.split()[:150])
        self.peer("run", "llama-quantize", "--allow-requantize", model, self.folder / "exact.gguf", "F32")
        expected = self.peer_logits(self.folder / "exact.gguf")
        for batch in 512, 1:
            mean = statistics.fmean(map(divergence, expected, self.logits(model, "-ub", batch)))
            print(f"mean KL with -ub {batch}: {mean:.1e}")
            self.assertLess(mean, 0.01)

    def test_perplexity_agrees_with_llama_cpp(self):
        """It takes the whole text: over a quarter of it, llama.cpp's own figure moves by 0.7 % with the BLAS in use."""
        text = Path("/usr/share/common-licenses/GPL-3")
        if not text.exists():
            self.skipTest(f"{text} is missing")
        flags = ("-m", self.model, "-f", text)
        ours, theirs = self.perplexity(*flags)[0], self.peer_perplexity(*flags)[0]
        print(f"perplexity {ours}, and llama.cpp's {theirs}")
        self.assertAlmostEqual(ours / theirs, 1, delta=0.01)


if __name__ == "__main__":
    main()
