"""Prints what can be counted in the compiled CUDA kernels, beside the targets. It needs no card.

It fails if a kernel spills, a table is empty, or a target is missed. It takes cuobjdump and nvdisasm from the path,
or else those that scripts/check-cuda-12 has installed.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from machine_code import Code, Kernel, Program, loads_between_waits, read_library
from random_model import usual_model, write_model

ROOT = Path(__file__).resolve().parents[1]
FORMAT_FILE = re.compile(r"(i?q\d.*|mxfp4|floats)\.h")
PRODUCT_KERNELS = {"dense": "mixed_matvec_kernel", "gate and up": "gate_and_up_kernel", "down": "down_kernel"}
LARGE_READERS = (*PRODUCT_KERNELS.values(), "router_kernel", "delta_step_kernel", "tensor_attention_kernel")
TUNED = (86, 89)  # the architectures that the targets are for, besides one for the P100
WARP_LANES = 32


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    most: float | None = None
    least: float | None = None

    @property
    def target(self) -> str:
        return f"{self.most:g} or less" if self.most is not None else f"{self.least:g} or more" if self.least else ""

    @property
    def is_missed(self) -> bool:
        return (self.most is not None and self.value > self.most) or self.value < (self.least or 0)


def loop_of_format(kernel: Kernel, header: str) -> Code:
    """The longest loop that has code of one weight format alone."""

    def formats(loop: Code) -> set[str]:
        return {name for instruction in loop for name in instruction.files if FORMAT_FILE.fullmatch(name)}

    return max((loop for loop in kernel.loops() if formats(loop) == {header}), key=len)


def weights_in(loop: Code) -> int:
    """By its multiplies: four weights for a dp4a, or one for each of the P100's that takes two signed halves."""
    quads = sum(instruction.opcode.startswith("IDP") for instruction in loop)
    return 4 * quads or sum(instruction.opcode == "XMAD.S16.S16" for instruction in loop)


def product_figures(program: Program, architecture: int) -> Iterator[Figure]:
    limits = {"Q4_K": 45, "Q6_K": 76, "Q8_0": 45} if architecture in TUNED else {}
    for role, name in PRODUCT_KERNELS.items():
        (kernel,) = program.named(name)
        for weights in "Q4_K", "Q6_K", "Q8_0":
            loop = loop_of_format(kernel, f"{weights.lower()}.h")
            most = 80 if (architecture, weights) == (60, "Q4_K") else limits.get(weights)
            yield Figure(f"instructions for 32 weights: {weights}, {role}", 32 * len(loop) / weights_in(loop), most)
        waits = loads_between_waits(loop_of_format(kernel, "q4_k.h"))
        yield Figure(f"waits for a block of Q4_K: {role}", len(waits), 2 if architecture in TUNED else None)


def loading_loops(kernel: Kernel, is_wanted: Callable[[Code], bool]) -> list[Code]:
    return [loop for loop in kernel.loops() if is_wanted(loop) and any(each.loaded_bytes for each in loop)]


def attention_figures(program: Program, architecture: int) -> Iterator[Figure]:
    """For heads of 256, whose blocks have 128 threads. A multiprocessor has 65,536 registers."""

    def kilobytes_in_flight(kernel: Kernel, loop: Code) -> float:
        warps = 65536 // (WARP_LANES * ((kernel.registers + 7) // 8 * 8))
        return warps // 4 * 128 * max(loads_between_waits(loop)) / 1024

    (plain,) = program.named("attend_kernel")
    # Its loops over an F16 cache are the short ones that know no format.
    loops = loading_loops(plain, lambda loop: not any(FORMAT_FILE.fullmatch(n) for i in loop for n in i.files))
    batched = [loop for loop in loops if sum(each.opcode.startswith("FFMA") for each in loop) >= 64]
    yield Figure("KB in flight: FP32 attention, F16", min(kilobytes_in_flight(plain, x) for x in batched), least=16)
    if architecture < 80:
        return
    in_flight = []
    for kernel in program.named("tensor_attention_kernel"):
        (loop,) = loading_loops(kernel, lambda loop: any(each.opcode.startswith("HMMA") for each in loop))
        in_flight.append(kilobytes_in_flight(kernel, loop))
        if re.search(r"INS_3F16ES\d_EE", kernel.name):
            narrowest = min(each.loaded_bytes for each in loop if each.loaded_bytes)
            yield Figure("bits of a load from the F16 cache", 8 * narrowest, least=128)
            yield Figure("KB in flight: tensor attention, F16", in_flight[-1], least=16)
    yield Figure("KB in flight: tensor attention, the least of any types", min(in_flight), least=16)


