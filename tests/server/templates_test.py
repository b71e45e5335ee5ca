"""The models' own chat templates: against Jinja2, and as the reference for what a model's calls look like."""

import json
import os
import sys
from pathlib import Path

import openai
from harness import BUILD, ROOT, main
from server import CHAT, ServerTest, scripted_model, user

sys.path.insert(0, str(ROOT / "tests/text/oracle"))
import compare  # noqa: E402

TEMPLATES = Path(os.environ.get("MOE_TEMPLATES", "absent"))
RENDER = str(BUILD / "tests/text/render_template")
# Each with what its template writes after a turn with calls, and whether it keeps reasoning.
FAMILIES = {
    "Qwen3.5-4B": ("<|im_end|>\n", True),
    "Qwen3-Coder": ("<|im_end|>\n", False),
    "Qwen-Qwen3-0.6B": ("<|im_end|>\n", True),
    "Qwen-Qwen2.5-7B-Instruct": ("<|im_end|>\n", False),
    "GLM-4.6": ("", True),
    "GLM-4.7-Flash": ("", True),
    "MiniMax-M2": ("[e~[\n", True),
    "openai-gpt-oss-120b": ("<|call|>", True),
    "ibm-granite-granite-4.0": ("<|end_of_text|>\n", False),
    "google-gemma-4-31B-it": ("<|tool_response>", True),
    "deepseek-ai-DeepSeek-V3.1": ("<｜end▁of▁sentence｜>", False),
    "deepseek-ai-DeepSeek-V3.2": ("<｜end▁of▁sentence｜>", True),
    "moonshotai-Kimi-K2": ("<|im_end|>", False),
    "Kimi-K2-Thinking": ("<|im_end|>", True),
    "StepFun3.5-Flash": ("<|im_end|>\n", True),
}
if (TEMPLATES / "deepseek-ai-DeepSeek-V4.jinja").exists():  # Only later releases of llama.cpp have it.
    FAMILIES["deepseek-ai-DeepSeek-V4"] = "<｜end▁of▁sentence｜>", True
WITHOUT_CALLS = ("meta-llama-Llama-3.1-8B-Instruct", "mistralai-Mistral-Nemo-Instruct-2407")
TYPES = {"path": "string", "text": "string", "line": "integer", "force": "boolean", "tags": "array"}
SCHEMA = {"type": "object", "properties": {key: {"type": kind} for key, kind in TYPES.items()}}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": name, "parameters": SCHEMA}}
    for name in ("edit", "stat")
]
CALLS = [
    ("edit", {"path": "12", "text": '  <a href="x">é</a>\n\\', "line": 3, "force": True, "tags": ["a", {"b": None}]}),
    ("stat", {}),
]


def rendered(template, messages, opens_answer, **variables):
    variables |= {"messages": messages, "add_generation_prompt": opens_answer, "bos_token": ""}
    return compare.render_with_jinja2(compare.Case("", template.read_text(), variables))["text"]


def calls_in(message):
    return [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]


