"""Every weight format against ggml's own decoder."""

import sys
from pathlib import Path

from harness import BUILD, KEPT, ROOT, ProgramTest, main, run


class Formats(ProgramTest):
    def with_gguf(self, *arguments):
        """Runs a script in an environment that has the `gguf` package, and makes that the first time."""
        python = KEPT / "gguf-python/bin/python"
        if not python.exists() or run("-c", "import gguf", program=python).returncode != 0:
            made = run("-m", "venv", python.parents[1], program=sys.executable).returncode == 0
            if not made or run("-m", "pip", "install", "gguf==0.19.0", program=python).returncode != 0:
                self.skipTest("the gguf package cannot be installed")
        return self.succeed(*arguments, program=python).stdout

    def test_random_blocks_unpack_to_the_very_same_values(self):
        script = Path(__file__).with_name("ggml_blocks.py")
        lines = self.with_gguf(script, BUILD / "tests/program/unpack_blocks").splitlines()
        self.assertEqual([line for line in lines if not line.endswith(" equal")], [])
        self.assertGreaterEqual(len(lines), 23)

    def test_the_codebooks_are_what_their_script_writes(self):
        written = self.with_gguf(ROOT / "scripts/codebooks.py")
        self.assertEqual(written, (ROOT / "core/formats/codebook_entries.h").read_text())


if __name__ == "__main__":
    main()
