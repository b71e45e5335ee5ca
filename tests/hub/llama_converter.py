"""Runs llama.cpp's own converter on a small checkpoint, for F32. It runs where torch is installed.

As a program: llama_converter.py LLAMA_CPP_SOURCE CHECKPOINT OUT.gguf [FLAG...]

The converter knows tokenizers by a hash of real vocabularies, so the file gets none. It always writes DeepSeek V4's
experts as MXFP4, whose products round their inputs, so those are widened.
"""

import importlib
import json
import runpy
import shutil
import sys
import tempfile
import types
from pathlib import Path

from transformers import AutoConfig

source, checkpoint, output = map(Path, sys.argv[1:4])
sys.path[:0] = [str(source), str(source / "gguf-py")]
sys.modules["sentencepiece"] = types.ModuleType("sentencepiece")  # It would go unused.
sys.modules["sentencepiece"].SentencePieceProcessor = None
sys.modules["sentencepiece"].__spec__ = importlib.machinery.ModuleSpec("sentencepiece", None)
gguf, base = importlib.import_module("gguf"), importlib.import_module("conversion.base")
add_tensor, prepare_metadata = gguf.GGUFWriter.add_tensor, base.TextModel.prepare_metadata


def add_widened_tensor(writer, name, values, raw_dtype=None, **options):
    if raw_dtype == gguf.GGMLQuantizationType.MXFP4:
        values, raw_dtype = gguf.dequantize(values, raw_dtype), None
    add_tensor(writer, name, values, raw_dtype=raw_dtype, **options)


def prepare_without_vocabulary(model, vocab_only):
    def set_vocab():
        model.gguf_writer.add_tokenizer_model("no_vocab")
        model.gguf_writer.add_vocab_size(model.hparams["vocab_size"])

    model.set_vocab = set_vocab
    prepare_metadata(model, vocab_only)


gguf.GGUFWriter.add_tensor, base.TextModel.prepare_metadata = add_widened_tensor, prepare_without_vocabulary
config = json.loads((checkpoint / "config.json").read_text())
if config["architectures"][0].startswith(("Step", "Qwen4")):
    AutoConfig.from_pretrained = None  # The converter then reads the published settings, which are those that it knows.
with tempfile.TemporaryDirectory() as folder:
    shutil.copytree(checkpoint, folder, dirs_exist_ok=True)
    tokens = list(range(config.get("text_config", config)["vocab_size"]))  # Gemma's embedding is cut to their number.
    Path(folder, "tokenizer.json").write_text(json.dumps({"model": {"vocab": tokens}, "added_tokens": []}))
    sys.argv = ["convert", folder, "--outfile", str(output), "--outtype", "f32", *sys.argv[4:]]
    runpy.run_path(str(source / "convert_hf_to_gguf.py"), run_name="__main__")
