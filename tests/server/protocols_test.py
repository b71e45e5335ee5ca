"""Each protocol through its own client, which checks every shape. The models are scripted."""

import json
import math
import operator
from array import array

import anthropic
import ollama
import openai
from harness import MOE_RUN_EMULATED, main
from server import CHAT, ServerTest, agent_model, scripted_model, user
from tiny_model import HIDDEN, TinyModel

ARGUMENTS = {"city": "Tromsø\u2028", "days": 2}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
CONSTANT = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}


class Clients(ServerTest):
    def keep(self, client):
        self.addCleanup(client.close)
        return client

    def openai(self, server):
        options = {"api_key": "key", "max_retries": 0, "_strict_response_validation": True}
        return self.keep(openai.OpenAI(base_url=f"{server.url}/v1", **options))

    def anthropic(self, server):
        options = {"api_key": "key", "max_retries": 0, "_strict_response_validation": True}
        return self.keep(anthropic.Anthropic(base_url=server.url, **options))

    def ollama(self, server):
        return self.keep(ollama.Client(server.url, headers={"Authorization": "Bearer key"}))


class Protocols(Clients):
    def setUp(self):
        super().setUp()
        self.server = self.serve("--api-key", "key", "-a", "tiny", "-c", 1024, model=agent_model("weather", ARGUMENTS))

    def post(self, path, **body):
        status, result = self.server.ask(path, body, Authorization="Bearer key")
        self.assertEqual(status, 200, result)
        return result

    def size_of_the_same_in_openais_shape(self, tool):
        """A round trip must make one prompt, whichever protocol it came in."""
        call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": json.dumps(ARGUMENTS)}}
        turn = {
            "role": "assistant",
            "reasoning_content": "Let me see.",
            "content": "I will look.",
            "tool_calls": [call],
        }
        messages = [{"role": "system", "content": "Be brief."}, user("Go."), turn]
        messages.append({"role": "tool", "tool_call_id": "1", "content": "Snow"})
        return self.post(CHAT, messages=messages, tools=[{"type": "function", "function": tool}])["usage"][
            "prompt_tokens"
        ]

    def test_responses(self):
        client = self.openai(self.server)
        tool = {"name": "weather", "parameters": SCHEMA, "strict": True}
        request = {
            "model": "m",
            "instructions": "Be brief.",
            "tools": [{"type": "function", **tool}, {"type": "web_search"}],
        }
        with client.responses.stream(**request, input="Go.") as stream:
            events = list(stream)
            streamed = stream.get_final_response()
        self.assertEqual([event.sequence_number for event in events], list(range(len(events))))
        deltas = [event.delta for event in events if event.type.endswith("_text.delta")]
        self.assertEqual("".join(deltas), "Let me see.I will look.")
        for response in streamed, client.responses.create(**request, input="Go."):
            reasoning, message, call = response.output
            self.assertEqual((reasoning.content[0].text, response.output_text), ("Let me see.", "I will look."))
            self.assertEqual(
                (call.name, json.loads(call.arguments), response.status), ("weather", ARGUMENTS, "completed")
            )
            self.assertEqual(response.usage.output_tokens_details.reasoning_tokens, 3)
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "Snow"}
        last = client.responses.create(**request, input=[user("Go."), *response.output, result])
        self.assertEqual(
            (last.output_text, last.usage.input_tokens), ("Done.", self.size_of_the_same_in_openais_shape(tool))
        )

        cut = client.responses.create(model="m", input="Go.", max_output_tokens=1)
        self.assertEqual((cut.status, cut.incomplete_details.reason), ("incomplete", "max_output_tokens"))
        text = {"format": {"type": "json_schema", "name": "x", "schema": CONSTANT}}
        self.assertEqual(json.loads(client.responses.create(model="m", input="Go.", text=text).output_text), {"a": 1})
        with self.assertRaisesRegex(openai.BadRequestError, "stores no responses"):
            client.responses.create(model="m", input="Go.", previous_response_id=cut.id)

    def test_responses_with_free_text_and_namespaces(self):
        client = self.openai(self.serve(model=agent_model("files.patch", {"input": "a\nb"})))
        group = {
            "type": "namespace",
            "name": "files",
            "description": "d",
            "tools": [{"type": "custom", "name": "patch"}],
        }
        call = client.responses.create(model="m", input="Go.", tools=[group]).output[-1]
        self.assertEqual(
            (call.type, call.namespace, call.name, call.input), ("custom_tool_call", "files", "patch", "a\nb")
        )
        result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "ok"}
        self.assertEqual(client.responses.create(model="m", input=[user("Go."), call, result]).output_text, "Done.")

    def test_anthropic(self):
        client = self.anthropic(self.server)
        request = {
            "model": "m",
            "system": [{"type": "text", "text": text} for text in ("x-anthropic-billing-header: 7", "Be brief.")],
            "tools": [{"name": "weather", "input_schema": SCHEMA}],
            "thinking": {"type": "enabled", "budget_tokens": 1024},
        }
        with client.messages.stream(**request, max_tokens=99, messages=[user("Go.")]) as stream:
            streamed = stream.get_final_message()
        for message in streamed, client.messages.create(**request, max_tokens=99, messages=[user("Go.")]):
            thinking, text, call = message.content
            self.assertEqual((thinking.thinking, text.text), ("Let me see.", "I will look."))
            self.assertEqual((call.name, call.input, message.stop_reason), ("weather", ARGUMENTS, "tool_use"))
        result = user([{"type": "tool_result", "tool_use_id": call.id, "content": [{"type": "text", "text": "Snow"}]}])
        messages = [user("Go."), {"role": "assistant", "content": message.content}, result]
        last = client.messages.create(**request, max_tokens=99, messages=messages)
        self.assertEqual((last.content[0].text, last.stop_reason), ("Done.", "end_turn"))
        size = self.size_of_the_same_in_openais_shape({"name": "weather", "parameters": SCHEMA})
        self.assertEqual(last.usage.input_tokens + last.usage.cache_read_input_tokens, size)
        self.assertEqual(client.messages.count_tokens(**request, messages=messages).input_tokens, size)

        def ask(content="Go.", **fields):
            return client.messages.create(model="m", max_tokens=99, messages=[user(content)], **fields)

        stopped = ask(stop_sequences=["never", "see"])
        self.assertEqual(
            (stopped.content[0].text, stopped.stop_reason, stopped.stop_sequence), ("Let me ", "stop_sequence", "see")
        )
        shaped = ask(output_config={"format": {"type": "json_schema", "schema": CONSTANT}})
        self.assertEqual(json.loads(shaped.content[0].text), {"a": 1})
        for content, words in (
            ("a" * 2000, "^prompt is too long"),
            ([{"type": "image", "source": {}}], r"content\[0\].type"),
        ):
            with self.assertRaises(anthropic.BadRequestError) as caught:
                ask(content)
            self.assertEqual(caught.exception.body["type"], "error")
            self.assertRegex(caught.exception.body["error"]["message"], words)
        with self.assertRaises(anthropic.AuthenticationError) as caught:
            client.with_options(api_key="other").messages.count_tokens(model="m", messages=[user("Go.")])
        self.assertEqual(caught.exception.body["error"]["type"], "authentication_error")

    def test_ollama(self):
        client = self.ollama(self.server)
        tool = {"name": "weather", "parameters": SCHEMA}
        request = {"model": "tiny", "tools": [{"type": "function", "function": tool}], "think": True}
        messages = [{"role": "system", "content": "Be brief."}, user("Go.")]
        for chunks in (
            list(client.chat(**request, messages=messages, stream=True)),
            [client.chat(**request, messages=messages)],
        ):
            said = [chunk.message for chunk in chunks]
            self.assertEqual("".join(each.thinking or "" for each in said), "Let me see.")
            self.assertEqual("".join(each.content for each in said), "I will look.")
            (call,) = (call.function for each in said for call in each.tool_calls or ())
            self.assertEqual((call.name, call.arguments), ("weather", ARGUMENTS))
            self.assertEqual([chunk.done for chunk in chunks], [False] * (len(chunks) - 1) + [True])
        last = client.chat(
            **request, messages=[*messages, said[0], {"role": "tool", "tool_name": "weather", "content": "Snow"}]
        )
        self.assertEqual((last.message.content, last.done_reason), ("Done.", "stop"))
        self.assertEqual(last.prompt_eval_count, self.size_of_the_same_in_openais_shape(tool))

        cut = client.generate("tiny", "Go.", raw=True, options={"num_predict": 2}, logprobs=True)
        self.assertEqual(
            (cut.response, cut.done_reason, cut.prompt_eval_count, len(cut.logprobs)), ("Let me see.", "length", 3, 2)
        )
        shaped = client.generate("tiny", "Go.", format=CONSTANT)
        self.assertEqual((shaped.thinking, json.loads(shaped.response)), ("Let me see.", {"a": 1}))
        self.assertEqual(client.generate("tiny", keep_alive="5m").done_reason, "load")
        self.assertEqual([(each.model, each.details.family) for each in client.list().models], [("tiny", "llama")])
        self.assertEqual([(each.model, each.context_length) for each in client.ps().models], [("tiny", 1024)])
        self.assertEqual(client.show("tiny").capabilities, ["completion", "tools", "thinking"])
        with self.assertRaisesRegex(ollama.ResponseError, r"^messages\[0\].images is not supported"):
            client.chat("tiny", [{**user("Go."), "images": [b"picture"]}])

    def test_an_error_in_a_stream_has_each_protocols_shape(self):
        model = scripted_model(["a"])
        model.tensors["output.weight"].scale(math.nan)
        server = self.serve(model=model)
        with self.assertRaisesRegex(anthropic.APIStatusError, "damaged.*api_error"):
            list(self.anthropic(server).messages.create(model="m", max_tokens=9, messages=[user("Go.")], stream=True))
        with self.assertRaisesRegex(ollama.ResponseError, "damaged"):
            list(self.ollama(server).chat("m", [user("Go.")], stream=True))
        *_, last = self.openai(server).responses.create(model="m", input="Go.", stream=True)
        self.assertEqual((last.type, last.response.error.code), ("response.failed", "server_error"))

    def test_the_routes_of_llama_cpp(self):
        prompt = self.post("/apply-template", messages=[user("é")])["prompt"]
        self.assertEqual(prompt, "[user]é<think>")
        tokens = self.post("/tokenize", content=prompt + "<|im_end|>")["tokens"]
        self.assertEqual(self.post("/detokenize", tokens=tokens)["content"], prompt + "<|im_end|>")
        self.assertEqual(len(tokens) - 1, self.post(CHAT, messages=[user("é")])["usage"]["prompt_tokens"])
        pieces = self.post("/tokenize", content="aé", with_pieces=True)["tokens"]
        self.assertEqual([each["piece"] for each in pieces], ["a", [0xC3], [0xA9]])
        properties = self.server.ask("/props", Authorization="Bearer key")[1]
        self.assertEqual((properties["default_generation_settings"]["n_ctx"], properties["total_slots"]), (1024, 1))
        self.assert_refusal(
            self.server.ask("/detokenize", {"tokens": [-1]}, Authorization="Bearer key"), 400, "tokens[0]"
        )


