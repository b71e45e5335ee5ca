"""The largest families of models: small ones against references and on every device, and plans for their real shapes.

The case LlamaCpp needs a llama.cpp that has them all, such as the one in llama-cpp-python 0.3.38. MOE_LLAMA_CPP names
its source folder, which has been built into build/ with shared libraries.
"""

import functools
import json
import os
import shutil
import sys
import tempfile
from array import array
from pathlib import Path

from checkpoints_test import PYTHON, Checkpoints
from harness import BUILD, F32_TOLERANCE, MOE_RUN_EMULATED, QUANTISED_TOLERANCE, ROOT, ProgramTest, main, read_rows, run
from tiny_model import ARCHITECTURES, LARGE_FAMILIES, WITH_MTP_HEADS, LargeFamily, Tensor, model_of

KIB, MIB = 1 << 10, 1 << 20
EMULATED = {"program": MOE_RUN_EMULATED, "MOE_EMULATED_GPUS": "256MiB,256MiB", "CUDA_VISIBLE_DEVICES": "0"}
# What a sequence's state may take for each token, and besides, in F16 and with recurrent state in F32.
STATE_BYTES = {
    "Qwen3.8-Flash-Next": (25 * KIB, 114 * MIB),
    "Gemma-4-31B": (80 * KIB, 813 * MIB),
    "Gemma-4-26B": (20 * KIB, 204 * MIB),
    "DeepSeek-V3": (69 * KIB, 0),
    "Kimi-K2": (69 * KIB, 0),
    "GLM-4.7-Flash": (53 * KIB, 0),
    "DeepSeek-V3.2": (84 * KIB, 0),
    "GLM-5.2": (93 * KIB, 0),
    "Step-3.5-Flash": (48 * KIB, 69 * MIB),
    "DeepSeek-V4-Flash": (6.75 * KIB, 25 * MIB),
    "GLM-5.3-Flash": (12 * KIB, 146 * MIB),
}
DRAFT_LOGITS = BUILD / "tests/serving/draft_logits"
KEPT_FOLDER = tempfile.TemporaryDirectory()


class Small(ProgramTest):
    def write(self, kind, **changes):
        return LargeFamily(kind, **changes).write(self.folder / f"{kind}.gguf")

    def refuse(self, model, words):
        result = run(
            "logits", "-m", model.write(self.folder / "bad.gguf"), "--tokens", self.tokens_file, "-o", os.devnull
        )
        self.assertEqual(result.returncode, 2, result.stderr)
        self.assertIn(words, result.stderr)


class Quick(Small):
    def test_the_size_of_a_batch_does_not_matter(self):
        self.choose_tokens(300)  # more than a latent mixer takes at a time
        for kind in LARGE_FAMILIES:
            model = self.write(kind)
            expected = self.logits(model, "-ub", 1)
            for size in 7, 37, 300:
                self.assert_close(self.logits(model, "-ub", size), expected, F32_TOLERANCE, f"{kind}, by {size}")

    def test_on_the_cpu_the_tokens_of_a_draft_get_the_bits_that_they_get_alone(self):
        self.choose_tokens(600)  # so that threads share out the cache
        for kind in *ARCHITECTURES, *LARGE_FAMILIES:
            model = model_of(kind).write(self.folder / "model.gguf")
            for flags in [(), ("-ctk", "q8_0", "-ctv", "q4_0")][: 1 + (kind in ("qwen35moe", "deepseek2"))]:
                expected = self.logits(model, "-ub", 1, *flags)
                for size in 3, 8:
                    self.assertTrue(self.logits(model, "-ub", size, *flags) == expected, f"{kind}, by {size} {flags}")

    def test_those_that_the_packaged_llama_cpp_has(self):
        for kind in "gemma4", "gemma4-moe", "step35", "deepseek2":
            model = self.write(kind)
            self.assert_close(self.logits(model), self.peer_logits(model), F32_TOLERANCE, kind)

    def test_quantised_caches(self):
        for kind in "qwen4exp", "gemma4", "deepseek2", "deepseek4":
            model = self.write(kind)
            rounded = self.logits(model, "-ctk", "q8_0", "-ctv", "q8_0", "-ub", 37)
            self.assert_close(rounded, self.logits(model), QUANTISED_TOLERANCE, kind)

    def test_older_files_with_one_matrix_for_keys_and_values(self):
        model = LargeFamily("deepseek2")
        expected = self.logits(model.write(self.folder / "new.gguf"))
        for layer in range(model.layers):
            keys, values = (model.tensors.pop(f"blk.{layer}.attn_{part}_b.weight") for part in "kv")
            (plain, latent, heads), width, both = keys.shape, values.shape[1], array("f")
            for head in range(heads):
                for column in range(plain):
                    both += keys.rows(head * latent, latent)[column::plain]
                both += values.rows(head * width, width)
            model.tensors[f"blk.{layer}.attn_kv_b.weight"] = Tensor((latent, heads * (plain + width)), both)
        for key in "deepseek2.attention.key_length", "deepseek2.attention.value_length":
            model.keys[key] = model.keys.pop(f"{key}_mla")
        self.assertEqual(self.logits(model.write(self.folder / "old.gguf")), expected)

    def test_what_cannot_run_is_refused(self):
        self.refuse(LargeFamily("gemma4").set({"embedding_length_per_layer_input": 8}), "llama.cpp may run it")
        model = LargeFamily("deepseek2")
        del model.tensors["blk.1.exp_probs_b.bias"]
        self.refuse(model, "llama.cpp may run it")
        self.refuse(LargeFamily("deepseek2").set({"expert_group_count": 5}), "does not divide the 12 experts")
        self.refuse(LargeFamily("qwen4exp").set({"hyper_connection.count": 2}), "hyper_connection.count is 2")
        self.refuse(LargeFamily("qwen4exp").set({"ple.head_vocab_sizes": [51] * 16}), "n-gram head 15 has 51 rows")
        self.refuse(LargeFamily("glm-dsa").set({"attention.indexer.types": [False] * 4}), "but there is none")
        for expert in -1, 12, None:
            model = LargeFamily("deepseek4")
            ids = model.tensors["blk.0.ffn_gate_tid2eid.weight"].values
            ids[4] = ids[3] if expert is None else expert
            self.refuse(model, "gives token 1 the experts")


