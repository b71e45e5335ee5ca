"""A running moe-run serve, and models that suit tests of it."""

import contextlib
import http.client
import json
import os
import re
import socket
import subprocess
import time
from array import array

from harness import CACHE, MOE_RUN, ProgramTest
from tiny_model import HIDDEN, Signed, Tensor, TinyModel

PATIENCE = 120  # seconds, after which a test has hung
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
# For a scripted model. It opens the reasoning unless that is turned off, and goes on with `later` after a tool's result.
AGENT_TEMPLATE = (
    "{# <tool_call> </think> #}{{ tools | tojson if tools }}{% for m in messages %}[{{ m.role }}]{{ m.reasoning_content }}"
    "{{ m.content }}{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}{% endfor %}"
    "{{ '<|later|>' if messages[-1].role == 'tool' else '<think>' if enable_thinking is not false }}"
)
ENDLESS = {"prompt": "a", "ignore_eos": True}  # in a context of a million tokens


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting at line {condition.__code__.co_firstlineno}")
        time.sleep(0.01)
    return result


def user(text):
    return {"role": "user", "content": text}


def events_in(response):
    for line in response:
        if line.startswith(b"data: "):
            yield None if line.strip() == b"data: [DONE]" else json.loads(line[6:].decode())


def scripted_model(pieces, later=()):
    """It answers anything with these pieces, and then ends: its layers add nothing, and each token names the next.

    A prompt that ends with the control token <|later|> gets the pieces of `later` instead.
    """
    model = TinyModel("llama")
    spellings, types = model.keys["tokenizer.ggml.tokens"], model.keys["tokenizer.ggml.token_type"]
    first = len(spellings)
    turn = first + len(pieces)
    for piece in (*pieces, "<|later|>", *later):
        spellings.append("".join(spellings[byte] for byte in (piece if isinstance(piece, bytes) else piece.encode())))
        types.append(Signed(3 if piece == "<|later|>" else 1))
    end = len(spellings)
    spellings += spellings[:256]  # The last of a spelling is the one that a prompt gets.
    types += types[:256]
    model.keys["tokenizer.ggml.merges"] = ["\u0120 a"]
    embeddings, output = ([0.0] * HIDDEN * len(spellings) for _ in range(2))
    for token in range(len(spellings)):
        embeddings[token * HIDDEN + (token - first + 1 if first <= token < end else 0)] = 1
    last = model.keys["tokenizer.ggml.eos_token_id"]
    for step, token in enumerate([*range(first, turn), last, *range(turn + 1, end), last]):
        output[token * HIDDEN + step] = 10
    for name, values in ("token_embd.weight", embeddings), ("output.weight", output):
        model.tensors[name] = Tensor((HIDDEN, len(spellings)), array("f", values))
    for name, tensor in model.tensors.items():
        if name.endswith(("attn_output.weight", "ffn_down.weight")):
            tensor.scale(0)
    return model


def agent_model(tool, arguments, last_words="Done."):
    """It reasons, says a word and calls the tool. After the result it says its last words."""
    call = f"<tool_call>\n{json.dumps({'name': tool, 'arguments': arguments})}\n</tool_call>"
    model = scripted_model(["Let me ", "see.", "</think>", "I will ", "look.\n", call[:30], call[30:]], [last_words])
    model.keys["tokenizer.chat_template"] = AGENT_TEMPLATE
    return model


class Server:
    def __init__(self, flags, log, program=MOE_RUN, **variables):
        self.log, self.was_killed = log, False
        environment = {
            **os.environ,
            "CUDA_VISIBLE_DEVICES": "",
            "MOE_CACHE": CACHE.name,
            "MOE_API_KEY": "",
            **variables,
        }
        with log.open("wb") as file:
            command = [program, "serve", "--port", "0", *map(str, flags)]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=file, env=environment)

    def await_port(self):
        found = wait_for(lambda: re.search(r"Listening on (\S+:(\d+)),", self.notes()) or self.process.poll())
        if not isinstance(found, re.Match):
            raise RuntimeError(self.notes())
        self.url, self.port = found[1], int(found[2])

    def notes(self):
        return self.log.read_text(errors="replace")

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(PATIENCE)
        finally:
            self.process.kill()

    def kill(self):
        self.was_killed = True
        self.process.kill()
        self.process.wait()

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def socket(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=PATIENCE)

    def send(self, path, body):
        """Returns the socket, from which nothing has been read."""
        data = json.dumps(body).encode()
        client = self.socket()
        client.sendall(b"POST %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (path.encode(), len(data), data))
        return client

    @contextlib.contextmanager
    def open(self, path, body=None, method=None, **headers):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        with self.connect() as connection:
            connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
            with connection.getresponse() as response:
                yield response

    def ask(self, path, body=None, **options):
        with self.open(path, body, **options) as response:
            return response.status, json.loads(response.read().decode())

    def answer(self, path, **body):
        status, result = self.ask(path, body)
        if status != 200:
            raise RuntimeError(result)
        return result

    def stream(self, path, **body):
        with self.open(path, {**body, "stream": True}) as response:
            return list(events_in(response))

    def metrics(self):
        with self.open("/metrics") as response:
            lines = response.read().decode().splitlines()
        return {line.split()[0].removeprefix("moe_"): float(line.split()[1]) for line in lines if line[0] != "#"}

    def await_requests(self, running, waiting=0):
        def has_them():
            metrics = self.metrics()
            return (metrics["requests_running"], metrics["requests_waiting"]) == (running, waiting)

        wait_for(has_them)


class ServerTest(ProgramTest):
    def serve(self, *flags, model=None, **options):
        """The server must still be well at the end of the test, and then stop cleanly."""
        model = model or TinyModel()
        name = f"tiny{getattr(self, 'started', 0) + 1}.gguf"
        self.model = model.write(self.folder / name) if isinstance(model, TinyModel) else model
        return self.start("-m", self.model, *flags, **options)

    def start(self, *flags, **options):
        self.started = getattr(self, "started", 0) + 1
        server = Server(flags, self.folder / f"server{self.started}.log", **options)
        self.addCleanup(lambda: server.was_killed or self.assertEqual(server.stop(), 0, server.notes()[-8000:]))
        server.await_port()
        return server

    def assert_refusal(self, result, status, words):
        self.assertEqual(result[0], status, result[1])
        self.assertEqual(result[1]["error"].keys(), {"message", "type", "param", "code"})
        self.assertIn(words, result[1]["error"]["message"])
