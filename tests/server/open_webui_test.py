"""Open WebUI, asked as its page asks it. It then offers dozens of tools of its own with every question."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request

from harness import KEPT, main, run
from real_model_test import CACHE, REPOSITORY
from server import ServerTest, agent_model, user

PACKAGE = "open-webui==0.12.4"
HOME = KEPT / "open-webui"
PATIENCE = 900  # seconds
QUESTION = user("What is the capital of France?")


def installed():
    steps = [sys.executable, "-m", "venv", HOME], [HOME / "bin/python", "-m", "pip", "install", "--quiet", PACKAGE]
    return all(subprocess.run(step).returncode == 0 for step in steps[HOME.exists() :])


class OpenWebUi(ServerTest):
    def ask(self, path, body=None):
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {self.token}"}
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)

    def await_reply(self, path, is_ready):
        deadline = time.monotonic() + PATIENCE
        while self.page.poll() is None and time.monotonic() < deadline:
            try:
                if is_ready(reply := self.ask(path)):
                    return reply
            except urllib.error.URLError:
                pass
            time.sleep(0.5)
        self.fail((self.folder / "page.log").read_text()[-4000:])

    def start_page(self, as_openai, as_ollama):
        """The settings name our servers and keep it from looking for any others."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        settings = {
            "OPENAI_API_BASE_URLS": ";".join(f"{server.url}/v1" for server in as_openai),
            "OPENAI_API_KEYS": ";".join("none" for _ in as_openai),
            "OLLAMA_BASE_URLS": as_ollama.url,
            "OFFLINE_MODE": "true",
            "DATA_DIR": str(self.folder),
        }
        command = [HOME / "bin/open-webui", "serve", "--host", "127.0.0.1", "--port", str(port)]
        with (self.folder / "page.log").open("w") as log:
            self.page = subprocess.Popen(command, cwd=self.folder, env=os.environ | settings, stdout=log, stderr=log)
        self.addCleanup(self.page.wait)
        self.addCleanup(self.page.kill)
        self.url, self.token = f"http://127.0.0.1:{port}", ""
        self.await_reply("/health", lambda reply: reply["status"])
        account = {"name": "test", "email": "test@example.com", "password": "not a secret 1"}
        self.token = self.ask("/api/v1/auths/signup", account)["token"]

    def answer_of(self, model):
        question = {**QUESTION, "id": "question", "parentId": None, "childrenIds": ["answer"]}
        chat = self.ask("/api/v1/chats/new", {"chat": {"models": [model], "history": {"messages": {}}}})["id"]
        request = {"model": model, "messages": [QUESTION], "stream": True, "user_message": question}
        self.ask("/api/chat/completions", {**request, "session_id": "page", "chat_id": chat, "id": "answer"})

        def answer_in(reply):
            return reply["chat"]["history"]["messages"].get("answer", {})

        return answer_in(
            self.await_reply(
                f"/api/v1/chats/{chat}",
                lambda reply: {"done", "error"} & {key for key, value in answer_in(reply).items() if value},
            )
        )

    def test_a_plain_question_over_openai_and_a_tool_over_ollama(self):
        if not installed():
            self.skipTest("Open WebUI cannot be installed")
        servers = {}
        for name, repository in ("smol", "HuggingFaceTB/SmolLM2-135M-Instruct"), ("granite", REPOSITORY):
            if run("-hf", repository, "--raw", "-p", "a", "-n", 1, MOE_CACHE=str(CACHE)).returncode != 0:
                self.skipTest(f"{repository} cannot be downloaded")
            model = max((CACHE / repository).rglob("*.gguf"), key=lambda path: path.stat().st_mtime)
            servers[name] = self.serve("-a", name, "--seed", 1, model=model)
        # Granite is too weak to choose among so many tools, so the model that uses one is scripted.
        agent = self.serve("-a", "agent", "-c", 131072, model=agent_model("get_current_timestamp", {}, "It is late."))
        self.start_page(as_openai=servers.values(), as_ollama=agent)
        owners = {model["id"]: model["owned_by"] for model in self.ask("/api/models")["data"]}
        self.assertEqual((owners["granite"], owners["agent"]), ("openai", "ollama"))
        with self.subTest("agent"):
            answer = self.answer_of("agent")
            self.assertEqual(answer["content"], "I will look.\nIt is late.", (answer, agent.notes()))
            call, result = (item for item in answer["output"] if item["type"].startswith("function_call"))
            self.assertEqual((call["name"], call["call_id"]), ("get_current_timestamp", result["call_id"]))
            self.assertIn("current_iso", result["output"][0]["text"])
        for name, server in servers.items():
            with self.subTest(name):
                answer = self.answer_of(name)
                print(name, answer, server.notes())
                self.assertNotIn("error", answer)
                calls, results = (
                    {item["call_id"] for item in answer["output"] if item["type"] == kind}
                    for kind in ("function_call", "function_call_output")
                )
                self.assertEqual(calls, results)
                # Granite calls tools even for this question. Their results hold the time, so its last words vary.
                self.assertRegex(answer["content"], r"\w+ \w+" if calls else "Paris")
                self.assertGreater(server.metrics()["prompt_tokens_read_total"], 1000, "the tools were not sent")


if __name__ == "__main__":
    main()
