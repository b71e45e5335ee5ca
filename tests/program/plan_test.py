"""moe-run plan on the real shapes of big models, and placements through the whole program."""

import csv
import io
import itertools
import json
import os
import re
import subprocess
import time
from pathlib import Path

from harness import MOE_RUN, MOE_RUN_EMULATED, ROOT, SHARED, ProgramTest, main, run
from tiny_model import TinyModel

TWO_XEONS = "pack:2 [numa(memory=256GB)] core:22 pu:2"
# For each file in examples/placements: the model, the topology and the cards.
EXAMPLES = {
    "two-xeons-3090ti": ("122b", TWO_XEONS, "3090ti"),
    "two-p100": ("35b", "pack:1 [numa(memory=64GB)] core:16 pu:1", "p100,p100"),
    "two-l40s": ("35b", "pack:1 [numa(memory=256GB)] core:32 pu:1", "l40s,l40s"),
    "xeon-w-two-3090": ("35b", "pack:1 [numa(memory=128GB)] core:10 pu:2", "3090,3090"),
    "two-xeons-3060": ("122b", "pack:2 [numa(memory=96GB)] core:16 pu:2", "3060"),
}


class BigModels(ProgramTest):
    def hollow(self, shape):
        path = self.folder / f"{shape}.gguf"
        if not path.exists():
            self.peer("synth", shape, path, "--hollow")
        return path

    def plan(self, shape, *flags):
        plan = json.loads(self.succeed("plan", "-m", self.hollow(shape), "--json", *flags).stdout)
        for memory in plan["ram"], *plan["gpus"]:
            self.assertLessEqual(memory["planned_bytes"], memory["budget_bytes"])
        self.assertGreater(plan["predicted"]["decode_tokens_per_second"], 0)
        return plan

    def test_two_xeons_and_a_card_of_24_gib(self):
        machine = ("--topology", TWO_XEONS, "--vram", "24GiB")
        plan = self.plan("122b", *machine)
        self.assertEqual({layer["dense"] for layer in plan["layers"]} | {plan["output"]}, {"gpu.0"})
        self.assertGreater(plan["gpus"][0]["planned_bytes"], 0.9 * plan["gpus"][0]["budget_bytes"])
        self.assertEqual([node["threads"] for node in plan["nodes"]], [22, 22])
        self.assertAlmostEqual(plan["nodes"][0]["expert_bytes"] / plan["nodes"][1]["expert_bytes"], 1, delta=0.02)
        self.assertEqual(plan["context"], 32768)

        guessed = self.plan("122b", *machine, "-ngl", 14, "-t", 79, "--mmap", 0)
        self.assertEqual(sum(layer["dense"] == "gpu.0" for layer in guessed["layers"]), 13)
        self.assertIn("leaving the placement to the planner", guessed["predicted"]["best_change"])
        refused = run("plan", "-m", self.hollow("122b"), *machine, "-ngl", 18)
        self.assertEqual(refused.returncode, 2)
        self.assertRegex(refused.stderr, "needs .* on GPU 0.* there is .* it fits with no placement flags")

        self.succeed("plan", "-m", self.hollow("122b"), *machine, "-o", self.folder / "plan.toml")
        self.assertEqual(self.plan("122b", *machine, "--placement", self.folder / "plan.toml"), plan)

    def test_the_rates_set_the_uploads(self):
        def plan(*flags):
            return self.plan("122b", "--topology", TWO_XEONS, "--gpu", "3090ti", *flags)

        usual, slow_link = plan(), plan("--pcie-rate", 0.1)
        self.assertEqual([each["batch_tokens"] for each in (usual, plan("-b", 2048))], [8192, 2048])
        self.assertLess(slow_link["gpus"][0]["uploads_per_token"], 1)
        self.assertGreater(usual["gpus"][0]["uploads_per_token"], 8)
        self.assertEqual(plan("--reproducible")["gpus"][0]["uploads_per_token"], 0)

    def test_the_machines_of_users_gain_from_each_card(self):
        for shape, cards in itertools.product(("122b", "35b"), ("p100,p100", "l40s,l40s", "3090,3090", "3090,p100")):
            for context in (), ("-c", 32768):
                machines = (), ("--gpu", cards.split(",")[0]), ("--gpu", cards)
                plans = [self.plan(shape, "--topology", TWO_XEONS, *context, *each)["predicted"] for each in machines]
                for speed in "prompt_tokens_per_second", "decode_tokens_per_second":
                    for fewer, more in itertools.pairwise(plans):
                        self.assertGreater(more[speed], 0.99 * fewer[speed], (shape, cards, speed))

    def test_a_second_card_speeds_up_a_long_prompt(self):
        for card in "3090", "l40s":
            plans = [self.plan("122b", "--topology", TWO_XEONS, "--gpu", each) for each in (card, f"{card},{card}")]
            one, two = (plan["predicted"]["prompt_tokens_per_second"] for plan in plans)
            self.assertGreater(two, 1.3 * one, card)

    def test_every_layer_is_split_where_that_wins_and_a_note_says_by_how_much(self):
        for shape, cards, shards, note in (
            (
                "35b",
                "3060,3060",
                [0, 1],
                r"split every layer. Against -sm layer, decoding is predicted to change by \+",
            ),
            ("122b", "3090,3090", [], r"With -sm tensor, decoding is predicted to change by \+\d+ % and prompts by -"),
        ):
            result = self.succeed("plan", "-m", self.hollow(shape), "--topology", TWO_XEONS, "--gpu", cards, "--json")
            self.assertEqual(json.loads(result.stdout)["tensor_parallel"], shards)
            self.assertRegex(result.stderr, note)

    def test_a_card_that_is_left_out_can_be_had_with_the_flag_that_the_note_gives(self):
        machine = ("--topology", TWO_XEONS, "--gpu", "3090,p100")
        shares = re.search(r"leaves out GPU 1.*-ts (\d+,\d+)", run("plan", "-m", self.hollow("122b"), *machine).stderr)
        plan = self.plan("122b", *machine, "-ts", shares[1])
        self.assertEqual(sum(layer["dense"] == "gpu.0" for layer in plan["layers"]), int(shares[1].split(",")[0]))
        named = self.plan("122b", *machine, "-dev", "CUDA0,CUDA1")
        self.assertEqual({layer["dense"] for layer in named["layers"]}, {"gpu.0", "gpu.1"})

    def test_a_pattern_for_up_and_down_leaves_whole_experts_in_the_vram_of_the_gates(self):
        plan = self.plan("35b", "--topology", TWO_XEONS, "--gpu", "3090", "-ngl", 99, "-ot", ".ffn_(up|down)_exps.=CPU")
        gate_bytes = 40 * 256 * 2048 * 512 * 144 // 256  # in Q4_K
        self.assertAlmostEqual(plan["gpus"][0]["expert_bytes"] / gate_bytes, 1, delta=0.01)

    def test_a_smaller_kv_cache_leaves_its_room_to_the_experts(self):
        flags = ("--topology", TWO_XEONS, "--gpu", "3060", "-c", 122880, "-ub", 512)
        plain, small = (self.plan("122b", *flags, *more)["gpus"][0] for more in ((), ("-ctk", "q5_1", "-ctv", "q4_0")))
        saved_bytes = 122880 * 12 * 2 * (2 * 256 * 2 - 8 * (24 + 18))
        self.assertEqual(plain["state_bytes"] - small["state_bytes"], saved_bytes)
        self.assertEqual(small["cache_bytes"] - plain["cache_bytes"], saved_bytes)

    def test_the_examples_fit_their_machines(self):
        self.assertEqual({path.stem for path in (ROOT / "examples/placements").iterdir()}, set(EXAMPLES))
        for name, (shape, topology, cards) in EXAMPLES.items():
            machine = ("--topology", topology, "--gpu", cards)
            for flags in (), ("--placement", ROOT / f"examples/placements/{name}.toml"):
                with self.subTest(name):
                    self.assertNotIn("cpu", {layer["dense"] for layer in self.plan(shape, *machine, *flags)["layers"]})

    def test_real_topologies_are_planned_or_rightly_refused(self):
        model = self.hollow("122b")
        outcomes = set()
        for topology in (SHARED / "data/topologies").glob("*.xml"):
            machine = ("--topology", topology, "--vram", "24GiB")
            # Enough cards leave in RAM only what must be there.
            ram_bytes = self.plan("122b", "--topology", topology, "--vram", "80GiB")["ram"]["budget_bytes"]
            fits = ram_bytes + (23 << 30) > model.stat().st_size
            outcomes.add(fits)
            if fits:
                self.plan("122b", *machine)
            else:
                result = run("plan", "-m", model, *machine)
                self.assertEqual(result.returncode, 2)
                self.assertIn("more of RAM or VRAM", result.stderr)
        self.assertEqual(outcomes, {True, False})


