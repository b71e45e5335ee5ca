"""`libmoe.Experts` against NumPy, with bad input, threads, signals and forks."""

import os
import signal
import threading

import numpy as np
from harness import ProgramTest, main
from tiny_model import EXPERTS, EXPERTS_USED, HIDDEN, TinyModel

import libmoe

WIDTH = 96


def reference(gate, up, down, x, ids, weights):
    gated, value = (np.einsum("tvwh,th->tvw", matrix[ids].astype(float), x) for matrix in (gate, up))
    return np.einsum("tv,tvhw,tvw->th", weights, down[ids], gated / (1 + np.exp(-gated)) * value)


class OnlyDlpack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class Experts(ProgramTest):
    def setUp(self):
        super().setUp()
        self.random = np.random.default_rng(1)
        self.matrices = [self.floats(EXPERTS, *shape) / 8 for shape in [(WIDTH, HIDDEN)] * 2 + [(HIDDEN, WIDTH)]]
        self.engine = libmoe.Experts(max_tokens=16)
        self.engine.add(0, *self.matrices, experts_used=EXPERTS_USED)

    def floats(self, *shape):
        return self.random.standard_normal(shape, np.float32)

    def batch(self, tokens):
        """Many tokens repeat an id."""
        ids = self.random.integers(EXPERTS, size=(tokens, EXPERTS_USED), dtype=np.int32)
        return self.floats(tokens, HIDDEN), ids, self.floats(tokens, EXPERTS_USED)

    def check(self, matrices, layer=0, tokens=5, tolerance=1e-4):
        batch = self.batch(tokens)
        actual, expected = self.engine(layer, *batch), reference(*matrices, *batch)
        self.assertEqual(actual.shape, expected.shape)
        self.assertLessEqual(np.linalg.norm(actual - expected), tolerance * np.linalg.norm(expected))

    def test_batches_of_any_size(self):
        for tokens in 0, 1, 16, 17, 100:
            self.check(self.matrices, tokens=tokens)
        self.assertEqual(self.engine.statistics.visits, 134 * EXPERTS_USED)

    def test_an_id_of_minus_one_skips_a_visit(self):
        x, ids, weights = self.batch(20)
        ids[::2, 0] = ids[3] = -1
        expected = reference(*self.matrices, x, ids, np.where(ids < 0, 0, weights))
        for kind in np.int32, np.int64:
            np.testing.assert_allclose(self.engine(0, x, ids.astype(kind), weights), expected, atol=1e-3)

    def test_weights_in_halves_of_one_array_may_be_freed(self):
        both = np.concatenate(self.matrices[:2], axis=1).astype(np.float16)
        self.engine.add(7, both[:, :WIDTH], both[:, WIDTH:], self.matrices[2], experts_used=EXPERTS_USED)
        both[:] = np.nan
        self.assertEqual(self.engine.shape(7), (EXPERTS, EXPERTS_USED, HIDDEN, WIDTH))
        self.check(self.matrices, layer=7, tolerance=2e-3)

    def test_quantised_weights(self):
        def in_q8_0(matrix):
            codes = np.rint(matrix * 128).astype(np.int8).reshape(*matrix.shape[:2], -1, 32)
            scales = np.full((*codes.shape[:3], 1), 1 / 128, np.float16)
            blocks = np.concatenate([scales.view(np.uint8), codes.view(np.uint8)], axis=-1)
            return libmoe.Quantised(blocks.reshape(*matrix.shape[:2], -1), "Q8_0")

        self.engine.add(0, *map(in_q8_0, self.matrices), experts_used=EXPERTS_USED)
        self.check(self.matrices, tolerance=0.05)

    def test_a_layer_of_a_file(self):
        model = TinyModel("qwen3moe")
        self.engine.add_gguf(model.write(self.folder / "model.gguf"), 1)
        tensors = (model.tensors[f"blk.1.ffn_{role}_exps.weight"] for role in ("gate", "up", "down"))
        self.check([np.reshape(tensor.values, tensor.shape[::-1]) for tensor in tensors], layer=1)

    def test_arrays_of_dlpack_are_used_in_place(self):
        x, ids, weights = self.batch(3)
        out = np.empty_like(x)
        self.engine.submit(0, *map(OnlyDlpack, (x, ids.astype(np.int64), weights)), out=OnlyDlpack(out))
        x *= 2  # A copy would miss this.
        self.engine.wait()
        np.testing.assert_allclose(out, reference(*self.matrices, x, ids, weights), atol=1e-3)

    def test_bad_batches(self):
        x, ids, weights = self.batch(4)
        frozen = np.empty_like(x)
        frozen.flags.writeable = False
        for error, words, change in (
            (TypeError, "x must be an array", {"x": None}),
            (TypeError, "x must be an array", {"x": x.tolist()}),
            (TypeError, "x must hold float32", {"x": x.astype(float)}),
            (TypeError, "ids must hold", {"ids": weights}),
            (TypeError, "whole number", {"layer": 0.5}),
            (ValueError, "has 1 axes", {"x": x[0]}),
            (ValueError, "x has the shape", {"x": x[:, :32]}),
            (ValueError, "weights has the shape", {"weights": weights[:3]}),
            (ValueError, "transposed", {"x": np.asfortranarray(x)}),
            (ValueError, "read-only", {"out": frozen}),
            (ValueError, "overlap", {"out": x}),
            (ValueError, "expert", {"ids": ids + EXPERTS}),
            (ValueError, "expert", {"ids": ids.astype(np.int64) + 2**32}),
            (ValueError, "layer 1", {"layer": 1}),
        ):
            with self.subTest(words), self.assertRaisesRegex(error, words):
                self.engine(**{"layer": 0, "x": x, "ids": ids, "weights": weights, **change})
        self.check(self.matrices)

    def test_bad_layers_leave_the_old_one(self):
        gate, up, down = self.matrices
        for error, words, change in (
            (TypeError, "gate must hold", {"gate": gate.astype(float)}),
            (ValueError, "another number of rows", {"up": up[:, :32]}),
            (ValueError, "another number of experts", {"up": up[:2]}),
            (ValueError, "reversed", {"down": down[::-1]}),
            (ValueError, "expected one of", {"activation": "relu"}),
            (ValueError, "expected one of", {"gate": libmoe.Quantised(gate.view(np.uint8), "Q9")}),
            (ValueError, "has rows of", {"gate": libmoe.Quantised(gate.view(np.uint8), "Q8_0")}),
            (ValueError, "experts_used", {"experts_used": 0}),
        ):
            with self.subTest(words), self.assertRaisesRegex(error, words):
                self.engine.add(0, **{"gate": gate, "up": up, "down": down, "experts_used": 2, **change})
        self.check(self.matrices)

    def test_calls_out_of_turn(self):
        self.assertRaises(libmoe.OutOfTurn, self.engine.wait)
        self.engine.submit(0, *self.batch(2))
        self.assertRaises(libmoe.OutOfTurn, self.engine, 0, *self.batch(2))
        self.assertRaises(libmoe.Cancelled, self.engine.close)
        self.assertRaisesRegex(libmoe.OutOfTurn, "closed", self.engine, 0, *self.batch(2))

    def test_another_thread_runs_during_a_call_and_can_interrupt_it(self):
        """That thread is refused only if it runs while the call does, and it then sends Ctrl-C."""
        batch = self.batch(50_000)
        finished = threading.Event()

        def interrupt():
            while not finished.wait(0.001):
                try:
                    self.engine.shape(0)
                except libmoe.OutOfTurn:
                    return os.kill(os.getpid(), signal.SIGINT)

        self.addCleanup(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        self.addCleanup(finished.set)
        threading.Thread(target=interrupt).start()
        self.assertRaises(KeyboardInterrupt, self.engine, 0, *batch)
        self.assertLess(self.engine.statistics.tokens, len(batch[0]))
        self.check(self.matrices)

    def test_a_child_gets_an_error_and_may_make_its_own(self):
        self.check(self.matrices)
        if (child := os.fork()) == 0:
            signal.alarm(120)
            try:
                self.assertRaises(libmoe.Forked, self.engine, 0, *self.batch(2))
                self.engine = libmoe.Experts()
                self.engine.add(0, *self.matrices, experts_used=EXPERTS_USED)
                self.check(self.matrices)
                os._exit(0)
            finally:
                os._exit(1)
        self.assertEqual(os.waitpid(child, 0)[1], 0)
        self.check(self.matrices)


if __name__ == "__main__":
    main()
