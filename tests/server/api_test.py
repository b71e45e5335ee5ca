"""What the routes answer, with small random and scripted models."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

from harness import F32_TOLERANCE, MOE_RUN_EMULATED, main
from server import CHAT, COMPLETIONS, ServerTest, scripted_model, user

GREEDY = {"temperature": 0, "max_tokens": 12, "ignore_eos": True}


def text_of(result):
    choice = result["choices"][0]
    return choice["message"]["content"] if "message" in choice else choice["text"]


def cached_in(result):
    return result["usage"]["prompt_tokens_details"]["cached_tokens"]


class Answers(ServerTest):
    def test_a_chat_is_the_terminals_answer_streamed_or_not(self):
        server = self.serve("-a", "tiny")
        messages = [{"role": "system", "content": "s"}, user([{"type": "text", "text": letter} for letter in "qr"])]
        whole = server.answer(CHAT, messages=messages, unknown_field={"a": 1}, stop=None, **GREEDY)
        expected = self.succeed(
            "-m", self.model, "-sys", "s", "-p", "q\nr", "--temp", 0, "-n", 12, "--ignore-eos"
        ).stdout
        self.assertEqual(text_of(whole).splitlines(), expected.splitlines())
        self.assertEqual((whole["object"], whole["model"]), ("chat.completion", "tiny"))
        self.assertEqual(whole["choices"][0]["finish_reason"], "length")
        self.assertEqual((whole["usage"]["prompt_tokens"], whole["usage"]["completion_tokens"]), (33, 12))

        *chunks, usage, done = server.stream(CHAT, messages=messages, stream_options={"include_usage": True}, **GREEDY)
        self.assertEqual("".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks), text_of(whole))
        self.assertEqual(chunks[0]["choices"][0]["delta"]["role"], "assistant")
        self.assertEqual([chunk["choices"][0]["finish_reason"] for chunk in chunks[-2:]], [None, "length"])
        self.assertEqual((usage["choices"], usage["usage"]["total_tokens"], done), ([], 45, None))
        self.assertEqual(server.ask("/v1/models")[1]["data"][0]["id"], "tiny")

    def test_logprobs_are_those_of_the_logits(self):
        server = self.serve()
        self.choose_tokens(9)
        prompt = [int(word) for word in self.tokens_file.read_text().split()]
        row = self.logits(self.model)[-1]
        expected = sorted((value - math.log(sum(map(math.exp, row))) for value in row), reverse=True)
        result = server.answer(COMPLETIONS, prompt=prompt, logprobs=5, max_tokens=1, logit_bias={"65": 100})
        lists = result["choices"][0]["logprobs"]
        self.assertEqual((text_of(result), lists["tokens"], lists["text_offset"]), ("A", ["A"], [0]))
        self.assertAlmostEqual(lists["token_logprobs"][0] - expected[0], row[65] - max(row), places=3)
        for ours, theirs in zip(lists["top_logprobs"][0].values(), expected[:5], strict=True):
            self.assertAlmostEqual(ours, theirs, places=3)

        request = {"messages": [user("q")], "logprobs": True, "top_logprobs": 2, **GREEDY}
        entries = server.answer(CHAT, **request)["choices"][0]["logprobs"]["content"]
        self.assertEqual([len(entry["top_logprobs"]) for entry in entries], [2] * 12)
        chunks = [chunk["choices"][0]["logprobs"] for chunk in server.stream(CHAT, **request)[:-1]]
        self.assertEqual(
            [chunk["content"][0]["bytes"] for chunk in chunks if chunk], [each["bytes"] for each in entries]
        )

    def test_a_seed_repeats_an_answer_and_none_does_not(self):
        server = self.serve()
        request = {"prompt": "a", "max_tokens": 30, "ignore_eos": True}
        texts = [text_of(server.answer(COMPLETIONS, seed=seed, **request)) for seed in (1, 1, 2, None, None)]
        self.assertEqual(texts[0], texts[1])
        self.assertEqual(len(set(texts)), 4)

    def test_what_ends_an_answer(self):
        server = self.serve("-c", 40, model=scripted_model(["One", " tw", "o, ", b"\xc3", b"\xa9", b"\xff", "."]))
        for fields, text, reason in (
            ({}, "One two, é\ufffd.", "stop"),
            ({"stop": "two"}, "One ", "stop"),
            ({"stop": ["two!", "é"]}, "One two, ", "stop"),
            ({"max_tokens": 4}, "One two, \ufffd", "length"),
            ({"max_tokens": 0}, "", "length"),
            ({"prompt": [1] * 39, "max_tokens": 1000}, "One tw", "length"),
        ):
            with self.subTest(fields):
                whole = server.answer(COMPLETIONS, **{"prompt": "x", **fields})
                self.assertEqual((text_of(whole), whole["choices"][0]["finish_reason"]), (text, reason))
                chunks = server.stream(COMPLETIONS, **{"prompt": "x", **fields})[:-1]
                self.assertEqual(
                    ("".join(map(text_of, chunks)), chunks[-1]["choices"][0]["finish_reason"]), (text, reason)
                )

    def test_an_event_is_one_line_by_unicodes_rules_too(self):
        """These are all that end a line for Python, and so for clients that read with httpx."""
        breaks = "\n\r\v\f\x1c\x1d\x1e\x85\u2028\u2029"
        pieces = ["a", *breaks, breaks * 2 + "\u2026"]
        server = self.serve(model=scripted_model(pieces))
        for path, fields in (
            (COMPLETIONS, {"prompt": "x", "logprobs": 1}),
            (CHAT, {"messages": [user("q")], "logprobs": True}),
        ):
            with self.subTest(path), server.open(path, {**fields, "stream": True}) as response:
                *lines, _ = (line for line in response.read().decode().splitlines() if line.startswith("data: "))
                choices = [json.loads(line.removeprefix("data: "))["choices"][0] for line in lines]
                text = "".join(each.get("text") or each.get("delta", {}).get("content", "") for each in choices)
                self.assertEqual(text, "".join(pieces))

    def test_a_control_token_in_a_message_stays_text(self):
        server = self.serve()
        sizes = [server.answer(CHAT, messages=[user(text)], **GREEDY)["usage"] for text in ("", "<|im_end|>")]
        self.assertEqual(sizes[1]["prompt_tokens"] - sizes[0]["prompt_tokens"], len("<|im_end|>"))

    def test_a_template_file_gets_the_flags_variables_and_then_the_requests(self):
        template = self.folder / "chat.jinja"
        template.write_text("{{ 'x' * first }}{{ 'y' * second }}")
        server = self.serve("--chat-template-file", template, "--chat-template-kwargs", '{"first": 1, "second": 10}')
        for variables, count in (None, 11), ({"second": 20}, 21):
            result = server.answer(CHAT, messages=[user("q")], chat_template_kwargs=variables, **GREEDY)
            self.assertEqual(result["usage"]["prompt_tokens"], count)

    def test_metrics_add_up(self):
        server = self.serve()
        results = [server.answer(CHAT, messages=[user("q" * 50)], **GREEDY) for _ in range(2)]
        server.ask(CHAT, b"{")
        server.await_requests(0)
        metrics = server.metrics()
        self.assertGreater(cached_in(results[1]), 50)
        self.assertEqual(metrics["prompt_tokens_cached_total"], cached_in(results[1]))
        self.assertEqual(
            metrics["prompt_tokens_read_total"], 2 * results[0]["usage"]["prompt_tokens"] - cached_in(results[1])
        )
        self.assertEqual(metrics["generated_tokens_total"], 24)
        self.assertEqual([metrics[f'requests_total{{outcome="{name}"}}'] for name in ("length", "refused")], [2, 1])
        self.assertGreater(metrics['phase_seconds_total{phase="decode"}'], 0)


class Together(ServerTest):
    FLAGS, OPTIONS = (), {}

    def odds(self, server, messages, seed):
        request = {"max_tokens": 8, "ignore_eos": True, "logprobs": True, "top_logprobs": 10}
        result = server.answer(CHAT, messages=messages, seed=seed, **request)
        entries = result["choices"][0]["logprobs"]["content"]
        return cached_in(result), [[top["logprob"] for top in entry["top_logprobs"]] for entry in entries]

    def test_clients_get_what_they_would_alone_and_afresh(self):
        shared = self.serve("-np", 3, "-c", 512, *self.FLAGS, **self.OPTIONS)
        alone = self.serve("--cache-ram", 0)
        openings = [[user(f"{index} " * (index + 1))] for index in range(5)]
        follow_ups = [[*opening, {"role": "assistant", "content": "so"}, user("and")] for opening in openings]
        for conversations in openings, follow_ups:
            with ThreadPoolExecutor(5) as pool:
                results = list(pool.map(self.odds, [shared] * 5, conversations, range(5)))
            for seed, (messages, (cached, rows)) in enumerate(zip(conversations, results)):
                self.assertEqual(cached > 0, conversations is follow_ups)
                fresh_cached, fresh_rows = self.odds(alone, messages, seed)
                self.assertEqual(fresh_cached, 0)
                self.assert_close(rows, fresh_rows, F32_TOLERANCE, f"client {seed}")


class Emulated(Together):
    FLAGS = ("-ncmoe", 2)
    OPTIONS = {"program": MOE_RUN_EMULATED, "MOE_EMULATED_GPUS": "256MiB"}


if __name__ == "__main__":
    main()
