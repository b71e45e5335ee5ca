"""Small random F32 models of every architecture, and a GGUF writer that shares nothing with libmoe's reader.

As a program: tiny_model.py ARCHITECTURE OUT.gguf
"""

import itertools
import math
import random
import re
import string
import struct
import sys
from array import array
from dataclasses import dataclass, replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench"))
from model_shapes import REAL, Long, layout_of  # noqa: E402

HIDDEN = 64
EXPERTS, EXPERTS_USED = 6, 2
WIDTH = 288  # a whole slice of an expert, and a narrow one
HEADS, CACHE_HEADS = 4, 2
KEY_HEADS, VALUE_HEADS, DELTA_WIDTH = 2, 4, 16

HYBRIDS = ("qwen35moe", "qwen3next", "qwen35")
DENSE = ("qwen35", "qwen3", "qwen2", "llama")
OTHER_MAKERS = ("gpt-oss", "glm4moe", "minimax-m2")
ARCHITECTURES = (*HYBRIDS, "qwen3moe", "granitemoe", "mixtral", "qwen3", "qwen2", "llama", *OTHER_MAKERS)

CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


class Short(int):
    """Stored in 16 bits."""


class Signed(int):
    """Stored in 32 bits with a sign."""


SCALARS = {Short: (2, "<H"), int: (4, "<I"), Signed: (5, "<i"), float: (6, "<f"), bool: (7, "<?"), Long: (10, "<Q")}


