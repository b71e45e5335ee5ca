"""Runs `offloaded_models.py` where torch is installed."""

from pathlib import Path

from checkpoints_test import HUB_CACHE, PYTHON, Checkpoints
from harness import main, run


class Offload(Checkpoints):
    def run_cases(self, name):
        result = run(Path(__file__).with_name("offloaded_models.py"), name, program=PYTHON, HF_HUB_CACHE=HUB_CACHE)
        print(result.stdout)
        if result.returncode == 77:
            self.skipTest(result.stdout)
        self.assertEqual(result.returncode, 0, result.stderr)

    def test_random_models(self):
        self.run_cases("Random")

    def test_a_real_model(self):
        self.run_cases("Real")


if __name__ == "__main__":
    main()