def others_for_each_mma(kernel: Kernel) -> float:
    """On the longest way through the loop that multiplies."""
    loops = [loop for loop in kernel.loop_ranges() if any("MMA" in kernel.code[place].opcode for place in loop)]
    way = kernel.longest_round(max(loops, key=len))
    return len(way) / sum("MMA" in each.opcode for each in way) - 1


def prompt_figures(program: Program) -> Iterator[Figure]:
    for kernel in sorted(program.named("tile_product_kernel"), key=others_for_each_mma):
        length, rest = re.findall(r"kernelINS_(\d)(\w+)", kernel.name)[0]
        yield Figure(f"other instructions for each mma: {rest[: int(length)]}", others_for_each_mma(kernel), 12)
    for role, name in ("attention, at worst", "prompt_attention_kernel"), ("delta rule", "delta_chunks_kernel"):
        yield Figure(f"other instructions for each mma: {role}", max(map(others_for_each_mma, program.named(name))), 12)


def faults_of(program: Program) -> list[str]:
    spills = [f"{kernel.name} spills {kernel.stack_bytes} bytes" for kernel in program.kernels if kernel.stack_bytes]
    return spills + [f"{name} is empty" for name, has_data in program.tables.items() if not has_data]


def code_figures(program: Program, architecture: int) -> Iterator[Figure]:
    yield from product_figures(program, architecture)
    yield from attention_figures(program, architecture)
    if architecture in TUNED:
        yield from prompt_figures(program)
    yield Figure("kernels that spill, and empty tables", len(faults_of(program)), 0)
    yield Figure("IQ codebooks", sum("codebook" in name for name in program.tables), least=6)


def launch_figures(lister: Path) -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "hollow.gguf")
        write_model(model, "qwen35moe", *usual_model(48, mtp_blocks=0), hollow=True)
        listing = subprocess.run([lister, model], check=True, stdout=subprocess.PIPE, text=True).stdout
    launches, wave = ([line.split() for line in part.splitlines()] for part in listing.split("\n\n"))
    yield Figure("launches for a wave of a prompt's experts", len(wave), 4, 1)
    yield Figure("launches for a token", len(launches), 450)
    large = [int(blocks) for name, blocks, _, _ in launches if any(part in name for part in LARGE_READERS)]
    yield Figure("blocks in a launch that reads over 1 MB", min(large), least=128)
    yield Figure("KB of shared memory in a block", max(int(launch[3]) for launch in launches + wave) / 1024, 48)


def print_table(title: str, figures: list[Figure]) -> None:
    print(f"| {title} | counted | target |\n|---|---:|---|")
    for figure in figures:
        print(f"| {figure.name} | {figure.value:.4g} | {figure.target}{', MISSED' if figure.is_missed else ''} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("builds", type=Path, nargs="*", default=[ROOT / "build"], help="folders with tests [build]")
    builds = parser.parse_args().builds
    os.environ["PATH"] += os.pathsep + str(
        Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "libmoe-tests/cuda-12/bin").expanduser()
    )
    if not (shutil.which("cuobjdump") and shutil.which("nvdisasm")):
        parser.error("cuobjdump and nvdisasm are missing; scripts/check-cuda-12 installs them")
    tables = {}
    for build in builds:
        library = build / "gpu/libmoe_gpu.a"
        if not library.exists():
            parser.error(f"there is no {library}; build it with scripts/build -DMOE_TESTS=ON")
        for architecture, program in read_library(library).items():
            tables[f"sm_{architecture}"] = list(code_figures(program, architecture))
            for fault in faults_of(program):
                print(f"sm_{architecture}: {fault}", file=sys.stderr)
    if not tables:
        parser.error("the builds have no machine code for a GPU")
    tables["Qwen3.5-122B on a 3090 Ti"] = list(launch_figures(builds[0] / "bench-launches"))
    for title, figures in tables.items():
        print_table(title, figures)
    sys.exit(any(figure.is_missed for figures in tables.values() for figure in figures))


if __name__ == "__main__":
    main()
