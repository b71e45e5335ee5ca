"""Converted checkpoints against transformers, which wrote them, and in llama.cpp; and absurd ones."""

import json
import socket
import statistics
import sys
from pathlib import Path

from harness import (
    BUILD,
    F32_TOLERANCE,
    KEPT,
    MOE_RUN,
    QUANTISED_TOLERANCE,
    ROOT,
    ProgramTest,
    is_sanitized,
    main,
    read_rows,
    run,
)
from real_model_test import divergence

HUB_TOOL = BUILD / "tests/hub/hub_tool"
PACKAGES = ("torch==2.14.1", "transformers==5.27.1", "accelerate")
PYTHON = KEPT / "transformers/bin/python"
HUB_CACHE = str(KEPT / "huggingface")
MOST_DIVERGENCE = 0.01
MEBIBYTE = 1 << 20
# A child's peak memory starts from its parent's, so a small process stands between.
MEASURE = """
import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
sys.exit(status)
"""


class Absurd(ProgramTest):
    def setUp(self):
        super().setUp()
        sizes = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
        self.config = {"architectures": ["LlamaForCausalLM"], "max_position_embeddings": 8, "rms_norm_eps": 1e-5}
        self.config.update(dict.fromkeys(sizes, 2), hidden_size=4)
        split = {"type": "ByteLevel", "add_prefix_space": False}
        tokenizer = {"pre_tokenizer": split, "model": {"vocab": {"a": 0}, "merges": []}}
        (self.folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    def refuse(self, header, words):
        (self.folder / "config.json").write_text(json.dumps(self.config))
        (self.folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header.encode())
        result = run("-c", MEASURE, MOE_RUN, "-m", self.folder, "-p", "a", program=sys.executable)
        seconds, peak_bytes = map(float, result.stdout.split())
        print(f"{words}: {seconds:.2f} s, {peak_bytes / 1e6:.0f} MB")
        with self.subTest(words):
            self.assertIn(words, result.stderr)
            if not is_sanitized():  # A sanitizer multiplies it.
                self.assertLess(peak_bytes, 100e6)

    def test_headers_are_refused_within_100_megabytes(self):
        size = 24 * MEBIBYTE - 100
        self.refuse("{" + " " * 64 * MEBIBYTE + "}", "claims a header")
        self.refuse('{"a":' + "[" * (size // 2) + "]" * (size // 2) + "}", "nested more than")
        self.refuse('{"a":[' + "{}," * (size // 3) + "{}]}", "values")
        self.refuse('{"a":[' + "{}," * 349_000 + "{}]}", "expected an object")
        self.refuse('{"' + "a" * size + '":0}', "has an entry of")
        self.refuse("{" + '"__metadata__":0,' * 786_000 + '"a":0}', "__metadata__ is 0")
        entry = '"{:0130}":{{"dtype":"F32","shape":[],"data_offsets":[0,4]}}'
        self.refuse("{" + ",".join(map(entry.format, range(112_000))) + "}", "tensors that overlap")

    def test_so_are_the_largest_sizes_that_a_configuration_may_give(self):
        self.config.update(vocab_size=1 << 19, hidden_size=1 << 18, intermediate_size=1 << 18, num_hidden_layers=2048)
        self.refuse("{}", "lacks the tensor")


def install_transformers(*others):
    """Whether PYTHON now has them."""
    if not PYTHON.exists():
        run("-m", "venv", PYTHON.parents[1], program=sys.executable)
    pip = ("-m", "pip", "install", "--no-cache-dir")
    return PYTHON.exists() and run(*pip, *PACKAGES, *others, program=PYTHON).returncode == 0


class Checkpoints(ProgramTest):
    def setUp(self):
        super().setUp()
        if not install_transformers():
            self.skipTest("torch and transformers cannot be installed")

    def transformers(self, *arguments):
        result = run(ROOT / "tests/hub/transformers_reference.py", *arguments, program=PYTHON, HF_HUB_CACHE=HUB_CACHE)
        if result.returncode == 77:
            self.skipTest(result.stdout)
        self.assertEqual(result.returncode, 0, result.stderr)
        return result.stdout.strip()

    def convert(self, checkpoint, type_name):
        model = self.folder / f"{type_name}.gguf"
        self.succeed("convert", checkpoint, "-o", model, "--type", type_name)
        return model

    def check_tokens(self, model, sample):
        ours = self.succeed("tokenize", "-m", model, "-p", sample["text"]).stdout
        self.assertEqual([int(word) for word in ours.split()], sample["ids"], ascii(sample["text"]))
        return sample["ids"]


class Random(Checkpoints):
    def each_checkpoint(self):
        self.transformers("random", self.folder / "kinds", self.tokens_file)
        checkpoints = sorted(path for path in (self.folder / "kinds").iterdir() if path.is_dir())
        self.assertGreaterEqual(len(checkpoints), 16)
        return [(path, read_rows(f"{path}.f32", self.token_count)) for path in checkpoints]

    def test_libmoe_agrees_with_transformers(self):
        for checkpoint, expected in self.each_checkpoint():
            with self.subTest(checkpoint.name):
                model = self.convert(checkpoint, "f32")
                self.assert_close(self.logits(model), expected, F32_TOLERANCE, checkpoint.name)
                self.check_tokens(model, json.loads(Path(f"{checkpoint}.json").read_text()))
                rounded = self.logits(self.convert(checkpoint, "q8_0"))
                self.assert_close(rounded, expected, QUANTISED_TOLERANCE, f"{checkpoint.name}, Q8_0")

    def test_architectures_that_conversion_lacks(self):
        twins = Path(__file__).with_name("transformers_twins.py")
        self.succeed("-B", twins, self.folder, self.tokens_file, program=PYTHON)
        for kind in "gpt-oss", "glm4moe", "minimax-m2", "llama":
            expected = read_rows(self.folder / f"{kind}.f32", self.token_count)
            self.assert_close(self.logits(self.folder / f"{kind}.gguf"), expected, F32_TOLERANCE, kind)

    def test_the_settings_of_tokenizers(self):
        self.transformers("tokenizers", self.folder)
        for number in range(4):
            model = self.convert(self.folder / f"tokenizer-{number}", "f32")
            with self.subTest(number):
                for sample in json.loads((self.folder / f"tokenizer-{number}.json").read_text()):
                    self.check_tokens(model, sample)

    def test_llama_cpp_agrees_with_transformers(self):
        self.peer("run", "python", "--version")
        for checkpoint, expected in self.each_checkpoint():
            for type_name, tolerance in ("f32", F32_TOLERANCE), ("q8_0", QUANTISED_TOLERANCE):
                with self.subTest(checkpoint.name):
                    actual = self.peer_logits(self.convert(checkpoint, type_name))
                    self.assert_close(actual, expected, tolerance, f"{checkpoint.name}, {type_name} in llama.cpp")


class Real(Checkpoints):
    def fetch_offline(self, repository):
        """`-hf` has to find what Hugging Face's own client has downloaded."""
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            variables = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "no_proxy": "*"}
            variables.update(HF_HUB_CACHE=HUB_CACHE, MOE_CACHE=str(self.folder / "cache"))
            return Path(self.succeed("fetch", repository, program=HUB_TOOL, **variables).stdout.splitlines()[-1])

    def divergences(self, model, text):
        self.use_tokens(self.check_tokens(model, json.loads((self.folder / f"{text}.json").read_text())))
        return list(map(divergence, read_rows(self.folder / f"{text}.f32", self.token_count), self.logits(model)))

    def check_mean(self, divergences, label):
        print(f"{label}: mean KL {statistics.fmean(divergences):.1e} over {len(divergences)} tokens")
        with self.subTest(label):
            self.assertLess(statistics.fmean(divergences), MOST_DIVERGENCE)

    def check(self, repository):
        checkpoint = self.transformers("real", repository, self.folder)
        for model in self.convert(checkpoint, "f32"), self.fetch_offline(repository):
            for text in "prose", "chat", "later chat":
                self.check_mean(self.divergences(model, text), f"{model.name}, {text}")

    def test_smollm(self):
        self.check("HuggingFaceTB/SmolLM2-135M-Instruct")

    def test_granite(self):
        self.check("ibm-granite/granite-3.1-1b-a400m-instruct")


if __name__ == "__main__":
    main()
