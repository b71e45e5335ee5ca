"""Thousands of requests from eight clients, with bad ones and dropped connections among them: for one model, and in every
protocol for three that take each other's place.
"""

import collections
import ctypes
import json
import os
import random
import re
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import is_sanitized, main
from server import CHAT, COMPLETIONS, ServerTest, scripted_model, user, wait_for
from tiny_model import TinyModel

PR_SET_THP_DISABLE = 41
ODD_VALUES = (None, True, -1, 1e30, "", "x", [], [[]], {}, {"a": None}, [{"type": "text"}])
FIELDS = (
    "messages tools tool_choice stop seed logit_bias top_logprobs stream_options chat_template_kwargs top_k n".split()
)
MODELS = ("one", "two", "three")
PROTOCOLS = {
    CHAT: {"messages": [user("Who?")], "n": 2},
    COMPLETIONS: {"prompt": "Who?"},
    "/v1/responses": {"input": [user("Who?")], "instructions": "Say."},
    "/v1/messages": {"messages": [user([{"type": "text", "text": "Who?"}])], "max_tokens": 99, "system": "Say."},
    "/api/chat": {"messages": [user("Who?")], "options": {"seed": 1}},
    "/api/generate": {"prompt": "Who?", "keep_alive": "1h"},
}
SCHEMA_FIELDS = {
    **dict.fromkeys((CHAT, COMPLETIONS), lambda schema: {"json_schema": schema}),
    **dict.fromkeys(("/api/chat", "/api/generate"), lambda schema: {"format": schema}),
    "/v1/responses": lambda schema: {"text": {"format": {"type": "json_schema", "schema": schema}}},
    "/v1/messages": lambda schema: {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
}


def request_of(topic):
    """Its answer is one letter over and over, so that text from another request would show."""
    letter = chr(ord("A") + topic % 26)
    messages = [user(f"topic {topic % 100}")] + [{"role": "assistant", "content": "so"}, user("and")] * (topic % 3)
    return {"messages": messages, "max_tokens": 3, "logit_bias": {ord(letter): 100}}, letter * 3


class Soak(ServerTest):
    def setUp(self):
        super().setUp()
        ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0)  # Or the server's size would move in steps of 2 MiB.

    def visit(self, server, seed):
        chance = random.Random(seed)
        request, expected = request_of(chance.randrange(1000))
        kind = chance.choice(("whole", "whole", "stream", "stream", "odd", "cut", "half", "leave", "reset"))
        if kind == "whole":
            self.assertEqual(server.answer(CHAT, **request)["choices"][0]["message"]["content"], expected)
        elif kind == "stream":
            deltas = [chunk["choices"][0]["delta"] for chunk in server.stream(CHAT, **request)[:-1]]
            self.assertEqual("".join(delta.get("content", "") for delta in deltas), expected)
        elif kind == "odd":
            status, result = server.ask(CHAT, {**request, chance.choice(FIELDS): chance.choice(ODD_VALUES)})
            self.assertIn(status, (200, 400), result)
        elif kind == "cut":
            self.assert_refusal(server.ask(CHAT, json.dumps(request).encode()[: chance.randrange(60)]), 400, "JSON")
        elif kind == "half":
            with server.socket() as client:
                client.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 50\r\n\r\n{}"[: chance.randrange(60)])
        else:
            is_streamed = chance.random() < 0.5
            with server.send(COMPLETIONS, {"prompt": "a" * 40, "ignore_eos": True, "stream": is_streamed}) as client:
                if is_streamed:
                    client.recv(chance.randrange(1, 400), socket.MSG_WAITALL)
                if kind == "reset":
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return kind

    def visit_any(self, server, seed):
        chance = random.Random(seed)
        name = MODELS[(seed // 40 + (chance.random() < 0.1)) % len(MODELS)]
        path, fields = chance.choice(list(PROTOCOLS.items()))
        request = {"model": name, "stream": chance.random() < 0.5, **fields}
        kind = chance.choice(("answer", "answer", "answer", "schema", "odd", "leave", "look"))
        if kind in ("answer", "schema"):
            schema = {"const": f"{name} {seed}"}
            with server.open(path, request | (SCHEMA_FIELDS[path](schema) if kind == "schema" else {})) as response:
                text = response.read().decode()
            self.assertEqual(response.status, 200, text)
            self.assertEqual(set(re.findall(r"said by (\w+)", text)), set() if kind == "schema" else {name}, text)
        elif kind == "odd":
            with server.open(
                path, {**request, chance.choice([*request, "tools"]): chance.choice(ODD_VALUES)}
            ) as response:
                self.assertIn(response.status, (200, 400, 404), response.read())
        elif kind == "look":
            self.assertEqual(server.ask(chance.choice(("/status", "/api/ps", "/api/tags", "/v1/models")))[0], 200)
        else:
            with server.send(path, request) as client:
                client.recv(chance.randrange(100) * request["stream"], socket.MSG_WAITALL)
        return f"{kind} {path}"

    def test_one_model(self):
        metrics = self.soak(self.serve("-np", 4, "-c", 256, "--cache-ram", 1, model=TinyModel()), self.visit)
        self.assertLessEqual(metrics["prefix_cache_bytes"], 1 << 20)
        self.assertGreater(metrics['requests_total{outcome="cancelled"}'], 100)

    def test_every_protocol_with_models_that_swap(self):
        for name in MODELS:
            scripted_model([f"said by {name}", ".", "."]).write(self.folder / f"{name}.gguf")
        server = self.start("--models-dir", self.folder, "--models-max", 2, "-np", 2, "-c", 256, "--cache-ram", 1)
        self.soak(server, self.visit_any, 2000 if is_sanitized() else 12000)  # Loads keep the heap growing until 5,000.
        self.assertGreater(server.notes().count("Unloading"), 40)

    def soak(self, server, visit, requests=2000):
        """It must end with free slots and flat memory."""
        process = Path(f"/proc/{server.process.pid}")
        descriptors = len(os.listdir(process / "fd"))
        sizes, kinds = [], collections.Counter()
        quarter = requests // 4
        for start in range(0, requests, quarter):
            with ThreadPoolExecutor(8) as pool:
                kinds.update(pool.map(visit, [server] * quarter, range(start, start + quarter)))
            server.await_requests(0)
            sizes.append(int(re.search(r"VmRSS:\s*(\d+)", (process / "status").read_text())[1]) / 1024)
        print(f"{dict(kinds)}; MiB after each quarter: {[round(size, 1) for size in sizes]}")
        wait_for(lambda: len(os.listdir(process / "fd")) <= descriptors)
        if not is_sanitized():  # A sanitizer keeps a record of every thread that has ever run.
            self.assertLess(sizes[-1], 1.05 * sizes[1])
        metrics = server.metrics()
        self.assertEqual(metrics['requests_total{outcome="failed"}'], 0)
        return metrics


if __name__ == "__main__":
    main()
