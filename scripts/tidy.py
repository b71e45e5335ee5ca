"""Runs clang-tidy on each source that a change reaches: tidy.py BUILD STAMPS.

A source that passes leaves a stamp in the folder STAMPS, named by a hash of its text, the project's headers that it
includes, its flags and the linter's settings. It is linted again only when one of those has changed. BUILD must have
been configured. Sources that it compiles together are linted together, since most of the time goes to the system's
headers. A source that relies on its neighbour's includes therefore fails only when a change reaches it alone.
"""

import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CUDA_BUILTINS = ROOT / "scripts/lib/cuda_builtins.h"
# These findings would come from the grouping itself.
GROUP_OPTIONS = ["--checks=-bugprone-suspicious-include", "--extra-arg=-Wno-shadow"]


@dataclass(frozen=True)
class Unit:
    """Sources that are read in one compilation."""

    sources: tuple[Path, ...]
    flags: tuple[str, ...]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@functools.cache
def hash_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def includes_of(path: Path) -> list[Path]:
    """The files of the project that a file names in its #include lines."""
    names = re.findall(r'^\s*#include [<"](.+?)[>"]', path.read_text(), re.MULTILINE)
    candidates = dict.fromkeys(folder / name for name in names for folder in (ROOT, ROOT / "include"))
    return [candidate for candidate in candidates if candidate.is_file()]


def inputs_of(source: Path) -> set[Path]:
    inputs, unread = set(), [source]
    while unread:
        if (path := unread.pop()) not in inputs:
            inputs.add(path)
            unread += includes_of(path)
    return inputs


def cuda_flags(build: Path) -> tuple[str, ...]:
    """clang-tidy knows neither nvcc's flags nor today's CUDA, so it reads the kernels as C++."""
    found = re.search(r"DETAILS_CUDAToolkit:INTERNAL=\[([^;\]]*)", (build / "CMakeCache.txt").read_text())
    headers = ["-I.", "-Iinclude", "-isystem", found[1] if found else "", "-include", str(CUDA_BUILTINS)]
    return ("-x", "c++", "-std=c++20", *headers)


def units_of(build: Path) -> set[Unit]:
    """What the build compiles of this tree."""
    names = output_of("git", "-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    ours = {ROOT / name for name in names if (ROOT / name).exists()}
    units = set()
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        sources = includes_of(file) if file.parent.name == "Unity" else [file]
        flags = cuda_flags(build) if file.suffix == ".cu" else shlex.split(entry["command"].split(" -o ")[0])[1:]
        if ours.intersection(sources):
            units.add(Unit(tuple(source for source in sources if source in ours), tuple(flags)))
    return units


def main(build: Path, stamps: Path) -> int:
    stamps.mkdir(parents=True, exist_ok=True)
    units = units_of(build)
    if not units:
        sys.exit(f"{build} compiles no source of this tree; build it with scripts/build -DMOE_TESTS=ON")
    linter = output_of("clang-tidy", "--version").splitlines()[0]
    settings = [ROOT / ".clang-tidy", Path(__file__).resolve()]

    def stamp_of(source: Path, unit: Unit) -> Path:
        inputs = {*inputs_of(source), *settings, *([CUDA_BUILTINS] if source.suffix == ".cu" else [])}
        key = repr((linter, unit.flags, [hash_of(path) for path in sorted(inputs)])).replace(str(ROOT), "")
        return stamps / hashlib.sha256(key.encode()).hexdigest()

    def passes(unit: Unit) -> bool:
        *others, last = unit.sources
        options = GROUP_OPTIONS if others else []
        includes = [f"-include{other}" for other in others]
        command = ["clang-tidy", "--quiet", *options, str(last), "--", *unit.flags, *includes]
        result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
        if result.returncode == 0:
            for source in unit.sources:
                stamp_of(source, unit).touch()
        else:
            print(result.stdout + result.stderr, flush=True)
        return result.returncode == 0

    reached = [
        Unit(sources, unit.flags)
        for unit in units
        if (sources := tuple(source for source in unit.sources if not stamp_of(source, unit).exists()))
    ]
    reached.sort(key=lambda unit: -sum(source.stat().st_size for source in unit.sources))
    print(f"clang-tidy reads {len(reached)} of {len(units)} compilations", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, reached))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