class Emulated(Small):
    def test_every_family_as_a_prompt_and_token_by_token(self):
        self.choose_tokens(56)
        for kind in LARGE_FAMILIES:
            model = self.write(kind)
            expected = self.logits(model)
            for flags in ("-ub", 47), ("-ub", 1, "--cpu-moe", "--expert-cache", 0):
                actual = self.logits(model, "-c", 64, "--reproducible", *flags, **EMULATED)
                self.assert_close(actual, expected, F32_TOLERANCE, f"{kind} {flags}")
                self.assertNotRegex(self.notes, "warning|on the CPU alone")

    def test_the_residual_passes_between_devices_with_all_that_it_carries(self):
        self.choose_tokens(56)
        for kind, flags in (
            ("glm-dsa", "-ngl 2"),
            ("deepseek4", "-ts 1,1"),
            ("qwen4exp", "-ts 1,3"),
            ("step35", "-sm tensor"),
        ):
            model = self.write(kind)
            actual = self.logits(
                model, "-c", 64, "-ub", 25, *flags.split(), **{**EMULATED, "CUDA_VISIBLE_DEVICES": "0,1"}
            )
            self.assert_close(actual, self.logits(model), F32_TOLERANCE, f"{kind} {flags}")


class RealShapes(ProgramTest):
    def test_each_fits_a_3090_and_512_gb(self):
        machine = "--topology", "pack:2 [numa(memory=256GiB)] core:22 pu:2", "--gpu", "3090"
        for shape, (token_bytes, fixed_bytes) in STATE_BYTES.items():
            with self.subTest(shape):
                model = self.folder / f"{shape}.gguf"
                self.succeed(
                    "-B", ROOT / "bench/random_model.py", model, "--shape", shape, "--hollow", program=sys.executable
                )
                context = 8192 if shape == "Gemma-4-31B" else 32768
                plan = json.loads(self.succeed("plan", "-m", model, "-c", context, "--json", *machine).stdout)
                self.assertEqual({layer["dense"] for layer in plan["layers"]}, {"gpu.0"})
                for memory in plan["ram"], *plan["gpus"]:
                    self.assertLessEqual(memory["planned_bytes"], memory["budget_bytes"])
                self.assertLessEqual(plan["gpus"][0]["state_bytes"], context * token_bytes + fixed_bytes)


@functools.cache
def write_checkpoints(tokens):
    """Each with its logits. They take a while, so the cases share them."""
    folder = Path(KEPT_FOLDER.name)
    (folder / "ids.txt").write_text(tokens)
    result = run("-B", ROOT / "tests/hub/large_reference.py", folder, folder / "ids.txt", program=PYTHON)
    if result.returncode != 0:
        raise RuntimeError(result.stderr)
    return [(path.with_suffix(""), read_rows(path, len(tokens.split()))) for path in sorted(folder.glob("*.f32"))]


class Transformers(Checkpoints):
    def test_converted_checkpoints_on_every_device(self):
        checkpoints = write_checkpoints(self.tokens_file.read_text())
        self.assertEqual(len(checkpoints), 10)
        for checkpoint, expected in checkpoints:
            name = checkpoint.name
            published = QUANTISED_TOLERANCE if name == "deepseek4" else F32_TOLERANCE  # Its experts stay MXFP4.
            self.assert_close(
                self.logits(self.convert(checkpoint, "f32")), expected, published, f"{name}, as published"
            )
            self.assert_close(
                self.logits(self.convert(checkpoint, "q8_0")), expected, QUANTISED_TOLERANCE, f"{name}, Q8_0"
            )
            model = self.convert(f"{checkpoint}-saved", "f32")
            for device, options in [("CPU", {}), ("emulated GPU", EMULATED)][: 1 + MOE_RUN_EMULATED.exists()]:
                for size in 150, 1:
                    actual = self.logits(model, "-c", 160, "-ub", size, "--reproducible", **options)
                    self.assert_close(actual, expected, F32_TOLERANCE, f"{name}, {device}, by {size}")


