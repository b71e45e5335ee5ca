"""Bad input gets exit status 2 and one message that names the cause, before any weights are read."""

import random
import socket
import struct

from harness import MOE_RUN, ProgramTest, main, run
from tiny_model import HIDDEN, VOCABULARY, TinyModel, encode, write_gguf


class BadInput(ProgramTest):
    def setUp(self):
        super().setUp()
        self.model = TinyModel("qwen3moe")
        self.path = self.model.write(self.folder / "model.gguf")

    def assert_refused(self, cause, *arguments, **options):
        result = run(*arguments, **options)
        with self.subTest(cause):
            self.assertEqual((result.returncode, result.stdout), (2, ""), result.stderr)
            self.assertRegex(result.stderr, cause)
            self.assertEqual(result.stderr.count("\n"), 1, result.stderr)

    def assert_model_refused(self, cause):
        self.assert_refused(cause, "-m", self.model.write(self.path), "-p", "a")

    def test_files_that_are_no_model(self):
        self.assert_refused("-m FILE", "-p", "a")
        self.assert_refused("absent.gguf", "-m", self.folder / "absent.gguf", "-p", "a")
        self.assert_refused("not a GGUF", "-m", self.tokens_file, "-p", "a")
        for content, cause in {
            b"": "empty",
            bytes(5000): "unfinished download",
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 7\n": "git lfs pull",
            b"\n<!DOCTYPE html><html>": "web page",
            b"Entry not found": "server's error message",
            b'\x10\0\0\0\0\0\0\0{"a": 1}': "safetensors",
        }.items():
            self.path.write_bytes(content)
            self.assert_refused(cause, "-m", self.path, "-p", "a")

    def test_folders(self):
        self.model.write(self.folder / "other.gguf")
        self.assert_refused("2 models; name one of model.gguf, other.gguf", "-m", self.folder, "-p", "a")
        (self.folder / "empty").mkdir()
        self.assert_refused("empty holds neither", "-m", self.folder / "empty", "-p", "a")

    def test_companions_of_a_model(self):
        for keys, cause in (
            ({"general.architecture": "clip"}, "vision projector"),
            ({"general.architecture": "qwen3moe", "general.type": "adapter"}, "LoRA"),
            ({"general.type": "imatrix"}, "importance matrix"),
        ):
            self.assert_refused(cause, "-m", write_gguf(self.path, keys, self.model.tensors), "-p", "a")
        self.model.tensors = {"blk.2.nextn.enorm.weight": self.model.tensors["output_norm.weight"]}
        self.assert_model_refused("multi-token prediction")

    def test_absurd_claims_take_little_memory(self):
        """The file is sparse, so every claim lies within its size."""
        key = encode("k")[1]

        def strings(count):
            return key + struct.pack("<IIQ", 9, 8, count)

        for counts, body in (
            ((1 << 60, 0), b""),
            ((0, 1 << 60), b""),
            ((0, 1), struct.pack("<Q", 1 << 32)),
            ((0, 1), key + struct.pack("<IQ", 8, 1 << 32)),
            ((0, 1), strings(1 << 30)),
            ((0, 2), strings(2_000_000) + bytes(16_000_000) + key + struct.pack("<IQ", 8, 16_000_000)),
            ((0, 9), (key + struct.pack("<IQ", 8, 16_000_000) + bytes(16_000_000)) * 5),
            ((1, 0), key + struct.pack("<I3Q", 3, 1 << 40, 1 << 40, 1 << 40)),
        ):
            with self.path.open("wb") as file:
                file.write(b"GGUF" + struct.pack("<IQQ", 3, *counts) + body)
                file.truncate(1 << 34)
            # ulimit -d counts all private memory that can be written.
            limited = ("-c", 'ulimit -d 97000; exec "$0" "$@"', MOE_RUN, "inspect", "-m", self.path)
            self.assert_refused("damaged", *limited, program="bash")

    def test_tensors_that_share_their_bytes(self):
        whole = bytearray(self.path.read_bytes())
        offset = whole.index(b"output_norm.weight") + len("output_norm.weight") + 4 + 8 + 4
        whole[offset : offset + 8] = bytes(8)
        self.path.write_bytes(whole)
        self.assert_refused("overlaps", "-m", self.path, "-p", "a")

    def test_a_name_cannot_steer_the_terminal(self):
        self.model.add("\x1b[2J", 4)
        self.assert_model_refused(r"tensor \?\[2J")

    def test_routers_that_are_not_built(self):
        for kind, key, value in ("glm4moe", "expert_gating_func", 1), ("qwen3moe", "expert_group_count", 2):
            self.model = TinyModel(kind).set({key: value})
            self.assert_model_refused(key)

    def test_perplexity(self):
        for flags, cause in ((), "a chunk takes 512"), (("-c", 2), "-c is 2"), (("--chunks", 0), "--chunks"):
            self.tokens_file.write_text("short")
            self.assert_refused(cause, "perplexity", "-m", self.path, "-f", self.tokens_file, *flags)

    def test_truncated_files(self):
        whole = self.path.read_bytes()
        for size in 5, 23, 1000, 6000, len(whole) // 2, len(whole) - 1:
            self.path.write_bytes(whole[:size])
            self.assert_refused("truncated", "-m", self.path, "-p", "a")

    def test_unknown_architecture(self):
        self.model.keys["general.architecture"] = "rwkv7"
        self.assert_model_refused("rwkv7.*qwen35moe")

    def test_unknown_types(self):
        for type_id, name in (35, "TQ2_0"), (9999, "9999"), (139, "only ik_llama.cpp"), (212, "only ik_llama.cpp"):
            self.model.tensors["blk.1.ffn_down_exps.weight"].type_id = type_id
            self.assert_model_refused(f"blk.1.ffn_down_exps.*{name}")

    def test_wrong_shape(self):
        self.model.add("blk.1.attn_k.weight", HIDDEN, 48)
        self.assert_model_refused(r"blk.1.attn_k.*\[64, 48\].*\[64, 64\]")

    def test_missing_tensor(self):
        del self.model.tensors["blk.1.ffn_norm.weight"]
        self.assert_model_refused("blk.1.ffn_norm")

    def test_a_tensor_that_would_go_unused(self):
        self.model.add("blk.0.attn_sinks.weight", 4)
        self.assert_model_refused("attn_sinks")

    def test_impossible_size(self):
        self.model.set({"expert_used_count": 7})
        self.assert_model_refused("expert_used_count is 7; expected 1 to 6")

    def test_flags(self):
        for flags, cause in {
            "--frobnicate": "--frobnicate",
            "-ngll 3": "-ngll",
            "stray": "stray",
            "-t 0": '-t is "0"',
            "-n many": '-n is "many"',
            "-c 99999999999999999999": "-c is",
            "--temp warm": '--temp is "warm"',
            "--top-p 7": "top.p",
            "--lora x": "--lora is not supported",
            "--chat-template-kwargs [1]": "JSON object",
            "--chat-template-file absent.jinja": "absent.jinja",
            "-c": "--ctx-size",
        }.items():
            self.assert_refused(cause, "-m", self.path, "-p", "a", *flags.split())

    def test_prompts(self):
        self.assert_refused("20 tokens and the context holds 19", "-m", self.path, "--raw", "-p", "a" * 20, "-c", 19)
        self.assert_refused("empty", "-m", self.path, "--raw", "-p", "")

    def test_a_context_beyond_any_ram(self):
        self.model.set({"block_count": 200})
        for layer in range(2, 200):
            for name in [name for name in self.model.tensors if name.startswith("blk.0.")]:
                self.model.tensors[name.replace("blk.0.", f"blk.{layer}.")] = self.model.tensors[name]
        self.assert_refused("RAM", "-m", self.model.write(self.path), "-p", "a", "-c", 1 << 24)

    def test_logits_keeps_an_earlier_result_and_its_inputs(self):
        output = self.folder / "kept.f32"
        output.write_text("kept")
        logits = ("logits", "-m", self.path, "--tokens", self.tokens_file, "-o")
        self.assert_refused("also an input", *logits, self.path)
        for text, cause in ("", "no token ids"), ("1 two", "word 2"), (str(VOCABULARY), "word 1"), ("-1", "word 1"):
            self.tokens_file.write_text(text)
            self.assert_refused(cause, *logits, output)
        self.assertEqual(output.read_text(), "kept")

    def test_no_network_shows_the_way_to_a_local_file(self):
        with socket.socket() as deaf:
            deaf.bind(("127.0.0.1", 0))
            endpoint = f"http://127.0.0.1:{deaf.getsockname()[1]}"
            result = run("-hf", "some/model", "-p", "a", HF_ENDPOINT=endpoint, MOE_CACHE=str(self.folder), no_proxy="*")
        self.assertEqual(result.returncode, 1)
        self.assertIn("-m MODEL.gguf", result.stderr)

    def test_a_damaged_header_never_crashes(self):
        whole = self.path.read_bytes()
        sizes_start = whole.index(b"tokenizer.ggml.eos_token_id")
        header_end = whole.index(b"blk.1.ffn_down_exps") + 70
        generator = random.Random(1)
        refused = 0
        for attempt in range(250):
            damaged = bytearray(whole)
            place = generator.randrange(sizes_start, header_end) if attempt % 4 else generator.randrange(200)
            damaged[place] = generator.choice([0, 1, 0x7F, 0x80, 0xFF])
            self.path.write_bytes(damaged)
            result = run("-m", self.path, "-p", "a", "-n", 2, "-c", 32, "-t", 1)
            self.assertIn(result.returncode, (0, 1, 2), f"byte {place}: {result.stderr}")
            refused += result.returncode == 2
        self.assertGreater(refused, 100)


if __name__ == "__main__":
    main()
