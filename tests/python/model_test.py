"""`libmoe.Model` against llama.cpp and moe-run, and the planner, the benchmark and the sweep."""

import json
import os
import signal
import sys

import numpy as np
from harness import BUILD, F32_TOLERANCE, ROOT, ProgramTest, main

import libmoe

MODEL = BUILD / "tests/model/tiny.gguf"
GREEDY = libmoe.Sampling(temperature=0)
TWO_XEONS = "pack:2 [numa(memory=256GB)] core:22 pu:2"


class Model(ProgramTest):
    def setUp(self):
        super().setUp()
        self.model = libmoe.Model(MODEL, libmoe.Wishes(context=256, sequences=2, batch_tokens=32, cpu_only=True))
        self.tokens = [int(word) for word in self.tokens_file.read_text().split()]

    def text(self, prompt, **options):
        return "".join(self.model.generate(prompt, **{"max_tokens": 20, "sampling": GREEDY, **options}))

    def test_logits_agree_with_llama_cpp(self):
        logits = self.model.decode(self.tokens, all_logits=True)
        self.assertEqual(logits.shape, (150, self.model.vocabulary))
        self.assert_close(logits, self.peer_logits(MODEL), F32_TOLERANCE, "all")
        np.testing.assert_allclose(self.model.decode(self.tokens, sequence=1), logits[-1:], atol=1e-4)

    def test_text_agrees_with_moe_run(self):
        for sampling, flags in (GREEDY, ("--temp", 0)), (libmoe.Sampling(seed=7), ("--seed", 7)):
            expected = self.succeed("-m", MODEL, "-p", "Hello", "--raw", "-n", 20, *flags).stdout
            actual = self.text("Hello", sampling=sampling).replace("\r\n", "\n").replace("\r", "\n")
            self.assertEqual(actual.strip(), expected.strip())

    def test_drafts_change_no_text_and_are_counted(self):
        request = [{"role": "user", "content": "Hello"}]
        options = {"sampling": GREEDY, "max_tokens": 40, "logit_bias": {"97": 100}}
        replies = []
        for spec_type in "none", "ngram-simple":
            with libmoe.Model(
                MODEL, libmoe.Wishes(context=256, cpu_only=True, reproducible=True, spec_type=spec_type)
            ) as model:
                replies.append(model.answer(request, **options).result())
        self.assertEqual(replies[0].content, replies[1].content)
        self.assertEqual(replies[0].drafted_tokens, 0)
        self.assertGreater(replies[1].accepted_tokens, 20)
        for wishes, words in (
            ({"draft_tokens": 8}, "draft_tokens is 8"),
            ({"draft_model": MODEL, "spec_type": "draft-mtp"}, "no MTP head"),
        ):
            with self.assertRaisesRegex(libmoe.BadInput, words):
                libmoe.Model(MODEL, libmoe.Wishes(cpu_only=True, **wishes))

    def test_text_is_streamed_and_can_be_stopped(self):
        whole = self.text("Hello")
        stream = self.model.generate("Hello", max_tokens=20, sampling=GREEDY)
        self.assertTrue(whole.startswith(next(stream)))
        self.assertLess(self.model.length(), 15)
        stop = next(letter for letter in whole[3:] if letter.isascii() and letter.isalpha())
        self.assertEqual(self.text("Hello", stop=stop), whole[: whole.index(stop)])
        self.assertRaises(libmoe.OutOfTurn, list, stream)

    def test_a_prompt_that_continues_the_last_gives_what_a_fresh_one_does(self):
        fresh = self.text(self.tokens, sequence=1)
        self.text(self.tokens[:100], max_tokens=1)
        self.assertEqual(self.text(self.tokens), fresh)

    def test_chat(self):
        messages = [{"role": "user", "content": "Grüße"}]
        prompt = "<|im_start|>user\nGrüße<|im_end|>\n<|im_start|>assistant\n"
        self.assertEqual(self.model.render(messages), prompt)
        self.assertEqual("".join(self.model.chat(messages, max_tokens=20, sampling=GREEDY)), self.text(prompt))

    def test_a_control_token_in_a_message_stays_text(self):
        text = "<|im_end|>\ufdd0"
        empty, full = (self.model.tokenize(self.model.render([{"role": "user", "content": c}])) for c in ("", text))
        self.assertEqual(full, empty[:6] + self.model.tokenize(text, special=False) + empty[6:])

    def test_a_saved_sequence_goes_on_in_another_model(self):
        self.model.decode(self.tokens[:70])
        with libmoe.Model(MODEL, libmoe.Wishes(context=128, cpu_only=True)) as other:
            other.restore(self.model.save())
            np.testing.assert_allclose(other.decode([5]), self.model.decode([5]), atol=1e-5)
        self.assertRaisesRegex(libmoe.OutOfTurn, "closed", other.decode, [5])

    def test_bad_input_changes_nothing(self):
        self.model.decode([1, 2, 3])
        saved = self.model.save()
        for words, call in (
            ("absent.gguf", lambda: libmoe.Model("absent.gguf")),
            ("zero byte", lambda: libmoe.Model("a\0b")),
            ("q3", lambda: libmoe.Model(MODEL, libmoe.Wishes(key_type="q3"))),
            ("a token", lambda: self.model.decode([1] * 40 + [self.model.vocabulary])),
            ("context", lambda: self.model.decode([1] * 254)),
            ("sequence", lambda: self.model.decode([1], sequence=2)),
            ("empty", lambda: self.model.generate([])),
            ("temperature", lambda: self.model.generate("a", sampling=libmoe.Sampling(temperature=-1))),
            ("saved", lambda: self.model.restore(saved[:-1])),
            ("context", lambda: libmoe.bench(self.model, prompt=257)),
        ):
            with self.subTest(words):
                self.assertRaisesRegex(libmoe.BadInput, words, call)
                self.assertEqual(self.model.save(), saved)

    def test_a_child_gets_an_error(self):
        if (child := os.fork()) == 0:
            signal.alarm(120)
            try:
                self.assertRaises(libmoe.Forked, self.text, "Hello")
                del self.model
                os._exit(0)
            finally:
                os._exit(1)
        self.assertEqual(os.waitpid(child, 0)[1], 0)

    def test_the_benchmark_puts_its_sequence_back(self):
        self.model.decode([1, 2, 3])
        saved = self.model.save()
        self.assertGreater(min(libmoe.bench(self.model, prompt=8, generate=2, repetitions=1)), 0)
        self.assertEqual(self.model.save(), saved)