class Placements(ProgramTest):
    def setUp(self):
        super().setUp()
        self.model = TinyModel().write(self.folder / "model.gguf")
        self.file = self.folder / "mine.toml"

    def test_rates_are_measured_once_and_a_damaged_cache_does_no_harm(self):
        def speed(*flags):
            result = self.succeed("plan", "-m", self.model, "--json", *flags, MOE_CACHE=str(self.folder))
            return json.loads(result.stdout)["predicted"]["decode_tokens_per_second"]

        (self.folder / "rates.json").write_text("[{")
        first = speed()
        self.assertEqual(speed(), first)
        self.assertNotEqual(speed("--remeasure"), first)

    def test_a_described_machine_and_what_is_assumed_of_it(self):
        flags = ("plan", "-m", self.model, "--gpu", "3090", "--ram", "512GB", "-c", 20000)
        plan = json.loads(self.succeed(*flags, "--sockets", 2, "--cores", 22, "--pcie-rate", 25, "--json").stdout)
        self.assertEqual([node["threads"] for node in plan["nodes"]], [22, 22])
        self.assertEqual(plan["ram"]["budget_bytes"], 512 << 30)
        rates = {rate["name"]: (rate["value"], rate["source"]) for rate in plan["rates"]}
        self.assertEqual((rates["ram-rate"], rates["pcie-rate"]), ((55, "assumed"), (25, "given")))
        predicted = plan["predicted"]
        self.assertEqual(predicted["prompt_tokens"], 20000)
        seconds = 20000 / predicted["prompt_tokens_per_second"]
        self.assertAlmostEqual(predicted["seconds_to_read_full_context"] / seconds, 1, delta=0.01)
        self.assertRegex(
            self.succeed(*flags).stdout,
            r"(?s)for one of 20000 tokens; .* to read the full context.*Measured +cpu: .*"
            r"Assumed +gpu.0: 702 GB/s.*the CPU is this machine's",
        )

    def test_a_rule_that_never_matches_gets_a_warning(self):
        self.file.write_text("version = 1\n[[place]]\non = 'cpu'\n[[place]]\nlayers = 1\non = 'gpu'\n")
        notes = self.succeed("plan", "-m", self.model, "--placement", self.file, "-ot", "expz=CPU").stderr
        self.assertIn(f"warning: {self.file}:6: the rule never matches", notes)
        self.assertIn("warning: -ot expz=CPU never matches", notes)

    def test_names_stay_text_in_the_tables_of_bench(self):
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        name = "=1+1|<b>*x*\n.toml"
        Path(name).write_text("version = 1\n")
        flags = ("bench", "-m", self.model, "--placement", name, "-p", 2, "-n", 0, "-r", 1)
        (row,) = self.succeed(*flags).stdout.splitlines()[2:]
        self.assertTrue(row.startswith(r"| =1+1\|\<b\>\*x\* .toml |"), row)
        (cells,) = csv.DictReader(io.StringIO(self.succeed(*flags, "-o", "csv").stdout))
        self.assertEqual(cells["placement"], "'" + name)

    def test_flags_come_before_the_file(self):
        self.file.write_text("version = 1\ncontext = 100\nbatch_tokens = 7\n[cpu]\nthreads = 1\n")
        plan = json.loads(self.succeed("plan", "-m", self.model, "--json", "--placement", self.file, "-c", 50).stdout)
        self.assertEqual((plan["context"], plan["batch_tokens"], plan["nodes"][0]["threads"]), (50, 7, 1))

    def test_too_many_threads_are_cut_with_a_note(self):
        self.assertIn("threads are cut", self.succeed("-m", self.model, "-p", "a", "-n", 1, "-t", 9999).stderr)

    def test_bench_sweeps_files_and_splits_the_time(self):
        self.file.write_text("version = 1\nbatch_tokens = 7\n")
        flags = ("-m", self.model, "--placement", f"auto,{self.file}", "-p", 20, "-n", 0, "-r", 1, "-o", "json")
        results = json.loads(self.succeed("bench", *flags).stdout)
        self.assertEqual([(row["placement"], row["n_ubatch"]) for row in results], [("auto", 20), (str(self.file), 7)])
        for row in results:
            self.assertGreater(min(row["predicted_ts"], row["cpu_dense_ms"], row["cpu_experts_ms"]), 0)
            self.assertLessEqual(row["cpu_dense_ms"] + row["cpu_experts_ms"] + row["gpu_ms"], 1000 / row["avg_ts"])

    def test_tune_writes_the_last_change_that_it_kept(self):
        table = self.succeed("tune", "-m", self.model, "-p", 1024, "-n", 8, "-t", 1, "-o", self.file).stdout
        rows = [line.split("|")[1].strip() for line in table.splitlines()[2:]]
        self.assertEqual([row.removesuffix(" (kept)") for row in rows], ["none", "-ub 1024", "-ub 256"])
        best = [row for row in rows if row.endswith("(kept)")][-1].replace("none", "-ub 512")
        plan = json.loads(self.succeed("plan", "-m", self.model, "--json", "--placement", self.file).stdout)
        self.assertEqual(f"-ub {plan['batch_tokens']} (kept)", best)

    def test_an_idle_chat_leaves_every_thread_asleep(self):
        command = [MOE_RUN, "-m", self.model, "-n", "2", "-ngl", "0"]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as chat:
            os.write(chat.stdin.fileno(), b"hello\n")
            self.assertTrue(any(b"Prompt:" in line for line in chat.stderr))
            for _ in range(600):
                states = {path.read_text().split()[2] for path in Path(f"/proc/{chat.pid}/task").glob("*/stat")}
                if states == {"S"}:
                    break
                time.sleep(0.05)
            self.assertEqual(states, {"S"})


