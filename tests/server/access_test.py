"""Keys, web pages and host names."""

from harness import main, run
from server import COMPLETIONS, ServerTest

BRIEF = {"prompt": "a", "max_tokens": 2}
FOREIGN = "https://page.example"


def statuses(server, header, values, **others):
    return {value: server.ask(COMPLETIONS, BRIEF, **{header: value}, **others)[0] for value in values}


class Keys(ServerTest):
    def test_every_source_guards_all_but_health(self):
        file = self.folder / "keys.txt"
        file.write_bytes(b"\xef\xbb\xbfsecret \r\n\r\n# comment\r\nother")
        for flags, variables, keys in (
            (("--api-key", "secret"), {"MOE_API_KEY": "overridden"}, ["secret"]),
            (("--api-key", 'secret, other,"a,b",', "--api_key=third"), {}, ["secret", "other", "a,b", "third"]),
            (("--api-key-file", file), {}, ["secret", "other"]),
            ((), {"MOE_API_KEY": "secret"}, ["secret"]),
            ((), {"LLAMA_API_KEY": "secret,other"}, ["secret", "other"]),
            ((), {"LLAMA_ARG_API_KEY_FILE": str(file)}, ["secret", "other"]),
        ):
            with self.subTest(flags=flags, variables=variables):
                server = self.serve(*flags, **variables)
                self.assertEqual(server.ask("/health"), (200, {"status": "ok"}))
                for path, body in ("/v1/models", None), ("/metrics", None), (COMPLETIONS, BRIEF):
                    for key in "", "secreT", "secret2", "secret,other", "# comment", "overridden":
                        self.assert_refusal(server.ask(path, body, Authorization=f"Bearer {key}"), 401, "API key")
                for key in keys:
                    self.assertEqual(server.ask(COMPLETIONS, BRIEF, Authorization=f"Bearer {key}")[0], 200)
                    self.assertEqual(server.ask(COMPLETIONS, BRIEF, **{"X-Api-Key": key})[0], 200)
                self.assertNotIn("secret", server.notes())

    def test_each_key_has_its_own_cached_prompts(self):
        server = self.serve("--api-key", "one,two")

        def cached(key):
            answer = server.ask(COMPLETIONS, {**BRIEF, "prompt": "x" * 200}, Authorization=f"Bearer {key}")[1]
            return answer["usage"]["prompt_tokens_details"]["cached_tokens"] > 0

        self.assertEqual([cached(key) for key in ("one", "one", "two", "two")], [False, True, False, True])

    def test_a_source_without_a_key_never_leaves_the_server_open(self):
        file = self.folder / "keys.txt"
        for content, words in (b"", "no key"), (b"# secret\n", "no key"), (b"sec\0ret", "keys.txt"):
            file.write_bytes(content)
            result = run("serve", "-m", "none.gguf", LLAMA_ARG_API_KEY_FILE=str(file))
            self.assertEqual(result.returncode, 2)
            self.assertIn(words, result.stderr)
        for flags in ("--api-key", " , "), ("--api-key", "--jinja"), ("--api-key-file", self.folder / "absent"):
            self.assertRegex(run("serve", "-m", "none.gguf", *flags).stderr, "--api-key|absent")

    def test_no_message_shows_a_key(self):
        for line in (
            "serve --apikey secret",
            "serve --apikey=secret",
            "serve --api-keysecret",
            "serve --api-key other secret",
            "serve -m --api-key secret",
            "serve -m --api-key=secret",
            "serve -hft secret -c x",
            "--api-key secret",
            "plan --api-key secret",
        ):
            result = run(*line.split())
            self.assertEqual(result.returncode, 2)
            self.assertNotIn("secret", result.stderr)


