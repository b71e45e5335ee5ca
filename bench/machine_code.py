"""Reads the machine code of CUDA kernels, as nvdisasm prints it, and finds their loops and their waits for memory."""

import re
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

INSTRUCTION = re.compile(r"\s+/\*[0-9a-f]+\*/\s+\{?\s*(@!?\w+\s+)?([A-Z][\w.]*)([^;}]*)")
LOAD_BYTES = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}


@dataclass(frozen=True)
class Instruction:
    opcode: str
    operands: str
    files: frozenset[str]  # the sources that it was inlined from
    is_conditional: bool = False

    @property
    def loaded_bytes(self) -> int:
        """Of global memory, for one thread."""
        name, *modifiers = self.opcode.split(".")
        if name not in ("LDG", "LD"):
            return 0
        return next((LOAD_BYTES[each] for each in modifiers if each in LOAD_BYTES), 4)

    @property
    def registers(self) -> list[int]:
        return [int(number) for number in re.findall(r"\bR(\d+)", self.operands)]


Code = list[Instruction]


@dataclass
class Kernel:
    name: str
    registers: int = 0
    stack_bytes: int = 0
    code: Code = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)

    def target_of(self, instruction: Instruction) -> int | None:
        label = re.search(r"\((\.L\w+)\)", instruction.operands)
        return self.labels[label[1]] if instruction.opcode.startswith("BRA") and label else None

    def loop_ranges(self) -> Iterator[range]:
        """Each is found by its backward branch."""
        for end, instruction in enumerate(self.code):
            target = self.target_of(instruction)
            if target is not None and target < end:
                yield range(target, end + 1)

    def loops(self) -> Iterator[Code]:
        return (self.code[places.start : places.stop] for places in self.loop_ranges())

    def longest_round(self, loop: range) -> Code:
        """The longest way through a loop that has branches, but no loop of its own."""
        ways: dict[int, list[int]] = {loop.start: []}
        for place in loop[:-1]:
            instruction = self.code[place]
            target = self.target_of(instruction)
            if target in range(loop.start + 1, place):
                raise ValueError(f"{self.name} has a loop within its loop")
            goes_on = target is None or instruction.is_conditional or "," in instruction.operands
            for following in [place + 1] * goes_on + [target] * (target is not None):
                if place in ways and following is not None:
                    ways[following] = max(ways.get(following, []), [*ways[place], place], key=len)
        return [self.code[place] for place in [*ways[loop[-1]], loop[-1]]]


def loads_between_waits(loop: Code) -> list[int]:
    """The bytes that a thread has in flight at each wait of one round, once the loop is under way.

    A wait is the first use of a register that a load has yet to fill. It ends when all loads so far have arrived.
    """
    pending: set[int] = set()
    in_flight = 0
    waits = []
    for index, instruction in enumerate(loop * 2):
        if pending.intersection(instruction.registers):
            waits += [in_flight] if index >= len(loop) else []
            pending.clear()
            in_flight = 0
        if instruction.loaded_bytes:
            first = instruction.registers[0]
            pending.update(range(first, first + max(instruction.loaded_bytes // 4, 1)))
            in_flight += instruction.loaded_bytes
    return waits


@dataclass
class Program:
    """All the code for one architecture."""

    kernels: list[Kernel] = field(default_factory=list)
    tables: dict[str, bool] = field(default_factory=dict)  # whether each has anything but zeros

    def read(self, listing: str, usage: str) -> None:
        for section in listing.split("\t.section\t")[1:]:
            name = section[: section.index(",")]
            if name.startswith(".text."):
                kernel = read_kernel(name.removeprefix(".text."), section)
                if found := re.search(rf"{re.escape(kernel.name)}:\s+REG:(\d+) STACK:(\d+)", usage):
                    kernel.registers, kernel.stack_bytes = int(found[1]), int(found[2])
                self.kernels.append(kernel)
            elif name.startswith(".nv.global"):
                for table in section.split("\t.type\t")[1:]:
                    symbol = table.split(",")[0].strip()
                    has_data = re.search(r"0x(?!00)[0-9a-f]{2}\b", table) is not None
                    self.tables[symbol] = self.tables.get(symbol, True) and has_data

    def named(self, part: str) -> list[Kernel]:
        return [kernel for kernel in self.kernels if part in kernel.name]


def read_kernel(name: str, section: str) -> Kernel:
    kernel = Kernel(name)
    files: frozenset[str] = frozenset()
    follows_code = True
    for line in section.splitlines():
        if line.startswith("\t//## File"):
            named = frozenset(Path(path).name for path in re.findall(r'"([^"]+)"', line))
            files, follows_code = named if follows_code else files | named, False
        elif line.startswith(".L") and line.endswith(":"):
            kernel.labels[line[:-1]] = len(kernel.code)
        elif found := INSTRUCTION.match(line):
            kernel.code.append(Instruction(found[2], found[3], files, bool(found[1])))
            follows_code = True
    return kernel


def read_library(library: Path) -> dict[int, Program]:
    """By architecture. It takes cuobjdump and nvdisasm from the path."""

    def output_of(*command: str | Path) -> str:
        return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout

    programs: dict[int, Program] = {}
    with tempfile.TemporaryDirectory() as folder:
        output_of("cuobjdump", "--extract-elf", "all", library.resolve())
        for cubin in sorted(Path(folder).iterdir()):
            architecture = int(re.findall(r"sm_(\d+)", cubin.name)[-1])
            programs.setdefault(architecture, Program()).read(
                output_of("nvdisasm", "--print-line-info-inline", cubin),
                output_of("cuobjdump", "--dump-resource-usage", cubin),
            )
    return programs