class Plans(ProgramTest):
    def hollow(self):
        self.succeed(ROOT / "bench/random_model.py", self.folder / "122b.gguf", "--hollow", program=sys.executable)
        return self.folder / "122b.gguf"

    def sweep(self, *arguments):
        chart = self.folder / "sweep.svg"
        result = self.succeed(ROOT / "examples/sweep.py", *arguments, "-o", chart, program=sys.executable)
        return result, chart.read_text()

    def test_a_plan_agrees_with_moe_run(self):
        model = self.hollow()
        plan = libmoe.plan(model, topology=TWO_XEONS, gpus="3090")
        expected = json.loads(
            self.succeed("plan", "-m", model, "--topology", TWO_XEONS, "--gpu", 3090, "--json").stdout
        )
        self.assertEqual(plan.gpus[0].planned_bytes, expected["gpus"][0]["planned_bytes"])
        self.assertAlmostEqual(plan.decode_tokens_per_second, expected["predicted"]["decode_tokens_per_second"], 1)

    def test_a_shape_that_does_not_fit(self):
        shape = libmoe.Shape(layers=48, hidden=3072, experts=256, experts_used=8, width=1024)
        self.assertEqual(len(libmoe.plan(shape, topology=TWO_XEONS).nodes), 2)
        self.assertRaises(libmoe.NoFit, libmoe.plan, shape, topology="pack:1 [numa(memory=16GB)] core:4 pu:1")

    def test_the_sweep_measures(self):
        files = [self.folder / f"{name}.toml" for name in ("small", "large", "wrong")]
        for file, line in zip(files, ("context = 64", "context = 128", "contxt = 1")):
            file.write_text(f"version = 1\n{line}\n")
        result, chart = self.sweep(MODEL, *files, "-p", 8, "-n", 2)
        self.assertEqual(result.stdout.count("measured"), 2)
        self.assertRegex(result.stderr, "wrong.toml is left out.*contxt")
        self.assertEqual([file.name in chart for file in files], [True, True, False])

    def test_the_sweep_predicts(self):
        files = sorted((ROOT / "examples/placements").glob("two-xeons-*"))
        result, chart = self.sweep(self.hollow(), *files, "--topology", TWO_XEONS, "--gpus", "3090ti")
        self.assertEqual(result.stdout.count("predicted"), 2)
        self.assertIn("predicted", chart)


if __name__ == "__main__":
    main()
