"""Codex from conda-forge, which speaks the Responses API. The model is scripted, since Granite is too weak for it."""

import os
import shutil
import subprocess

from harness import KEPT, main
from server import PATIENCE, ServerTest, agent_model

HOME = KEPT / "codex"
CONFIG = """
model = "tiny"
model_provider = "moe"
check_for_update_on_startup = false
analytics.enabled = false

[model_providers.moe]
name = "moe-run"
base_url = "{url}/v1"
wire_api = "responses"
"""


def installed():
    command = ["micromamba", "create", "-q", "-y", "-p", HOME, "-c", "conda-forge", "codex=0.106.0"]
    return (HOME / "bin/codex").exists() or (shutil.which("micromamba") and subprocess.run(command).returncode == 0)


class Codex(ServerTest):
    def test_it_writes_a_file_and_reports(self):
        if not installed():
            self.skipTest("Codex cannot be installed")
        model = agent_model("exec_command", {"cmd": "echo hello > made.txt"}, "I have written made.txt.")
        server = self.serve("-c", 131072, model=model)
        home, project = self.folder / "home", self.folder / "project"
        for folder in home, project:
            folder.mkdir()
        (home / "config.toml").write_text(CONFIG.format(url=server.url))
        result = subprocess.run(
            [HOME / "bin/codex", "exec", "--skip-git-repo-check", "--sandbox", "workspace-write", "Write made.txt."],
            cwd=project,
            env={"PATH": os.environ["PATH"], "HOME": home, "CODEX_HOME": home},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=5 * PATIENCE,
        )
        print(result.stderr[-3000:], server.notes())
        self.assertEqual((result.returncode, result.stdout.strip()), (0, "I have written made.txt."))
        self.assertEqual((project / "made.txt").read_text(), "hello\n")
        self.assertGreater(server.metrics()["prompt_tokens_cached_total"], 10_000)


if __name__ == "__main__":
    main()