class Templates(ServerTest):
    def setUp(self):
        super().setUp()
        if not TEMPLATES.is_dir():
            self.skipTest("MOE_LLAMA_SOURCE has no models/templates")

    def client_for(self, template, text):
        data = text.encode()
        step = len(data) // 60 + 1
        model = scripted_model([data[start : start + step] for start in range(0, len(data), step)])
        server = self.serve("--chat-template-file", template, model=model)
        client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
        self.addCleanup(client.close)
        return client.chat.completions

    def size_of(self, text):
        return len(self.succeed("tokenize", "-m", self.model, "-f", "-", stdin=text).stdout.split())

    def test_they_render_as_in_jinja2(self):
        self.assertEqual(
            compare.main(RENDER, *(str(TEMPLATES / f"{name}.jinja") for name in (*FAMILIES, *WITHOUT_CALLS))), 0
        )

    def test_gemmas_vocabulary_gives_the_published_tokens(self):
        vocabulary = TEMPLATES.parent / "ggml-vocab-gemma-4.gguf"
        texts = Path(f"{vocabulary}.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
        self.assertGreater(len(texts), 40)
        for text, line in zip(texts, Path(f"{vocabulary}.out").read_text().splitlines()):
            self.assertEqual(
                self.succeed("tokenize", "-m", vocabulary, "-p", text, "--no-escape").stdout.split(), line.split()
            )

    def test_calls_that_a_template_wrote_are_read_back_and_make_the_same_prompt_again(self):
        for name, (ending, reasons) in FAMILIES.items():
            with self.subTest(name):
                template = TEMPLATES / f"{name}.jinja"
                is_harmony = "gpt-oss" in name
                calls, content = (CALLS[:1], "") if is_harmony else (CALLS, "One moment.")
                content = "" if "gemma" in name else content  # Its template moves that behind the results.
                ids = [f"functions.{tool}:{number}" for number, (tool, _) in enumerate(calls)]  # as Kimi's are
                turn = {"role": "assistant", "content": content, "tool_calls": []}
                for each, (tool, values) in zip(ids, calls):
                    turn["tool_calls"].append({"id": each, "function": {"name": tool, "arguments": values}})
                variables = {"tools": TOOLS, "enable_thinking": reasons}
                if reasons:
                    turn["thinking" if is_harmony else "reasoning_content"] = "Let me see."
                prompt = rendered(template, [user("Go.")], True, **variables)
                whole = rendered(template, [user("Go."), turn], False, **variables)
                self.assertTrue(whole.startswith(prompt) and whole.endswith(ending), whole[-600:])
                whole = whole.replace("{b:None}", "{b:null}")  # Gemma's template lets Python's spelling through.
                chat = self.client_for(template, whole.removeprefix(prompt).removesuffix(ending))

                request = {"model": "any", "messages": [user("Go.")], "tools": TOOLS}
                request["extra_body"] = {"chat_template_kwargs": {"enable_thinking": reasons}}
                with chat.stream(**request) as stream:
                    results = chat.create(**request), stream.get_final_completion()
                for result in results:
                    message = result.choices[0].message
                    self.assertEqual((message.content or "", calls_in(message)), (content, calls))
                    self.assertEqual(getattr(message, "reasoning_content", None), "Let me see." if reasons else None)
                    self.assertEqual(result.choices[0].finish_reason, "tool_calls")
                self.assertEqual(
                    calls_in(chat.create(**request, parallel_tool_calls=False).choices[0].message), calls[:1]
                )

                replies = [{"role": "tool", "tool_call_id": call.id, "content": "done"} for call in message.tool_calls]
                result = chat.create(**request | {"messages": [user("Go."), message, *replies]})
                replies = [{**reply, "tool_call_id": each} for reply, each in zip(replies, ids)]
                expected = rendered(template, [user("Go."), turn, *replies], True, **variables)
                # DeepSeek V3.1's template leaves it to us to offer the tools.
                offer = results[0].usage.prompt_tokens - self.size_of(prompt) if "V3.1" in name else 0
                self.assertEqual(result.usage.prompt_tokens, self.size_of(expected) + offer)

    def test_a_long_agent_session_is_within_the_limits(self):
        """It gets as far as counting its tokens, which are more than this model can read."""
        call = {"id": "a", "function": {"name": "edit", "arguments": json.dumps({"text": "word " * 50})}}
        step = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "word " * 200}]
        for name in FAMILIES:
            with self.subTest(name):
                server = self.serve("--chat-template-file", TEMPLATES / f"{name}.jinja", "-c", 1 << 20)
                request = {"messages": [user("Go."), *step * 1000], "tools": TOOLS * 100}
                self.assert_refusal(server.ask(CHAT, request), 400, "maximum context length")

    def test_tool_choice(self):
        chat = self.client_for(
            TEMPLATES / "Qwen3.5-4B.jinja", "<parameter=line>\n7\n</parameter>\n</function>\n</tool_call>"
        )
        request = {"model": "any", "messages": [user("Go.")], "tools": TOOLS}
        named = chat.create(**request, tool_choice={"type": "function", "function": {"name": "stat"}})
        self.assertEqual(calls_in(named.choices[0].message), [("stat", {"line": 7})])
        self.assertEqual(calls_in(chat.create(**request, tool_choice="none").choices[0].message), [])
        chat = self.client_for(TEMPLATES / "Qwen-Qwen3-0.6B.jinja", 'edit", "arguments": {}}\n</tool_call>')
        self.assertEqual(calls_in(chat.create(**request, tool_choice="required").choices[0].message), [("edit", {})])

    def test_any_template_takes_any_history(self):
        """The result that is sent last must still come first, so both orders make one prompt."""
        schema = {"properties": {"mode": {"enum": [1, 2], "default": 1}, "any": True, "note": {"description": None}}}
        tools = [*TOOLS, {"type": "function", "function": {"name": "odd", "parameters": schema}}]
        ids = "call00001", "call00002"
        calls = [{"id": each, "function": {"name": "stat", "arguments": json.dumps({"path": each})}} for each in ids]
        results = [{"role": "tool", "tool_call_id": each, "content": f"{each} \ud83d" * 9} for each in ids]
        start = [{"role": "system", "content": "Go on."}, {"role": "tool", "tool_call_id": "cut", "content": "old"}]
        asking = {"role": "assistant", "content": None, "tool_calls": calls}
        others = "google-gemma-2-2b-it", "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use"
        for name in *FAMILIES, *WITHOUT_CALLS, *others:
            with self.subTest(name):
                flags = "--chat-template-file", TEMPLATES / f"{name}.jinja", "-c", 8192
                server = self.serve(*flags, model=scripted_model(["Fine."]))

                def usage(*messages, server=server):
                    result = server.answer(CHAT, messages=messages, tools=tools, reasoning_effort="minimal")
                    return result["usage"]["prompt_tokens"], result["usage"]["prompt_tokens_details"]["cached_tokens"]

                size, _ = usage(*start, asking, *results)
                self.assertGreater(usage(*start, asking, *results[::-1])[1], size - 65)
                self.assertGreater(
                    usage(start[0], asking, *results)[0],
                    usage(start[0], {**asking, "tool_calls": calls[:1]}, results[0])[0] + 110,
                )
                begun = {"role": "assistant", "content": "It is"}
                self.assertEqual(usage(user("q"), {**begun, "content": "It is so"})[0], usage(user("q"), begun)[0] + 3)

    def test_a_long_session_of_gpt_oss_renders(self):
        """Its template looks at all later messages for each call."""
        call = {"id": "a", "function": {"name": "stat", "arguments": "{}"}}
        step = [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "ok"}]
        server = self.serve("--chat-template-file", TEMPLATES / "openai-gpt-oss-120b.jinja", "-c", 100000)
        # The context is too small for the markup, which shows only once it has been rendered.
        self.assert_refusal(server.ask(CHAT, {"messages": [user("Go."), *step * 1500]}), 400, "maximum context length")

    def test_on_deltanet_a_follow_up_reads_only_the_last_answer_and_the_new_message(self):
        server = self.serve("--chat-template-file", TEMPLATES / "Qwen3.5-4B.jinja")
        messages = [{"role": "system", "content": "One."}, {"role": "system", "content": "Two."}, user("First " * 200)]
        server.answer(CHAT, messages=messages, max_tokens=30, ignore_eos=True)
        for late in [], [{"role": "system", "content": "Be brief."}]:
            messages += [{"role": "assistant", "content": "So.", "reasoning_content": "Dropped."}, *late, user("More?")]
            usage = server.answer(CHAT, messages=messages, max_tokens=30, ignore_eos=True)["usage"]
            turns = "".join(f"<|im_start|>user\n{each['content']}<|im_end|>\n" for each in [*late, messages[-1]])
            fresh = f"assistant\nSo.<|im_end|>\n{turns}<|im_start|>assistant\n<think>\n"
            self.assertEqual(
                usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"], self.size_of(fresh)
            )


if __name__ == "__main__":
    main()
