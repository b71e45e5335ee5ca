"""Prints core/formats/codebook_entries.h, by decoding a probe block for each entry. It needs `pip install gguf`."""

import struct
import textwrap
from collections.abc import Callable
from dataclasses import dataclass

import gguf  # type: ignore[import-not-found, unused-ignore]
import numpy  # type: ignore[import-not-found, unused-ignore]

HEADER = """\
// Written by scripts/codebooks.py. These are constants of the IQ formats, which the authors of ggml designed and chose
// (https://github.com/ggml-org/ggml, MIT licence).
//
// An entry picks a level for each of its values, the first lowest, in 16 bits together. `levels` has a byte for each.
#pragma once

#include <cstdint>

namespace moe {

// clang-format off"""


@dataclass(frozen=True)
class Book:
    name: str
    type_name: str
    size: int
    entry_values: int
    top_bits_at: int  # the byte of a block that takes what exceeds the first index's low byte
    level_of: Callable[[float], float]  # undoes the scale of a block with D = 1 and all else zero


BOOKS = (
    Book("IQ1Book", "IQ1_S", 2048, 8, 34, lambda value: 8 * value + 7),
    Book("IQ2XXSBook", "IQ2_XXS", 256, 8, 3, lambda value: 8 * value),
    Book("IQ2XSBook", "IQ2_XS", 512, 8, 3, lambda value: 8 * value),
    Book("IQ2SBook", "IQ2_S", 1024, 8, 66, lambda value: 8 * value),
    Book("IQ3XXSBook", "IQ3_XXS", 256, 4, 3, lambda value: 4 * value),
    Book("IQ3SBook", "IQ3_S", 512, 4, 66, lambda value: value),
)


def probe(book: Book, index: int) -> list[int]:
    kind = gguf.GGMLQuantizationType[book.type_name]
    block = bytearray(struct.pack("<eB", 1, index % 256).ljust(gguf.GGML_QUANT_SIZES[kind][1], b"\0"))
    block[book.top_bits_at] = index // 256
    values = gguf.quants.dequantize(numpy.frombuffer(block, numpy.uint8), kind)
    return [round(book.level_of(float(value))) for value in values[: book.entry_values]]


def declare(book: Book) -> str:
    entries = [probe(book, index) for index in range(book.size)]
    levels = sorted({level for entry in entries for level in entry})
    bits = 16 // book.entry_values
    packed = (sum(levels.index(level) << bits * place for place, level in enumerate(entry)) for entry in entries)
    rows = textwrap.indent(textwrap.fill(", ".join(f"0x{entry:04x}" for entry in packed), 112), " " * 8)
    return f"""
struct {book.name} {{
    static constexpr int entry_values = {book.entry_values};
    static constexpr uint64_t levels = 0x{bytes(reversed(levels)).hex()};
    static constexpr uint16_t entries[] = {{
{rows}}};
}};"""


if __name__ == "__main__":
    print(HEADER + "\n".join(map(declare, BOOKS)) + "\n// clang-format on\n\n}  // namespace moe")
