"""The flags and commands around the cache, the staging and the KV types, through the whole program."""

import csv
import json
import os
import sys
from pathlib import Path

from harness import BUILD, MOE_RUN, MOE_RUN_EMULATED, ROOT, SHARED, ProgramTest, main, run
from tiny_model import EXPERTS_USED, TinyModel


class WithModel(ProgramTest):
    def setUp(self):
        super().setUp()
        self.model = TinyModel().write(self.folder / "model.gguf")
        self.routes = self.folder / "routes.csv"
        self.answer = ("-m", self.model, "--raw", "-p", " o n e t w o t h r e e s", "-n", 9, "--ignore-eos", "-c", 64)

    def recorded(self):
        with self.routes.open() as file:
            return list(csv.DictReader(file))


class Routes(WithModel):
    def test_a_recording_has_every_token_and_layer_and_replays(self):
        plain = self.succeed(*self.answer, "-s", 1).stdout
        self.assertEqual(self.succeed(*self.answer, "-s", 1, "--record-routes", self.routes).stdout, plain)
        rows = self.recorded()
        self.assertEqual(
            [(row["phase"], int(row["position"]), int(row["layer"])) for row in rows],
            [("prompt" if token < 12 else "decode", token, layer) for token in range(20) for layer in range(4)],
        )
        self.assertEqual({len(set(row["experts"].split())) for row in rows}, {EXPERTS_USED})
        for fraction in 0, 1:
            result = json.loads(self.succeed("replay", self.routes, "--cache-fraction", fraction, "--json").stdout)
            self.assertEqual((result["hit_rate"], result["uploads_per_token"]), (fraction, 0))

    def test_a_plan_takes_its_hit_rate_and_first_experts_from_routes(self):
        rows = [f"decode,{token},{layer},{layer} 5\n" for token in range(40) for layer in range(4)]
        self.routes.write_text("phase,position,layer,experts\n" + "".join(rows))
        flags = ("plan", "-m", self.model, "--topology", "core:2 pu:1", "--vram", "8GiB", "--expert-cache", "2MiB")
        uniform = json.loads(self.succeed(*flags, "--json").stdout)
        file = self.folder / "plan.toml"
        informed = json.loads(self.succeed(*flags, "--json", "--routes", self.routes, "-o", file).stdout)
        self.assertLess(uniform["gpus"][0]["hit_rate"], 0.4)
        self.assertGreater(informed["gpus"][0]["hit_rate"], 0.85)
        speeds = [plan["predicted"]["decode_tokens_per_second"] for plan in (uniform, informed)]
        self.assertLess(*speeds)
        self.assertEqual([layer["first_cached"] for layer in informed["layers"]], ["0, 5", "1, 5", "2, 5", "3, 5"])
        stored = json.loads(self.succeed(*flags, "--json", "--placement", file).stdout)
        self.assertEqual(stored["layers"], informed["layers"])

    def test_a_plan_replays_stretches_from_all_over_a_long_recording(self):
        """The cache holds one expert of each layer. That always hits in the first half, and once in six in the second."""
        rows = [
            f"decode,{token},{layer},{0 if token < 20000 else token % 6}\n"
            for token in range(40000)
            for layer in range(4)
        ]
        self.routes.write_text("phase,position,layer,experts\n" + "".join(rows) + "deco")
        flags = ("plan", "-m", self.model, "--cores", 2, "--vram", "8GiB", "--expert-cache", "1MiB", "--json")
        result = self.succeed(*flags, "--routes", self.routes)
        self.assertAlmostEqual(json.loads(result.stdout)["gpus"][0]["hit_rate"], (1 + 1 / 6) / 2, delta=0.05)
        self.assertIn("the last row is cut short", result.stderr)

    def test_bad_input_is_refused_and_loses_nothing(self):
        text = "phase,position,layer,experts\nprompt,0,0,3\ndecode,1,0,7\n"
        self.routes.write_text(text)
        for message, arguments in {
            "names expert 7": ("replay", self.routes, "--experts", 7),
            "--cache-fraction is 25": ("replay", self.routes, "--cache-fraction", 25),
            "--uploads-per-token is nan": ("replay", self.routes, "--uploads-per-token", "nan"),
            "expected the header": ("replay", self.model),
            "routes is required": ("replay",),
            "of another model": (*self.answer, "--routes", self.routes),
            "also an input": (*self.answer, "--trace", self.model),
            "named twice": (*self.answer, "--trace", self.routes, "--record-routes", self.routes),
            "cannot write": (*self.answer, "--record-routes", self.routes, "--trace", self.folder / "no/trace"),
            "expected one of f16, q8_0, q5_1, q4_0": (*self.answer, "-ctk", "q3"),
        }.items():
            result = run(*arguments)
            self.assertEqual(result.returncode, 2, message)
            self.assertIn(message, result.stderr)
        self.assertEqual(self.routes.read_text(), text)
        self.assertEqual(list(self.folder.glob("*.partial")), [])


