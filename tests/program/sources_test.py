"""Models that have to be converted or downloaded first, and the commands that need only their headers."""

import json
import math
import random
import re
import threading
from array import array
from http.server import BaseHTTPRequestHandler, HTTPServer

from harness import ProgramTest, main, run
from tiny_model import TinyModel

WIDTH = 32
SQUARE_MATRICES = [f"self_attn.{role}_proj" for role in "qkvo"] + [
    f"mlp.{role}_proj" for role in ("gate", "up", "down")
]
SHAPES = {
    "embed_tokens": [3, WIDTH],
    "norm": [WIDTH],
    "layers.0.input_layernorm": [WIDTH],
    "layers.0.post_attention_layernorm": [WIDTH],
    **{f"layers.0.{name}": [WIDTH, WIDTH] for name in SQUARE_MATRICES},
}


def write_checkpoint(folder):
    folder.mkdir()
    config = {"architectures": ["LlamaForCausalLM"], "max_position_embeddings": 64, "rms_norm_eps": 1e-5}
    config.update(vocab_size=3, hidden_size=WIDTH, intermediate_size=WIDTH, num_hidden_layers=1, num_attention_heads=1)
    (folder / "config.json").write_text(json.dumps({**config, "tie_word_embeddings": True}))
    split = {"type": "ByteLevel", "add_prefix_space": False}
    tokenizer = {"pre_tokenizer": split, "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]}}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    generator = random.Random(1)
    entries, data = {}, b""
    for name, shape in SHAPES.items():
        values = array("f", (generator.gauss(0, 0.2) for _ in range(math.prod(shape)))).tobytes()
        offsets = [len(data), len(data) + len(values)]
        entries[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": offsets}
        data += values
    header = json.dumps(entries).encode()
    (folder / "model.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)
    return folder


class Hub(BaseHTTPRequestHandler):
    """Serves one GGUF file, and counts the bytes of it that it sends."""

    def do_GET(self):
        model = self.server.model
        if "/api/" in self.path:
            self.send_response(200)
            body = json.dumps([{"type": "file", "path": "tiny-F32.gguf", "size": len(model)}]).encode()
        else:
            first, last = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "bytes=0-")).groups()
            body = model[int(first) : int(last or len(model)) + 1]
            self.server.sent += len(body)
            self.send_response(206)
            self.send_header("Content-Range", f"bytes {first}-{int(first) + len(body) - 1}/{len(model)}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Sources(ProgramTest):
    def setUp(self):
        super().setUp()
        self.variables = {"MOE_CACHE": str(self.folder / "cache"), "no_proxy": "*", "HF_TOKEN": ""}
        self.variables.update(HF_HOME=str(self.folder / "hf"), OLLAMA_MODELS=str(self.folder / "ollama"))

    def cached(self):
        return list((self.folder / "cache").rglob("*.gguf"))

    def test_a_checkpoint_converts_once_and_only_to_run(self):
        checkpoint = write_checkpoint(self.folder / "tiny")
        before = {path: path.read_bytes() for path in checkpoint.iterdir()}
        outline = self.succeed("inspect", "-m", checkpoint, "--tensors", **self.variables).stdout
        self.succeed("plan", "-m", checkpoint, **self.variables)
        self.assertEqual(self.succeed("tokenize", "-m", checkpoint, "-p", "bab", **self.variables).stdout, "1 2\n")
        self.assertEqual(self.cached(), [])

        self.use_tokens([0, 2, 1])
        first = self.logits(checkpoint, **self.variables)
        self.assertIn("disk", self.notes)
        self.assertEqual(self.logits(checkpoint, **self.variables), first)
        self.assertNotIn("disk", self.notes)
        [converted] = self.cached()
        self.assertEqual(self.succeed("inspect", "-m", converted, "--tensors").stdout, outline)
        self.assertEqual({path: path.read_bytes() for path in checkpoint.iterdir()}, before)

    def test_a_repository_in_place_of_a_file_suggests_hf(self):
        for name in "some/tiny:Q8_0", "hf.co/some/tiny:Q8_0":
            result = run("inspect", "-m", name, **self.variables)
            self.assertEqual(result.returncode, 2)
            self.assertIn("use -hf some/tiny:Q8_0", result.stderr)
        self.assertNotIn("-hf", run("inspect", "-m", "tiny", **self.variables).stderr)

    def test_a_plan_needs_only_the_header_of_a_model_on_the_hub(self):
        model = TinyModel().write(self.folder / "tiny-F32.gguf")
        server = HTTPServer(("127.0.0.1", 0), Hub)
        server.model, server.sent = model.read_bytes(), 0
        threading.Thread(target=server.serve_forever).start()
        self.addCleanup(server.server_close)
        self.addCleanup(server.shutdown)
        self.variables["HF_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"

        plan = ("plan", "--topology", "node:2(memory=8GB) core:4 pu:1")
        remote = self.succeed(*plan, "-hf", "some/tiny", **self.variables).stdout
        self.assertEqual(remote, self.succeed(*plan, "-m", model, **self.variables).stdout)
        self.assertLess(server.sent, len(server.model) / 4)
        self.assertEqual(self.cached(), [])

        self.succeed("-hf", "some/tiny", "--raw", "-p", "a", "-n", 1, **self.variables)
        self.assertEqual([path.read_bytes() for path in self.cached()], [server.model])


if __name__ == "__main__":
    main()
