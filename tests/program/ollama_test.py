"""Models in a store laid out as Ollama's."""

import hashlib
import json

from harness import ProgramTest, main, run
from tiny_model import TinyModel

LIBRARY = "registry.ollama.ai/library"


class Ollama(ProgramTest):
    def setUp(self):
        super().setUp()
        self.store = self.folder / ".ollama" / "models"
        (self.store / "blobs").mkdir(parents=True)
        self.model = TinyModel()
        self.plain = self.model.write(self.folder / "plain.gguf")

    def add(self, path, **layers):
        entries = []
        for kind, content in {"model": self.plain.read_bytes(), "template": "{{ .Prompt }}", **layers}.items():
            if content is not None:
                text = content if isinstance(content, (bytes, str)) else json.dumps(content)
                data = text if isinstance(text, bytes) else text.encode()
                digest = hashlib.sha256(data).hexdigest()
                (self.store / "blobs" / f"sha256-{digest}").write_bytes(data)
                media_type = f"application/vnd.ollama.image.{kind}"
                entries.append({"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data)})
        manifest = self.store / "manifests" / path
        manifest.parent.mkdir(parents=True, exist_ok=True)
        manifest.write_text(json.dumps({"schemaVersion": 2, "layers": entries}))
        return manifest

    def ask(self, model, *flags):
        return self.succeed("-m", model, "-p", "a b", *flags, OLLAMA_MODELS=str(self.store))

    def assert_refused(self, name, cause):
        result = run("-m", name, "-p", "a", OLLAMA_MODELS=str(self.store))
        self.assertEqual(result.returncode, 2, result.stderr)
        self.assertRegex(result.stderr, cause)

    def test_every_way_to_name_a_model(self):
        for path in f"{LIBRARY}/qwen3.6/35b", f"{LIBRARY}/tiny/latest", "registry.ollama.ai/me/mine/v1", "hf.co/a/B/Q4":
            self.add(path)
        self.choose_tokens(3)
        expected = self.logits(self.plain)
        for name in "qwen3.6:35b", "Qwen3.6:35B", "library/qwen3.6:35b", "tiny", "me/mine:v1", "hf.co/a/B:Q4":
            self.assertEqual(self.logits(name, OLLAMA_MODELS=str(self.store)), expected)
        self.assertEqual(self.logits("tiny", OLLAMA_MODELS="", HOME=str(self.folder)), expected)
        self.assert_refused("qwen3.6", "which has hf.co/a/B:Q4, me/mine:v1, qwen3.6:35b, tiny:latest")

    def test_parameters_act_as_flags_would_and_yield_to_them(self):
        sampling = {"temperature": 2, "top_k": 9, "top_p": 0.9, "min_p": 0, "seed": 4, "presence_penalty": 1.5}
        self.add(f"{LIBRARY}/tiny/latest", params={**sampling, "num_predict": 12, "num_ctx": 333, "num_gpu": 99})
        flags = ("--temp", 2, "--top-k", 9, "--top-p", 0.9, "--min-p", 0, "-s", 4, "--presence-penalty", 1.5, "-n", 12)
        self.assertEqual(self.ask("tiny").stdout, self.ask(self.plain, *flags).stdout)
        self.assertIn("333", self.ask("tiny").stderr)
        other = self.ask("tiny", "-s", 5, "-c", 444)
        self.assertEqual(other.stdout, self.ask(self.plain, *flags, "-s", 5).stdout)
        self.assertNotEqual(other.stdout, self.ask("tiny").stdout)
        self.assertIn("444", other.stderr)

    def test_a_stop_string_ends_the_answer(self):
        whole = self.ask(self.plain, "--temp", 0, "-n", 40).stdout
        stop = next(letter for letter in whole[5:] if letter.isascii() and letter.isalpha())
        self.add(f"{LIBRARY}/tiny/latest", params={"stop": [stop]})
        self.assertEqual(self.ask("tiny", "--temp", 0, "-n", 40).stdout.rstrip("\n"), whole.split(stop)[0].rstrip("\n"))

    def test_it_chats_with_no_template_and_keeps_its_opening_messages(self):
        del self.model.keys["tokenizer.chat_template"]
        self.model.keys["tokenizer.ggml.pre"] = "qwen35"
        turns = [{"role": "user", "content": "c"}, {"role": "assistant", "content": "d"}]
        self.add(f"{LIBRARY}/tiny/latest", model=self.model.write(self.plain).read_bytes(), system="e", messages=turns)
        chat = self.ask("tiny", "--temp", 0, "-n", 20)
        self.assertIn("built-in one for Qwen3.5", chat.stderr)
        pairs = ("system", "e"), ("user", "c"), ("assistant", "d"), ("user", "a b")
        prompt = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in pairs)
        raw = self.ask(self.plain, "--raw", "-p", prompt + "<|im_start|>assistant\n<think>\n", "--temp", 0, "-n", 20)
        self.assertEqual(chat.stdout, raw.stdout)

    def test_what_cannot_run_is_explained(self):
        self.assert_refused("tiny", "no such model in Ollama's store; OLLAMA_MODELS")
        path = f"{LIBRARY}/tiny/latest"
        for layers, cause in (
            ({"model": None, "tensor": "x"}, "no GGUF file"),
            ({"adapter": "x"}, "LoRA"),
            ({"params": {"top_k": "many"}}, "top_k"),
            ({"params": "{"}, "JSON"),
        ):
            self.add(path, **layers)
            self.assert_refused("tiny", cause)
        manifest = self.add(path)
        manifest.write_text(manifest.read_text().replace("sha256:", "sha256:../"))
        self.assert_refused("tiny", "digest")
        self.add(path)
        max((self.store / "blobs").iterdir(), key=lambda blob: blob.stat().st_size).write_text("cut short")
        self.assert_refused("tiny", "ollama pull tiny:latest")


if __name__ == "__main__":
    main()
