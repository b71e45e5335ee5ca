"""Checks who includes whom. A folder may include itself, and the folders on the lines above its own."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LAYERS = (
    ("core",),
    ("cpu", "gpu", "placement", "libmoe/gguf", "libmoe/json"),
    ("libmoe/experts", "libmoe/text", "libmoe/hub"),
    ("libmoe/model", "libmoe/hardware"),
    ("libmoe/runtime",),
    ("libmoe/serving",),
    ("libmoe/api", "moe-run"),
)
LEVELS = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}
PUBLIC = "moe"  # the headers of include/
CLIENTS = ("include", "python", "llama-backend", "examples")  # which see only those
UNRESTRICTED = ("tests", "bench", "scripts")


def folder_of(path: str) -> str:
    parts = path.split("/")
    return "/".join(parts[:2]) if parts[0] == "libmoe" else parts[0]


def may_include(folder: str, other: str) -> bool:
    if folder == other or folder in UNRESTRICTED:
        return True
    if other == PUBLIC:
        return folder in (*CLIENTS, "libmoe/api")
    return folder in LEVELS and other in LEVELS and LEVELS[other] < LEVELS[folder]


def main() -> int:
    patterns = ("*.h", "*.hpp", "*.c", "*.cpp", "*.cu", "*.cuh")
    listing = ("git", "-C", str(ROOT), "ls-files", "--cached", "--others", "--exclude-standard", "--", *patterns)
    faults = [
        f"{name} includes {header}; see the layers in docs/architecture.md"
        for name in subprocess.run(listing, capture_output=True, text=True, check=True).stdout.splitlines()
        if (ROOT / name).exists()
        for header in re.findall(r'^#include "([^"]+/[^"]+)"', (ROOT / name).read_text(), re.MULTILINE)
        if not may_include(folder_of(name), folder_of(header))
    ]
    sys.stderr.writelines(f"{fault}\n" for fault in faults)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
