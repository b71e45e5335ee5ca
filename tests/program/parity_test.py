"""Logits against llama.cpp's, over 150 tokens, batched and one token at a time."""

import re
from pathlib import Path

from harness import (
    F32_TOLERANCE,
    MOE_RUN,
    MOE_RUN_EMULATED,
    QUANTISED_TOLERANCE,
    ROOT,
    SHARED,
    ProgramTest,
    main,
    run,
    why_no_peer,
)
from tiny_model import ARCHITECTURES, OTHER_MAKERS, TinyModel, encode

SPOIL_A_NORM = """
import gguf, sys
tensors = gguf.GGUFReader(sys.argv[1], "r+").tensors
next(tensor for tensor in tensors if tensor.name == "blk.1.post_attention_norm.weight").data[3] = float("nan")
"""
ODD_WIDTHS = ("hidden=288", "expert_width=352")
FLOAT_TYPES = ("F32", "F16", "BF16")
QUANTISED_TYPES = ("Q8_0", "Q4_K", "Q5_K", "Q6_K", "Q4_K_M")
OTHER_TYPES = (
    *("Q2_K", "Q3_K", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "MXFP4", "IQ4_NL", "IQ4_XS"),
    *("IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_M", "IQ1_S"),
)


class Parity(ProgramTest):
    def check(self, model, tolerance, label):
        expected = self.peer_logits(model)
        self.assert_close(self.logits(model), expected, tolerance, label)
        self.assert_close(self.logits(model, "-ub", 1), expected, tolerance, f"{label}, -ub 1")

    def check_synthetic(self, architecture, types):
        for name in types:
            model = self.synthesise("--type", name, "--set", f"arch={architecture}")
            self.check(model, F32_TOLERANCE if name == "F32" else QUANTISED_TOLERANCE, f"{architecture} {name}")


