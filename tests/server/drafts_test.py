"""Speculative decoding as a user meets it. `tests/serving` has every architecture with every drafter."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from harness import MOE_RUN_EMULATED, ROOT, main, run
from server import CHAT, COMPLETIONS, ServerTest, user
from tiny_model import TinyModel

GREEDY = {"max_tokens": 60, "temperature": 0, "ignore_eos": True}
SCHEMA = {"type": "array", "items": {"enum": ["one", "two"]}, "minItems": 9, "maxItems": 9}
TWO_XEONS = "--topology", "pack:2 [numa(memory=256GB)] core:22 pu:2"


def heavy_model():
    """Its layers cost far more than those of `light_copy`, so that drafts pay."""
    model = TinyModel("llama")
    for layer in range(2, 24):
        model.add_layer(f"blk.{layer}.", recurrent=False)
        for name in "attn_output", "ffn_down":
            model.tensors[f"blk.{layer}.{name}.weight"].scale(0.02)
    return model.set({"block_count": 24})


class Drafts(ServerTest):
    def setUp(self):
        super().setUp()
        self.light_copy = TinyModel("llama").write(self.folder / "light.gguf")


class Answers(Drafts):
    def test_they_are_those_without_drafts(self):
        model = heavy_model().write(self.folder / "heavy.gguf")
        flags = "-c", 512, "-np", 3, "--reproducible"
        plain = self.serve(*flags, "--spec-type", "none", model=model)
        drafting = self.serve(*flags, "-md", self.light_copy, model=model)
        text = plain.answer(COMPLETIONS, prompt="a b", **GREEDY)["choices"][0]["text"]
        stop = next(letter for letter in text[15:] if letter.isascii() and letter.isalpha() and letter not in text[:15])
        form = {"type": "json_schema", "json_schema": {"name": "list", "schema": SCHEMA}}
        requests = [
            (COMPLETIONS, {"prompt": "a b", **GREEDY}),
            (COMPLETIONS, {"prompt": "a b", **GREEDY, "stop": stop}),
            (COMPLETIONS, {"prompt": "a b", **GREEDY, "max_tokens": 11, "logprobs": 2}),
            (COMPLETIONS, {"prompt": "c", **GREEDY, "temperature": 0.2, "seed": 3, "repeat_penalty": 1.1}),
            (COMPLETIONS, {"prompt": [7] * 490, **GREEDY}),
            (CHAT, {"messages": [user("Go.")], "temperature": 0, "response_format": form}),
        ]

        def outcome(server, path, body):
            result = server.answer(path, **body)
            choice = result["choices"][0]
            odds = (choice.pop("logprobs", None) or {}).get("token_logprobs", [])
            return choice, result["usage"]["completion_tokens"], odds, result["timings"]

        expected = [outcome(plain, *request) for request in requests]
        with ThreadPoolExecutor(3) as clients:
            together = list(clients.map(lambda request: outcome(drafting, *request), requests))
        alone = [outcome(drafting, *request) for request in requests]
        for ours, theirs in zip(together + alone, expected * 2):
            self.assertEqual(ours[:2], theirs[:2])
            self.assertNotIn("draft_n", theirs[3])
            for odds in zip(ours[2], theirs[2], strict=True):
                self.assertAlmostEqual(*odds, delta=0.002)
        self.assertGreater(alone[0][3]["draft_n_accepted"], 20)
        self.assertGreater(alone[4][3]["cache_n"], 400)
        metrics = drafting.metrics()
        for metric, key in ("draft_tokens_total", "draft_n"), ("draft_tokens_accepted_total", "draft_n_accepted"):
            self.assertEqual(metrics[metric], sum(each[3].get(key, 0) for each in together + alone))

    def test_a_stored_prefix_serves_only_the_same_drafter(self):
        model = TinyModel("glm4moe").add_mtp_head().write(self.folder / "head.gguf")
        request, answers = {"prompt": list(range(200)) * 3, **GREEDY}, []
        for kind, is_stored in ("draft-mtp", False), ("none", False), ("draft-mtp", True), ("none", True):
            server = self.serve("-c", 1024, "--prefix-dir", self.folder, "--spec-type", kind, model=model)
            result = server.answer(COMPLETIONS, **request)
            self.assertEqual(result["timings"]["cache_n"] > 0, is_stored)
            answers.append(result["choices"][0]["text"])
            server.stop()
        self.assertEqual(len(set(answers)), 1)

    def test_bench_reports_acceptance(self):
        text = self.folder / "text.txt"
        text.write_text("a b")
        flags = (
            "-m",
            heavy_model().write(self.folder / "heavy.gguf"),
            "-md",
            self.light_copy,
            "-f",
            text,
            "-n",
            40,
            "-r",
            1,
        )
        flags += "--spec-type", "none,draft-simple", "--reproducible"
        plain, drafting = json.loads(self.succeed("bench", *flags, "-o", "json").stdout)
        self.assertEqual((plain["spec_type"], plain["n_drafted"]), ("none", 0))
        self.assertTrue(15 < drafting["n_accepted"] <= min(40, drafting["n_drafted"]), drafting)
        self.assertRegex(self.succeed("bench", *flags).stdout, rf"draft-simple \| +{drafting['n_accepted']} of")


class Flags(Drafts):
    def setUp(self):
        super().setUp()
        self.with_head = TinyModel().add_mtp_head()
        self.model = TinyModel().write(self.folder / "model.gguf")

    def plan(self, model, *flags):
        result = self.succeed("plan", "-m", model, "--json", *TWO_XEONS, *flags)
        self.notes = result.stderr
        return json.loads(result.stdout)

    def write_head(self, name, model=None):
        head = model or TinyModel().add_mtp_head()
        head.tensors = {key: each for key, each in head.tensors.items() if key.startswith(f"blk.{head.layers}.")}
        return head.write(self.folder / name)

    def test_what_each_flag_chooses(self):
        whole, head = self.with_head.write(self.folder / "whole.gguf"), self.write_head("head.gguf")
        for model, flags, expected in (
            (self.model, (), (7, True, None)),
            (self.model, ("--spec-type", "none", "-md", "absent.gguf"), (0, False, None)),
            (self.model, ("--draft-max", 0), (0, False, None)),
            (self.model, ("--draft-max", 16, "--spec-type", "ngram-mod"), (7, True, None)),
            (self.model, ("--spec-type", "draft-mtp"), (7, True, None)),
            (self.model, ("--spec-type", "draft-eagle3", "-md", "absent.gguf"), (7, True, None)),
            (self.model, ("-md", head), (7, True, "mtp")),
            (self.model, ("-md", self.light_copy, "--spec-type", "draft-simple"), (7, False, "model")),
            (self.model, ("-md", whole, "--spec-type", "draft-mtp,ngram-simple"), (7, True, "mtp")),
            (whole, ("--spec-type", "mtp:n_max=2,p_min=0.5", "--spec-draft-n-max", 2), (2, False, "mtp")),
            (whole, ("--spec-type", "ngram-simple"), (7, True, None)),
        ):
            with self.subTest(flags):
                self.assertEqual(tuple(self.plan(model, *flags)["drafts"].values()), expected)
        head.rename(self.folder / "mtp-model.gguf")
        self.assertEqual(self.plan(self.model, "--spec-type", "draft-mtp")["drafts"]["drafter"], "mtp")

    def test_a_drafter_that_does_not_match_is_refused(self):
        other_words = TinyModel("llama")
        other_words.keys["tokenizer.ggml.tokens"].reverse()
        shallow = TinyModel().add_mtp_head()
        shallow.tensors = {name.replace("blk.4.", "blk.5."): each for name, each in shallow.tensors.items()}
        shallow.layers = 5
        for flags, words in (
            (("-md", other_words.write(self.folder / "words.gguf")), "its vocabulary of 284 tokens differs"),
            (("-md", self.write_head("glm.gguf", TinyModel("glm4moe").add_mtp_head())), "is of a glm4moe model"),
            (("-md", self.write_head("deep.gguf", shallow)), "not that of a model with 4 layers"),
            (
                ("-md", self.write_head("wide.gguf", self.with_head.set({"embedding_length": 8}))),
                "embedding_length is 8",
            ),
            (("-md", self.light_copy, "--spec-type", "draft-mtp"), "it has no MTP head"),
            (("-md", self.folder / "absent.gguf"), "absent.gguf"),
            (("--spec-type", "magic"), "expected none, ngram-simple"),
        ):
            with self.subTest(words):
                result = run("-m", self.model, "-p", "a", "-n", 1, *flags)
                self.assertEqual(result.returncode, 2, result.stderr)
                self.assertIn(words, result.stderr)

    def test_a_damaged_head_is_left_out_unless_it_is_asked_for(self):
        del self.with_head.tensors["blk.4.nextn.enorm.weight"]
        model = self.with_head.write(self.folder / "damaged.gguf")
        self.assertIn("MTP head is left out", self.succeed("-m", model, "-p", "a", "-n", 3).stderr)
        self.assertEqual(run("-m", model, "-p", "a", "--spec-type", "draft-mtp").returncode, 2)

    def test_the_plan_counts_a_head_and_takes_it_only_where_it_pays(self):
        model = self.folder / "122B.gguf"
        self.succeed("-B", ROOT / "bench/random_model.py", model, "--hollow", "--mtp", program=sys.executable)
        # Where the experts take nearly all the time, a drafted token costs about as much as a step of its own.
        self.assertIsNone(
            self.plan(model, "--topology", "pack:1 [numa(memory=256GB)] core:2 pu:1", "--gpu", "3090")["drafts"][
                "drafter"
            ]
        )
        self.assertIn("not predicted to gain speed", self.notes)
        plain, drafting = (self.plan(model, "--gpu", "l40s", *flags) for flags in (("--spec-type", "none"), ()))
        self.assertEqual(drafting["drafts"]["drafter"], "mtp")
        gpu, plain_gpu = drafting["gpus"][0], plain["gpus"][0]
        self.assertEqual(gpu["state_bytes"] - plain_gpu["state_bytes"], 32768 * 2048)
        self.assertLess(gpu["cache_bytes"], plain_gpu["cache_bytes"])
        self.assertLessEqual(gpu["planned_bytes"], gpu["budget_bytes"])
        self.assertGreater(drafting["ram"]["expert_bytes"] - plain["ram"]["expert_bytes"], 1.2e9)
        tight = "--topology", "pack:1 [numa(memory=%dMiB)] core:8 pu:1", "-c", 2048
        needed = self.plan(model, tight[0], tight[1] % 200000, *tight[2:], "--spec-type", "none")["ram"][
            "planned_bytes"
        ]
        self.assertIsNone(
            self.plan(model, tight[0], tight[1] % (needed / 2**20 + 300), *tight[2:])["drafts"]["drafter"]
        )
        self.assertIn("for want of memory", self.notes)


class Emulated(Drafts):
    def test_a_head_and_a_draft_model_with_the_cache_and_with_two_cards(self):
        model = TinyModel().add_mtp_head().write(self.folder / "head.gguf")
        asking = "-m", model, "--raw", "-p", "abcabcabcabcabcabcab", "-n", 12, "--temp", 0, "-c", 64, "--reproducible"
        cards = {"program": MOE_RUN_EMULATED, "MOE_EMULATED_GPUS": "256MiB,256MiB", "CUDA_VISIBLE_DEVICES": "0,1"}
        for flags in (
            (
                "-dev",
                "CUDA0",
                "--cpu-moe",
                "--expert-cache",
                "1MiB",
                "--spec-type",
                "draft-mtp,ngram-simple",
                "-l",
                "97+4",
            ),
            ("-ts", "1,1", "-ub", 9, "--spec-type", "draft-mtp"),
            ("-sm", "tensor", "--spec-type", "draft-mtp"),
            ("-sm", "tensor", "-md", TinyModel("qwen35moe").write(self.folder / "copy.gguf")),
        ):
            with self.subTest(flags):
                result = self.succeed(*asking, *flags, **cards)
                self.assertEqual(result.stdout, self.succeed(*asking, *flags, "--spec-type", "none", **cards).stdout)
                self.assertRegex(result.stderr, r"(?s)CUDA graphs.*drafted tokens accepted")
                self.assertNotIn("warning", result.stderr)


if __name__ == "__main__":
    main()