class Outputs(WithModel):
    def setUp(self):
        super().setUp()
        self.choose_tokens(3)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        self.tune = ("tune", "-m", self.model, "-p", 8, "-n", 1, "-t", 1)
        self.commands = {
            "plan": ("plan", "-m", self.model, "--cores", 2, "-o"),
            "tune": (*self.tune, "-o"),
            "logits": ("logits", "-m", self.model, "--tokens", self.tokens_file, "-o"),
            "routes": (*self.answer, "--record-routes"),
            "trace": (*self.answer, "--trace"),
        }

    def assert_left_alone(self, command, path, message):
        before = path.read_bytes()
        result = run(*command, path)
        self.assertEqual((result.returncode, path.read_bytes() == before), (2, True), (command, path))
        self.assertIn(message, result.stderr)
        self.assertNotIn("Loaded", result.stderr)

    def test_only_a_writable_file_of_the_same_kind_is_replaced(self):
        others = {
            "notes": b"to do: 12 things",
            "project.toml": b"version = 1\n[tool]\n",
            "gguf": self.model.read_bytes(),
        }
        for name, content in others.items():
            Path(name).write_bytes(content)
        Path("link").symlink_to("gguf")
        for name, command in self.commands.items():
            self.succeed(*command, name)
        for name, command in self.commands.items():
            for other in *others, "link", *self.commands:
                if other != name and {name, other} != {"plan", "tune"}:
                    self.assert_left_alone(command, Path(other), "exists and is not")
            Path(name).chmod(0o444)
            self.assert_left_alone(command, Path(name), "read-only")
        self.assertEqual(list(self.folder.glob("*.partial")), [])

    def test_a_file_keeps_its_mode_and_its_links(self):
        for name, command in self.commands.items():
            path, link = Path(name), Path(f"to-{name}")
            link.symlink_to(path)
            self.succeed(*command, link)
            for mode, named in (0o600, path), (0o664, link):
                path.chmod(mode)
                old = path.stat()
                self.succeed(*command, named)
                self.assertEqual((path.stat().st_mode, link.is_symlink()), (old.st_mode, True))
                self.assertNotEqual(path.stat().st_ino, old.st_ino)

    def test_an_empty_file_and_standard_output_will_do(self):
        Path("empty").touch()
        self.succeed(*self.commands["plan"], "empty")
        self.assertIn(Path("empty").read_text(), self.succeed(*self.commands["plan"], "/dev/stdout").stdout)

    def test_tune_replaces_no_file_that_was_not_named(self):
        Path("placement.toml").write_text("version = 1\n")
        self.assertIn("--placement placement-2.toml", self.succeed(*self.tune).stderr)
        self.assertEqual(Path("placement.toml").read_text(), "version = 1\n")
        self.assertIn("Tuned for", Path("placement-2.toml").read_text())

    def test_a_run_with_no_tokens_keeps_the_old_routes(self):
        self.succeed(*self.commands["routes"], self.routes)
        rows = self.recorded()
        self.succeed("-m", self.model, "--record-routes", self.routes)
        self.assertEqual(self.recorded(), rows)

    def test_a_recording_that_can_grow_no_more_stops_and_the_run_goes_on(self):
        flags = (*self.answer, "--temp", 0)
        limited = ("--fsize=1000", MOE_RUN, *flags, "--record-routes", self.routes, "--trace", "/dev/full")
        result = self.succeed(*limited, program="prlimit")
        self.assertEqual(result.stdout, self.succeed(*flags).stdout)
        self.assertEqual(result.stderr.count("that recording stops here"), 2)
        rows = self.recorded()
        self.assertTrue(48 <= len(rows) < 80 and len(rows) % 4 == 0, len(rows))
        self.assertEqual({len(row["experts"].split()) for row in rows}, {EXPERTS_USED})