class Pages(ServerTest):
    def test_without_a_key_only_local_pages_and_apps_get_in(self):
        server = self.serve()
        welcome = (
            "http://localhost:3000",
            "https://127.0.0.1",
            "http://[::1]:5173",
            "http://tauri.localhost",
            "tauri://localhost",
            "app://obsidian.md",
            "vscode-webview://1a2b",
            "file://",
        )
        foreign = (
            FOREIGN,
            "null",
            "",
            "http://192.168.1.7",
            "http://localhost.page.example",
            "http://127.0.0.1.page.example",
            "http://localhost:80@page.example",
            "http://page.example/.localhost",
            "ipfs://localhost",
        )
        self.assertEqual(statuses(server, "Origin", welcome), dict.fromkeys(welcome, 200))
        self.assertEqual(statuses(server, "Origin", foreign), dict.fromkeys(foreign, 403))
        self.assert_refusal(server.ask("/v1/models", Origin=FOREIGN), 403, "--cors-origins")
        self.assert_readable(server, welcome[0], welcome[0])
        self.assert_readable(server, FOREIGN, None)

    def assert_readable(self, server, origin, allowed):
        """By a page in a browser: the preflight, an answer, a stream and an error."""
        asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-own"}
        with server.open(COMPLETIONS, method="OPTIONS", Origin=origin, **asks) as response:
            self.assertEqual(response.status, 200 if allowed else 403)
            self.assertEqual(response.headers["Access-Control-Allow-Origin"], allowed)
            self.assertEqual(response.headers["Access-Control-Allow-Headers"], allowed and "authorization,x-own")
        for body in BRIEF, {**BRIEF, "stream": True}, b"{":
            with server.open(COMPLETIONS, body, Origin=origin, Authorization="Bearer key") as response:
                self.assertEqual(response.headers["Access-Control-Allow-Origin"], allowed)

    def test_on_loopback_a_public_name_is_refused(self):
        server = self.serve()
        welcome = (
            "localhost:8080",
            "LOCALHOST.",
            "[::1]:8080",
            "172.17.0.1:8080",
            "host.docker.internal:8080",
            "host.containers.internal",
            "moe_server:8080",
            "tower.local",
        )
        foreign = ("page.example", "page.example.:8080", "localhost.page.example", "127.0.0.1.page.example")
        self.assertEqual(statuses(server, "Host", welcome), dict.fromkeys(welcome, 200))
        self.assertEqual(statuses(server, "Host", foreign), dict.fromkeys(foreign, 403))
        self.assert_refusal(server.ask("/metrics", Host="page.example"), 403, "--allowed-hosts")

    def test_flags_let_more_in(self):
        server = self.serve(
            "--cors-origins", "https://Page.example/,https://*.team.example", "--allowed-hosts", "llm.example"
        )
        origins = {FOREIGN: 200, "https://a.team.example": 200, "http://page.example": 403, "http://localhost": 200}
        self.assertEqual(statuses(server, "Origin", origins), origins)
        hosts = {"llm.example:443": 200, "page.example": 403}
        self.assertEqual(statuses(server, "Host", hosts), hosts)
        self.assert_readable(server, FOREIGN, FOREIGN)

    def test_its_own_page_may_ask_only_under_a_name_that_no_stranger_can_have(self):
        """After DNS rebinding, a foreign page's origin is the very name that it asks for too."""
        for allowed, expected in ("llm.example", (200, 200, 403, 403)), ("*", (403, 200, 403, 403)):
            server = self.serve("--allowed-hosts", allowed)
            pairs = ("llm.example",) * 2, ("10.0.0.5:80",) * 2, ("10.0.0.5:80", "10.0.0.6:80"), ("page.example",) * 2
            found = [server.ask(COMPLETIONS, BRIEF, Host=host, Origin=f"http://{page}")[0] for host, page in pairs]
            self.assertEqual(tuple(found), expected)

    def test_a_key_lets_any_page_in_unless_origins_are_listed(self):
        server = self.serve("--api-key", "key")
        self.assertEqual(server.ask(COMPLETIONS, BRIEF, Host="llm.example", Authorization="Bearer key")[0], 200)
        self.assert_readable(server, FOREIGN, "*")
        self.assert_readable(self.serve("--api-key", "key", LLAMA_ARG_CORS_ORIGINS="localhost"), FOREIGN, None)

    def test_a_request_cannot_steer_the_terminal_that_shows_the_log(self):
        server = self.serve()
        server.ask(COMPLETIONS, {"prompt": "a", "top_p": "\x9b2J\u202e"})
        server.ask("/health", Origin="\x9b")
        server.ask("/metrics", Origin="\x9b")
        self.assertEqual(server.notes().count("refused with"), 2)
        self.assertTrue(server.notes().isascii(), ascii(server.notes()))


if __name__ == "__main__":
    main()
