"""Clients that we did not write, with the real small model."""

import json
import struct
from typing import Literal

import openai
import pydantic
from checkpoints_test import HUB_CACHE, PYTHON, install_transformers
from harness import main
from prometheus_client.parser import text_string_to_metric_families
from protocols_test import Clients
from real_model_test import CACHE, REPOSITORY, RealModel
from server import ServerTest, user
from templates_test import RENDER, compare
from tiny_model import TinyModel

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Gives the current weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}


def real_model():
    return next((CACHE / REPOSITORY).rglob("*-F16.gguf"))


class Capital(pydantic.BaseModel):
    city: str
    river: Literal["Thames", "Seine", "Rhine"]


class Granite(RealModel, Clients):
    def test_the_official_client(self):
        server = self.serve("--api-key", "key", "-c", 2048, "-np", 2, "-a", "granite", model=real_model())
        client = openai.OpenAI(
            base_url=f"{server.url}/v1", api_key="key", max_retries=0, _strict_response_validation=True
        )
        self.addCleanup(client.close)
        self.assertEqual([model.id for model in client.models.list()], ["granite"])

        def chat(*messages, **fields):
            return client.chat.completions.create(
                model="granite", messages=messages, temperature=0, max_tokens=80, **fields
            )

        with self.subTest("plain, streamed and over two turns"):
            question = user("My name is Ottoline. What is the capital of France?")
            first = chat(question, logprobs=True, top_logprobs=1)
            self.assertIn("Paris", first.choices[0].message.content)
            self.assertEqual(first.choices[0].finish_reason, "stop")
            chunks = list(
                chat(
                    question,
                    first.choices[0].message,
                    user("What is my name?"),
                    stream=True,
                    stream_options={"include_usage": True},
                )
            )
            self.assertIn("Ottoline", "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]))
            self.assertGreaterEqual(chunks[-1].usage.prompt_tokens_details.cached_tokens, first.usage.prompt_tokens)

        with self.subTest("a tool round trip"):
            question = user("What is the weather in Oslo right now?")
            asking = chat(question, tools=[WEATHER]).choices[0]
            self.assertEqual(asking.finish_reason, "tool_calls", asking.message)
            (call,) = asking.message.tool_calls
            self.assertEqual(
                (call.function.name, json.loads(call.function.arguments)), ("get_weather", {"city": "Oslo"})
            )
            result = {"role": "tool", "tool_call_id": call.id, "content": '{"celsius": 17, "sky": "cloudy"}'}
            self.assertIn("17", chat(question, asking.message, result, tools=[WEATHER]).choices[0].message.content)

        with self.subTest("completions"):
            result = client.completions.create(
                model="granite", prompt="1, 2, 3, 4,", temperature=0, stop=["7"], max_tokens=20
            )
            self.assertEqual(result.choices[0].text, " 5, 6, ")

        with self.subTest("errors"):
            with self.assertRaises(openai.BadRequestError) as caught:
                chat(user("word " * 3000))
            self.assertEqual(caught.exception.code, "context_length_exceeded")
            self.assertRaises(openai.AuthenticationError, client.with_options(api_key="other").models.list)

        with self.subTest("Prometheus"), server.open("/metrics", Authorization="Bearer key") as response:
            types = {family.name: family.type for family in text_string_to_metric_families(response.read().decode())}
            self.assertEqual(types["moe_time_to_first_token_seconds"], "histogram")
            self.assertNotIn("unknown", types.values())

    def test_the_other_protocols_stream_and_make_a_tool_round_trip(self):
        server = self.serve("-c", 2048, "--temp", 0, "-n", 80, model=real_model())
        question, tool = user("What is the weather in Oslo right now?"), WEATHER["function"]
        result = '{"celsius": 17, "sky": "cloudy"}'

        with self.subTest("Responses"):
            client, tools = self.openai(server), [{"type": "function", "strict": True, **tool}]
            with client.responses.stream(model="m", input=[question], tools=tools) as stream:
                (call,) = stream.get_final_response().output
            self.assertEqual((call.name, json.loads(call.arguments)), ("get_weather", {"city": "Oslo"}))
            items = [question, call, {"type": "function_call_output", "call_id": call.call_id, "output": result}]
            events = client.responses.create(model="m", input=items, tools=tools, stream=True)
            self.assertIn("17", "".join(event.delta for event in events if event.type == "response.output_text.delta"))

        with self.subTest("Anthropic"):
            offered = {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
            client, request = self.anthropic(server), {"model": "m", "max_tokens": 80, "tools": [offered]}
            with client.messages.stream(**request, messages=[question]) as stream:
                (call,) = stream.get_final_message().content
            self.assertEqual((call.name, call.input), ("get_weather", {"city": "Oslo"}))
            results = user([{"type": "tool_result", "tool_use_id": call.id, "content": result}])
            with client.messages.stream(
                **request, messages=[question, {"role": "assistant", "content": [call]}, results]
            ) as stream:
                self.assertIn("17", "".join(stream.text_stream))

        with self.subTest("Ollama"):
            client = self.ollama(server)
            chunks = client.chat("m", [question], tools=[WEATHER], stream=True)
            (asking,) = (chunk.message for chunk in chunks if chunk.message.tool_calls)
            self.assertEqual(asking.tool_calls[0].function.arguments, {"city": "Oslo"})
            messages = [question, asking, {"role": "tool", "tool_name": "get_weather", "content": result}]
            self.assertIn(
                "17",
                "".join(chunk.message.content for chunk in client.chat("m", messages, tools=[WEATHER], stream=True)),
            )

        with self.subTest("structured output"):
            asked = [user("Give the capital of France and its river, as JSON.")]
            parsed = self.openai(server).chat.completions.parse(model="m", messages=asked, response_format=Capital)
            self.assertEqual(parsed.choices[0].message.parsed, Capital(city="Paris", river="Seine"))
            self.assertIn(
                "Paris", json.loads(self.ollama(server).chat("m", asked, format="json").message.content).values()
            )

    def test_its_template_renders_as_in_jinja2(self):
        with real_model().open("rb") as file:
            value = file.read(1 << 24).split(b"tokenizer.chat_template", 1)[1]
        _, size = struct.unpack_from("<IQ", value)
        (self.folder / "granite.jinja").write_bytes(value[12 : 12 + size])
        self.assertEqual(compare.main(RENDER, str(self.folder / "granite.jinja")), 0)


class GuideLlm(ServerTest):
    def test_a_sweep_has_no_errors(self):
        """The model is the random one, which can finish hundreds of requests in a few seconds.

        Stages end by count, since GuideLLM has been seen to stall after cancelling a request at a time limit.
        """
        if not install_transformers("guidellm==0.8.1"):
            self.skipTest("GuideLLM cannot be installed")
        server = self.serve("-np", 8, "-c", 1024, "-t", 1, model=TinyModel())
        self.succeed(
            *("-m", "guidellm", "run", "--backend", f"kind=openai_http,target={server.url}"),
            *("--profile", "kind=sweep,sweep_size=4", "--constraint", "kind=max_requests,count=600"),
            *("--data", "kind=synthetic_text,prompt_tokens=64,output_tokens=32"),
            *("--tokenizer", f"kind=huggingface_auto,model={REPOSITORY}"),
            program=PYTHON,
            GUIDELLM__DEFAULT_RESULTS_DIR=str(self.folder),
            HF_HUB_CACHE=HUB_CACHE,
        )
        stages = json.loads((self.folder / "benchmarks.json").read_text())["benchmarks"]
        totals = [stage["metrics"]["request_totals"] for stage in stages]
        errors = {request["info"]["error"] for stage in stages for request in stage["requests"]["errored"]}
        print(totals)
        self.assertEqual([each["errored"] for each in totals], [0] * 4, errors)
        self.assertTrue(all(each["successful"] > 0 for each in totals))


if __name__ == "__main__":
    main()
