"""Writes a model of a real one's shape in about four bits a weight, with random weights and no tokenizer."""

import argparse
import math
import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from model_shapes import REAL, Entry, Long, Sizes, layout_of

USUAL_SHAPE = "Qwen3.5-122B"
HIDDEN, VOCABULARY, EXPERTS, WIDTH = 3072, 248320, 256, 1024
ALIGNMENT = 32


@dataclass(frozen=True)
class Type:
    number: int
    block_values: int
    block_bytes: int


F32, Q3_K, Q4_K, Q6_K = Type(0, 1, 4), Type(11, 256, 110), Type(12, 256, 144), Type(14, 256, 210)
Q8_0, IQ4_NL, MXFP4, I32 = Type(8, 32, 34), Type(20, 32, 18), Type(39, 32, 17), Type(26, 1, 4)


@dataclass(frozen=True)
class Tensor:
    name: str
    type: Type
    shape: tuple[int, ...]
    mean: float = 0  # of F32 values
    gain: float = 1  # of Q4_K values
    most: int = 0  # of I32 values, which lie below it

    @property
    def size(self) -> int:
        return math.prod(self.shape) // self.type.block_values * self.type.block_bytes


def layer_tensors(layer: int, layers: int) -> Iterator[Tensor]:
    """The layer after the last is an MTP head."""
    # Q4_K_M spends more bits on the first and last eighth of the layers, and on every third between them.
    edge = layers // 8
    finer = Q6_K if layer < edge or layer >= layers - edge or (layer - edge) % 3 == 2 else Q4_K
    rows: list[tuple[str, Type, tuple[int, ...]]] = [
        ("ffn_gate_inp", F32, (HIDDEN, EXPERTS)),
        ("ffn_gate_inp_shexp", F32, (HIDDEN,)),
    ]
    for ending, count in ("exps", (EXPERTS,)), ("shexp", ()):
        rows += [(f"ffn_{part}_{ending}", Q4_K, (HIDDEN, WIDTH, *count)) for part in ("gate", "up")]
        rows.append((f"ffn_down_{ending}", finer, (WIDTH, HIDDEN, *count)))
    norms = {"attn_norm": HIDDEN, "post_attention_norm": HIDDEN}
    if layer == layers:
        norms |= dict.fromkeys(("nextn.enorm", "nextn.hnorm", "nextn.shared_head_norm"), HIDDEN)
        rows.append(("nextn.eh_proj", Q8_0, (2 * HIDDEN, HIDDEN)))
    if layer % 4 == 3 or layer == layers:
        norms |= {"attn_q_norm": 256, "attn_k_norm": 256}
        rows += [("attn_q", Q4_K, (HIDDEN, 16384)), ("attn_k", Q4_K, (HIDDEN, 512))]
        rows += [("attn_v", finer, (HIDDEN, 512)), ("attn_output", Q4_K, (8192, HIDDEN))]
    else:
        norms["ssm_norm"] = 128
        rows += [("attn_qkv", finer, (HIDDEN, 12288)), ("attn_gate", Q4_K, (HIDDEN, 8192))]
        rows += [("ssm_alpha", Q4_K, (HIDDEN, 64)), ("ssm_beta", Q4_K, (HIDDEN, 64))]
        rows += [("ssm_conv1d", F32, (4, 12288)), ("ssm_out", Q4_K, (8192, HIDDEN))]
        yield Tensor(f"blk.{layer}.ssm_a", F32, (64,), mean=-0.5)
        yield Tensor(f"blk.{layer}.ssm_dt.bias", F32, (64,))
    yield from (Tensor(f"blk.{layer}.{name}.weight", kind, shape) for name, kind, shape in rows)
    yield from (Tensor(f"blk.{layer}.{name}.weight", F32, (width,), mean=1) for name, width in norms.items())


def text(value: str) -> bytes:
    return struct.pack("<Q", len(value)) + value.encode()


def encode(value: Any) -> bytes:
    """With its GGUF type in front."""
    if isinstance(value, str):
        return struct.pack("<I", 8) + text(value)
    if isinstance(value, list):
        items = [encode(item) for item in value]
        kind = struct.pack("<I", 5) if type(value[0]) is int else items[0][:4]
        return struct.pack("<I", 9) + kind + struct.pack("<Q", len(items)) + b"".join(item[4:] for item in items)
    number, layout = {int: (4, "I"), float: (6, "f"), bool: (7, "?"), Long: (10, "Q")}[type(value)]
    return struct.pack("<I" + layout, number, value)


def usual_model(layers: int, mtp_blocks: int) -> tuple[dict[str, Any], list[Tensor]]:
    """Qwen3.5-122B-A10B in Q4_K_M."""
    keys = {
        "block_count": layers + mtp_blocks,
        "nextn_predict_layers": mtp_blocks,
        "context_length": 262144,
        "embedding_length": HIDDEN,
        "vocab_size": VOCABULARY,
        "attention.head_count": 32,
        "attention.head_count_kv": 2,
        "attention.key_length": 256,
        "attention.value_length": 256,
        "rope.dimension_count": 64,
        "expert_count": EXPERTS,
        "expert_used_count": 8,
        "expert_feed_forward_length": WIDTH,
        "expert_shared_feed_forward_length": WIDTH,
        "full_attention_interval": 4,
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": 16,
        "ssm.time_step_rank": 64,
        "ssm.inner_size": 8192,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e7,
        "rope.dimension_sections": [11, 11, 10, 0],
    }
    tensors = [
        # As in a trained model, the residual outweighs what one layer adds. Otherwise the layers amplify any rounding.
        Tensor("token_embd.weight", Q4_K, (HIDDEN, VOCABULARY), gain=100),
        Tensor("output_norm.weight", F32, (HIDDEN,), mean=1),
        Tensor("output.weight", Q6_K, (HIDDEN, VOCABULARY)),
        *(tensor for layer in range(layers + mtp_blocks) for tensor in layer_tensors(layer, layers)),
    ]
    return keys, tensors


