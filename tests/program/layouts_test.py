"""Publishers store the same weights in several ways. Each gives the very same logits."""

import random
import re
from array import array

from harness import QUANTISED_TOLERANCE, ProgramTest, main, run
from tiny_model import (
    ARCHITECTURES,
    CACHE_HEADS,
    DELTA_WIDTH,
    EXPERTS,
    HIDDEN,
    KEY_HEADS,
    VALUE_HEADS,
    WIDTH,
    Short,
    Signed,
    Tensor,
    TinyModel,
    write_gguf,
)

BF16, F8_E4M3 = 30, 43


def joined(parts):
    return sum(parts, array("f"))


def merge(model, whole, *parts):
    """As the converter does: the rows of one part after those of the other, in each layer that has them all."""
    for layer in range(model.layers):
        for suffix in "weight", "bias":
            names = [f"blk.{layer}.{part}.{suffix}" for part in parts]
            if all(name in model.tensors for name in names):
                values = joined(model.tensors.pop(name).values for name in names)
                shape = (HIDDEN, len(values) // HIDDEN) if suffix == "weight" else (len(values),)
                model.tensors[f"blk.{layer}.{whole}.{suffix}"] = Tensor(shape, values)
    return model


def fp8_value(code):
    exponent, fraction = code >> 3 & 15, code & 7
    return (-1 if code & 128 else 1) * (fraction / 8 + (exponent > 0)) * 2.0 ** (max(exponent, 1) - 7)


def rounded_to_fp8(model):
    """Gives the matrices values that FP8 holds, and returns them as FP8 tensors."""
    generator, stored = random.Random(1), {}
    for name, tensor in model.tensors.items():
        if name.startswith("blk") and len(tensor.shape) > 1 and not re.search("gate_inp|conv1d", name):
            count = tensor.shape[2] if len(tensor.shape) > 2 else 1
            scales = array("f", [generator.uniform(1, 3) / 400 / tensor.shape[0] ** 0.5 for _ in range(count)])
            codes = array("B", generator.choices([*range(96, 127), *range(224, 255), 0, 1], k=len(tensor.values)))
            each = len(codes) // count
            tensor.values = array("f", [fp8_value(code) * scales[at // each] for at, code in enumerate(codes)])
            stored[name] = Tensor(tensor.shape, codes, F8_E4M3)
            stored[name.replace(".weight", ".scale")] = Tensor((count,), scales)
            stored[name.replace(".weight", ".input_scale")] = Tensor((count,), array("f", [7] * count))
    return stored


def with_one_input_projection(model):
    """As early Qwen3-Next files have it."""
    key_rows, value_rows = DELTA_WIDTH, VALUE_HEADS // KEY_HEADS * DELTA_WIDTH
    for layer in range(3):
        mixed, gate = (model.tensors.pop(f"blk.{layer}.attn_{name}.weight") for name in ("qkv", "gate"))
        values = joined(
            mixed.rows(head * key_rows, key_rows)
            + mixed.rows((KEY_HEADS + head) * key_rows, key_rows)
            + mixed.rows(2 * KEY_HEADS * key_rows + head * value_rows, value_rows)
            + gate.rows(head * value_rows, value_rows)
            for head in range(KEY_HEADS)
        )
        model.tensors[f"blk.{layer}.ssm_in.weight"] = Tensor((HIDDEN, len(values) // HIDDEN), values)
    return model


class Layouts(ProgramTest):
    def start(self, kind="qwen35moe"):
        self.choose_tokens(20)
        model = TinyModel(kind)
        self.expected = self.logits(model.write(self.folder / "plain.gguf"))
        return model

    def check(self, model):
        self.assertEqual(self.logits(model.write(self.folder / "other.gguf")), self.expected)

    def write_parts(self, model):
        """The first part has all the metadata and no tensors."""
        names = list(model.tensors)
        paths = []
        for number, share in enumerate([[], names[:30], names[30:]]):
            keys = {"split.no": Short(number), "split.count": Short(3), "split.tensors.count": Signed(len(names))}
            path = self.folder / f"model-{number + 1:05}-of-00003.gguf"
            tensors = {name: model.tensors[name] for name in share}
            paths.append(write_gguf(path, {**model.keys, **keys} if number == 0 else keys, tensors))
        return paths

    def test_any_part_opens_a_split_model(self):
        for path in self.write_parts(self.start()):
            self.assertEqual(self.logits(path), self.expected)

    def test_a_folder_opens_the_one_model_in_it(self):
        paths = self.write_parts(self.start())
        inner = self.folder / "repository" / "F32"
        inner.mkdir(parents=True)
        for path in paths:
            path.rename(inner / path.name)
        (inner.parent / "mmproj-F16.gguf").write_text("a projector")
        for folder in inner, inner.parent:
            self.assertEqual(self.logits(folder), self.expected)

    def test_a_part_of_another_set_is_named(self):
        first, second, third = self.write_parts(TinyModel())
        second.write_bytes(third.read_bytes())
        result = run("-m", first, "-p", "a")
        self.assertEqual(result.returncode, 2)
        self.assertIn(f"{second.name} is not part 2", result.stderr)

    def test_other_alignments(self):
        model = self.start()
        for alignment in 1, 8, 4096:
            model.keys["general.alignment"] = alignment
            self.check(model)

    def test_pruned_experts(self):
        """The last expert ties with the first two, so it is never chosen, and can go."""
        self.choose_tokens(20)
        model = TinyModel()
        routers = [tensor for name, tensor in model.tensors.items() if "ffn_gate_inp." in name]
        for router in routers:
            router.values[HIDDEN : 2 * HIDDEN] = router.values[-HIDDEN:] = router.rows(0, 1)
        self.expected = self.logits(model.write(self.folder / "plain.gguf"))
        for tensor in routers + [tensor for name, tensor in model.tensors.items() if "_exps" in name]:
            tensor.values = tensor.values[: len(tensor.values) // EXPERTS * (EXPERTS - 1)]
            tensor.shape = (*tensor.shape[:-1], EXPERTS - 1)
        self.check(model.set({"expert_count": EXPERTS - 1}))

    def test_a_missing_part_is_named(self):
        first, second, _ = self.write_parts(TinyModel())
        second.unlink()
        result = run("-m", first, "-p", "a")
        self.assertEqual(result.returncode, 2)
        self.assertIn(second.name, result.stderr)

    def test_an_mtp_block_is_skipped(self):
        model = self.start().set({"block_count": 5, "nextn_predict_layers": 1})
        model.add_layer("blk.4.", recurrent=False)
        model.add("blk.4.nextn.eh_proj.weight", 2 * HIDDEN, HIDDEN)
        self.check(model)

    def test_the_tensors_tell_whether_there_is_an_mtp_block(self):
        model = self.start("qwen3moe")
        self.check(model.set({"nextn_predict_layers": 1}))
        self.check(model.set({"block_count": 3}))
        model.add_layer("blk.2.", recurrent=False)
        model.add("blk.2.nextn.eh_proj.weight", 2 * HIDDEN, HIDDEN)
        self.check(model.set({"nextn_predict_layers": 0}))

    def test_queries_keys_and_values_in_one_tensor(self):
        for kind in ARCHITECTURES:
            with self.subTest(kind):
                self.check(merge(self.start(kind), "attn_qkv", "attn_q", "attn_k", "attn_v"))

    def test_merged_deltanet_inputs(self):
        model = merge(self.start("qwen35"), "attn_qkv_gate", "attn_qkv", "attn_gate")
        self.check(merge(model, "ssm_beta_alpha", "ssm_beta", "ssm_alpha"))

    def test_fp8_with_a_scale_for_each_matrix_and_expert(self):
        """It runs as Q8_0, so its logits are only close."""
        self.choose_tokens(20)
        model = TinyModel()
        stored = rounded_to_fp8(model)
        expected = self.logits(model.write(self.folder / "plain.gguf"))
        model.tensors.update(stored)
        self.assert_close(self.logits(model.write(self.folder / "fp8.gguf")), expected, QUANTISED_TOLERANCE, "FP8")

    def test_a_setting_that_would_change_the_logits_is_not_ignored(self):
        self.check(self.start("qwen3moe").set({"expert_weights_scale": 0.0, "attention.sliding_window": 4096}))
        for key, value in {
            "attention.causal": False,
            "attention.sliding_window": 8,
            "expert_gating_func": 2,
            "expert_weights_norm": False,
            "final_logit_softcapping": 30.0,
            "hidden_activation": "gelu",
            "swiglu_clamp_exp": [0.0, 7.0],
            "block_count": 1,
        }.items():
            result = run("inspect", "-m", TinyModel("qwen3moe").set({key: value}).write(self.folder / "other.gguf"))
            self.assertEqual(result.returncode, 2, key)
            self.assertIn("blk.1." if key == "block_count" else key, result.stderr)

    def test_yarn_has_the_frequencies_of_transformers(self):
        """The divisors are the ratios of transformers' `inv_freq` without and with gpt-oss's YaRN settings."""
        self.choose_tokens(150)
        model = TinyModel("gpt-oss").set({"rope.freq_base": 150000.0, "rope.scaling.factor": 32.0})
        model.set({"rope.scaling.original_context_length": 4096})
        del model.keys["gpt-oss.rope.scaling.yarn_truncate"]
        usual = self.logits(model.write(self.folder / "usual.gguf"))
        louder = self.logits(model.set({"rope.scaling.yarn_attn_factor": 1.5}).write(self.folder / "louder.gguf"))
        model.tensors["rope_freqs.weight"] = Tensor((8,), array("f", [1, 1, 1, 1.685695, 5.656254, 32, 32, 32]))
        for actual, amplitude in (usual, 1.3465736), (louder, 1.5):
            model.set({"rope.scaling.type": "none", "rope.scaling.attn_factor": amplitude})
            self.assert_close(actual, self.logits(model.write(self.folder / "spelt.gguf")), 1e-4, "YaRN")

    def test_gate_and_up_in_one_tensor(self):
        model = self.start()
        for layer in range(model.layers):
            pair = [model.tensors.pop(f"blk.{layer}.ffn_{name}_exps.weight") for name in ("gate", "up")]
            values = joined(part.rows(expert * WIDTH, WIDTH) for expert in range(EXPERTS) for part in pair)
            model.tensors[f"blk.{layer}.ffn_gate_up_exps.weight"] = Tensor((HIDDEN, 2 * WIDTH, EXPERTS), values)
        self.check(model)

    def test_early_qwen3next_has_one_input_projection(self):
        model = self.start("qwen3next")
        del model.keys["qwen3next.full_attention_interval"]
        self.check(with_one_input_projection(model))

    def test_ollamas_names(self):
        model = self.start().set({"attention.head_count_kv": [0, 0, 0, CACHE_HEADS]})
        model.tensors = {name.replace("ssm_dt.bias", "ssm_dt"): tensor for name, tensor in model.tensors.items()}
        for name in "v.patch_embd.weight", "mm.0.weight", "mtp.fc.weight":
            model.add(name, 8, 8)
        self.check(model)

    def test_ollamas_gpt_oss(self):
        self.choose_tokens(30)
        model = TinyModel("gpt-oss")
        biases = {name: tensor for name, tensor in model.tensors.items() if name.endswith("_exps.bias")}
        halves = {name: array("H", tensor.values.tobytes())[1::2] for name, tensor in biases.items()}
        for name, tensor in biases.items():
            tensor.values = array("f", array("I", [half << 16 for half in halves[name]]).tobytes())
        self.expected = self.logits(model.write(self.folder / "plain.gguf"))

        for name, tensor in biases.items():
            tensor.values, tensor.type_id = halves[name], BF16
        for key in "rope.scaling.type", "expert_feed_forward_length":
            del model.keys[f"gpt-oss.{key}"]
        model.keys = {key.replace("gpt-oss", "gptoss"): value for key, value in model.keys.items()}
        model.keys["general.architecture"] = "gptoss"
        for usual, ollamas in ("attn_output", "attn_out"), ("sinks.weight", "sinks"), ("post_attention_", "ffn_"):
            model.tensors = {name.replace(usual, ollamas): tensor for name, tensor in model.tensors.items()}
        self.check(model)

    def test_glms_mtp_block_is_skipped(self):
        model = self.start("glm4moe").set({"block_count": 4, "nextn_predict_layers": 1})
        model.add_layer("blk.3.", recurrent=False)
        model.add("blk.3.nextn.eh_proj.weight", 2 * HIDDEN, HIDDEN)
        self.check(model)


if __name__ == "__main__":
    main()
