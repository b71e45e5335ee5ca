"""`Model.answer`: calls, prefix reuse, and many answers at once."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from harness import BUILD, ProgramTest, main
from real_model_test import CACHE, REPOSITORY, RealModel

import libmoe

GREEDY = libmoe.Sampling(temperature=0)
WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Gives the current weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}


def user(content):
    return {"role": "user", "content": content}


class Tiny(ProgramTest):
    def setUp(self):
        super().setUp()
        wishes = libmoe.Wishes(context=256, sequences=3, batch_tokens=32, cpu_only=True)
        self.model = libmoe.Model(BUILD / "tests/model/tiny.gguf", wishes)
        self.questions = [f"Question {number}: " + "why? " * number for number in range(8)]

    def ask(self, question, **fields):
        return self.model.answer([user(question)], sampling=GREEDY, max_tokens=12, **fields)

    def alone(self):
        contents = [self.ask(question, cache_prompt=False).result().content for question in self.questions]
        self.assertGreater(len(set(contents)), 1)
        return contents

    def test_answers_that_are_open_at_once_equal_those_written_alone(self):
        expected = self.alone()
        answers = [self.ask(question) for question in self.questions]
        self.assertEqual([answer.result().content for answer in reversed(answers)], expected[::-1])

    def test_so_do_those_of_many_threads(self):
        expected = self.alone()
        with ThreadPoolExecutor(6) as pool:
            replies = pool.map(lambda question: self.ask(question).result(), self.questions * 3)
            self.assertEqual([reply.content for reply in replies], expected * 3)

    def test_an_answer_meets_its_schema(self):
        schema = {"type": "array", "items": {"enum": ["yes", "no"]}, "minItems": 1, "maxItems": 1}
        reply = self.model.answer([user("Well?")], json_schema=schema).result()
        self.assertIn((json.loads(reply.content), reply.finish_reason), [(["yes"], "stop"), (["no"], "stop")])
        with self.assertRaisesRegex(libmoe.BadInput, "json_schema.not is not supported"):
            self.model.answer([user("Well?")], json_schema={"not": {}})

    def test_a_dropped_answer_frees_its_sequence(self):
        for question in self.questions:
            next(self.model.answer([user(question)], ignore_eos=True, sampling=GREEDY))
        reply = self.ask("Hello", ignore_eos=True).result()
        self.assertEqual((reply.finish_reason, reply.generated_tokens), ("length", 12))

    def test_a_sequence_that_the_caller_decodes_is_left_alone(self):
        expected = self.model.decode([1, 2, 3, 4], sequence=1)
        self.model.clear(1)
        self.model.decode([1, 2, 3])
        for answer in [self.ask(question) for question in self.questions]:
            answer.result()
        np.testing.assert_allclose(self.model.decode([4]), expected, atol=1e-4)

    def test_an_answer_keeps_a_model_that_has_no_name(self):
        def model():
            return libmoe.Model(BUILD / "tests/model/tiny.gguf", libmoe.Wishes(context=256, cpu_only=True))

        options = {"sampling": GREEDY, "max_tokens": 12}
        for start in (
            lambda model: model.generate("Hello", **options),
            lambda model: model.chat([user("Hello")], **options),
            lambda model: model.answer([user("Hello")], **options),
        ):
            parts = start(model())
            self.assertEqual(list(parts), list(start(self.model)))

    def test_errors_name_fields_and_no_flags(self):
        for words, call in (
            ("temperature", lambda: self.ask("Hello", temperature=-1)),
            ("role", lambda: self.model.answer([{"content": "Hello"}])),
            ("context", lambda: self.ask("Hello " * 300)),
            ("OWNER/NAME", lambda: libmoe.Model(hf="no slash", cache=self.folder)),
        ):
            with self.subTest(words), self.assertRaisesRegex(libmoe.BadInput, words) as caught:
                call()
            self.assertNotRegex(str(caught.exception), r" --?[a-z]")


class Granite(RealModel):
    def test_a_tool_round_trip_reads_the_second_prompt_only_from_where_it_differs(self):
        model = libmoe.Model(hf=REPOSITORY, cache=CACHE, wishes=libmoe.Wishes(context=1024, cpu_only=True))
        messages = [user("What is the weather in Oslo right now?")]
        asking = model.answer(messages, tools=[WEATHER], sampling=GREEDY, max_tokens=80).result()
        (call,) = asking.calls
        self.assertEqual((asking.finish_reason, call.name), ("tool_calls", "get_weather"))
        self.assertEqual(call.arguments, {"city": "Oslo"})
        self.assertEqual(asking.cached_tokens, 0)

        weather = json.dumps({"celsius": 17, "sky": "cloudy"})
        messages += [asking.message, {"role": "tool", "tool_call_id": call.id, "content": weather}]
        telling = model.answer(messages, tools=[WEATHER], sampling=GREEDY, max_tokens=80).result()
        self.assertIn("17", telling.content)
        self.assertGreaterEqual(telling.cached_tokens, asking.prompt_tokens)
        self.assertLess(telling.cached_tokens, telling.prompt_tokens)


if __name__ == "__main__":
    main()