class Emulated(ProgramTest):
    def setUp(self):
        super().setUp()
        self.model = TinyModel().write(self.folder / "model.gguf")

    def emulate(self, *arguments, cards="64MiB,64MiB"):
        return self.succeed(*arguments, program=MOE_RUN_EMULATED, MOE_EMULATED_GPUS=cards, MOE_CACHE=str(self.folder))

    def test_llama_cpps_flags(self):
        for flags, expected in {
            "-ts 1,1": "gpu.0 gpu.0 gpu.0 gpu.1",
            "-ts 1,1 -ngl 4": "cpu gpu.0 gpu.0 gpu.1",
            "-ts 1/1 -dev CUDA1,CUDA0": "gpu.1 gpu.1 gpu.1 gpu.0",
            "-sm none -mg 1": "gpu.1 gpu.1 gpu.1 gpu.1",
            "-dev none": "cpu cpu cpu cpu",
            r"-ngl 99 -dev CUDA0 -ot blk\.[0]{1,2}\.=CPU,blk\.1\.=CUDA1 -ot exps=CPU": "cpu gpu.1 gpu.0 gpu.0",
        }.items():
            plan = json.loads(self.emulate("plan", "-m", self.model, "-c", 16, "--json", *flags.split()).stdout)
            self.assertEqual(" ".join(layer["dense"] for layer in plan["layers"]), expected, flags)

    def test_a_sweep_goes_on_past_a_row_that_cannot_fit(self):
        flags = ("-ngl", "all", "--n-cpu-moe", "0,3,4", "-t", "1,79", "-p", 2, "-n", 0, "-r", 1, "--mmap", "0,1")
        result = self.emulate("bench", "-m", self.model, *flags, "--fit-target", 9, "-o", "json", cards="24MiB")
        self.assertEqual(sorted(row["n_cpu_moe"] for row in json.loads(result.stdout)), [3, 3, 4, 4])
        self.assertEqual(result.stderr.count("Skipping placement"), 2)

    def test_a_costly_flag_is_obeyed_and_a_faster_command_shown(self):
        self.emulate("plan", "-m", self.model)
        rates = json.loads((self.folder / "rates.json").read_text())
        slow_cpu = {key: [7e11, 1e13, 1e10, 1e10] if "GPU" in key else [1e7, 1e7, 1e7] for key in rates}
        (self.folder / "rates.json").write_text(json.dumps(slow_cpu))
        notes = self.emulate("-m", self.model, "-ngl", 2, "-p", "it's", "-n", 1, "-c", 64).stderr
        self.assertIn("1 of 4 layers", notes)
        self.assertIn(f"\n  moe-run -m {self.model} -p 'it'\\''s' -n 1 -c 64\n", notes)


if __name__ == "__main__":
    main()