class RealRoutes(ProgramTest):
    def test_a_quarter_cached_with_eight_uploads_hits_76_in_100(self):
        routes = SHARED / "data/qwen3-30b.routes.csv"
        if not routes.exists():
            self.skipTest(f"{routes} is missing")
        flags = ("--experts", 128, "--cache-fraction", 0.25, "--uploads-per-token", 8, "--json")
        result = json.loads(self.succeed("replay", routes, *flags).stdout)
        self.assertGreaterEqual(result["hit_rate"], 0.76)
        self.assertLessEqual(result["uploads_per_token"], 8)


class CacheTypes(ProgramTest):
    def test_quantised_caches_stay_near_llama_cpps_f32_cache(self):
        for architecture, tolerances in ("qwen35moe", (0.002, 0.015)), ("qwen3moe", (0.015, 0.10)):
            model = self.synthesise("--type", "F32", "--set", f"arch={architecture}")
            expected = self.peer_logits(model)
            plain = self.logits(model)
            for types, tolerance in zip((("q8_0", "q8_0"), ("q5_1", "Q4_0")), tolerances):
                for batch in 1, 512:
                    actual = self.logits(model, "-ctk", types[0], "-ctv", types[1], "-ub", batch)
                    self.assert_close(actual, expected, tolerance, f"{architecture} {types} -ub {batch}")
                    self.assertNotEqual(actual, plain)


class Schedule(ProgramTest):
    """Simulated time is the same on every run, so these are no timed tests."""

    def test_the_122b_shape_meets_its_targets(self):
        model = self.folder / "122b.gguf"
        self.succeed(ROOT / "bench/random_model.py", model, "--hollow", program=sys.executable)
        text = self.succeed(model, program=BUILD / "bench-schedule").stdout
        rows = [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("| ")]
        prompts = [row for row in rows if row[0] == "8192" and row[2] == "12"]
        self.assertEqual(len(prompts), 2)
        for _, _, _, speed, *_, over_busiest, vram, budget in prompts:
            self.assertGreaterEqual(float(speed), 1400)
            self.assertLessEqual(float(over_busiest), 1.1)
            self.assertLessEqual(float(vram), float(budget))
        gpus = {tuple(row[:2]): row[2:] for row in rows if len(row) == 6}
        for one, two in ("3090", "3090"), ("3090ti", "3090"), ("3090ti", "l40s"), ("l40s", "l40s"):
            alone, together = gpus[one, ""], gpus[f"{one} and {two}", "layer"]
            self.assertGreaterEqual(float(together[0]), 1.5 * float(alone[0]))
            self.assertGreaterEqual(float(together[1]), 1.3 * float(alone[1]))
        self.assertGreater(float(gpus["3090 and 3090", "tensor"][2]), float(gpus["3090 and 3090", "layer"][2]))
        overlaps = [row for row in rows if len(row) == 8 and row[0] in ("1", "2", "4", "8")]
        self.assertEqual(len(overlaps), 12)
        for sequences, _, _, plain, ahead, in_groups, gain, _ in overlaps:
            self.assertGreater(float(ahead), float(plain) * (1.08 if sequences == "1" else 1.02))
            self.assertGreater(float(gain) * float(plain), 0.95 * max(float(ahead), float(in_groups or 0)))
        decoding = [row for row in rows if len(row) == 6 and row[1] in ("uniform", "skewed")]
        self.assertEqual({row[0] for row in decoding}, {"2", "6", "12", "25", "50"})
        for _, _, without, small, large, _ in decoding:
            self.assertLess(float(without), float(small))
            self.assertLess(float(small), float(large))


