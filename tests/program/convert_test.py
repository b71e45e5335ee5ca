"""`moe-run convert`, on a small checkpoint with random weights."""

import json
import math
import random
from array import array

from harness import F32_TOLERANCE, QUANTISED_TOLERANCE, ProgramTest, main, run

WIDTH, VOCABULARY = 64, 288


def write_checkpoint(folder):
    shapes = {"model.embed_tokens": [VOCABULARY, WIDTH], "lm_head": [VOCABULARY, WIDTH], "model.norm": [WIDTH]}
    shapes |= {f"model.layers.0.{name}_layernorm": [WIDTH] for name in ("input", "post_attention")}
    shapes |= {f"model.layers.0.self_attn.{name}_proj": [WIDTH, WIDTH] for name in "qkvo"}
    shapes |= {f"model.layers.0.mlp.{name}_proj": [WIDTH, WIDTH] for name in ("gate", "up", "down")}
    numbers, header, data = random.Random(1), {}, b""
    for name, shape in shapes.items():
        values = array("f", (numbers.gauss(len(shape) == 1, 0.1) for _ in range(math.prod(shape)))).tobytes()
        offsets = [len(data), len(data) + len(values)]
        header[f"{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += values
    config = {"architectures": ["LlamaForCausalLM"], "max_position_embeddings": 256, "rms_norm_eps": 1e-5}
    config.update(vocab_size=VOCABULARY, hidden_size=WIDTH, intermediate_size=WIDTH)
    config.update(num_hidden_layers=1, num_attention_heads=2)
    split = {"type": "ByteLevel", "add_prefix_space": False}
    text = json.dumps(header).encode()
    folder.mkdir()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)
    (folder / "config.json").write_text(json.dumps(config))
    tokenizer = {"pre_tokenizer": split, "model": {"vocab": {"a": 0}, "merges": []}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


class Convert(ProgramTest):
    def setUp(self):
        super().setUp()
        self.checkpoint, self.model = self.folder / "checkpoint", self.folder / "model.gguf"
        write_checkpoint(self.checkpoint)

    def test_each_type_replaces_the_last_and_gives_nearly_the_logits_of_f32(self):
        self.succeed("convert", self.checkpoint, "-o", self.model, "--type", "F32")
        exact = self.logits(self.model)
        for name, tolerance in ("F16", F32_TOLERANCE), ("BF16", QUANTISED_TOLERANCE), ("q8_0", QUANTISED_TOLERANCE):
            self.succeed("convert", self.checkpoint, "-o", self.model, "--type", name)
            listing = self.succeed("inspect", "-m", self.model, "--tensors").stdout
            self.assertRegex(listing, rf"attn_q\.weight .*\b{name.upper()}\b")
            self.assert_close(self.logits(self.model), exact, tolerance, name)

    def test_bad_input_changes_no_file(self):
        weights = self.checkpoint / "model.safetensors"
        before = weights.read_bytes()
        for words, arguments in (
            ("expected F32, F16, BF16 or Q8_0", (self.checkpoint, "-o", self.model, "--type", "Q4_K")),
            ("not a folder with safetensors", (self.folder / "absent", "-o", self.model)),
            ("is a folder", (self.checkpoint, "-o", self.folder)),
            ("a GGUF file", (self.checkpoint, "-o", weights)),
        ):
            result = run("convert", *arguments)
            self.assertEqual(result.returncode, 2, result.stderr)
            self.assertIn(words, result.stderr)
        self.assertEqual(weights.read_bytes(), before)
        self.assertEqual(list(self.folder.glob("model*")), [])

    def test_a_failed_conversion_keeps_the_earlier_model(self):
        self.succeed("convert", self.checkpoint, "-o", self.model)
        before = self.model.read_bytes()
        weights = self.checkpoint / "model.safetensors"
        weights.write_bytes(weights.read_bytes()[:-4])
        self.assertEqual(run("convert", self.checkpoint, "-o", self.model).returncode, 2)
        self.assertEqual(self.model.read_bytes(), before)


if __name__ == "__main__":
    main()
