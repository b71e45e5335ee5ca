"""Runs clang-tidy on each source that a change reaches: tidy.py BUILD STAMPS.

A source that passes leaves a stamp in the folder STAMPS, named by a hash of its text, the project's headers that it
includes, its flags and the linter's settings. It is linted again only when one of those has changed. BUILD must have
been built, since Ninja's log tells the headers. A source that it has not compiled is always linted.
"""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@functools.cache
def hash_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else ""


def inputs_by_source(build: Path) -> dict[Path, set[Path]]:
    """The files of the project that each source reads, itself included."""
    inputs: dict[Path, set[Path]] = {}
    for record in output_of("ninja", "-C", build, "-t", "deps").split("\n\n"):
        paths = [Path(os.path.normpath(build / line.strip())) for line in record.splitlines()[1:]]
        if paths:
            inputs.setdefault(paths[0], set()).update(path for path in paths if path.is_relative_to(ROOT))
    return inputs


def cuda_arguments(build: Path) -> list[str]:
    """clang-tidy knows neither nvcc's flags nor today's CUDA, so it reads the kernels as C++."""
    found = re.search(r"DETAILS_CUDAToolkit:INTERNAL=\[([^;\]]*)", (build / "CMakeCache.txt").read_text())
    headers = ["-I.", "-Iinclude", "-isystem", found[1] if found else "", "-include", "scripts/lib/cuda_builtins.h"]
    return ["--", "-x", "c++", "-std=c++20", *headers]


def main(build: Path, stamps: Path) -> int:
    stamps.mkdir(parents=True, exist_ok=True)
    tracked = output_of("git", "-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    flags: dict[Path, str] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        flags[Path(entry["file"])] = flags.get(Path(entry["file"]), "") + entry["command"]
    sources = [ROOT / name for name in tracked if ROOT / name in flags and (ROOT / name).exists()]
    if not sources:
        sys.exit(f"{build} compiles no source on its own; build it with scripts/build -DMOE_TESTS=ON")
    inputs = inputs_by_source(build)
    linter = output_of("clang-tidy", "--version").splitlines()[0]
    settings = [ROOT / ".clang-tidy", ROOT / "scripts/lib/cuda_builtins.h", Path(__file__).resolve()]

    def stamp_of(source: Path) -> Path:
        hashes = [hash_of(path) for path in sorted({source, *inputs.get(source, ()), *settings})]
        return (
            stamps / hashlib.sha256(repr((linter, flags[source].replace(str(ROOT), ""), hashes)).encode()).hexdigest()
        )

    def passes(source: Path) -> bool:
        arguments = cuda_arguments(build) if source.suffix == ".cu" else ["-p", str(build)]
        result = subprocess.run(
            ["clang-tidy", "--quiet", str(source), *arguments], cwd=ROOT, capture_output=True, text=True
        )
        if result.returncode == 0:
            stamp_of(source).touch()
        else:
            print(result.stdout + result.stderr, flush=True)
        return result.returncode == 0

    reached = [source for source in sources if source not in inputs or not stamp_of(source).exists()]
    print(f"clang-tidy reads {len(reached)} of {len(sources)} sources", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, sorted(reached, key=lambda source: -source.stat().st_size)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
