"""The chat, through a pipe and on a terminal."""

import fcntl
import json
import os
import pty
import re
import select
import shutil
import subprocess
import termios

from harness import CACHE, MOE_RUN, ProgramTest, main, run
from server import PATIENCE, scripted_model
from tiny_model import TinyModel

PROMPT = r"\x1b\[\?2004h> "
STEERING = "\x1b\x07\x7f\x85\x90\x9b\x9d\u2028\u202a\u202d\u202e\u2066\u2067\u2069"


def sizes_in(notes):
    """Of each prompt: the tokens that were read, and those that were cached."""
    return [
        (int(read), int(cached or 0)) for read, cached in re.findall(r"Prompt: (\d+) .*?/s(?:, after (\d+))?", notes)
    ]


class Terminal:
    def __init__(self, *flags):
        self.ours, theirs = pty.openpty()
        self.process = subprocess.Popen(
            [MOE_RUN, *map(str, flags)],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env={"TERM": "xterm", "CUDA_VISIBLE_DEVICES": "", "MOE_CACHE": CACHE.name},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
        )
        os.close(theirs)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.ours)

    def type(self, keys, until=PROMPT):
        """Returns what the screen gets, up to the next prompt."""
        os.write(self.ours, keys.encode())
        screen = b""
        while not re.search(until.encode(), screen):
            if not select.select([self.ours], [], [], PATIENCE)[0]:
                raise TimeoutError(screen[-2000:])
            screen += os.read(self.ours, 65536)
        return screen.decode(errors="replace")