class Embeddings(Clients):
    def openai(self, server):
        """It asks for base64, which its own strict check refuses."""
        return self.keep(openai.OpenAI(base_url=f"{server.url}/v1", api_key="key", max_retries=0))

    def embedder(self):
        model = TinyModel("qwen3")
        model.keys["qwen3.pooling_type"] = 3
        return model

    def test_they_are_those_of_llama_cpp(self):
        model = self.embedder()
        model.keys["tokenizer.ggml.add_eos_token"] = True
        server = self.serve(model=model)
        texts = ["a cat sat on the mat", "Grüße, " * 30]
        ours = self.openai(server).embeddings.create(model="m", input=texts)
        for text, each in zip(texts, ours.data):
            output = self.peer("run", "llama-embedding", "-m", self.model, "-p", text, "--embd-output-format", "array")
            self.assert_close([each.embedding], json.loads(output.stdout), 0.002, "against llama.cpp")

    def test_they_are_what_the_output_head_reads_wherever_the_model_lies(self):
        model = self.embedder()
        tokens = list(range(40, 140))
        self.use_tokens(tokens)
        logits = self.logits(model.write(self.folder / "plain.gguf"))[-1]
        places = [((), {})] + [
            (flags, {"program": MOE_RUN_EMULATED, "MOE_EMULATED_GPUS": "64MiB,64MiB"})
            for flags in (("-ngl", 99), ("-sm", "tensor")) * MOE_RUN_EMULATED.exists()
        ]
        for flags, options in places:
            server = self.serve("-np", 2, "-c", 256, *flags, model=model, **options)
            for each in server.answer("/v1/embeddings", input=[tokens] * 3)["data"]:
                vector, head = each["embedding"], model.tensors["output.weight"]
                ours = [sum(map(operator.mul, head.rows(row, 1), vector)) for row in range(len(logits))]
                scale = math.hypot(*logits) / math.hypot(*ours)
                self.assertAlmostEqual(math.hypot(*vector), 1, 5)
                self.assert_close([array("f", [value * scale for value in ours])], [logits], 0.002, str(flags))

    def test_limits_and_shapes(self):
        server = self.serve("-c", 64, "--queue", 1, model=self.embedder())
        client = self.ollama(server)
        whole, cut = client.embed("m", ["a" * 63, "a" * 500]).embeddings
        self.assertEqual((len(whole), whole), (HIDDEN, cut))
        self.assertEqual(client.embeddings("m", "a" * 63).embedding, whole)
        short = self.openai(server).embeddings.create(model="m", input=["a" * 63] * 50, dimensions=8)
        self.assert_close(
            [short.data[-1].embedding], [[value / math.hypot(*whole[:8]) for value in whole[:8]]], 1e-5, "8"
        )
        self.assertEqual(short.usage.prompt_tokens, 50 * 64)
        self.assert_refusal(server.ask("/v1/embeddings", {"input": ["a", "a" * 64]}), 400, "input[1] has more tokens")
        self.assert_refusal(server.ask(CHAT, {"messages": [user("Go.")]}), 400, "gives embeddings")
        self.assert_refusal(self.serve().ask("/v1/embeddings", {"input": "a"}), 400, "--embeddings")


if __name__ == "__main__":
    main()
