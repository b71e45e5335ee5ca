"""What users stored with a release must open whole in every later one.

Each folder holds what that release wrote for a small random Qwen3.5 MoE model, and is never changed:

    converted.gguf       its conversion of the checkpoint
    logits.f32           its logits for TOKENS
    routes.csv           the routes that it recorded meanwhile, and replay.json what it made of them
    placement.toml       its plan for MACHINE, with the first layer's experts on the CPU
    sequence-TYPE.bin    the sequence that it saved before the last of TOKENS, with that type of KV cache

and for a small random gpt-oss model, windows.gguf:

    windows-TYPE.bin     the sequence that it saved before the last of LONG_TOKENS, with all positions of every layer
    windows.f32          its logits for that last token, with each type
"""

import ctypes
import json
from pathlib import Path

from harness import BUILD, F32_TOLERANCE, ProgramTest, main, read_rows

FIRST = Path(__file__).with_name("0.1.0")
MODEL = FIRST / "converted.gguf"
TOKENS = [1, 4, 2, 7, 5, 3, 3, 6, 1, 2, 0, 4]
LONG_TOKENS = [position * position % 37 for position in range(71)]
MACHINE = "--topology", "pack:2 [numa(memory=16GB)] core:4 pu:2", "--gpu", "3090"


class Wishes(ctypes.Structure):
    _fields_ = [
        ("size", ctypes.c_size_t),
        *((name, ctypes.c_char_p) for name in ("placement_file", "key_type", "value_type")),
        ("vram_bytes", ctypes.c_uint64),
        *((name, ctypes.c_int32) for name in ("context", "sequences", "batch", "threads", "cpu_only", "reproducible")),
    ]


class Released(ProgramTest):
    def setUp(self):
        super().setUp()
        self.rows = read_rows(FIRST / "logits.f32", len(TOKENS))

    def test_a_converted_model(self):
        self.use_tokens(TOKENS)
        self.assert_close(self.logits(MODEL, "-ub", 1), self.rows, F32_TOLERANCE, "the release's logits")

    def test_a_placement_file(self):
        plan = json.loads(
            self.succeed("plan", "-m", MODEL, "--placement", FIRST / "placement.toml", *MACHINE, "--json").stdout
        )
        self.assertEqual(
            [plan[key] for key in ("context", "batch_tokens", "cache_type_k", "output")], [48, 48, "q8_0", "gpu.0"]
        )
        self.assertEqual(
            [(layer["dense"], layer["gpu_experts"]) for layer in plan["layers"]], [("gpu.0", ""), ("gpu.0", "0-2")]
        )
        self.assertEqual([node["threads"] for node in plan["nodes"]], [4, 4])
        self.assertEqual(plan["gpus"][0]["cache_bytes"], 19968)

    def test_recorded_routes(self):
        replayed = json.loads(self.succeed("replay", FIRST / "routes.csv", "--cache-fraction", 0.5, "--json").stdout)
        expected = json.loads((FIRST / "replay.json").read_text())
        self.assertEqual({key: replayed[key] for key in expected}, expected)

    def continue_saved(self, path, stem, context, last_token, expected):
        library = ctypes.CDLL(str(BUILD / "lib/libmoe.so"))
        for cache_type in b"f16", b"q8_0":
            wishes = Wishes(ctypes.sizeof(Wishes), None, cache_type, cache_type, context=context, threads=1, cpu_only=1)
            model = ctypes.c_void_p()
            self.assertEqual(library.moe_model_load(bytes(path), ctypes.byref(wishes), None, ctypes.byref(model)), 0)
            self.addCleanup(library.moe_model_destroy, model)
            saved = (FIRST / f"{stem}-{cache_type.decode()}.bin").read_bytes()
            self.assertEqual(library.moe_sequence_restore(model, 0, saved, ctypes.c_size_t(len(saved))), 0)
            token, row = (ctypes.c_int32 * 3)(0, last_token, 1), (ctypes.c_float * len(expected[0]))()
            self.assertEqual(
                library.moe_model_decode(model, token, ctypes.c_size_t(1), row, ctypes.c_size_t(len(row))), 0
            )
            self.assert_close([row], [expected[cache_type != b"f16"]], F32_TOLERANCE, f"{stem}, {cache_type.decode()}")

    def test_saved_sequences(self):
        self.continue_saved(MODEL, "sequence", 48, TOKENS[-1], self.rows[-1:] * 2)

    def test_saved_sequences_that_have_left_their_windows(self):
        self.continue_saved(FIRST / "windows.gguf", "windows", 96, LONG_TOKENS[-1], read_rows(FIRST / "windows.f32", 2))


if __name__ == "__main__":
    main()