def encode(value):
    """A value's GGUF type and bytes."""
    if isinstance(value, str):
        return 8, struct.pack("<Q", len(value.encode())) + value.encode()
    if isinstance(value, list):
        items = [encode(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(data for _, data in items)
    kind, layout = SCALARS[type(value)]
    return kind, struct.pack(layout, value)


def padded(data, alignment):
    return data + bytes(-len(data) % alignment)


@dataclass
class Tensor:
    shape: tuple  # the fastest axis first
    values: array
    type_id: int = 0

    def rows(self, first, count):
        return self.values[first * self.shape[0] : (first + count) * self.shape[0]]

    def scale(self, factor):
        self.values = array("f", [value * factor for value in self.values])


def write_gguf(path, keys, tensors):
    header = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(keys))
    for key, value in keys.items():
        kind, data = encode(value)
        header += encode(key)[1] + struct.pack("<I", kind) + data
    alignment = keys.get("general.alignment", 32)
    blobs = [padded(tensor.values.tobytes(), alignment) for tensor in tensors.values()]
    for (name, tensor), offset in zip(tensors.items(), itertools.accumulate(map(len, blobs), initial=0)):
        rank = len(tensor.shape)
        header += encode(name)[1] + struct.pack(f"<I{rank}QIQ", rank, *tensor.shape, tensor.type_id, offset)
    Path(path).write_bytes(padded(header, alignment) + b"".join(blobs))
    return path


def vocabulary_keys():
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    stand_ins = itertools.count(256)
    single_bytes = [chr(byte if byte in printable else next(stand_ins)) for byte in range(256)]
    pairs = [(single_bytes[ord(" ")], letter) for letter in string.ascii_lowercase]
    words = single_bytes + ["".join(pair) for pair in pairs]
    controls = ["<|im_start|>", "<|im_end|>"]
    return {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.tokens": words + controls,
        "tokenizer.ggml.token_type": [Signed(1)] * len(words) + [Signed(3)] * len(controls),
        "tokenizer.ggml.merges": [" ".join(pair) for pair in pairs],
        "tokenizer.ggml.eos_token_id": len(words) + 1,
        "tokenizer.chat_template": CHAT_TEMPLATE,
    }


VOCABULARY = len(vocabulary_keys()["tokenizer.ggml.tokens"])


class TinyModel:
    def __init__(self, kind="qwen35moe"):
        self.kind = kind
        self.architecture = "llama" if kind == "mixtral" else kind
        self.layers = 4 if kind in HYBRIDS else 3 if kind in OTHER_MAKERS else 2
        self.head_width = 32 if kind.startswith("qwen3") else HIDDEN // HEADS
        self.random = random.Random(1)
        self.keys = {"general.architecture": self.architecture, **vocabulary_keys()}
        self.tensors = {}
        self.add_sizes()
        self.add("token_embd.weight", HIDDEN, VOCABULARY, spread=1)
        self.add_norm("output_norm", HIDDEN)
        if kind not in ("granitemoe", "qwen35"):
            self.add("output.weight", HIDDEN, VOCABULARY)
        for layer in range(self.layers):
            self.add_layer(f"blk.{layer}.", recurrent=kind in HYBRIDS and layer % 4 != 3)

    def write(self, path):
        return write_gguf(path, self.keys, self.tensors)

    def set(self, keys):
        self.keys.update({f"{self.architecture}.{key}": value for key, value in keys.items()})
        return self

    def add(self, name, *shape, mean=0, spread=None):
        reach = math.sqrt(3) * (spread or 1 / math.sqrt(shape[0]))
        draw = self.random.random
        self.tensors[name] = Tensor(
            shape, array("f", [mean + reach * (2 * draw() - 1) for _ in range(math.prod(shape))])
        )

    def add_norm(self, name, width):
        self.add(f"{name}.weight", width, mean=1, spread=0.2)

    def add_sizes(self):
        self.set(
            {
                "block_count": self.layers,
                "context_length": 4096,
                "embedding_length": HIDDEN,
                "feed_forward_length": WIDTH,
                "attention.head_count": HEADS,
                "attention.head_count_kv": CACHE_HEADS,
                "attention.key_length": self.head_width,
                "attention.value_length": self.head_width,
                "attention.layer_norm_rms_epsilon": 1e-6,
                "rope.freq_base": 5000.0,
            }
        )
        if self.kind not in DENSE:
            self.set({"expert_count": EXPERTS, "expert_used_count": EXPERTS_USED, "expert_feed_forward_length": WIDTH})
        if self.kind == "granitemoe":
            self.set({"embedding_scale": 1.5, "residual_scale": 0.7, "attention.scale": 0.4, "logit_scale": 6.0})
        if self.kind == "gpt-oss":
            self.set({"attention.sliding_window": 21, "rope.scaling.type": "yarn", "rope.scaling.factor": 4.0})
            self.set({"rope.scaling.original_context_length": 1024})
            self.set({"rope.scaling.yarn_truncate": True})  # llama.cpp always does, unlike the real model.
        if self.kind in ("glm4moe", "minimax-m2"):
            self.set({"expert_gating_func": 2, "rope.dimension_count": self.head_width // 2})
        if self.kind == "glm4moe":
            self.set({"leading_dense_block_count": 1, "expert_shared_count": 1})
            self.set({"expert_weights_norm": True, "expert_weights_scale": 2.5})
        if self.kind in HYBRIDS:
            self.set(
                {
                    "expert_shared_feed_forward_length": HIDDEN,
                    "rope.dimension_count": 12,
                    "rope.dimension_sections": [Signed(count) for count in (2, 2, 2, 0)],
                    "full_attention_interval": 4,
                    "ssm.conv_kernel": 4,
                    "ssm.state_size": DELTA_WIDTH,
                    "ssm.group_count": KEY_HEADS,
                    "ssm.time_step_rank": VALUE_HEADS,
                    "ssm.inner_size": VALUE_HEADS * DELTA_WIDTH,
                }
            )

    def add_layer(self, block, recurrent):
        self.add_norm(block + "attn_norm", HIDDEN)
        (self.add_delta if recurrent else self.add_attention)(block)
        has_post_norm = self.kind in (*HYBRIDS, "gpt-oss", "glm4moe")
        self.add_norm(block + ("post_attention_norm" if has_post_norm else "ffn_norm"), HIDDEN)
        if self.kind in DENSE or (self.kind, block) == ("glm4moe", "blk.0."):
            self.add_feed_forward(block, "", WIDTH)
            return
        self.add(block + "ffn_gate_inp.weight", HIDDEN, EXPERTS, spread=0.25)
        self.add_feed_forward(block, "_exps", WIDTH, EXPERTS)
        if self.kind in HYBRIDS:
            self.add(block + "ffn_gate_inp_shexp.weight", HIDDEN)
            self.add_feed_forward(block, "_shexp", HIDDEN)
        if self.kind == "glm4moe":
            self.add_feed_forward(block, "_shexp", WIDTH)
        if self.kind in ("glm4moe", "minimax-m2"):
            self.add(block + "exp_probs_b.bias", EXPERTS, spread=0.2)
        if self.kind == "gpt-oss":
            self.add(block + "ffn_gate_inp.bias", EXPERTS, spread=0.5)
            self.add(block + "ffn_gate_exps.bias", WIDTH, EXPERTS, spread=4)  # Some reach the activation's limits.
            self.add(block + "ffn_up_exps.bias", WIDTH, EXPERTS, spread=4)
            self.add(block + "ffn_down_exps.bias", HIDDEN, EXPERTS, spread=2)
            self.tensors[block + "ffn_down_exps.weight"].scale(0.1)

    def add_feed_forward(self, block, ending, width, *experts):
        self.add(f"{block}ffn_gate{ending}.weight", HIDDEN, width, *experts)
        self.add(f"{block}ffn_up{ending}.weight", HIDDEN, width, *experts)
        self.add(f"{block}ffn_down{ending}.weight", width, HIDDEN, *experts)

    def add_attention(self, block):
        query_heads = 2 * HEADS if self.kind in HYBRIDS else HEADS
        for name, heads in ("attn_q", query_heads), ("attn_k", CACHE_HEADS), ("attn_v", CACHE_HEADS):
            self.add(f"{block}{name}.weight", HIDDEN, heads * self.head_width)
            if self.kind in ("qwen2", "gpt-oss", "glm4moe"):
                self.add(f"{block}{name}.bias", heads * self.head_width, spread=0.5)
        self.add(block + "attn_output.weight", HEADS * self.head_width, HIDDEN)
        if self.kind.startswith("qwen3"):
            self.add_norm(block + "attn_q_norm", self.head_width)
            self.add_norm(block + "attn_k_norm", self.head_width)
        if self.kind == "minimax-m2":
            self.add_norm(block + "attn_q_norm", HEADS * self.head_width)
            self.add_norm(block + "attn_k_norm", CACHE_HEADS * self.head_width)
        if self.kind == "gpt-oss":
            self.add(block + "attn_output.bias", HIDDEN, spread=0.5)
            self.add(block + "attn_sinks.weight", HEADS, mean=2, spread=1)

    def add_mtp_head(self):
        """Its layer has the form of the last, which attends in every family that has a head."""
        last, own = f"blk.{self.layers - 1}.", f"blk.{self.layers}."
        left_out = {"deepseek4": ("compressor", "indexer"), "glm5-next": ("hc_",)}.get(self.kind, ())
        for name, tensor in list(self.tensors.items()):
            if name.startswith(last) and not any(word in name for word in left_out):
                values = array("f", self.random.sample(list(tensor.values), len(tensor.values)))
                self.tensors[name.replace(last, own)] = Tensor(tensor.shape, values)
        for key, value in self.keys.items():
            if (
                isinstance(value, list)
                and len(value) == self.layers
                and not re.search("rope|ple[.]|indexer.types", key)
            ):
                self.keys[key] = [
                    *value,
                    0 if (self.kind, key) == ("deepseek4", "deepseek4.attention.compress_ratios") else value[-1],
                ]
        self.add(own + "nextn.eh_proj.weight", 2 * HIDDEN, HIDDEN)
        self.add_norm(own + "nextn.enorm", HIDDEN)
        self.add_norm(own + "nextn.hnorm", 4 * HIDDEN if self.kind == "qwen4exp" else HIDDEN)
        if self.kind == "qwen4exp":
            for part in "norm", "down", "up":
                shape = self.tensors[f"output_hc_{part}.weight"].shape
                self.add(f"{own}nextn.hc_head_{part}.weight", *shape, mean=part == "norm")
        else:
            self.add_norm(own + "nextn.shared_head_norm", HIDDEN)
        if self.kind == "glm4moe":
            self.add(own + "nextn.embed_tokens.weight", HIDDEN, VOCABULARY, spread=1)
            self.add(own + "nextn.shared_head_head.weight", HIDDEN, VOCABULARY)
        return self.set({"block_count": self.layers + 1, "nextn_predict_layers": 1})

    def add_delta(self, block):
        channels = (2 * KEY_HEADS + VALUE_HEADS) * DELTA_WIDTH
        self.add(block + "attn_qkv.weight", HIDDEN, channels)
        self.add(block + "attn_gate.weight", HIDDEN, VALUE_HEADS * DELTA_WIDTH)
        self.add(block + "ssm_conv1d.weight", 4, channels)
        self.add(block + "ssm_dt.bias", VALUE_HEADS, mean=-1, spread=0.5)
        self.add(block + "ssm_a", VALUE_HEADS, mean=-0.3, spread=0.1)
        if self.kind == "qwen3next":
            self.add(block + "ssm_ba.weight", HIDDEN, 2 * VALUE_HEADS)
        else:
            self.add(block + "ssm_beta.weight", HIDDEN, VALUE_HEADS)
            self.add(block + "ssm_alpha.weight", HIDDEN, VALUE_HEADS)
        self.add_norm(block + "ssm_norm", DELTA_WIDTH)
        self.add(block + "ssm_out.weight", VALUE_HEADS * DELTA_WIDTH, HIDDEN)


SMALL = {"layers": 4, "hidden": HIDDEN, "vocabulary": VOCABULARY, "heads": HEADS, "head_width": 32, "context": 4096}
SMALL |= {"width": 64, "dense_width": 96, "query_rank": 32, "latent": 64, "value_width": 48, "stream_rank": 32}
SMALL |= {"index_width": 32, "picks": 24, "ngram_rows": 50, "long_group": 16, "delta_width": DELTA_WIDTH}
ROUTED = {"experts": 12, "used": 3}
SPARSE = {**ROUTED, "index_heads": 16, "turned": 16}
GEMMA = {
    "head_width": 288,
    "cache_heads": 1,
    "window_cache_heads": 2,
    "window_head_width": 32,
    "window": 21,
    "period": 2,
}
# Each has the form of a real model. Windows and indexers are so short that a test soon goes past them.
LARGE_FAMILIES = {
    "qwen4exp": ("Qwen3.8-Flash-Next", {**SPARSE, "delta_heads": 6}),
    "gemma4": ("Gemma-4-31B", GEMMA),
    "gemma4-moe": ("Gemma-4-26B", {**GEMMA, **ROUTED}),
    "step35": ("Step-3.5-Flash", {**ROUTED, "cache_heads": 2, "window_heads": 6, "window": 21, "dense_layers": 1}),
    "deepseek2": ("DeepSeek-V3", {**ROUTED, "turned": 16, "groups": 4, "dense_layers": 1}),
    "deepseek32": ("DeepSeek-V3.2", {**SPARSE, "groups": 4, "dense_layers": 1}),
    "glm-dsa": ("GLM-5.2", {**SPARSE, "dense_layers": 1}),
    "deepseek4": ("DeepSeek-V4-Flash", {**SPARSE, "picks": 6, "window": 21, "period": 3}),
    "glm5-next": ("GLM-5.3-Flash", {**SPARSE, "turned": 0, "period": 2, "dense_layers": 1}),
}


BRANCH_ENDS = "ffn_down", "attn_output.weight", "attn_output_b", "post_attention_norm", "post_ffw_norm"


class LargeFamily(TinyModel):
    def __init__(self, kind, **changes):
        shape, own = LARGE_FAMILIES[kind]
        sizes = replace(REAL[shape], **{**SMALL, **own, **changes})
        layout = layout_of(sizes)
        self.kind, self.architecture, self.layers = kind, sizes.architecture, sizes.layers
        self.random = random.Random(1)
        self.keys = {"general.architecture": self.architecture, **vocabulary_keys()}
        self.set(layout.keys)
        self.tensors = {}
        for name, entry in layout.tensors.items():
            if entry.role == "integers":
                rows = [self.random.sample(range(sizes.experts), sizes.used) for _ in range(VOCABULARY)]
                self.tensors[name] = Tensor(entry.shape, array("i", itertools.chain(*rows)), type_id=26)
            elif len(entry.shape) == 1:
                self.add(name, *entry.shape, mean=entry.mean, spread=0.2 * (abs(entry.mean) or 1))
            else:
                is_embedding = "token_embd" in name and self.architecture != "gemma4"
                self.add(name, *entry.shape, spread=1 if is_embedding else None)
            # Where the layers outweigh the embeddings, one near tie in a router or an indexer spoils every later token.
            if any(part in name for part in BRANCH_ENDS):
                self.tensors[name].scale(0.3)


def model_of(kind):
    return LargeFamily(kind) if kind in LARGE_FAMILIES else TinyModel(kind)


WITH_MTP_HEADS = (*HYBRIDS, "glm4moe", *(kind for kind in LARGE_FAMILIES if "gemma" not in kind))

if __name__ == "__main__":
    if sys.argv[1] == "all":  # into a folder, and with the heads
        Path(sys.argv[2]).mkdir(exist_ok=True)
        for each in *ARCHITECTURES, *LARGE_FAMILIES:
            made = model_of(each).add_mtp_head() if each in WITH_MTP_HEADS else model_of(each)
            made.write(Path(sys.argv[2], f"{each}.gguf"))
    else:
        model_of(sys.argv[1]).write(sys.argv[2])
