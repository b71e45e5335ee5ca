"""Several models from one process, and prefixes that outlast it."""

import hashlib
import json
import resource
import stat
from concurrent.futures import ThreadPoolExecutor

from api_test import cached_in, text_of
from harness import MOE_RUN_EMULATED, main, run
from server import CHAT, COMPLETIONS, ENDLESS, ServerTest, scripted_model, user, wait_for
from tiny_model import TinyModel


class Pool(ServerTest):
    def setUp(self):
        super().setUp()
        self.models = self.folder / "models"
        (self.models / "inner").mkdir(parents=True)
        for name, path in ("one", "one.gguf"), ("two", "two.gguf"), ("inner", "inner/any-Q4_0.gguf"):
            scripted_model([name]).write(self.models / path)

    def said_by(self, server, model):
        return text_of(server.answer(CHAT, model=model, messages=[user("Who?")]))

    def loaded(self, server):
        return {model["name"] for model in server.ask("/api/ps")[1]["models"]}

    def presets(self, text, name="models.ini"):
        (self.folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return self.folder / name


class Several(Pool):
    def test_a_folders_models_load_on_demand_and_the_least_recent_makes_way(self):
        (self.models / "mmproj-F16.gguf").write_text("a projector")
        server = self.start("--models-dir", self.models, "--models-max", 2, "-c", 64)
        self.assertEqual([model["id"] for model in server.ask("/v1/models")[1]["data"]], ["inner", "one", "two"])
        self.assertEqual(self.loaded(server), set())
        for name, expected in (
            ("one", {"one"}),
            ("two", {"one", "two"}),
            ("one", {"one", "two"}),
            ("inner", {"one", "inner"}),
        ):
            self.assertEqual((self.said_by(server, name), self.loaded(server)), (name, expected))
        self.assertEqual(self.said_by(server, "ONE:latest"), "one")
        self.assertEqual(server.ask("/props?model=t%77o")[1]["model_alias"], "two")
        self.assertEqual(server.metrics()["generated_tokens_total"], 10)
        self.assert_refusal(server.ask(CHAT, {"model": "../models/one.gguf"}), 404, "this server has inner, one, two")
        self.assert_refusal(server.ask(CHAT, {"messages": [user("Who?")]}), 400, "names no model")
        scripted_model(["new"]).write(self.models / "new.gguf")
        self.assertEqual(self.said_by(server, "new"), "new")

    def test_a_load_that_fails_leaves_the_others_loaded(self):
        whole = (self.models / "two.gguf").read_bytes()
        (self.models / "two.gguf").write_bytes(whole[: len(whole) // 2])
        presets = self.presets("[*]\nnp = 1\n[inner]\nc = 1000000\nnp = 250\n[one]\nc = 64")
        server = self.start("--models-dir", self.models, "--models-preset", presets, "--models-max", 1)
        self.said_by(server, "one")
        for name in "two", "inner":
            self.assert_refusal(
                server.ask(CHAT, {"model": name, "messages": [user("Who?")]}), 500, f"cannot load {name}"
            )
            self.assertEqual(self.loaded(server), {"one"})
        self.assertEqual(len(server.ask("/api/tags")[1]["models"]), 3)
        (self.models / "two.gguf").write_bytes(whole)
        self.assertEqual(self.said_by(server, "two"), "two")

    def test_a_busy_model_finishes_before_it_makes_way(self):
        server = self.start("--models-dir", self.models, "--models-max", 1, "-c", 1_000_000, "-np", 2)
        with ThreadPoolExecutor() as pool:
            with server.send(COMPLETIONS, {"model": "one", **ENDLESS}):
                server.await_requests(1)
                other = pool.submit(self.said_by, server, "two")
                server.await_requests(1, 1)
                self.assertEqual(self.loaded(server), {"one"})
            self.assertEqual(other.result(), "two")

    def test_idle_models_are_unloaded(self):
        server = self.start("--models-dir", self.models, "--sleep-idle-seconds", 0, "-c", 64)
        server.answer("/api/generate", model="one", keep_alive=-1)
        self.assertEqual(self.said_by(server, "two"), "two")
        wait_for(lambda: self.loaded(server) == {"one"})
        self.assertEqual(server.answer("/api/chat", model="one", keep_alive="0s")["done_reason"], "unload")
        wait_for(lambda: not self.loaded(server))
        self.assertIn("keep_alive", server.ask("/api/chat", {"model": "one", "keep_alive": "soon"})[1]["error"])

    def test_one_model_sleeps_only_if_the_user_says_so(self):
        steady = self.serve(model=self.models / "one.gguf")
        steady.answer("/api/generate", model="any", keep_alive=0)
        sleepy = self.serve("--sleep-idle-seconds", 0, model=self.models / "one.gguf")
        for _ in range(2):
            wait_for(lambda: not self.loaded(sleepy))
            self.assertEqual(self.said_by(sleepy, "any"), "one")
        self.assertEqual(self.loaded(steady), {"one"})

    def test_ollamas_store(self):
        store, data = self.folder / "store", (self.models / "one.gguf").read_bytes()
        digest = hashlib.sha256(data).hexdigest()
        layer = {"mediaType": "application/vnd.ollama.image.model", "digest": f"sha256:{digest}", "size": len(data)}
        manifest = store / "manifests/registry.ollama.ai/library/tiny/latest"
        for path, content in (
            (store / f"blobs/sha256-{digest}", data),
            (manifest, json.dumps({"layers": [layer]}).encode()),
        ):
            path.parent.mkdir(parents=True)
            path.write_bytes(content)
        server = self.start("--models-ollama", OLLAMA_MODELS=str(store))
        self.assertEqual([model["name"] for model in server.ask("/api/tags")[1]["models"]], ["tiny:latest"])
        self.assertEqual(self.said_by(server, "tiny"), "one")

    def test_presets_as_people_save_them(self):
        text = (
            f'version = 1\n; all\n[*]\nctx-size = 128\njinja = true\n\n[a b]\n# own\nmodel = "{self.models}/one.gguf"\n'
            f"LLAMA_ARG_N_PARALLEL=3\nload-on-startup = true\n[z]\n  m\t=\t{self.models}/two.gguf \nc = 256\n"
        )
        commented = text.replace("\n", " # a note\n"), text.replace("\n", '\t; "a note"\n')
        for saved in text, "\ufeff" + text.replace("\n", "\r\n"), text.replace("\n", "\r"), *commented:
            server = self.start("--models-preset", self.presets(saved))
            self.assertEqual(self.loaded(server), {"a b"})
            found = [server.ask(f"/props?model={name}")[1] for name in ("a+b", "z")]
            sizes = [(each["default_generation_settings"]["n_ctx"], each["total_slots"]) for each in found]
            self.assertEqual(sizes, [(128, 3), (256, 1)])

    def test_faulty_presets_are_named(self):
        for text, words in (
            ("[a]\nm = x.gguf\nctx-sise = 1", "[a] of"),
            ("[a]\nm = x.gguf\nm = y.gguf", "line 3"),
            ("[a]\nc = 64", "names no model"),
            ('[a]\nm = x.gguf\nc = "6 #4" # note', '"6 #4"'),
            ("[a]\nm = x.gguf\nc = 6#4", '"6#4"'),
            ("", "--models-preset"),
            ("[a]\nm = x.gguf\napi-key = secret", "command line"),
            ("c = 64\n[a]\nm = x.gguf", "[*]"),
            ("[a]\nm = x.gguf".encode("utf-16"), "UTF-8"),
            (b"[a]\nm = x.gguf\n" + "c = 512".encode("utf-16-le"), "UTF-8"),
        ):
            result = run("serve", "--port", 0, "--models-preset", self.presets(text))
            self.assertEqual(result.returncode, 2, result.stderr)
            self.assertIn(words, result.stderr)


class Emulated(Pool):
    def start_with(self, presets, vram):
        TinyModel().write(self.folder / "tiny.gguf")
        text = f"[*]\nmodel = {self.folder}/tiny.gguf\nc = 256\n{presets}"
        return self.start("--models-preset", self.presets(text), program=MOE_RUN_EMULATED, MOE_EMULATED_GPUS=vram)

    def test_models_on_the_gpu_the_cpu_and_both_answer_at_once_as_they_do_alone(self):
        server = self.start_with("[gpu]\nngl = 99\n[cpu]\nngl = 0\n[both]\ncpu-moe = true", "1GiB")

        def answer(name):
            return text_of(
                server.answer(COMPLETIONS, model=name, prompt="a", temperature=0, max_tokens=12, cache_prompt=False)
            )

        names = ["gpu", "cpu", "both"] * 3
        with ThreadPoolExecutor(len(names)) as pool:
            together = list(pool.map(answer, names))
        self.assertEqual(self.loaded(server), set(names))
        self.assertEqual(together, [answer(name) for name in names])
        layers = {model["name"]: model["layers"] for model in server.ask("/status")[1]["models"]}
        self.assertTrue(all(layer["visits"] > 0 for layer in layers["both"]))

    def test_a_model_makes_way_for_one_that_needs_its_vram(self):
        server = self.start_with("[a]\nc = 131072\n[b]\nc = 131072\n[cpu]\nngl = 0", "160MiB")
        for name in "cpu", "a", "b":
            server.answer("/api/generate", model=name)
        models = {model["name"]: model["size_vram"] for model in server.ask("/api/ps")[1]["models"]}
        self.assertEqual(models.keys(), {"cpu", "b"}, server.notes())
        self.assertGreater(models["b"], 32 << 20)


class Prefixes(ServerTest):
    DOCUMENT = {"role": "system", "content": "".join(f"Line {number}.\n" for number in range(100))}

    def setUp(self):
        super().setUp()
        self.model = TinyModel().write(self.folder / "tiny.gguf")
        self.kept = self.folder / "new" / "moe-prefixes"

    def restart(self, *flags, keys="a,b"):
        return self.start("-m", self.model, "--prefix-dir", self.kept.parent, "--api-key", keys, *flags)

    def ask(self, server, key="a"):
        request = {"messages": [self.DOCUMENT, user("Why?")], "temperature": 0, "max_tokens": 8}
        status, result = server.ask(CHAT, request, Authorization=f"Bearer {key}")
        self.assertEqual(status, 200, result)
        return cached_in(result) > len(self.DOCUMENT["content"]), text_of(result)

    def test_a_document_outlasts_a_kill_for_its_key_its_model_and_its_settings(self):
        first = self.restart()
        _, answer = self.ask(first)
        (file,) = wait_for(lambda: list(self.kept.glob("*.prefix")))
        first.kill()
        self.assertEqual([stat.S_IMODE(path.stat().st_mode) for path in (self.kept, file)], [0o700, 0o600])
        (self.kept / "cut.prefix.partial").write_bytes(file.read_bytes()[:999])
        second = self.restart(keys="b,a")
        self.assertEqual(list(self.kept.iterdir()), [file])
        self.assertEqual([self.ask(second, "b"), self.ask(second, "a")], [(False, answer), (True, answer)])
        self.assertFalse(self.ask(self.restart("-ctk", "q8_0"))[0])
        tuned = TinyModel()
        tuned.tensors["blk.0.ssm_out.weight"].scale(2)
        tuned.write(self.model)
        self.assertFalse(self.ask(self.restart())[0])

    def test_a_full_disk_costs_only_a_warning(self):
        server = self.restart()
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (20_000, 20_000))
        _, answer = self.ask(server)
        wait_for(lambda: "a prefix is not kept on disk" in server.notes())
        self.assertEqual(self.ask(server), (True, answer))
        server.stop()
        self.assertEqual(list(self.kept.iterdir()), [])

    def test_a_link_in_place_of_the_folder_is_refused(self):
        self.kept.parent.mkdir()
        self.kept.symlink_to(self.folder)
        result = run("serve", "-m", self.model, "--prefix-dir", self.kept.parent)
        self.assertEqual((result.returncode, "cannot keep prompts private" in result.stderr), (2, True))


if __name__ == "__main__":
    main()