class Quick(Parity):
    def test_every_architecture(self):
        for kind in ARCHITECTURES:
            self.check(TinyModel(kind).write(self.folder / "model.gguf"), F32_TOLERANCE, kind)

    def test_stretched_rope(self):
        for kind in "linear", "yarn":
            keys = {"rope.scaling.type": kind, "rope.scaling.factor": 4.0, "rope.scaling.original_context_length": 1024}
            self.check(TinyModel("qwen3").set(keys).write(self.folder / "model.gguf"), F32_TOLERANCE, kind)

    def test_glm_with_head_norms_and_plain_weights(self):
        model = TinyModel("glm4moe").set({"expert_weights_norm": False, "expert_weights_scale": 1.0})
        for layer in range(model.layers):
            for name in "attn_q_norm", "attn_k_norm":
                model.add_norm(f"blk.{layer}.{name}", model.head_width)
        self.check(model.write(self.folder / "model.gguf"), F32_TOLERANCE, "glm4moe with norms")

    def test_quantised_models_of_other_makers(self):
        for kind, name in zip(OTHER_MAKERS, ("MXFP4_MOE", "Q8_0", "Q8_0")):
            self.peer("run", "llama-quantize", TinyModel(kind).write(self.folder / "f32"), self.folder / kind, name)
            self.check(self.folder / kind, QUANTISED_TOLERANCE, f"{kind} {name}")

    def test_pre_tokenizers(self):
        """GPT-2's vocabulary under each name: its merges show where the words were cut."""
        if why_no_peer():
            self.skipTest(why_no_peer())
        source = SHARED / "data/tokenizers/ggml-vocab-gpt-2.gguf"
        text = self.folder / "text.txt"
        key = b"tokenizer.ggml.pre\x08\0\0\0"
        results = set()
        for name in "gpt-4o", "minimax-m2", "glm4", "qwen2", "qwen35", "deepseek-v3", "kimi-k2":
            # Kimi's own pattern cuts a word before a capital, as ours does. llama.cpp's does not.
            mixed_case = "" if name == "kimi-k2" else "camelCase McDonald's HTTPServer"
            text.write_text(Path(f"{source}.inp").read_text() + mixed_case + " I'M 1234567 a/b//\n/c.")
            vocabulary = self.folder / f"{name}.gguf"
            vocabulary.write_bytes(source.read_bytes().replace(key + encode("gpt-2")[1], key + encode(name)[1]))
            ours = self.succeed("tokenize", "-m", vocabulary, "-f", text).stdout.split()
            theirs = self.peer(
                "run", "llama-tokenize", "-m", vocabulary, "-f", text, "--ids", "--no-escape", "--no-bos"
            )
            self.assertEqual(ours, re.findall(r"\d+", theirs.stdout), name)
            results.add(tuple(ours))
        self.assertGreaterEqual(len(results), 3)

    def test_perplexity(self):
        flags = ("-m", SHARED / "data/stories260K.gguf", "-f", ROOT / "LICENSE", "-c", 64)
        theirs = self.peer_perplexity(*flags)
        for more in (), ("-ub", 20):
            for ours, expected in zip(self.perplexity(*flags, *more), theirs):
                self.assertAlmostEqual(ours / expected, 1, delta=F32_TOLERANCE)

    def test_rope_divisors(self):
        model = TinyModel("llama")
        model.add("rope_freqs.weight", model.head_width // 2, mean=3, spread=1)
        self.check(model.write(self.folder / "model.gguf"), F32_TOLERANCE, "rope_freqs")

    def test_trained_model_with_odd_sizes(self):
        self.check(SHARED / "data/stories260K.gguf", F32_TOLERANCE, "stories260K")

    def test_real_head_sizes(self):
        self.check_synthetic("qwen35moe", ("F32", "Q4_K_M", "MXFP4"))


class Full(Parity):
    def test_every_type(self):
        for architecture in "qwen35moe", "qwen3next", "qwen3moe":
            self.check_synthetic(architecture, FLOAT_TYPES + QUANTISED_TYPES)

    def test_every_other_type_on_both_backends(self):
        self.choose_tokens(40)
        for name in OTHER_TYPES:
            model = self.synthesise("--type", name)
            expected = self.peer_logits(model)
            for batch in 1, 512:
                self.assert_close(
                    self.logits(model, "-ub", batch), expected, QUANTISED_TOLERANCE, f"{name} -ub {batch}"
                )
            if MOE_RUN_EMULATED.exists():  # 32 tokens take the path of prompts, and 8 that of decoding.
                actual = self.logits(model, "-ub", 32, program=MOE_RUN_EMULATED)
                self.assert_close(actual, expected, QUANTISED_TOLERANCE, f"{name}, emulated")

    def test_types_mixed_by_layer_and_role(self):
        self.choose_tokens(40)
        names = "IQ2_XS", "IQ3_XXS", "IQ4_XS", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "Q8_0", "BF16", "IQ4_NL"
        sources = [self.synthesise("--type", name).rename(self.folder / name) for name in names]
        model = self.folder / "mixed.gguf"
        self.peer("run", "python", Path(__file__).with_name("mix_types.py"), model, *sources)
        self.check(model, QUANTISED_TOLERANCE, "mixed")
        if MOE_RUN_EMULATED.exists():
            actual = self.logits(model, "-ub", 32, program=MOE_RUN_EMULATED)
            self.assert_close(actual, self.peer_logits(model), QUANTISED_TOLERANCE, "mixed, emulated")

    def test_nan_logits_stop_generation(self):
        """Rounding the activations must not turn a NaN back into a number."""
        for name in "F32", "Q8_0", "Q4_K", "Q6_K", "Q4_0":
            model = self.synthesise("--type", name)
            self.peer("run", "python", "-c", SPOIL_A_NORM, model)
            for program in filter(Path.exists, (MOE_RUN, MOE_RUN_EMULATED)):
                result = run("-m", model, "--raw", "-p", "a", "-n", 3, "-c", 32, program=program)
                self.assertEqual((result.returncode, result.stdout), (1, ""), f"{name}: {result.stderr}")
                self.assertIn("nan", result.stderr)

    def test_widths_that_256_does_not_divide(self):
        for name in "Q5_0", "MXFP4", "IQ4_NL":
            self.check(self.synthesise("--type", name, "--set", *ODD_WIDTHS), QUANTISED_TOLERANCE, name)

    def test_portable_kernels(self):
        for name, tolerance in ("F32", F32_TOLERANCE), ("Q4_K_M", QUANTISED_TOLERANCE):
            model = self.synthesise("--type", name)
            self.assert_close(self.logits(model, MOE_CPU_KERNELS="portable"), self.peer_logits(model), tolerance, name)

    def test_files_split_by_llama_cpp(self):
        model = self.synthesise()
        self.peer("run", "llama-gguf-split", "--split-max-tensors", 25, model, self.folder / "split")
        self.assertEqual(self.logits(next(self.folder.glob("split-00001-*"))), self.logits(model))


if __name__ == "__main__":
    main()
