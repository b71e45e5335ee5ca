"""The C headers and the exported symbols against `interface.txt`, so that no compiled program breaks.

That file only grows: by new lines, or by members at the end of an enum or of a struct that begins with its size.
"""

import re
import unittest
from pathlib import Path

from harness import BUILD, ROOT, main, run

RECORDED = Path(__file__).with_name("interface.txt").read_text().splitlines()


def declarations(*headers):
    """One to a line, without comments."""
    lines = []
    for header in headers:
        text = re.sub(r"/\*.*?\*/", "", (ROOT / "include/moe" / header).read_text(), flags=re.S)
        text = re.sub(r"#ifdef __cplusplus.*?#endif", "", text, flags=re.S)
        lines += re.findall(r"^#define \w+ .*\S", text, re.M)
        lines += re.findall(r"[^;{]+(?:\{.*?\}[^;]*)?;", re.sub(r"^#.*", "", text, flags=re.M), re.S)
    return [" ".join(line.split()) for line in lines]


def functions_in(lines):
    return {name for line in lines for name in re.findall(r"^[\w *]+ (moe_\w+)\(", line)}


def exported_by(library):
    return set(run("--dynamic", "--defined-only", "--just-symbols", library, program="nm").stdout.split())


class Interface(unittest.TestCase):
    maxDiff = None

    def test_the_headers_are_as_recorded(self):
        self.assertEqual(declarations("common.h", "experts.h", "placement.h", "model.h"), RECORDED)

    def test_the_libraries_export_those_functions_and_nothing_else(self):
        everything = functions_in(RECORDED)
        self.assertEqual(exported_by(BUILD / "lib/libmoe.so.0"), everything)
        for_models = functions_in(declarations("model.h"))
        self.assertEqual(exported_by(BUILD / "lib/libmoe-experts.so.0"), everything - for_models)


if __name__ == "__main__":
    main()
