"""Command lines and environments as people bring them from llama.cpp and ik_llama.cpp."""

import json
import re
import shlex
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from harness import MOE_RUN_EMULATED, ProgramTest, main, run
from tiny_model import TinyModel

COMMANDS = ("", "serve", "tokenize", "logits", "perplexity", "inspect", "plan", "bench", "tune", "replay", "selftest")
SHOW = "{{ messages[0].content }}{{ enable_thinking }}{{ reasoning_effort }}"


class Hub(BaseHTTPRequestHandler):
    """Lists two models, has neither, and records what it is asked."""

    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Authorization"]))
        paths = ("m-Q4_K_M.gguf", "big/m-Q8_0-00001-of-00002.gguf", "big/m-Q8_0-00002-of-00002.gguf")
        self.send_response(200 if "/tree/" in self.path else 404)
        self.end_headers()
        self.wfile.write(json.dumps([{"type": "file", "path": path, "size": 100} for path in paths]).encode())

    def log_message(self, *_):
        pass


class Typed(ProgramTest):
    def setUp(self):
        super().setUp()
        self.model = TinyModel().write(self.folder / "model.gguf")

    def answer(self, *flags, **options):
        return self.succeed("-m", self.model, "-n", 12, "--ignore-eos", "-s", 1, *flags, **options).stdout

    def assert_refused(self, line, *causes, **options):
        result = run(*shlex.split(line), **options)
        self.assertEqual((result.returncode, result.stdout), (2, ""), line)
        for cause in causes:
            self.assertIn(cause, result.stderr)

    def test_usual_lines_get_as_far_as_the_model(self):
        for line in (
            "serve --jinja -ngl 99 -fa on -c 128k --temp 0.6 --top-k 20.0 --min_p 0.0 -np -1 --prio 2 --no-webui",
            "serve -fa -ctk bf16 -ctv Q4_1 --reasoning off --reasoning-budget -1 --reasoning-format deepseek -v",
            "serve -mla 3 -amb 512 -fmoe -rtr --merge-qkv -muge -khad -ser -1,0 --ctx-checkpoints 8 -cuda graphs=0",
            "serve --spec-type draft-mtp --spec-draft-n-max 2 --no-mmproj -fitt 256,1024 --log-colors --swa-full",
            "serve --typical 1.0 --mirostat 0 --dry-multiplier 0.0 --dry-base 1.75 --context-shift off -to 360000",
            "--samplers 'top_k;top_p;min_p;temperature;dry;typ_p;xtc' -no-cnv -p hi --color -t8 --top-k=-1",
            "bench -ngl 14 --n-cpu-moe 5,10,15 -t 22,44 -p 1024 -n 128 --mmap 0,1 -fa 1 -nkvo 0 -C 0x0 --progress",
            "plan --host 0.0.0.0 --port 80 --api-key k --temp 1 -p hello -n 5",
            "perplexity -f text --seed 1337 -fa",
        ):
            self.assert_refused(f"{line} -m none.gguf", "none.gguf")

    def test_all_refusals_come_at_once_with_their_way_out(self):
        self.assert_refused(
            "serve -m none.gguf --lora-scaled a 0.5 --mirostat 2 --ssl-key-file k -ngll 3 -c big --chunks 2 -sm rows",
            "7 problems",
            "llama-export-lora",
            "--mirostat 2 is not supported; sample with",
            "proxy with TLS",
            "did you mean -ngl?",
            '-c is "big"',
            "moe-run perplexity",
            "expected auto, layer, tensor",
        )
        for flags in "--pooling mean", "--reasoning-format none", "--samplers 'temp;top_k'", "--kv-offload 0":
            self.assert_refused(f"serve -m none.gguf {flags}", "not supported")

    def test_stray_words_get_a_suggestion(self):
        for line, advice in {
            "model.gguf": "moe-run -m model.gguf",
            "serve model.gguf": "moe-run serve -m model.gguf",
            "owner/name": "moe-run -hf owner/name",
            "server -m x": "moe-run serve",
            "pull qwen": "-hf",
            "bnch": "moe-run bench",
            "-m x serve": "comes first",
            "-m x 'two words'": "-p",
            "\u2014ctx-size 5": "--ctx-size",
            "--port 80": "moe-run serve",
        }.items():
            self.assert_refused(line, advice)

    def test_the_help_shows_short_flags_and_examples_that_parse(self):
        for command in COMMANDS:
            text = self.succeed(*command.split(), "--help").stdout
            self.assertEqual("-ngl, --gpu-layers" in text, "Placement" in text)
            examples = text.split("Examples:\n")[1].split("\n\n")[0].splitlines()
            for example in examples:
                self.assert_refused(
                    example.split("|")[0].replace("moe-run", "") + " --stop-here", "moe-run: unknown flag"
                )

    def plan(self, *flags, **variables):
        result = self.succeed(
            "plan", "--json", "--topology", "pack:1 [numa(memory=64GB)] core:8 pu:1", *flags, **variables
        )
        return json.loads(result.stdout), result.stderr

    def test_sizes_and_the_note_on_sequences(self):
        plan, notes = self.plan("-m", self.model, "--ctx_size", "1.5K", "-np", 3)
        self.assertEqual(plan, self.plan("-m", self.model, "-c", 1536, "-np", 3)[0])
        self.assertNotEqual(plan, self.plan("-m", self.model, "-c", 1500, "-np", 3)[0])
        self.assertRegex(notes, "-c is for each sequence.*4608 tokens.*-c 512")

    def test_a_seed_implies_reproducible(self):
        def speeds(*flags):
            return self.plan("-m", self.model, "--gpu", "3090", "--expert-cache", "300KiB", *flags)[0]

        self.assertEqual(speeds("-s", 7), speeds("--reproducible"))
        self.assertEqual(speeds("-s", -1), speeds())
        self.assertNotEqual(speeds("-s", 7), speeds())

    def test_variables_stand_for_flags_that_are_not_typed(self):
        variables = {"LLAMA_ARG_MODEL": str(self.model), "LLAMA_ARG_CTX_SIZE": "777", "LLAMA_ARG_N_PARALLEL": "2"}
        plan, notes = self.plan("-c", 300, **variables, LLAMA_ARG_FLASH_ATTN="on", LLAMA_ARG_THREADS="")
        self.assertEqual(plan, self.plan("-m", self.model, "-c", 300, "-np", 2)[0])
        self.assertIn("environment: LLAMA_ARG_MODEL LLAMA_ARG_N_PARALLEL\n", notes)
        self.assertIn("ignored: LLAMA_ARG_FLASH_ATTN\n", notes)
        self.answer("-p", "q", LLAMA_ARG_HF_REPO="owner/name", LLAMA_ARG_PORT="80", LLAMA_API_KEY="key")
        for name, value in ("SSL_CERT_FILE", "c"), ("KV_OFFLOAD", "false"), ("RERANKING", "1"), ("UBATCH", "x"):
            self.assert_refused("serve -m none.gguf", f"LLAMA_ARG_{name}: ", **{f"LLAMA_ARG_{name}": value})

    def test_flags_that_shape_the_answer(self):
        self.assertEqual(self.answer("-p", "q", "-l", "65+100"), "A" * 12 + "\n")
        self.assertEqual(self.answer("-p", "q", "-l", "65+100", "-l", "66+200", "-l", "66-inf", "-r", "AA").strip(), "")
        self.assertEqual(self.answer("-e", "-p", r"a\n\x41\q"), self.answer("-p", "a\nA\\q"))
        self.assertEqual(
            self.answer("-p", "q", "--samplers", "temperature"),
            self.answer("-p", "q", "--top-k", 0, "--top-p", 1, "--min-p", 0),
        )
        (self.folder / "system.txt").write_bytes(b"Be brief.\r\n")
        for flags, prompt in (
            (("-sysf", self.folder / "system.txt"), "Be brief."),
            (("--reasoning", "on"), "qTrue"),
            (("--reasoning", "off"), "qFalse"),
            (("--reasoning-budget", 0), "qFalse"),
            (("--reasoning-budget", -1, "-rea", "auto"), "q"),
            (("--reasoning-effort", "high"), "qTruehigh"),
        ):
            with self.subTest(flags):
                self.assertEqual(
                    self.answer("--chat-template", SHOW, "-p", "q", *flags), self.answer("--raw", "-p", prompt)
                )
        self.assert_refused(f"-m {self.model} -p q --chat-template llama3", "--chat-template-file")
        self.assert_refused(f"-m {self.model} -p q -l 99999+1", "token 99999")

    def test_no_cache_prompt_reads_every_turn_afresh(self):
        for flags, reuses in ((), True), (("--no-cache-prompt",), False):
            notes = self.succeed("-m", self.model, "-n", 1, *flags, stdin="x" * 200 + "\ny\n").stderr
            self.assertEqual("cached" in notes, reuses)

    def test_the_file_and_token_for_a_download(self):
        hub = HTTPServer(("127.0.0.1", 0), Hub)
        hub.asked = []
        threading.Thread(target=hub.serve_forever).start()
        self.addCleanup(hub.server_close)
        self.addCleanup(hub.shutdown)
        variables = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "no_proxy": "*", "HF_TOKEN": "other"}
        flags = ("inspect", "-hf", "some/m:Q4_K_M", "-hff", "big/m-Q8_0-00001-of-00002.gguf", "-hft", "token")
        run(*flags, "--offline", **variables)
        self.assertEqual(hub.asked, [])
        run(*flags, **variables)
        self.assertRegex(hub.asked[-1][0], "big/m-Q8_0-0000.-of-00002.gguf")
        self.assertEqual({token for _, token in hub.asked}, {"Bearer token"})

    def test_bench_takes_ranges_and_repeated_flags(self):
        flags = ("-p", "2-8*2", "-p", "3-7+4", "-n", 0, "-r", 1, "-o", "json")
        results = json.loads(self.succeed("bench", "-m", self.model, *flags).stdout)
        self.assertEqual([result["n_prompt"] for result in results], [2, 4, 8, 3, 7])


