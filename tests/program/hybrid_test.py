"""Every way to share a model between the emulated GPU and the CPU gives the same logits."""

from harness import F32_TOLERANCE, MOE_RUN_EMULATED, QUANTISED_TOLERANCE, ProgramTest, main, run
from tiny_model import ARCHITECTURES, TinyModel

# For a model of four layers: flags, and the layers whose experts they put on the GPU.
EXPERT_PLACEMENTS = {"--cpu-moe --expert-cache 0": 0, "--n-cpu-moe 2 --expert-cache 0": 2, "-ngl all": 4}
# Flags, and what the plan of the tiny model then says.
PLACEMENTS = {
    **{flags: f"4 of 4 layers and {layers * 6} of 24 experts" for flags, layers in EXPERT_PLACEMENTS.items()},
    "-ngl 1": "0 of 4 layers",
    "-ngl 3 --n-cpu-moe 3": "2 of 4 layers and 6 of 24 experts",
    "--expert-cache 2MiB": "0 of 24 experts, with 40 % of the rest cached",
    "--n-cpu-moe 3 --expert-cache 1MiB --no-graphs": "6 of 24 experts, with 26 % of the rest cached",
    "-ts 1,1 --expert-cache 1MiB --reproducible --no-pin": "GPU 1",
}


class Hybrid(ProgramTest):
    def check(self, model, expected, tolerance, flags, plan, **variables):
        actual = self.logits(model, *flags.split(), program=MOE_RUN_EMULATED, **variables)
        self.assertIn(plan, self.notes)
        self.assert_close(actual, expected, tolerance, f"{model.stem} {flags} {variables or ''}")


class Quick(Hybrid):
    def setUp(self):
        super().setUp()
        self.choose_tokens(14)
        self.model = TinyModel().write(self.folder / "qwen35moe.gguf")

    def test_placements(self):
        expected = self.logits(self.model)
        for flags, plan in PLACEMENTS.items():
            cards = {"MOE_EMULATED_GPUS": "256MiB,256MiB"} if "-ts" in flags else {}
            for batch in 1, 11:  # 11 tokens take the path of prompts, and the 3 left over that of decoding.
                self.check(self.model, expected, F32_TOLERANCE, f"{flags} -ub {batch}", plan, **cards)

    def test_hand_off_under_many_schedules(self):
        self.choose_tokens(3)
        expected = self.logits(self.model)
        for seed in range(8):
            flags = "--expert-cache 0 -ub 1"
            self.check(self.model, expected, F32_TOLERANCE, flags, "CUDA graphs", MOE_EMULATED_SEED=str(seed))

    def test_every_architecture(self):
        for kind in ARCHITECTURES:
            model = TinyModel(kind).write(self.folder / f"{kind}.gguf")
            self.check(model, self.logits(model), F32_TOLERANCE, "-ub 11 --n-cpu-moe 1 --expert-cache 500KiB", "GPU 0")

    def test_an_answer_is_the_same_as_on_the_cpu(self):
        flags = (
            "-m",
            self.model,
            "-p",
            "a b c",
            "-n",
            6,
            "--temp",
            0,
            "--ignore-eos",
            "-c",
            64,
            "--expert-cache",
            "1MiB",
        )
        self.assertEqual(self.succeed(*flags, program=MOE_RUN_EMULATED).stdout, self.succeed(*flags).stdout)

    def test_no_flags_take_the_roomiest_card_or_say_why_not(self):
        self.choose_tokens(2)
        expected = self.logits(self.model)
        for cards, plan in {
            "64MiB,256MiB": "GPU 1",
            "": "Running on the CPU alone",
            "9MiB": "no layer fits",
        }.items():
            self.check(self.model, expected, F32_TOLERANCE, "", plan, MOE_EMULATED_GPUS=cards)

    def test_a_placement_that_cannot_fit_is_refused_before_loading(self):
        result = run("-m", self.model, "-p", "a", "-ngl", "all", program=MOE_RUN_EMULATED, MOE_EMULATED_GPUS="12MiB")
        self.assertEqual(result.returncode, 2)
        self.assertRegex(result.stderr, r"^[^\n]*needs .* on GPU 0.* it fits with[^\n]*\n$")


class Full(Hybrid):
    """Against llama.cpp, over 150 tokens, with real head sizes."""

    def check_type(self, name, tolerance):
        model = self.synthesise("--type", name)
        expected = self.peer_logits(model)
        for flags, layers in EXPERT_PLACEMENTS.items():
            for batch in 1, 512:
                self.check(model, expected, tolerance, f"{flags} -ub {batch}", f"4 layers and {layers * 16} of 64")
        size = "40MiB" if name == "F32" else "6MiB"
        for flags in "-ub 1", "-ub 40 --reproducible":
            self.check(model, expected, tolerance, f"--expert-cache {size} {flags}", "of the rest cached")

    def test_f32(self):
        self.check_type("F32", F32_TOLERANCE)

    def test_q4_k_m(self):
        self.check_type("Q4_K_M", QUANTISED_TOLERANCE)


if __name__ == "__main__":
    main()
