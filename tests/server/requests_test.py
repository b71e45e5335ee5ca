"""What a request's fields do to its answer, and which calls reach the client. The models are scripted."""

import json

from api_test import cached_in, text_of
from harness import main
from server import CHAT, COMPLETIONS, ServerTest, scripted_model, user
from tiny_model import TinyModel

TEXT = {"properties": {"command": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": TEXT}} for name in ("bash", "look")]
ASK = {"messages": [user("Go.")], "temperature": 0}
# It opens the reasoning unless that is turned off, and shows how long the effort's name is.
REASONING = (
    "{% for m in messages %}{{ m.content }}{% endfor %}"
    "{{ reasoning_effort }}{{ '<think>' if add_generation_prompt and enable_thinking is not false }}"
)


def call(name, command):
    return f"<tool_call>\n<function={name}>\n<parameter=command>\n{command}\n</parameter>\n</function>\n</tool_call>"


class Requests(ServerTest):
    def scripted(self, *pieces, template=None):
        if template is None:
            return self.serve(model=scripted_model(pieces))
        (self.folder / "chat.jinja").write_text(template)
        return self.serve("--chat-template-file", self.folder / "chat.jinja", model=scripted_model(pieces))

    def outcome(self, server, **fields):
        """The content, the calls and the reason to finish, which a stream must give too."""
        request = {**ASK, "tools": TOOLS, **fields}
        choice = server.answer(CHAT, **request)["choices"][0]
        chunks = [chunk["choices"][0] for chunk in server.stream(CHAT, **request)[:-1]]
        outcomes = []
        for messages, reason in ([choice["message"]], choice), ([chunk["delta"] for chunk in chunks], chunks[-1]):
            made = [each["function"] for message in messages for each in message.get("tool_calls", ())]
            calls = [(each["name"], json.loads(each["arguments"])["command"]) for each in made]
            outcomes.append(("".join(each.get("content") or "" for each in messages), calls, reason["finish_reason"]))
        self.assertEqual(*outcomes)
        return outcomes[0]

    def test_a_call_arrives_whole_or_stays_text(self):
        start, end = call("bash", "rm -r /data/|END_OF_2024").split("|")
        server = self.scripted(start, end)
        whole = "", [("bash", "rm -r /data/END_OF_2024")], "tool_calls"
        self.assertEqual(self.outcome(server), whole)
        self.assertEqual(self.outcome(server, stop="END"), whole)
        self.assertEqual(self.outcome(server, max_tokens=1), (start, [], "length"))
        self.assertEqual(self.outcome(server, tools=TOOLS[1:]), (start + end, [], "stop"))
        self.assertEqual(self.outcome(self.scripted(start)), (start, [], "stop"))

    def test_tool_choice_is_kept(self):
        other = call("look", "b")
        server = self.scripted(' {"command": "a"}}\n</tool_call>\n', other)
        named = {"type": "function", "function": {"name": "bash"}}
        self.assertEqual(self.outcome(server, tool_choice=named), (other, [("bash", "a")], "tool_calls"))
        request = {**ASK, "tools": TOOLS, "tool_choice": "required"}
        refusing = self.scripted("I would rather not.")
        self.assertRegex(text_of(refusing.answer(CHAT, **request, max_tokens=4)), "^(bash|look)$")
        request["tools"] = [{"type": "function", "function": {"name": "f", "parameters": {"type": "unheard of"}}}]
        self.assert_refusal(refusing.ask(CHAT, request), 500, "a tool call was required")
        self.assertIn("a tool call was required", refusing.stream(CHAT, **request)[-1]["error"]["message"])

    def test_reasoning(self):
        server = self.scripted("So STOP.", "</think>", "Yes", " STOP", " more", template=REASONING)
        message = server.answer(CHAT, **ASK, stop="STOP")["choices"][0]["message"]
        self.assertEqual((message["reasoning_content"], message["content"]), ("So STOP.", "Yes "))
        for fields in {"reasoning": {"exclude": True}}, {"include_reasoning": False}:
            self.assertNotIn("reasoning_content", server.answer(CHAT, **ASK, **fields)["choices"][0]["message"])
        for ending, *requests in (
            ("high<think>", {"reasoning_effort": "high"}, {"reasoning": {"effort": "high"}}, {"think": "high"}),
            ("", {"reasoning_effort": "none"}, {"reasoning": {"enabled": False}}, {"thinking": {"type": "disabled"}}),
            ("", {"enable_thinking": False}, {"think": False}, {"add_generation_prompt": False}),
        ):
            for fields in requests:
                with self.subTest(fields):
                    self.assertEqual(
                        server.answer(CHAT, **ASK, **fields)["usage"]["prompt_tokens"], len("Go." + ending)
                    )

    def test_a_budget_closes_the_reasoning(self):
        server = self.scripted("a", "b", "c", "d", template=REASONING)
        for fields in {"reasoning_budget": 2}, {"reasoning": {"max_tokens": 2}}, {"thinking": {"budget_tokens": 2}}:
            message = server.answer(CHAT, **ASK, **fields)["choices"][0]["message"]
            self.assertEqual((message["reasoning_content"], message["content"]), ("ab", "abcd"))
        self.assertEqual(server.answer(CHAT, **ASK, reasoning_budget=0)["usage"]["prompt_tokens"], len("Go."))

    def test_several_choices_are_those_of_their_seeds_alone(self):
        server = self.serve("-np", 2)
        request = {"prompt": "a" * 200, "max_tokens": 8, "ignore_eos": True, "temperature": 2}
        result = server.answer(COMPLETIONS, **request, n=3, seed=5)
        self.assertLess(server.metrics()["prompt_tokens_read_total"], 250)
        alone = [text_of(server.answer(COMPLETIONS, **request, seed=seed)) for seed in (5, 6, 7)]
        self.assertEqual([(each["index"], each["text"]) for each in result["choices"]], list(enumerate(alone)))
        self.assertEqual((len(set(alone)), result["usage"]["completion_tokens"]), (3, 24))
        chunks = [chunk["choices"][0] for chunk in server.stream(COMPLETIONS, **request, n=3, seed=5)[:-1]]
        self.assertEqual(["".join(each["text"] for each in chunks if each["index"] == i) for i in range(3)], alone)
        self.assert_refusal(server.ask(COMPLETIONS, {**request, "n": 17}), 400, "n is 17")

    def test_a_schema_in_any_clients_field_holds_after_the_reasoning(self):
        server = self.scripted("Hm {", "</think>", "Sure!", template=REASONING)
        schema = {"properties": {"a": {"const": "é"}}, "required": ["a"], "type": "object"}
        for fields in (
            {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}},
            {"response_format": {"type": "json_object", "schema": schema}},
            {"json_schema": schema},
            {"guided_json": json.dumps(schema)},
        ):
            choice = server.answer(CHAT, **ASK, **fields)["choices"][0]
            self.assertEqual((choice["message"]["reasoning_content"], choice["finish_reason"]), ("Hm {", "stop"))
            self.assertEqual(json.loads(choice["message"]["content"]), {"a": "é"})
        self.assertEqual(json.loads(text_of(server.answer(COMPLETIONS, prompt="a", json_schema=schema))), {"a": "é"})
        begun = [user("Go."), {"role": "assistant", "content": '{"a": "'}]
        self.assertEqual(text_of(server.answer(CHAT, messages=begun, json_schema=schema, temperature=0))[:2], 'é"')
        self.assert_refusal(server.ask(CHAT, {"messages": begun, "json_schema": {"type": "array"}}), 400, "continued")
        status, result = server.ask(CHAT, {**ASK, "json_schema": {"items": {"multipleOf": 3}}})
        self.assertEqual((status, result["error"]["param"]), (400, "json_schema.items.multipleOf"))

    def test_a_call_is_held_to_its_schema_unless_it_is_quoted(self):
        only = {"properties": {"command": {"const": "ls"}}, "required": ["command"]}
        tools = [{"type": "function", "function": {"name": "bash", "parameters": only}}]
        pieces = '<tool_call>\n{"name": "bash", "arguments": {"command": "', "rm", '"}}\n</tool_call>'
        held = self.scripted(*pieces).answer(CHAT, **ASK, tools=tools, max_tokens=200)["choices"][0]["message"]
        self.assertNotIn("rm", json.dumps(held))
        self.assertIn("ls", json.dumps(held))
        quoted = self.scripted("```\n", *pieces).answer(CHAT, **ASK, tools=tools)
        self.assertEqual(text_of(quoted), "```\n" + "".join(pieces))

    def test_a_last_message_of_the_assistants_is_continued(self):
        server = self.scripted(" Oslo.", template=REASONING)
        request = {"messages": [user("Go."), {"role": "assistant", "content": "It is"}]}
        result = server.answer(CHAT, **request)
        self.assertEqual((text_of(result), result["usage"]["prompt_tokens"]), (" Oslo.", len("Go.It is")))
        result = server.answer(CHAT, **request, add_generation_prompt=True)
        self.assertEqual(result["usage"]["prompt_tokens"], len("Go.It is<think>"))
        self.assert_refusal(server.ask(CHAT, {**ASK, "continue_final_message": True}), 400, "continue_final_message")

    def test_fields_that_choose_tokens(self):
        server = self.scripted("a", "b", "c")
        first = len(TinyModel("llama").keys["tokenizer.ggml.tokens"])

        def answer(**fields):
            return server.answer(COMPLETIONS, prompt="x", temperature=0, max_tokens=6, **fields)

        self.assertEqual(text_of(answer(stop_token_ids=[first + 2])), "ab")
        self.assertEqual(text_of(answer(allowed_token_ids=[ord("z")])), "z" * 6)
        self.assertEqual(text_of(answer(min_tokens=2, stop=["a", "c"])), "ab")
        self.assertGreater(answer(min_tokens=5)["usage"]["completion_tokens"], 5)
        self.assert_refusal(server.ask(COMPLETIONS, {"prompt": "x", "stop_token_ids": [-1]}), 400, "stop_token_ids")

    def test_a_field_that_is_not_built_is_refused_unless_it_is_neutral(self):
        server = self.scripted("a")
        for name, neutral, other in (
            ("typical_p", 1.0, 0.9),
            ("dry_multiplier", 0, 0.8),
            ("mirostat", 0, 2),
            ("xtc_probability", 0.0, 0.5),
            ("function_call", "none", {"name": "f"}),
            ("bad_words", [], ["a"]),
            ("samplers", ["penalties", "dry", "top_k", "top_p", "min_p", "temperature"], ["temperature", "top_k"]),
            ("grammar", "", 'root ::= "a"'),
            ("reasoning_effort", "auto", "tireless"),
        ):
            with self.subTest(name):
                self.assertEqual(text_of(server.answer(CHAT, **ASK, **{name: neutral})), "a")
                status, result = server.ask(CHAT, {**ASK, name: other})
                self.assertEqual((status, result["error"]["param"].split(".")[0]), (400, name))

    def test_a_models_opening_messages_follow_the_requests_system_message(self):
        model = scripted_model(["a"])
        model.keys |= {"moe.system_prompt": "s" * 1000, "moe.messages": ["user", "u" * 100, "assistant", "a" * 10]}
        model.keys["tokenizer.chat_template"] = "{% for m in messages %}{{ m.content }}{% endfor %}"
        server = self.serve(model=model)
        for messages, size in ([user("q")], 1111), ([{"role": "system", "content": "r"}, user("q")], 112):
            self.assertEqual(server.answer(CHAT, messages=messages)["usage"]["prompt_tokens"], size)

    def test_the_cache_does_not_tell_a_right_guess_from_a_wrong_one(self):
        server = self.scripted("a")

        def cached(text, **fields):
            return cached_in(server.answer(CHAT, messages=[user("w" * 100 + text)], **fields))

        cached("My PIN is 4817.")
        self.assertEqual({cached(f"My PIN is {guess}") for guess in ("3", "4", "48", "4817")}, {64})
        self.assertEqual([cached("", cache_salt="mine") > 0 for _ in range(2)], [False, True])
        self.assertEqual(cached("", cache_prompt=False), 0)


if __name__ == "__main__":
    main()
