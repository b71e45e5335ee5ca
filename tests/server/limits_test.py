"""Bad requests, limits, clients that leave, and the end of the server."""

import contextlib
import http.client
import json
import re
import select
import signal
import socket

from harness import main, run
from server import CHAT, COMPLETIONS, ENDLESS, ServerTest, events_in, user, wait_for

BRIEF = {"prompt": "a", "max_tokens": 2}
HUGE_CONTEXT = ("-c", 1_000_000)


def response_on(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response


def result_on(client):
    with response_on(client) as response:
        return response.status, json.loads(response.read())


class BadRequests(ServerTest):
    def test_each_names_its_cause(self):
        server = self.serve("-c", 100)
        for fields, words in (
            ({"messages": None}, "messages is missing"),
            ({"messages": "hi"}, 'messages is "hi"'),
            ({"messages": [user(5)]}, "messages[0].content is 5"),
            ({"messages": [user([{"type": "image_url", "image_url": {"url": "data:,"}}])]}, "image_url"),
            ({"messages": [user("x" * 200)]}, "maximum context length is 100"),
            ({"messages": [user("x" * 20_000_000)]}, "maximum context length is 100"),
            ({"model": 1}, "model is 1"),
            ({"temperature": "hot"}, 'temperature is "hot"'),
            ({"temperature": -1}, "temperature is -1"),
            ({"top_p": 1e300}, "top_p"),
            ({"max_tokens": 1.5}, "max_tokens is 1.5"),
            ({"max_completion_tokens": -2}, "max_completion_tokens"),
            ({"seed": "1"}, "seed"),
            ({"stream": 1}, "stream is 1"),
            ({"stream_options": {"include_usage": "yes"}}, "include_usage"),
            ({"stop": [1]}, "stop"),
            ({"stop": {"a": "b"}}, "stop"),
            ({"stop": ["a"] * 65}, "up to 64"),
            ({"top_logprobs": 21}, "top_logprobs"),
            ({"logit_bias": {"x": 1}}, "logit_bias"),
            ({"logit_bias": {"99999": 1}}, "token 99999"),
            ({"n": 0}, "n is 0"),
            ({"response_format": {"type": "json_schema", "json_schema": {}}}, "response_format"),
            ({"chat_template_kwargs": []}, "chat_template_kwargs"),
            ({"tool_choice": "required"}, "tool_choice"),
        ):
            with self.subTest(words):
                self.assert_refusal(server.ask(CHAT, {"messages": [user("q")], **fields}), 400, words)
        for prompt in None, "", [], ["a", "b"], [-1], [284], [1.5], {"a": 1}:
            self.assert_refusal(server.ask(COMPLETIONS, {"prompt": prompt}), 400, "prompt")
        for body, words in (
            (b"", "JSON"),
            (b'{"messages": [', "JSON"),
            (b'{"a": "\xff"}', "UTF-8"),
            (b"[]", "expected an object"),
            (b"[" * 1_000_000, "nested more than 64"),
            (b"[" + b"0," * 3_000_000 + b"0]", "more than 2097152 values"),
        ):
            self.assert_refusal(server.ask(CHAT, body), 400, words)
        self.assert_refusal(server.ask("/v1/rerank", b"{}"), 404, "/v1/rerank")
        self.assert_refusal(server.ask(CHAT), 405, "takes POST")
        server.answer(COMPLETIONS, **BRIEF, n=1, echo=False, suffix=None, response_format={"type": "text"})

    def test_a_template_that_refuses_or_runs_away(self):
        template = self.folder / "chat.jinja"
        template.write_text(
            "{{ raise_exception('no thanks') if refuse }}{{ 'x' * size | default(1) }}"
            "{% for a in range(turns | default(0)) %}{% for b in range(turns) %}{% endfor %}{% endfor %}"
        )
        server = self.serve("--chat-template-file", template)
        for variables, words in ({"refuse": 1}, "no thanks"), ({"size": 10**9}, "bytes"), ({"turns": 10**5}, "work"):
            self.assert_refusal(
                server.ask(CHAT, {"messages": [user("q")], "chat_template_kwargs": variables}), 400, words
            )

    def test_bad_http(self):
        server = self.serve()
        start = b"POST /v1/completions HTTP/1.1\r\n"
        for request, status, words in (
            (b"\x16\x03\x01 hello\r\n\r\n", 400, "not HTTP"),
            (start + b"Content-Length: many\r\n\r\n", 400, "Content-Length"),
            (start + b"Content-Length: 40000000\r\n\r\n", 413, "32"),
            (start + b"Transfer-Encoding: chunked\r\n\r\nffffffff\r\n", 413, "32"),
            (start + b"Cookie: " + b"x" * 200_000 + b"\r\n\r\n", 431, "64"),
        ):
            with self.subTest(request[:60]), server.socket() as client:
                client.sendall(request)
                self.assert_refusal(result_on(client), status, words)
        self.assert_refusal(server.ask(CHAT, b" " * 40_000_000), 413, "body")

    def test_a_body_that_is_framed_ambiguously_never_runs_as_a_request(self):
        server = self.serve()
        hidden = b"GET /v1/models HTTP/1.1\r\n\r\n"
        for version, fields, body, status in (
            ("1.1", "Transfer-Encoding: gzip", b"", 400),
            ("1.1", "Transfer-Encoding: identity", b"", 400),
            ("1.1", "Transfer-Encoding:", b"", 400),
            ("1.1", "Transfer-Encoding: xchunked", b"", 400),
            ("1.1", "Transfer-Encoding: chunked, gzip", b"", 400),
            ("1.1", "Transfer-Encoding: chunked, chunked", b"", 400),
            ("1.1", "Transfer-Encoding : chunked", b"", 400),
            ("1.1", "Transfer-Encoding: gzip, chunked", b"0\r\n\r\n", 501),
            ("1.1", "Transfer-Encoding: gzip\r\nTransfer-Encoding: chunked", b"0\r\n\r\n", 501),
            ("1.1", "Transfer-Encoding: chunked\r\nContent-Length: 5", b"0\r\n\r\n", 400),
            ("1.1", "Transfer-Encoding: gzip\r\nContent-Length: 0", b"", 400),
            ("1.1", "Content-Length: 5\r\nTransfer-Encoding: chunked", b"0\r\n\r\n", 400),
            ("1.0", "Transfer-Encoding: chunked\r\nConnection: keep-alive", b"0\r\n\r\n", 400),
            ("1.1", "Transfer-Encoding: chunked", b'2;a="\n"\r\n{}\r\n0\r\n\r\n', 400),
            ("1.1", "Transfer-Encoding: chunked", b"2\n{}\n0\n\n", 400),
            ("1.1", "Content-Length: 0\r\nContent-Length: 27", b"", 400),
            ("1.1", "Content-Length: 0, 27", b"", 400),
            ("1.1", "Content-Length: +0", b"", 400),
            ("1.1", "Content-Length: 18446744073709551616", b"", 400),
            ("1.1", "Accept: a\nContent-Length: 27", b"", 400),
            ("1.1", "Host: localhost\r\nHost: page.example", b"", 400),
            ("1.1", "Content-Encoding: gzip\r\nContent-Length: 27", b"", 415),
        ):
            with self.subTest(fields, body=body), server.socket() as client:
                client.sendall(f"POST {COMPLETIONS} HTTP/{version}\r\n{fields}\r\n\r\n".encode() + body + hidden)
                client.shutdown(socket.SHUT_WR)
                self.assertEqual(re.findall(rb"HTTP/1.1 (\d+) ", client.makefile("rb").read()), [b"%d" % status])

    def test_bad_flags_and_a_port_in_use(self):
        server = self.serve()
        for flags, words in (
            (("--port", server.port), "cannot listen"),
            (("--port", 65536), "--port"),
            (("--host", ""), "--host"),
            (("--api-key", ""), "--api-key"),
            (("--cache-ram", "lots"), "--cache-ram"),
            (("--temp", -1), "temperature"),
        ):
            result = run("serve", "-m", self.model, *flags)
            self.assertEqual(result.returncode, 2, result.stderr)
            self.assertIn(words, result.stderr)
            self.assertNotIn("Loaded", result.stderr)


class Connections(ServerTest):
    def test_the_ways_of_http(self):
        server = self.serve()
        with server.connect() as connection:
            ports = set()
            for method, path, body in (
                ("POST", COMPLETIONS, json.dumps({**BRIEF, "stream": True})),
                ("HEAD", "/health?a=b", None),
                ("POST", "/completions", iter([b'{"prompt": "a",', b'"max_tokens": 1}'])),
            ):
                connection.request(method, path, body)
                response = connection.getresponse()
                response.read()
                self.assertEqual(response.status, 200)
                ports.add(connection.sock.getsockname())
            self.assertEqual(len(ports), 1)
        body = json.dumps({**BRIEF, "stream": True}).encode()
        with server.socket() as client:
            client.sendall(
                b"POST /v1/completions HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body)
            )
            self.assertEqual(client.recv(100), b"HTTP/1.1 100 Continue\r\n\r\n")
            client.sendall(body + b"GET /health HTTP/1.1\r\nConnection: close\r\n\r\n")
            self.assertRegex(client.makefile("rb").read(), rb'(?s)\[DONE\]\n\n\r\n0\r\n\r\nHTTP/1.1 200 OK.*"ok"}$')
        with server.socket() as client:
            client.sendall(b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            self.assertRegex(client.makefile("rb").read(), rb"(?s)\r\n\r\ndata: .*\[DONE\]\n\n$")

    def test_an_idle_client_is_dropped(self):
        server = self.serve("--timeout", 1)
        for start in b"", b"POST /v1/com", b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9\r\n\r\n{":
            with server.socket() as client:
                client.sendall(start)
                self.assertEqual(client.recv(100), b"")

    def test_the_queue_has_a_limit_and_a_client_that_leaves_frees_its_place(self):
        server = self.serve(*HUGE_CONTEXT, "--queue", 2)
        for is_streamed in False, True:
            with server.send(COMPLETIONS, {**ENDLESS, "stream": is_streamed}):
                server.await_requests(1)
                with server.send(COMPLETIONS, ENDLESS):
                    patient = server.send(COMPLETIONS, BRIEF)
                    server.await_requests(1, 2)
                    self.assert_refusal(server.ask(COMPLETIONS, BRIEF), 429, "queue is full")
                server.await_requests(1, 1)
            with patient:
                self.assertEqual(result_on(patient)[0], 200)
            server.await_requests(0)

    def test_large_bodies_have_a_limit_together_and_leave_room_for_smaller_ones(self):
        server = self.serve()
        header = b"POST /v1/completions HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n" % (32 << 20)
        large = {**BRIEF, "unknown": "x" * 5_000_000}
        with contextlib.ExitStack() as clients:
            for _ in range(8):
                client = clients.enter_context(server.socket())
                client.sendall(header)
                self.assertIn(b"Continue", client.recv(100))
            self.assert_refusal(server.ask(COMPLETIONS, large), 429, "large requests")
            for unknown, status in ("", 200), ("x" * 1_000_000, 200), (large["unknown"], 429):
                with server.connect() as connection:
                    connection.request("POST", COMPLETIONS, iter([json.dumps({**large, "unknown": unknown}).encode()]))
                    self.assertEqual(connection.getresponse().status, status)
        wait_for(lambda: server.ask(COMPLETIONS, large)[0] == 200)

    def test_a_small_request_overtakes_large_ones(self):
        template = self.folder / "slow.jinja"
        template.write_text(
            "{% for a in range(turns | default(0)) %}{% for b in range(turns) %}{% endfor %}{% endfor %}x"
        )
        server = self.serve("--chat-template-file", template)
        slow = {
            "messages": [user("q")],
            "chat_template_kwargs": {"turns": 700},
            "max_tokens": 1,
            "unknown": "x" * 20_000,
        }
        with contextlib.ExitStack() as stack:
            clients = [stack.enter_context(server.send(CHAT, slow)) for _ in range(24)]
            server.answer(COMPLETIONS, **BRIEF)
            self.assertLess(len(select.select(clients, [], [], 0)[0]), len(clients) // 2)

    def test_a_failure_after_the_heartbeat_is_never_a_clean_200(self):
        server = self.serve(*HUGE_CONTEXT, "--heartbeat", 1)
        body = json.dumps(BRIEF).encode()
        with server.send(COMPLETIONS, ENDLESS), server.socket() as old:
            server.await_requests(1)
            old.sendall(b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
            server.await_requests(1, 1)
            with server.open(COMPLETIONS, BRIEF) as new:
                self.assertEqual(new.read(1), b"\n")
                server.process.send_signal(signal.SIGTERM)
                self.assertRaises(http.client.IncompleteRead, new.read)
            self.assert_refusal(result_on(old), 503, "shutting down")
        self.assertEqual(server.process.wait(), 0)

    def test_a_waiting_client_gets_signs_of_life_and_then_its_answer(self):
        server = self.serve(*HUGE_CONTEXT, "--heartbeat", 1, "--timeout", 1)
        with server.send(COMPLETIONS, ENDLESS) as blocker:
            server.await_requests(1)
            with (
                server.open(COMPLETIONS, {**BRIEF, "stream": True}) as stream,
                server.open(COMPLETIONS, BRIEF) as whole,
            ):
                self.assertEqual(stream.readline(), b": working\n")
                self.assertEqual(whole.read(2), b"\n\n")
                blocker.close()
                self.assertIsNone(list(events_in(stream))[-1])
                self.assertEqual(json.loads(whole.read())["object"], "text_completion")

    def test_sigterm_refuses_those_that_wait_and_cancels_what_does_not_end(self):
        server = self.serve(*HUGE_CONTEXT, "--heartbeat", 1000)
        with server.socket(), server.open(COMPLETIONS, {**ENDLESS, "stream": True}) as stream:
            with server.send(COMPLETIONS, BRIEF) as waiting:
                server.await_requests(1, 1)
                server.process.send_signal(signal.SIGTERM)
                self.assert_refusal(result_on(waiting), 503, "shutting down")
            self.assertIn("shutting down", list(events_in(stream))[-1]["error"]["message"])
            self.assertEqual(server.process.wait(), 0)


if __name__ == "__main__":
    main()