class Emulated(ProgramTest):
    def test_the_suggested_command_has_no_secret_and_no_restriction(self):
        model = TinyModel().write(self.folder / "model.gguf")
        options = {"program": MOE_RUN_EMULATED, "MOE_CACHE": str(self.folder)}
        self.succeed("plan", "-m", model, **options)
        file = self.folder / "rates.json"
        rates = json.loads(file.read_text())
        slow_cpu = {name: [rate / 1e4 for rate in rates[name]] for name in rates if "cores on node" in name}
        file.write_text(json.dumps(rates | slow_cpu))
        flags = ("-m", model, "-p", "a b", "-n", 1, "-hft", "secret", "-t", 1)
        notes = self.succeed(*flags, **options, LLAMA_ARG_N_GPU_LAYERS="1").stderr
        self.assertIn(f"env -u LLAMA_ARG_N_GPU_LAYERS moe-run -m {model} -p 'a b' -n 1 -hft SECRET\n", notes)


class LlamaCpp(ProgramTest):
    """By the help of llama.cpp's own programs."""

    def help_of(self, program):
        return self.peer("run", f"llama-{program}", "--help").stdout

    def test_every_flag_is_known_to_every_command_and_takes_its_values(self):
        uses = set()
        for program in "server", "cli", "completion", "perplexity", "imatrix", "batched-bench", "bench", "tokenize":
            for names, rest in re.findall(r"^ {0,4}((?:-[\w.-]*\w,? *)+)(.*)", self.help_of(program), re.MULTILINE):
                takes_value = rest and not names.endswith("  ") and program != "tokenize"
                count = 2 if rest.startswith("START END") else 1 if takes_value else 0
                if program != "tokenize" or names.endswith("  "):
                    value = "1" if re.match(r"<0\|1>|.on\|off", rest) else "7"
                    uses |= {(name, *[value] * count) for name in names.replace(",", " ").split()}
        uses -= {("-h",), ("--help",), ("--usage",), ("--version",)}
        self.assertGreater(len(uses), 400)
        # A word that a flag fails to take is reported, and so is the marker unless a flag takes too many.
        line = [word for use in sorted(uses) for word in (*use, "--marker")]
        for command in COMMANDS:
            notes = run(*command.split(), *line).stderr
            others = [problem for problem in notes.splitlines() if "--marker" not in problem]
            with self.subTest(command):
                self.assertEqual([text for text in others if re.search("unknown|no flag|needs a value", text)], [])
                self.assertEqual(notes.count("unknown flag --marker"), len(uses))

    def test_every_variable_stands_for_its_flag(self):
        entries = re.split(r"\n(?=-)", self.help_of("server"))
        pairs = [(found[1], entry) for entry in entries if (found := re.search(r"\(env: (LLAMA_(?!LOG)\w+)\)", entry))]
        self.assertGreater(len(pairs), 100)

        def verdict(*flags, **variables):
            notes = run("serve", *flags, "--stop-here", **variables).stderr
            return "not supported" in notes, "expected" in notes

        for variable, entry in pairs:
            flag = re.match(r"-[\w-]+", entry)[0]
            with self.subTest(variable):
                self.assertEqual(verdict(**{variable: "x"}), verdict(f"{flag}=x"))


if __name__ == "__main__":
    main()