class Chat(ProgramTest):
    def setUp(self):
        super().setUp()
        self.template = self.folder / "chat.jinja"
        self.template.write_text("{% for message in messages %}{{ message.content }}{% endfor %}")

    def open(self, model, *flags):
        terminal = Terminal("-m", model.write(self.folder / "model.gguf"), *flags)
        self.addCleanup(terminal.close)
        terminal.type("")
        return terminal

    def test_a_schema_and_a_budget_hold_for_a_prompt(self):
        model = scripted_model(["a", "b", "c"])
        model.keys["tokenizer.chat_template"] = "{{ messages[-1].content }}<think>"
        path = model.write(self.folder / "thinker.gguf")
        text = '{"const": "é"}'
        for saved in text.encode(), (text + "\r\n").encode("utf-8-sig"):
            (self.folder / "schema.json").write_bytes(saved)
            result = self.succeed("-m", path, "-p", "q", "-jf", self.folder / "schema.json", "--reasoning-budget", 2)
            thought, content = result.stdout.split("</think>")
            self.assertEqual((thought.split()[-1], json.loads(content)), ("ab", "é"))
        self.assertEqual(json.loads(self.succeed("-m", path, "-p", "q", "--raw", "-j", text).stdout), "é")
        self.assertIn(
            "--json-schema: minProperties is not", run("-m", path, "-p", "q", "-j", '{"minProperties": 1}').stderr
        )

    def test_saved_files_give_the_prompt_of_clean_ones(self):
        model = TinyModel().write(self.folder / "model.gguf")
        texts = {"-f": "one", "--system-prompt-file": "two", "--chat-template-file": self.template.read_text()}

        def saved_as(encoding, names):
            flags = ["-m", model, "-n", 1]
            for name, text in texts.items():
                (self.folder / f"file{name}").write_text(text, encoding if name in names else "utf-8")
                flags += [name, self.folder / f"file{name}"]
            return flags

        self.assertEqual(*(sizes_in(self.succeed(*saved_as(each, texts)).stderr)[0] for each in ("utf-8", "utf-8-sig")))
        for name, encoding in zip(texts, ("utf-16", "utf-16-le", "utf-16-be")):
            self.assertIn(f"file{name} is not text in UTF-8", run(*saved_as(encoding, [name])).stderr)

    def test_piped_commands(self):
        flags = ("-m", TinyModel().write(self.folder / "model.gguf"), "-n", 1, "--temp", 0)
        (self.folder / "my notes.txt").write_text("X" * 500)
        lines = f"one\ntwo\n/clear\n/read '{self.folder}/my notes.txt'\none\ntwo\n/quit\nthree\n"
        first, second, with_file, after_file = sizes_in(self.succeed(*flags, stdin=lines).stderr)
        self.assertGreaterEqual(second[1], first[0] - len("assistant\n"))
        self.assertEqual(with_file[1], 0)
        self.assertGreater(with_file[0], first[0] + 500)
        self.assertGreater(after_file[1], 500)
        for line, words in (
            ("/read absent", "cannot read absent"),
            (f"/read {flags[1]}", "not text"),
            ("/x", "no command"),
            ("/model other", "no command /model"),
            ("/clear all", "no command /clear all"),
        ):
            result = run(*flags, stdin=line)
            self.assertEqual(result.returncode, 2)
            self.assertIn(words, result.stderr)

    def test_messages_that_only_look_like_commands(self):
        flags = ("-m", TinyModel().write(self.folder / "model.gguf"), "-n", 1)
        lines = "/etc/hosts is empty\n/* why */\n/no_think hello\n /usr is full\n"
        self.assertEqual(len(sizes_in(self.succeed(*flags, "-i", "-p", "first", stdin=lines).stderr)), 5)

    def test_files_that_overflow_do_not_stay(self):
        terminal = self.open(scripted_model([]), "--chat-template-file", self.template, "-c", 1000)
        (self.folder / "half.txt").write_text("X" * 600)
        self.assertIn("will go with", terminal.type(f"/read {self.folder}/half.txt\r"))
        self.assertIn("is left out", terminal.type(f"/read {self.folder}/half.txt\r"))
        self.assertIn("files are dropped", terminal.type("Y" * 400 + "\r"))
        self.assertEqual(sizes_in(terminal.type("Z\r")), [(1, 0)])

    def test_editing_history_and_pasted_lines(self):
        terminal = self.open(scripted_model([]), "--chat-template-file", self.template)
        for keys, message in (
            ("13\x1b[D2é\r", "12é3"),
            ("\x1b[A\x1b[A4\r", "12é34"),
            ("\x1b[200~1\r\n\t2\r/clear\r\x1b[201~3\r", "1\n\t2\n/clear\n3"),
            ("1\r2\r", "1\n2"),
            ("1\x1b\r2\r", "1\n2"),
        ):
            with self.subTest(keys):
                self.assertEqual([sum(sizes) for sizes in sizes_in(terminal.type(keys))], [len(message.encode())])
                terminal.type("/clear\r")
        self.assertIn("cannot read", terminal.type("/read absent\r"))
        terminal.type("discarded", until="discarded")
        terminal.type("\x03")
        self.assertEqual(sizes_in(terminal.type("Z\r")), [(1, 0)])
        os.write(terminal.ours, b"\x04")
        self.assertEqual(terminal.process.wait(PATIENCE), 0)
        *_, local_modes, _, _, keys = termios.tcgetattr(terminal.ours)
        self.assertEqual((local_modes & termios.ICANON, keys[termios.VINTR]), (termios.ICANON, b"\x03"))

    def test_reasoning_is_dimmed_and_escapes_are_harmless(self):
        terminal = self.open(scripted_model(["<think>\nHm.", "\n</think>\n\n", "Yes\x1b[2J."]))
        self.assertIn("\x1b[2mHm.\x1b[22m\r\n\r\nYes?[2J.\r\n", terminal.type("q\r"))

    def test_nothing_steers_the_terminal_and_a_pipe_gets_every_byte(self):
        honest = "é \u05e9\u05dc\u05d5\u05dd \U0001f469\u200d\U0001f4bb"
        model = scripted_model([honest, STEERING, "."])
        model.keys["general.name"] = STEERING
        self.assertIn(honest + "?" * len(STEERING) + ".", self.open(model).type("q\r"))
        path = self.folder / "model.gguf"
        self.assertEqual(self.succeed("-m", path, "-p", "q").stdout, honest + STEERING + ".\n")

        terminal = Terminal("inspect", "-m", path)
        self.addCleanup(terminal.close)
        screens = [terminal.type("", until="general.name.*\n"), run("-m", STEERING + "\udc9b.gguf").stderr]
        screens.append(
            self.succeed("-m", path, stdin=f"/read {shutil.copy(self.template, self.folder / STEERING)}").stderr
        )
        for screen in screens:
            self.assertIn("???", screen)
            self.assertFalse(set(screen) & set(STEERING + "\ufffd"), ascii(screen))

    def test_ctrl_c_ends_an_answer_or_a_prompt_but_not_the_chat(self):
        terminal = self.open(scripted_model(["Zed"]), "--ignore-eos", "-c", 1_000_000)
        for _ in range(2):
            terminal.type("q\r", until="Zed")
            self.assertIn("Prompt:", terminal.type("\x03"))
        (self.folder / "long.txt").write_text("X" * 900_000)
        terminal.type(f"/read {self.folder}/long.txt\r")
        terminal.type("q\r", until=r"Reading \[[#.]+\] \d+ of 900\d+ tokens, \d+ (s|min) left")
        self.assertIn("Stopped while reading", terminal.type("\x03"))
        terminal.type("/drop\r")
        terminal.type("q\r", until="Zed")


if __name__ == "__main__":
    main()
