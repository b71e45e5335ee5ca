"""Runs clang-tidy on each source that a change reaches: tidy.py BUILD STAMPS.

A source that passes leaves a stamp in the folder STAMPS, named by a hash of its text, the project's headers that it
includes, its flags and the linter's settings. It is linted again only when one of those has changed. BUILD must have
been configured. Sources that it compiles together are linted one by one, which also shows a missing include.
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
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def includes_of(path: Path) -> list[Path]:
    """The files of the project that a file names in its #include lines."""
    names = re.findall(r'^\s*#include [<"](.+?)[>"]', path.read_text(), re.MULTILINE)
    return [folder / name for name in names for folder in (ROOT, ROOT / "include") if (folder / name).is_file()]


def inputs_of(source: Path) -> set[Path]:
    inputs, unread = set(), [source]
    while unread:
        if (path := unread.pop()) not in inputs:
            inputs.add(path)
            unread += includes_of(path)
    return inputs


def single_commands(build: Path) -> list[dict[str, str]]:
    """The build's compile commands, with one for each source of a unity file."""
    commands = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        file = Path(entry["file"])
        for source in includes_of(file) if file.parent.name == "Unity" else [file]:
            command = re.sub(r" -o \S+", "", entry["command"].replace(str(file), str(source)))
            commands.append({"directory": entry["directory"], "file": str(source), "command": command})
    return commands


def cuda_arguments(build: Path) -> list[str]:
    """clang-tidy knows neither nvcc's flags nor today's CUDA, so it reads the kernels as C++."""
    found = re.search(r"DETAILS_CUDAToolkit:INTERNAL=\[([^;\]]*)", (build / "CMakeCache.txt").read_text())
    headers = ["-I.", "-Iinclude", "-isystem", found[1] if found else "", "-include", "scripts/lib/cuda_builtins.h"]
    return ["--", "-x", "c++", "-std=c++20", *headers]


def main(build: Path, stamps: Path) -> int:
    stamps.mkdir(parents=True, exist_ok=True)
    tracked = output_of("git", "-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard").splitlines()
    flags: dict[Path, str] = {}
    commands = single_commands(build)
    (build / "tidy").mkdir(exist_ok=True)
    (build / "tidy/compile_commands.json").write_text(json.dumps(commands))
    for entry in commands:
        flags[Path(entry["file"])] = flags.get(Path(entry["file"]), "") + entry["command"]
    sources = [ROOT / name for name in tracked if ROOT / name in flags and (ROOT / name).exists()]
    if not sources:
        sys.exit(f"{build} compiles no source of this tree; build it with scripts/build -DMOE_TESTS=ON")
    linter = output_of("clang-tidy", "--version").splitlines()[0]
    settings = [ROOT / ".clang-tidy", ROOT / "scripts/lib/cuda_builtins.h", Path(__file__).resolve()]

    def stamp_of(source: Path) -> Path:
        hashes = [hash_of(path) for path in sorted({*inputs_of(source), *settings})]
        return (
            stamps / hashlib.sha256(repr((linter, flags[source].replace(str(ROOT), ""), hashes)).encode()).hexdigest()
        )

    def passes(source: Path) -> bool:
        arguments = cuda_arguments(build) if source.suffix == ".cu" else ["-p", str(build / "tidy")]
        result = subprocess.run(
            ["clang-tidy", "--quiet", str(source), *arguments], cwd=ROOT, capture_output=True, text=True
        )
        if result.returncode == 0:
            stamp_of(source).touch()
        else:
            print(result.stdout + result.stderr, flush=True)
        return result.returncode == 0

    reached = [source for source in sources if not stamp_of(source).exists()]
    print(f"clang-tidy reads {len(reached)} of {len(sources)} sources", flush=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(passes, sorted(reached, key=lambda source: -source.stat().st_size)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), Path(sys.argv[2])))
