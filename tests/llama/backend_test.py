"""An unmodified llama.cpp with libggml-moe.so, against itself without it."""

import functools
import re
import subprocess
from pathlib import Path

from harness import BUILD, CACHE, F32_TOLERANCE, QUANTISED_TOLERANCE, ProgramTest, main, read_rows, run
from tiny_model import EXPERTS, EXPERTS_USED, Tensor, TinyModel

QWENS = ("qwen3moe", "qwen3next", "qwen35moe")
BACKEND = BUILD / "lib/libggml-moe.so"
COUNTS = (
    r"libmoe: (?P<layers>\d+) layers ran (?P<batches>\d+) batches and (?P<visits>\d+) visits.*"
    r"joined (?P<joined>\d+) batches, with (?P<streamed>\d+) experts streamed and (?P<hits>\d+) cache hits"
)


@functools.cache
def driver(prefix):
    program = Path(CACHE.name, "llama_logits")
    source = Path(__file__).with_name("llama_logits.cpp")
    linking = (
        prefix / "lib/libllama.so",
        prefix / "lib/libggml.so",
        f"-Wl,-rpath,{prefix}/lib,--allow-shlib-undefined",
    )
    subprocess.run(["c++", source, "-idirafter", prefix / "include", *linking, "-o", program], check=True)
    return program


class Backend(ProgramTest):
    backend = BACKEND

    def setUp(self):
        super().setUp()
        self.prefix = Path(self.peer("run", "python", "-c", "import sys; print(sys.prefix)").stdout.strip())
        self.driver = driver(self.prefix)

    def tiny(self, kind):
        return TinyModel(kind).write(self.folder / "model.gguf")

    def llama_logits(self, model, batch, **variables):
        output = self.folder / "llama.f32"
        self.log = self.succeed(model, self.tokens_file, output, batch, program=self.driver, **variables).stderr
        return read_rows(output, self.token_count)

    def check(self, model, tolerance, label, batches=(150, 1), **variables):
        """Returns the engine's counts for each size of batch."""
        counts = []
        for batch in batches:
            expected = self.llama_logits(model, batch)
            self.assertNotRegex(self.log, COUNTS)
            actual = self.llama_logits(model, batch, GGML_BACKEND_PATH=str(self.backend), **variables)
            self.assert_close(actual, expected, tolerance, f"{label}, batches of {batch}")
            found = re.search(COUNTS, self.log)
            counts.append({name: int(count) for name, count in found.groupdict().items()} if found else None)
        return counts

    def check_all_visits(self, model, tolerance, label):
        for counts in self.check(model, tolerance, label):
            layers, used = (int(re.search(rf"{name} += (\d+)", self.log)[1]) for name in ("n_layer", "n_expert_used"))
            with self.subTest(label):
                self.assertEqual(counts["visits"], layers * used * self.token_count)
                self.assertNotIn("cannot be fused", self.log)


class OnTheCpu(Backend):
    def test_the_qwen_architectures(self):
        for kind in QWENS:
            self.check_all_visits(self.tiny(kind), F32_TOLERANCE, kind)
            model = self.synthesise("--type", "Q4_K_M", "--set", f"arch={kind}")
            self.check_all_visits(model, QUANTISED_TOLERANCE, f"{kind} Q4_K_M")

    def test_other_makers(self):
        for kind in "gpt-oss", "granitemoe", "mixtral", "minimax-m2":
            self.check_all_visits(self.tiny(kind), F32_TOLERANCE, kind)

    def test_gate_and_up_in_one_tensor(self):
        model = TinyModel("qwen35moe")
        for layer in range(model.layers):
            gate, up = (model.tensors.pop(f"blk.{layer}.ffn_{role}_exps.weight") for role in ("gate", "up"))
            columns, rows, _ = gate.shape
            both = gate.rows(0, 0)
            for expert in range(EXPERTS):
                both += gate.rows(expert * rows, rows) + up.rows(expert * rows, rows)
            model.tensors[f"blk.{layer}.ffn_gate_up_exps.weight"] = Tensor((columns, 2 * rows, EXPERTS), both)
        self.check_all_visits(model.write(self.folder / "model.gguf"), F32_TOLERANCE, "merged")

    def test_a_graph_that_cannot_be_fused_goes_back_to_llama_cpp(self):
        model = TinyModel("qwen3moe")
        model.add("blk.0.ffn_up_exps.scale", EXPERTS, mean=2)
        for counts in self.check(model.write(self.folder / "model.gguf"), F32_TOLERANCE, "scaled"):
            self.assertIn("cannot be fused", self.log)
            self.assertEqual(counts["visits"], (model.layers - 1) * EXPERTS_USED * self.token_count)

    def test_a_dense_model_and_an_unknown_type_are_left_alone(self):
        self.assertEqual(self.check(self.tiny("qwen3"), 0, "dense", batches=[150]), [None])
        self.peer("run", "llama-quantize", "--pure", self.synthesise("--type", "F32"), self.folder / "ternary", "TQ2_0")
        self.assertEqual(self.check(self.folder / "ternary", 0, "TQ2_0", batches=[150]), [None])

    def test_llama_bench_loads_it(self):
        model = self.tiny("qwen3moe")
        program = self.prefix / "bin/llama-bench"
        flags = ("-m", model, "-p", 16, "-n", 4, "-r", 1, "-t", 2, "-ncmoe", 99, "-v")
        log = self.succeed(*flags, program=program, GGML_BACKEND_PATH=str(BACKEND)).stderr
        self.assertGreater(int(re.search(COUNTS, log)["visits"]), 0)

    def test_bad_settings_are_named(self):
        arguments = (self.tiny("qwen3moe"), self.tokens_file, self.folder / "llama.f32", 150)
        for name, value in ("GGML_MOE_VRAM_MIB", "much"), ("GGML_MOE_PLACEMENT", "absent.toml"):
            result = run(*arguments, program=self.driver, GGML_BACKEND_PATH=str(BACKEND), **{name: value})
            with self.subTest(name):
                self.assertRegex(result.stderr, f"libmoe: .*{value}")
                self.assertIn(result.returncode, (0, 1))


class WithAGpu(Backend):
    backend = BUILD / "tests/llama/libggml-moe-emulated.so"

    def test_it_streams_prompts_and_caches_experts(self):
        placement = self.folder / "placement.toml"
        placement.write_text('version = 1\n[gpu.0]\nexpert_cache = "1 MiB"\n')
        variables = {"GGML_MOE_VRAM_MIB": "64", "GGML_MOE_PLACEMENT": str(placement), "MOE_EMULATED_GPUS": "256MiB"}
        prompt, decode = self.check(self.tiny("qwen3moe"), F32_TOLERANCE, "emulated", **variables)
        print(prompt, decode)
        self.assertGreater(prompt["joined"], 0)
        self.assertGreater(decode["hits"], 0)


if __name__ == "__main__":
    main()
