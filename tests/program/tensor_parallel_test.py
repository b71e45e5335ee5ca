"""GPUs that split every layer give the logits of the CPU, for every architecture and layout of a file."""

import json
from unittest import mock

import tiny_model
from harness import F32_TOLERANCE, MOE_RUN_EMULATED, QUANTISED_TOLERANCE, ProgramTest, main
from layouts_test import merge, rounded_to_fp8, with_one_input_projection
from tiny_model import ARCHITECTURES, TinyModel

TWO = "256MiB,128MiB"
THREE = "256MiB,128MiB,192MiB"
SPLIT = "for shards of"
GIVES_WAY = "-sm tensor gives way to whole layers, because "


class Split(ProgramTest):
    def setUp(self):
        super().setUp()
        self.choose_tokens(14)

    def check(self, model, flags, note=SPLIT, cards=TWO, tolerance=F32_TOLERANCE, expected=None, **variables):
        expected = expected or self.logits(model)
        actual = self.logits(model, *flags.split(), program=MOE_RUN_EMULATED, MOE_EMULATED_GPUS=cards, **variables)
        self.assertIn(note, self.notes)
        self.assertNotIn("warning", self.notes)
        self.assert_close(actual, expected, tolerance, f"{model.stem} {flags}")


class Quick(Split):
    def test_every_architecture_as_a_prompt_and_by_graphs(self):
        for kind in ARCHITECTURES:
            model = TinyModel(kind).write(self.folder / f"{kind}.gguf")
            note = GIVES_WAY + "the model's attention normalises all heads" if kind == "minimax-m2" else SPLIT
            self.check(model, "-sm tensor -ub 11 -np 3 --n-cpu-moe 1 --expert-cache 500KiB", note)

    def test_three_gpus_take_uneven_shares_of_the_heads(self):
        with mock.patch.multiple(tiny_model, HEADS=8, CACHE_HEADS=4, KEY_HEADS=4, VALUE_HEADS=8):
            models = [
                TinyModel(kind).write(self.folder / f"{kind}.gguf") for kind in ("qwen35moe", "qwen3next", "qwen2")
            ]
        for model in models:
            self.check(model, "-sm row -ub 11 --expert-cache 1MiB", cards=THREE)
            self.check(model, "-sm graph -ub 1", cards=THREE, MOE_EMULATED_PEERS="1")

    def test_what_cannot_be_split_falls_back_to_layers(self):
        model = TinyModel().write(self.folder / "model.gguf")
        self.check(model, "-sm tensor", GIVES_WAY + "the model has fewer DeltaNet key heads (2)", THREE)
        self.check(model, "-sm tensor", GIVES_WAY + "that takes two GPUs", "256MiB")
        self.check(model, "-sm tensor -ngl 3", GIVES_WAY + "a flag or rule puts a layer")
        self.check(model, "-sm tensor -ts 1,0,1 -ngl all --no-graphs --no-peer-access", "GPU 2", THREE)

    def test_a_written_placement_gives_the_same_plan(self):
        model = TinyModel().write(self.folder / "model.gguf")
        placement = self.folder / "placement.toml"

        def plan(*flags):
            found = json.loads(self.succeed("plan", "-m", model, "--gpu", "3090,3060,3090", "--json", *flags).stdout)
            return found["tensor_parallel"], found["layers"], [gpu["planned_bytes"] for gpu in found["gpus"]]

        first = plan("-sm", "tensor", "-dev", "CUDA2,CUDA0", "--n-cpu-moe", 2, "-o", placement)
        self.assertEqual(first[0], [2, 0])
        self.assertEqual(plan("--placement", placement), first)
        self.assertEqual(plan("--placement", placement, "-sm", "layer")[0], [])


class Layouts(Split):
    def test_tensors_that_hold_several_parts(self):
        for kind, names in (
            ("qwen2", ("attn_qkv", "attn_q", "attn_k", "attn_v")),
            ("qwen35moe", ("attn_qkv_gate", "attn_qkv", "attn_gate")),
            ("qwen35moe", ("ssm_beta_alpha", "ssm_beta", "ssm_alpha")),
        ):
            self.check(merge(TinyModel(kind), *names).write(self.folder / f"{names[0]}.gguf"), "-sm tensor -ub 11")
        self.check(with_one_input_projection(TinyModel("qwen3next")).write(self.folder / "early.gguf"), "-sm tensor")

    def test_fp8(self):
        model = TinyModel()
        model.tensors.update(rounded_to_fp8(model))
        self.check(
            model.write(self.folder / "fp8.gguf"),
            "-sm tensor -ub 11",
            GIVES_WAY + "the cut would pass through a block",
            tolerance=QUANTISED_TOLERANCE,
        )
        model = TinyModel("qwen2")
        model.tensors.update(rounded_to_fp8(model))
        self.check(model.write(self.folder / "dense.gguf"), "-sm tensor -ub 11", tolerance=QUANTISED_TOLERANCE)


class Full(Split):
    """Against llama.cpp, with real head sizes."""

    def test_floats_and_quantised_weights(self):
        self.choose_tokens(40)
        for name, tolerance in ("F32", F32_TOLERANCE), ("Q4_K_M", QUANTISED_TOLERANCE), ("Q8_0", QUANTISED_TOLERANCE):
            model = self.synthesise("--type", name, "--set", "linear_k_heads=4", "linear_v_heads=8", "expert_width=512")
            expected = self.peer_logits(model)
            for flags in "-ub 1", "-ub 32 --cpu-moe --expert-cache 4MiB":
                self.check(model, f"-sm tensor {flags}", tolerance=tolerance, expected=expected)
            model.unlink()


if __name__ == "__main__":
    main()