class LlamaCpp(Checkpoints):
    def setUp(self):
        super().setUp()
        if "MOE_LLAMA_CPP" not in os.environ:
            self.skipTest("MOE_LLAMA_CPP is not set")
        self.source = Path(os.environ["MOE_LLAMA_CPP"])
        self.program, self.drafting_program = self.folder / "llama_logits", self.folder / "llama_drafts"
        libraries = self.source / "build/bin"
        headers = f"-I{self.source}/include", f"-I{self.source}/ggml/include"
        linking = f"-L{libraries}", f"-Wl,-rpath,{libraries}", "-lllama", "-lggml"
        for program in self.program, self.drafting_program:
            self.succeed(
                "-std=c++20", *headers, ROOT / f"tests/llama/{program.name}.cpp", *linking, "-o", program, program="g++"
            )

    def their_conversion(self, checkpoint, *flags):
        model = self.folder / f"{checkpoint.name}{''.join(flags)}.gguf"
        self.succeed(
            "-B", ROOT / "tests/hub/llama_converter.py", self.source, checkpoint, model, *flags, program=PYTHON
        )
        return model

    def draft_logits(self, program, model, *head):
        self.succeed(model, self.tokens_file, self.folder / "drafts.f32", *head, program=program)
        return read_rows(self.folder / "drafts.f32", self.token_count + 1)

    def compare_drafts(self, actual, expected, label):
        self.assert_close(actual, expected, F32_TOLERANCE, label)
        self.assert_close(actual[-1:], expected[-1:], F32_TOLERANCE, f"{label}, second draft")

    def test_mtp_heads(self):
        for kind in WITH_MTP_HEADS:
            with self.subTest(kind):
                self.choose_tokens(20 if kind == "deepseek32" else 50)  # It leaves that head's indexer out.
                sizes = {"index_width": 64, "long_group": 128}  # It takes no smaller ones.
                model = LargeFamily(kind, **sizes) if kind in LARGE_FAMILIES else model_of(kind)
                model = model.add_mtp_head().write(self.folder / f"{kind}.gguf")
                self.compare_drafts(
                    self.draft_logits(DRAFT_LOGITS, model), self.draft_logits(self.drafting_program, model), kind
                )

    def test_converted_mtp_heads_in_the_file_and_beside_it(self):
        checkpoints = [checkpoint for checkpoint, _ in write_checkpoints(self.tokens_file.read_text())]
        self.transformers("random", self.folder, self.tokens_file)
        self.choose_tokens(40)
        chosen = [
            shutil.copytree(each, self.folder / each.name)
            for each in checkpoints
            if each.name in ("glm4-lite", "deepseek32", "glm5-next")
        ]
        for checkpoint in *chosen, *(self.folder / name for name in ("qwen35", "qwen35-moe", "qwen3-next")):
            with self.subTest(checkpoint.name):
                without = self.convert(checkpoint, "f32").rename(self.folder / "without.gguf")
                self.succeed("-B", ROOT / "tests/hub/add_mtp_head.py", checkpoint, program=PYTHON)
                expected = self.draft_logits(self.drafting_program, self.their_conversion(checkpoint))
                self.compare_drafts(
                    self.draft_logits(DRAFT_LOGITS, self.convert(checkpoint, "f32")), expected, checkpoint.name
                )
                beside = self.draft_logits(DRAFT_LOGITS, without, self.their_conversion(checkpoint, "--mtp"))
                self.compare_drafts(beside, expected, f"{checkpoint.name}, beside it")

    def their_logits(self, model):
        self.succeed(model, self.tokens_file, self.folder / "theirs.f32", self.token_count, program=self.program)
        return read_rows(self.folder / "theirs.f32", self.token_count)

    def test_files_from_its_own_converter(self):
        for checkpoint, _ in write_checkpoints(self.tokens_file.read_text()):
            with self.subTest(checkpoint.name):
                model = self.their_conversion(checkpoint, *(["--no-mtp"] if checkpoint.name == "qwen4exp" else []))
                expected = self.their_logits(model)
                for size in 150, 1:
                    self.assert_close(
                        self.logits(model, "-ub", size), expected, F32_TOLERANCE, f"{checkpoint.name}, by {size}"
                    )

    def test_it_opens_our_conversions(self):
        for checkpoint, expected in write_checkpoints(self.tokens_file.read_text()):
            with self.subTest(checkpoint.name):
                actual = self.their_logits(self.convert(f"{checkpoint}-saved", "f32"))
                self.assert_close(actual, expected, F32_TOLERANCE, checkpoint.name)


if __name__ == "__main__":
    main()
