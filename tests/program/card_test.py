"""Whole models on a real card, against the CPU. With MOE_CHECK_EMULATED set, the card is the emulator's.

The case Quantised takes its model from MOE_CHECK_MODEL.
"""

import json
import os

from harness import F32_TOLERANCE, MOE_RUN, MOE_RUN_EMULATED, QUANTISED_TOLERANCE, ProgramTest, main, run
from tiny_model import ARCHITECTURES, LARGE_FAMILIES, TinyModel, model_of

PROGRAM = MOE_RUN_EMULATED if os.environ.get("MOE_CHECK_EMULATED") else MOE_RUN
ON_CARD = {"program": PROGRAM, "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0")}
# With --reproducible the fused kernels run, even where the plain ones are faster at these sizes.
FIXED = "--reproducible"


class OnCard(ProgramTest):
    def setUp(self):
        super().setUp()
        self.choose_tokens(24)
        model = TinyModel().write(self.folder / "probe.gguf")
        notes = run("logits", "-m", model, "--tokens", self.tokens_file, "-o", os.devnull, **ON_CARD).stderr
        if "Running on the CPU alone" in notes:
            self.skipTest(notes.splitlines()[0])

    def compare(self, model, placements, tolerance, shared=()):
        expected = self.logits(model, "-ngl", 0, "-c", 64, *shared, program=PROGRAM)
        for flags in placements:
            actual = self.logits(model, "-c", 64, *shared, *flags, **ON_CARD)
            label = " ".join(map(str, (os.path.basename(model), *shared, *flags)))
            self.assert_close(actual, expected, tolerance, label)
            with self.subTest(label):
                self.assertNotRegex(self.notes, "warning: (CUDA|decoding goes by events|.*could not be pinned)")


class Floats(OnCard):
    def test_every_architecture_as_a_prompt_and_token_by_token(self):
        for architecture in *ARCHITECTURES, *LARGE_FAMILIES:
            model = model_of(architecture).write(self.folder / f"{architecture}.gguf")
            self.compare(model, [("-ub", 24), ("-ub", 1, FIXED)], F32_TOLERANCE)

    def test_experts_in_ram_by_every_route(self):
        cached = ("--cpu-moe", "--expert-cache", "1MiB")
        placements = [
            ("--cpu-moe", "--expert-cache", 0, "-ub", 1),
            (*cached, "-ub", 1),
            (*cached, "-ub", 1, FIXED),
            (*cached, "-ub", 1, "--no-graphs"),
            (*cached, "-ub", 3, FIXED),
            (*cached, "-ub", 11),
            (*cached, "-ub", 11, "--no-pin"),
        ]
        self.compare(TinyModel().write(self.folder / "hybrid.gguf"), placements, F32_TOLERANCE)

    def test_drafts_change_no_text(self):
        model = TinyModel().add_mtp_head().write(self.folder / "head.gguf")
        asking = "-m", model, "--raw", "-p", "abcabc", "-n", 16, "--temp", 0, "-l", "97+4", "-c", 64, "--cpu-moe", FIXED
        expected = self.succeed(*asking, "--spec-type", "none", **ON_CARD).stdout
        for flags in ("--spec-type", "draft-mtp,ngram-simple"), ("-md", model):
            result = self.succeed(*asking, *flags, **ON_CARD)
            self.assertEqual(result.stdout, expected)
            self.assertIn("drafted tokens accepted", result.stderr)

    def test_two_cards_by_layers_and_with_every_layer_split(self):
        both = {"program": PROGRAM, "CUDA_VISIBLE_DEVICES": "0,1", "MOE_EMULATED_GPUS": "256MiB,256MiB"}
        model = TinyModel().write(self.folder / "hybrid.gguf")
        if len(json.loads(run("plan", "-m", model, "--json", **both).stdout)["gpus"]) < 2:
            self.skipTest("there is no GPU besides the first")
        expected = self.logits(model, "-ngl", 0, "-c", 64, program=PROGRAM)
        for flags in "-ts 1,1 -ub 10", "-sm tensor -ub 11", "-sm tensor -ub 1", "-sm tensor -ub 1 --no-peer-access":
            for experts in "", "--cpu-moe --expert-cache 1MiB":
                actual = self.logits(model, "-c", 64, *flags.split(), *experts.split(), **both)
                self.assert_close(actual, expected, F32_TOLERANCE, f"{flags} {experts}")
                self.assertNotIn("warning", self.notes)

    def test_quantised_caches(self):
        model = TinyModel().write(self.folder / "hybrid.gguf")
        for keys, values in ("q8_0", "q8_0"), ("q5_1", "q4_0"):
            self.compare(model, [("-ub", 1, FIXED), ("-ub", 11)], F32_TOLERANCE, ("-ctk", keys, "-ctv", values))


class Quantised(OnCard):
    def test_the_named_model(self):
        placements = [("-ub", 24), ("-ub", 1), ("-ub", 1, "--cpu-moe", "--expert-cache", "3GiB")]
        self.compare(os.environ["MOE_CHECK_MODEL"], placements, QUANTISED_TOLERANCE)


if __name__ == "__main__":
    main()
