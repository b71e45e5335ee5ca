"""Logits against llama.cpp's, over 150 tokens, batched and one token at a time."""

from harness import F32_TOLERANCE, MOE_RUN_EMULATED, QUANTISED_TOLERANCE, SHARED, ProgramTest, main
from tiny_model import ARCHITECTURES, TinyModel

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