def type_of(name: str, entry: Entry, sizes: Sizes) -> Type:
    """Much as published files have them."""
    if entry.role in ("floats", "integers"):
        return F32 if entry.role == "floats" else I32
    if "_exps" in name and sizes.architecture == "deepseek4":
        return MXFP4
    if "_exps" in name and sizes.experts * sizes.hidden > 2e6:  # Kimi K2 would not fit 512 GB in four bits.
        return Q3_K
    if entry.shape[0] % Q4_K.block_values != 0:
        return IQ4_NL if "_exps" in name or entry.role == "table" else Q8_0
    return Q6_K if name == "output.weight" else Q4_K


def other_model(sizes: Sizes) -> tuple[dict[str, Any], list[Tensor]]:
    layout = layout_of(sizes)
    gains = {"token_embd.weight": 1 if sizes.architecture == "gemma4" else 100}
    return layout.keys, [
        Tensor(name, type_of(name, entry, sizes), entry.shape, entry.mean, gains.get(name, 1), sizes.experts)
        for name, entry in layout.tensors.items()
    ]


def random_block(tensor: Tensor) -> bytes:
    """Its values are centred on the mean, and spread by about 0.02 times the gain."""
    if tensor.type == Q4_K:  # All its scales and minimums are 32.
        step = 1.4e-4 * tensor.gain
        return struct.pack("<2e", step, 7.5 * step) + b"\xa0" * 8 + bytes(4) + random.randbytes(128)
    if tensor.type == Q6_K:
        return random.randbytes(208) + struct.pack("<e", 1.5e-5)
    if tensor.type == Q3_K:
        return random.randbytes(108) + struct.pack("<e", 4e-4)
    if tensor.type == MXFP4:
        return bytes([120]) + random.randbytes(16)
    if tensor.type in (Q8_0, IQ4_NL):
        return struct.pack("<e", 3e-4) + random.randbytes(tensor.type.block_bytes - 2)
    if tensor.type == I32:  # a whole row
        return struct.pack(f"<{tensor.shape[0]}i", *random.sample(range(tensor.most), tensor.shape[0]))
    return struct.pack("<f", random.gauss(tensor.mean, 0.02))


def write_model(path: Path, architecture: str, own_keys: dict[str, Any], tensors: list[Tensor], hollow: bool) -> None:
    keys = {"general.architecture": architecture, "tokenizer.ggml.model": "no_vocab"}
    keys |= {f"{architecture}.{key}": value for key, value in own_keys.items()}
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    header += b"".join(text(key) + encode(value) for key, value in keys.items())
    size = 0
    for tensor in tensors:
        rank = len(tensor.shape)
        header += text(tensor.name) + struct.pack(f"<I{rank}QIQ", rank, *tensor.shape, tensor.type.number, size)
        size += tensor.size + -tensor.size % ALIGNMENT
    with path.open("xb") as file:
        file.write(header + bytes(-len(header) % ALIGNMENT))
        file.truncate(file.tell() + size)
        for tensor in [] if hollow else tensors:
            # A prime number of blocks repeats, so that few rows are alike.
            pattern = b"".join(random_block(tensor) for _ in range(min(8191, tensor.size // tensor.type.block_bytes)))
            for start in range(0, tensor.size, len(pattern)):
                file.write(pattern[: tensor.size - start])
            file.write(bytes(-tensor.size % ALIGNMENT))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="it must not exist yet")
    parser.add_argument("--shape", choices=[USUAL_SHAPE, *REAL], default=USUAL_SHAPE)
    parser.add_argument("--layers", type=int, help="[all]; with fewer, the n-gram table shrinks too, and none is dense")
    parser.add_argument("--hollow", action="store_true", help="leave the weights as a hole in the file")
    parser.add_argument("--mtp", action="store_true", help="give the usual shape its MTP head")
    arguments = parser.parse_args()
    if (arguments.layers is not None and arguments.layers < 1) or arguments.file.exists():
        parser.error("expected at least one layer, and a file that does not exist")
    if arguments.mtp and arguments.shape != USUAL_SHAPE:
        parser.error(f"--mtp is only for {USUAL_SHAPE}")
    random.seed(1)
    if arguments.shape == USUAL_SHAPE:
        write_model(
            arguments.file, "qwen35moe", *usual_model(arguments.layers or 48, int(arguments.mtp)), arguments.hollow
        )
        return
    sizes = REAL[arguments.shape]
    if arguments.layers is not None:
        sizes = replace(sizes, layers=arguments.layers, ngram_rows=sizes.ngram_rows // 100, dense_layers=0)
    write_model(arguments.file, sizes.architecture, *other_model(sizes), arguments.hollow)


if __name__ == "__main__":
    main()