class Emulated(WithModel):
    def emulate(self, *arguments, **variables):
        return run(*arguments, program=MOE_RUN_EMULATED, MOE_CACHE=str(self.folder / "cache"), **variables)

    def test_routes_are_those_of_the_cpu_wherever_the_experts_are(self):
        self.succeed(*self.answer, "--temp", 0, "--record-routes", self.routes)
        expected = self.recorded()
        for flags in ("-ngl", "all"), ("--expert-cache", "1MiB", "--reproducible"):
            self.routes.unlink()
            self.emulate(*self.answer, "--temp", 0, "--record-routes", self.routes, *flags)
            self.assertEqual(self.recorded(), expected)

    def test_a_trace_has_nested_spans_of_the_cpu_the_gpu_and_the_link(self):
        trace = self.folder / "trace.json"
        self.emulate(*self.answer, "--expert-cache", "1MiB", "--reproducible", "--trace", trace)
        events = json.loads(trace.read_text())
        tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
        spans = [event for event in events if event["ph"] == "X"]
        self.assertLessEqual(
            {("CPU", "experts"), ("CUDA0", "mixer"), ("CUDA0", "streamed experts"), ("CUDA0", "graph")}
            | {("CUDA0 uploads", "experts")},
            {(tracks[span["tid"]], span["name"]) for span in spans},
        )
        for track in tracks:
            ends = []
            for start, length in sorted((span["ts"], -span["dur"]) for span in spans if span["tid"] == track):
                ends = [end for end in ends if end > start + 1]
                self.assertGreaterEqual(start, 0)
                self.assertLessEqual(start - length, min(ends, default=float("inf")) + 1)
                ends.append(start - length)

    def test_one_seed_gives_one_output_when_reproducible(self):
        self.choose_tokens(24)
        flags = ("--expert-cache", "1MiB", "--reproducible", "-ub", 11)
        runs = [self.logits(self.model, *flags, program=MOE_RUN_EMULATED, MOE_EMULATED_SEED=seed) for seed in "123"]
        self.assertTrue(runs[0] == runs[1] == runs[2])

    def test_the_gpu_agrees_with_the_cpu_on_a_quantised_cache(self):
        self.choose_tokens(14)
        flags = ("-ctk", "q5_1", "-ctv", "q4_0", "-ub", 11)
        actual = self.logits(self.model, *flags, program=MOE_RUN_EMULATED)
        self.assert_close(actual, self.logits(self.model, *flags), 0.002, "q5_1 and q4_0")

    def test_what_a_machine_lacks_brings_a_warning_and_the_same_answer(self):
        flags = (*self.answer, "--temp", 0, "--expert-cache", "1MiB")
        result = self.emulate(*flags, MOE_EMULATED_FAULTS="no-registration,no-flags")
        self.assertEqual(result.stdout, self.succeed(*flags).stdout)
        self.assertRegex(result.stderr, "warning: .* of experts could not be pinned.*cudaHostRegister.* free RAM")
        self.assertIn("warning: decoding goes by events", result.stderr)
        self.assertRegex(result.stderr, r"% cache hits, \d+ % of experts guessed")
        self.assertNotIn("guessed", self.emulate(*flags, "--no-lookahead").stderr)

    def test_a_wrong_kernel_gives_an_error_and_no_text(self):
        result = self.emulate(*self.answer, MOE_EMULATED_FAULTS="broken-kernel")
        self.assertEqual((result.returncode, result.stdout), (1, ""))
        self.assertIn("CUDA0 fails its self-test", result.stderr)

    def test_a_wrong_variant_gives_a_warning_and_the_same_answer(self):
        result = self.emulate(*self.answer, "--temp", 0, MOE_EMULATED_FAULTS="wrong-variant")
        self.assertEqual(result.stdout, self.succeed(*self.answer, "--temp", 0).stdout)
        self.assertEqual(result.stderr.count('warning: CUDA0: the kernel "router, fused" fails its check'), 1)

    def test_a_variant_that_crashed_is_skipped_at_the_next_start(self):
        first, *later = (self.emulate(*self.answer, MOE_EMULATED_FAULTS="crashing-variant") for _ in range(3))
        self.assertEqual((first.returncode, first.stdout), (1, ""))
        self.assertIn("The next start skips", first.stderr)
        for result in later:
            self.assertEqual(result.returncode, 0, result.stderr)
            self.assertIn("its last trial never finished", result.stderr)

    def test_a_card_is_checked_once_for_each_shape_of_model_and_a_damaged_record_costs_nothing_else(self):
        record = self.folder / "cache/kernels.json"
        self.assertEqual(self.emulate(*self.answer).returncode, 0)
        written = record.stat().st_mtime_ns
        self.assertEqual(self.emulate(*self.answer).returncode, 0)
        self.assertEqual(record.stat().st_mtime_ns, written)
        self.assertEqual(self.emulate(*self.answer, "-ctk", "q8_0").returncode, 0)
        ((card, known),) = json.loads(record.read_text()).items()
        self.assertEqual(len(known["models"]), 2)
        wrong_places = {key: [[9] * 7, times] for key, (_, times) in known["models"].items()}
        for damage in "{", "[]", {card: 3}, {card: {**known, "models": 1}}, {card: {**known, "models": wrong_places}}:
            record.write_text(damage if isinstance(damage, str) else json.dumps(damage))
            self.assertEqual(self.emulate(*self.answer).returncode, 0)

    def test_the_plan_takes_its_decoding_speed_from_the_timed_kernels(self):
        def predicted():
            plan = json.loads(self.emulate("plan", "-m", self.model, "--json").stdout)
            return plan["predicted"]["decode_tokens_per_second"]

        before = predicted()
        record = self.folder / "cache/kernels.json"
        cards = json.loads(record.read_text())
        for card in cards.values():
            for _, times in card["models"].values():
                times[0] = 10
        record.write_text(json.dumps(cards))
        self.assertLess(predicted(), min(before, 1 / 39))  # four layers of ten seconds

    def test_selftest_reports_what_passes_what_is_missing_and_what_fails(self):
        result = self.emulate("selftest", "--quick", MOE_EMULATED_GPUS="64MiB,64MiB")
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertRegex(result.stdout, r"(?s)CUDA0: Emulated GPU.*CUDA1: Emulated GPU.*\n\d{3} checks, 0 failed")
        self.assertRegex(result.stdout, r"router +fused +kept .*\n +router +in parts +right")
        result = self.emulate("selftest", "--quick", MOE_EMULATED_FAULTS="no-flags,broken-kernel")
        self.assertEqual(result.returncode, 1)
        self.assertRegex(result.stdout, r"FAILED +F32 matrix(.|\n)*unavailable +hand-off by flags")
        self.assertIn("No GPU to check", self.succeed("selftest", "--quick").stdout)


class Full(WithModel):
    def test_selftest_at_real_sizes(self):
        result = self.succeed("selftest", program=MOE_RUN_EMULATED, MOE_EMULATED_GPUS="512MiB")
        self.assertRegex(result.stdout, r"measured: reads .* link .*\n\d+ checks, 0 failed")
        self.assertRegex(result.stdout, r"attention +tensor cores +\w+ +[\d.]+ +\d+ +\d+ +32 heads of 256")


if __name__ == "__main__":
    main()
