"""seeds.py FOLDER: writes a folder of first inputs for each fuzzer."""

import json
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT / "tests/support"))

from tiny_model import ARCHITECTURES, Signed, TinyModel, vocabulary_keys, write_gguf  # noqa: E402

TEXT = "I'm a  camelCase 12345 tést\n\n日本<|im_start|> stop</s>"


def write_headers(folder):
    for kind in ARCHITECTURES:
        model = TinyModel(kind)
        model.keys = {key: value for key, value in model.keys.items() if not key.startswith("tokenizer.")}
        whole = model.write(folder / kind).read_bytes()
        size = whole.index(model.tensors["token_embd.weight"].values[:4].tobytes())
        (folder / kind).write_bytes(whole[: size | 1])  # An odd length stands for one that zeros follow.


def write_vocabularies(folder):
    for family in "default", "qwen35", "gpt-4o", "llama-bpe", "deepseek-v3":
        write_gguf(folder / family, {"text": TEXT, **vocabulary_keys(), "tokenizer.ggml.pre": family}, {})
    tokens = [f"<0x{byte:02X}>" for byte in range(256)] + ["▁", "a", "▁a", "st", "<s>", "</s>"]
    keys = {"model": "llama", "tokens": tokens, "scores": [float(-index) for index in range(len(tokens))]}
    keys["token_type"] = [Signed(kind) for kind in [6] * 256 + [1, 1, 1, 4, 3, 3]]
    write_gguf(folder / "llama", {"text": TEXT, **{f"tokenizer.ggml.{key}": value for key, value in keys.items()}}, {})


def write_checkpoints(folder):
    header, end = {"__metadata__": {"format": "pt"}}, 0
    for dtype, size in ("BF16", 2), ("F16", 2), ("F32", 4):
        header[dtype] = {"dtype": dtype, "shape": [3, 4], "data_offsets": [end, end := end + 12 * size]}
        text = json.dumps(header)
        (folder / dtype).write_text(text.ljust(len(text) | 1))


def write_placements(folder):
    shutil.copytree(ROOT / "examples/placements", folder, dirs_exist_ok=True)


def write_answers(folder):
    arguments = '{"s": "a\\u00e9\\ud83d\\ude42\\n", "i": [1, {"n": null}]}'
    outputs = (
        "<think>\nHm.\n</think>\n\nYes.",
        "So.\n<tool_call>\n<function=f>\n<parameter=s>\na\n</parameter>\n<parameter=i>\n1.0\n</parameter>\n</function>\n</tool_call>",
        f'<tool_call>\n{{"name": "f", "arguments": {arguments}}}\n</tool_call>',
        "<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>a</arg_value>\n</tool_call>",
        '<minimax:tool_call><invoke name="f"><parameter name="n">None</parameter></invoke></minimax:tool_call>',
        f'<|tool_call|>[{{"arguments": {arguments}, "name": "f"}}, {{"name": "f", "parameters": "{{}}"}}]',
        f"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant to=functions.f<|channel|>c<|message|>{arguments}",
    )
    for syntax, output in enumerate(outputs):
        (folder / str(syntax)).write_bytes(bytes([syntax, 0]) + output.encode())


def write_templates(folder):
    oracle = ROOT / "tests/text/oracle"
    request = json.dumps(json.loads((oracle / "conversations.json").read_text())["tools"])
    whole = "{# tools <tool_call> #}" + (oracle / "transcript.jinja").read_text()
    (folder / "transcript").write_text(f"{whole}\0{request}")
    for number, line in enumerate((oracle / "valid.txt").read_text().splitlines()):
        (folder / str(number)).write_text(line.replace("⏎", "\n"))


def write_schemas(folder):
    schemas = (
        {"type": "string", "pattern": r"^(?:[^a-c\d]|\u00e9{1,2})+x?$|b", "maxLength": 9},
        {"type": ["integer", "null"], "minimum": -2, "exclusiveMaximum": 1.5e3},
        {"type": "array", "prefixItems": [{"enum": [1, {"a": "b"}]}], "items": {"format": "date"}, "maxItems": 3},
        {"properties": {"a": {"$ref": "#"}, "b": {"$ref": "#/$defs/b~0"}}, "required": ["b"], "$defs": {"b~": True}},
        {"oneOf": [{"const": 1}, {"allOf": [{"type": "object"}, {"additionalProperties": False}]}]},
    )
    for number, schema in enumerate(schemas):
        (folder / str(number)).write_text(json.dumps(schema))


WRITERS = {
    "schema": write_schemas,
    "answer": write_answers,
    "template": write_templates,
    "gguf": write_headers,
    "tokenizer": write_vocabularies,
    "safetensors": write_checkpoints,
    "placement": write_placements,
}
for name, write in WRITERS.items():
    Path(sys.argv[1], name).mkdir(parents=True, exist_ok=True)
    write(Path(sys.argv[1], name))
