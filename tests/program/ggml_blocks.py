"""Holds libmoe's unpacking against the `gguf` package's, on random bytes. It runs where that package is installed."""

import subprocess
import sys

import gguf
import numpy

tool = sys.argv[1]
names = subprocess.run([tool], capture_output=True, text=True, check=True).stdout.split(", ")
numpy.seterr(all="ignore")
for name in names:
    kind = gguf.GGMLQuantizationType[name]
    blocks = numpy.random.default_rng(1).integers(0, 256, (2001, gguf.GGML_QUANT_SIZES[kind][1]), numpy.uint8)
    expected = gguf.quants.dequantize(blocks, kind).ravel()
    output = subprocess.run([tool, str(kind.value)], input=blocks.tobytes(), capture_output=True, check=True).stdout
    equal = numpy.array_equal(numpy.frombuffer(output, numpy.float32), expected, equal_nan=True)
    print(name, "equal" if equal else "different")
