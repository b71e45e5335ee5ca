"""The keys and tensors of GGUF files of the largest architectures, for any sizes. `REAL` has those of real models."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

STREAMS = 4
Role = Literal["matrix", "floats", "table", "integers"]


@dataclass(frozen=True)
class Sizes:
    architecture: str
    layers: int
    hidden: int
    vocabulary: int
    heads: int
    head_width: int  # of a latent head, the part that does not turn
    cache_heads: int = 1
    turned: int = 64
    experts: int = 0
    used: int = 0
    width: int = 0  # of an expert
    groups: int = 1
    dense_width: int = 0
    dense_layers: int = 0
    period: int = 4  # of the layers that attend to the whole context
    window: int = 0
    window_heads: int = 0
    window_cache_heads: int = 0
    window_head_width: int = 0
    query_rank: int = 0
    latent: int = 512
    value_width: int = 0
    index_heads: int = 0
    index_width: int = 128
    picks: int = 2048
    delta_heads: int = 0
    delta_width: int = 128
    stream_rank: int = 320
    ngram_rows: int = 20_000_096  # of one head
    long_group: int = 128
    context: int = 262144


@dataclass(frozen=True)
class Entry:
    shape: tuple[int, ...]  # the fastest axis first
    role: Role
    mean: float


class Long(int):
    """Stored in 64 bits."""


@dataclass
class Layout:
    sizes: Sizes
    keys: dict[str, Any] = field(default_factory=dict)  # without the architecture's name
    tensors: dict[str, Entry] = field(default_factory=dict)
    prefix: str = ""

    def add(self, name: str, *shape: int, role: Role = "matrix", mean: float = 0) -> None:
        """A name gets ".weight", unless it has another ending."""
        ending = "" if name.endswith((".bias", ".scale", "ssm_a")) else ".weight"
        self.tensors[self.prefix + name + ending] = Entry(shape, "floats" if len(shape) == 1 else role, mean)

    def norms(self, width: int, *names: str) -> None:
        for name in names:
            self.add(name, width, mean=1)

    def network(self, ending: str, width: int, *experts: int) -> None:
        self.add(f"ffn_gate{ending}", self.sizes.hidden, width, *experts)
        self.add(f"ffn_up{ending}", self.sizes.hidden, width, *experts)
        self.add(f"ffn_down{ending}", width, self.sizes.hidden, *experts)

    def routed(self) -> None:
        sizes = self.sizes
        self.keys |= {"expert_count": sizes.experts, "expert_used_count": sizes.used}
        self.keys["expert_feed_forward_length"] = self.keys["expert_shared_feed_forward_length"] = sizes.width
        self.add("ffn_gate_inp", sizes.hidden, sizes.experts, role="floats")
        self.network("_exps", sizes.width, sizes.experts)

    def like_deepseek(self, layer: int, gating: int = 2, biased: bool = True) -> None:
        """A layer's norms and feed-forward block."""
        sizes = self.sizes
        self.keys |= {"leading_dense_block_count": sizes.dense_layers, "expert_shared_count": 1}
        self.keys |= {"expert_gating_func": gating, "expert_weights_norm": True, "expert_weights_scale": 1.5}
        self.keys |= {"expert_group_count": sizes.groups, "expert_group_used_count": (sizes.groups + 1) // 2}
        self.norms(sizes.hidden, "attn_norm", "ffn_norm")
        if layer < sizes.dense_layers:
            self.network("", sizes.dense_width)
            return
        self.routed()
        self.network("_shexp", sizes.width)
        if biased:
            self.add("exp_probs_b.bias", sizes.experts)

    def attention(self, heads: int, cache_heads: int, width: int, rows_a_query: int = 1, values: bool = True) -> None:
        self.add("attn_q", self.sizes.hidden, rows_a_query * heads * width)
        for name in ("attn_k", "attn_v") if values else ("attn_k",):
            self.add(name, self.sizes.hidden, cache_heads * width)
        self.add("attn_output", heads * width, self.sizes.hidden)
        self.norms(width, "attn_q_norm", "attn_k_norm")

    def by_layer(self, key: str, value: int | bool | float) -> None:
        self.keys.setdefault(key, []).append(value)

    def query_latent(self, width: int) -> None:
        sizes = self.sizes
        self.keys["attention.q_lora_rank"] = sizes.query_rank
        self.add("attn_q_a", sizes.hidden, sizes.query_rank)
        self.norms(sizes.query_rank, "attn_q_a_norm")
        self.add("attn_q_b", sizes.query_rank, sizes.heads * width)

    def latent(self) -> None:
        sizes = self.sizes
        self.keys |= {"attention.kv_lora_rank": sizes.latent, "attention.value_length": sizes.latent}
        self.keys["attention.key_length"] = sizes.latent + sizes.turned
        self.keys["attention.key_length_mla"] = sizes.head_width + sizes.turned
        self.keys["attention.value_length_mla"] = sizes.value_width
        self.query_latent(sizes.head_width + sizes.turned)
        self.add("attn_kv_a_mqa", sizes.hidden, sizes.latent + sizes.turned)
        self.norms(sizes.latent, "attn_kv_a_norm")
        self.add("attn_k_b", sizes.head_width, sizes.latent, sizes.heads)
        self.add("attn_v_b", sizes.latent, sizes.value_width, sizes.heads)
        self.add("attn_output", sizes.heads * sizes.value_width, sizes.hidden)

    def indexer(self, with_keys: bool = True) -> None:
        sizes = self.sizes
        self.add("indexer.attn_q_b", sizes.query_rank, sizes.index_heads * sizes.index_width)
        self.add("indexer.proj", sizes.hidden, sizes.index_heads, role="floats")
        if with_keys:
            self.add("indexer.attn_k", sizes.hidden, sizes.index_width)
            self.norms(sizes.index_width, "indexer.k_norm")
            self.add("indexer.k_norm.bias", sizes.index_width)

    def balanced_streams(self, *names: str) -> None:
        self.keys |= {"hyper_connection.count": STREAMS, "hyper_connection.sinkhorn_iterations": 20}
        self.keys |= {"hyper_connection.epsilon": 1e-6, "swiglu_clamp_exp": [1.5] * self.sizes.layers}
        for name in names:
            gates, kinds = (STREAMS, 1) if name == "output_hc" else ((2 + STREAMS) * STREAMS, 3)
            self.add(f"{name}_fn", STREAMS * self.sizes.hidden, gates, role="floats")
            self.add(f"{name}_base", gates)
            self.add(f"{name}_scale", kinds, mean=1)

    def gated_streams(self, *names: str) -> None:
        columns, rank = STREAMS * self.sizes.hidden, self.sizes.stream_rank
        self.keys |= {"hyper_connection.count": STREAMS, "hyper_connection.low_rank": rank}
        for name in names:
            self.norms(columns, f"{name}_norm")
            self.add(f"{name}_down", columns, rank)
            self.add(f"{name}_up", rank, columns)
            if name != "output_hc":
                self.add(f"{name}_inject", columns, STREAMS)


def ngrams(layout: Layout) -> None:
    sizes, heads = layout.sizes, 16
    layout.keys |= {"ple.layers": [1], "ple.ngram_size": 3, "ple.heads_per_ngram": heads // 2, "ple.conv_kernel": 4}
    layout.keys |= {"ple.eos_token_id": 107, "embedding_length_per_layer_input": sizes.hidden // heads}
    layout.keys["ple.layer_multipliers"] = [Long(23703573157769), Long(20109073645365), Long(8052911324071)]
    layout.keys["ple.head_offsets"] = [Long(head * sizes.ngram_rows) for head in range(heads)]
    layout.keys["ple.head_vocab_sizes"] = [Long(sizes.ngram_rows - head) for head in range(heads)]
    layout.tensors["per_layer_token_embd.weight"] = Entry((sizes.hidden // heads, heads * sizes.ngram_rows), "table", 0)
    layout.add("ple_key", sizes.hidden, STREAMS * sizes.hidden)
    layout.add("ple_value", sizes.hidden, sizes.hidden)
    layout.norms(STREAMS * sizes.hidden, "ple_norm_key", "ple_norm_query", "ple_norm_conv")
    layout.add("ple_conv1d", 4, STREAMS * sizes.hidden, role="floats")


def qwen4exp(layout: Layout, layer: int, is_global: bool) -> None:
    sizes = layout.sizes
    values, key_heads = sizes.delta_heads * sizes.delta_width, sizes.delta_heads // 3
    channels = values + 2 * key_heads * sizes.delta_width
    layout.keys |= {"ssm.conv_kernel": 4, "ssm.state_size": sizes.delta_width, "ssm.group_count": key_heads}
    layout.keys |= {"ssm.time_step_rank": sizes.delta_heads, "ssm.inner_size": values}
    layout.keys |= {
        "full_attention_interval": sizes.period,
        "rope.dimension_sections": [*((sizes.turned // 2 + 2 - axis) // 3 for axis in range(3)), 0],
    }
    layout.by_layer("attention.compress_ratios", 4 * is_global)
    if is_global:
        layout.attention(sizes.heads, sizes.cache_heads, sizes.head_width, rows_a_query=2)
        layout.add("indexer.q_proj", sizes.hidden, sizes.index_heads * sizes.index_width)
        layout.add("indexer.k_proj", sizes.hidden, sizes.index_width)
        layout.norms(sizes.index_width, "indexer.q_norm", "indexer.k_norm")
    else:
        for name, rows in {"attn_qkv": channels, "attn_gate": values}.items():
            layout.add(name, sizes.hidden, rows)
        for name in "ssm_alpha", "ssm_beta":
            layout.add(name, sizes.hidden, sizes.delta_heads)
        layout.add("ssm_conv1d", 4, channels, role="floats")
        layout.add("ssm_a", sizes.delta_heads, mean=-0.5)
        layout.add("ssm_dt.bias", sizes.delta_heads)
        layout.norms(sizes.delta_width, "ssm_norm")
        layout.add("ssm_out", values, sizes.hidden)
    if layer == 1:
        ngrams(layout)
    layout.gated_streams("hc_attn", "hc_ffn")
    layout.routed()
    layout.network("_shexp", sizes.width)
    layout.add("ffn_gate_inp_shexp", sizes.hidden)


def gemma4(layout: Layout, _layer: int, is_global: bool) -> None:
    sizes = layout.sizes
    layout.keys |= {f"{key}_swa": sizes.window_head_width for key in ("attention.key_length", "attention.value_length")}
    layout.keys |= {"rope.dimension_count": sizes.head_width, "rope.dimension_count_swa": sizes.window_head_width}
    layout.keys |= {"embedding_length_per_layer_input": 0, "final_logit_softcapping": 30.0, "rope.freq_base_swa": 1e3}
    layout.tensors["rope_freqs.weight"] = Entry((sizes.head_width // 2,), "floats", 2)
    cache_heads = sizes.cache_heads if is_global else sizes.window_cache_heads
    layout.by_layer("attention.head_count_kv", cache_heads)
    layout.by_layer("attention.sliding_window_pattern", not is_global)
    width = sizes.head_width if is_global else sizes.window_head_width
    layout.attention(sizes.heads, cache_heads, width, values=not is_global)
    layout.add("attn_q_norm", width, mean=width**-0.5)  # Nothing else scales the scores.
    layout.norms(sizes.hidden, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
    layout.norms(1, "layer_output_scale")
    layout.network("", sizes.dense_width)
    if sizes.experts:
        layout.routed()
        for part in "gate", "up":
            del layout.tensors[f"{layout.prefix}ffn_{part}_exps.weight"]
        layout.add("ffn_gate_up_exps", sizes.hidden, 2 * sizes.width, sizes.experts)
        layout.norms(sizes.hidden, "ffn_gate_inp.scale", "pre_ffw_norm_2", "post_ffw_norm_1", "post_ffw_norm_2")
        layout.norms(sizes.experts, "ffn_down_exps.scale")


def step35(layout: Layout, layer: int, _is_global: bool) -> None:
    sizes = layout.sizes
    has_window = layer % sizes.period != 0
    heads = sizes.window_heads if has_window else sizes.heads
    layout.keys.pop("rope.dimension_count", None)
    layout.keys["rope.freq_base_swa"] = 1e3
    layout.by_layer("attention.head_count", heads)
    layout.by_layer("attention.sliding_window_pattern", has_window)
    for key in "swiglu_clamp_exp", "swiglu_clamp_shexp":
        layout.by_layer(key, 1.0 if layer + 1 == sizes.layers else 0.0)
    layout.attention(heads, sizes.cache_heads, sizes.head_width)
    layout.add("attn_gate", sizes.hidden, heads)
    layout.like_deepseek(layer)


def deepseek2(layout: Layout, layer: int, _is_global: bool) -> None:
    layout.latent()
    layout.like_deepseek(layer)
    searches = layout.sizes.architecture != "glm-dsa" or layer < 2 or layer % 4 == 2
    if layout.sizes.architecture == "glm-dsa":
        layout.by_layer("attention.indexer.types", searches)
    if layout.sizes.index_heads and searches:
        layout.indexer()


def deepseek4(layout: Layout, layer: int, _is_global: bool) -> None:
    sizes = layout.sizes
    ratio = 0 if layer < sizes.period - 2 else 4 if layer % 2 == sizes.period % 2 else sizes.long_group
    groups, hash_layers = max(sizes.heads // 8, 2), min(3, sizes.layers - 1)
    layout.keys |= {"attention.output_group_count": groups, "attention.output_lora_rank": sizes.query_rank}
    layout.keys |= {"attention.compress_rope_freq_base": 160000.0, "hash_layer_count": hash_layers}
    layout.by_layer("attention.compress_ratios", ratio)
    layout.query_latent(sizes.head_width)
    layout.add("attn_kv", sizes.hidden, sizes.head_width)
    layout.norms(sizes.head_width, "attn_kv_a_norm")
    layout.add("attn_sinks", sizes.heads, mean=1)
    layout.add("attn_output_a", sizes.heads * sizes.head_width // groups, groups * sizes.query_rank)
    layout.add("attn_output_b", groups * sizes.query_rank, sizes.hidden)
    compressors = {"attn": sizes.head_width, "indexer": sizes.index_width * (ratio == 4)} if ratio else {}
    for name, width in compressors.items():
        if rows := width * (2 if ratio == 4 else 1):
            layout.add(f"{name}_compressor_kv", sizes.hidden, rows)
            layout.add(f"{name}_compressor_gate", sizes.hidden, rows)
            layout.add(f"{name}_compressor_ape", rows, ratio, role="floats")
            layout.norms(width, f"{name}_compressor_norm")
    if ratio == 4:
        layout.indexer(with_keys=False)
    layout.balanced_streams("hc_attn", "hc_ffn")
    layout.like_deepseek(layer, gating=4, biased=layer >= hash_layers)
    if layer < hash_layers:
        layout.add("ffn_gate_tid2eid", sizes.used, sizes.vocabulary, role="integers")


def glm5_next(layout: Layout, layer: int, is_global: bool) -> None:
    sizes = layout.sizes
    layout.keys |= {"ssm.conv_kernel": 4, "kda.head_dim": sizes.delta_width, "kda.gate_lower_bound": -5.0}
    layout.keys |= {"attention.indexer.kpool": 4, "attention.layer_norm_epsilon": 1e-6}
    layout.by_layer("attention.head_count_kv", int(is_global))
    if is_global:
        layout.latent()
        layout.indexer()
        layout.add("indexer_compressor_gate", sizes.hidden, sizes.index_width, role="floats")
        layout.add("indexer_compressor_ape", sizes.index_width, 4, role="floats")
    else:
        channels = sizes.heads * sizes.delta_width
        for part in "qkv":
            layout.add(f"attn_{part}", sizes.hidden, channels)
            layout.add(f"ssm_conv1d_{part}", 4, 1, channels, role="floats")
        for part in "fg":
            layout.add(f"ssm_{part}_a", sizes.hidden, sizes.delta_width)
            layout.add(f"ssm_{part}_b", sizes.delta_width, channels)
        layout.add("ssm_beta", sizes.hidden, sizes.heads)
        layout.add("ssm_a", sizes.heads, mean=-1)
        layout.add("ssm_dt.bias", channels, mean=-3)
        layout.norms(sizes.delta_width, "ssm_norm")
        layout.add("attn_output", channels, sizes.hidden)
    layout.balanced_streams("hc_attn", "hc_ffn")
    layout.like_deepseek(layer)


LAYERS: dict[str, Callable[[Layout, int, bool], None]] = {
    "qwen4exp": qwen4exp,
    "gemma4": gemma4,
    "step35": step35,
    "deepseek2": deepseek2,
    "deepseek32": deepseek2,
    "glm-dsa": deepseek2,
    "deepseek4": deepseek4,
    "glm5-next": glm5_next,
}


def layout_of(sizes: Sizes) -> Layout:
    layout = Layout(sizes)
    layout.keys = {"block_count": sizes.layers, "context_length": sizes.context, "embedding_length": sizes.hidden}
    layout.keys |= {"vocab_size": sizes.vocabulary, "feed_forward_length": sizes.dense_width or sizes.width}
    layout.keys |= {"attention.key_length": sizes.head_width, "attention.value_length": sizes.head_width}
    layout.keys |= {"rope.dimension_count": sizes.turned, "rope.freq_base": 1e4}
    layout.keys["attention.layer_norm_rms_epsilon"] = 1e-6
    if sizes.window:
        layout.keys["attention.sliding_window"] = sizes.window
    if sizes.index_heads:
        layout.keys |= {"attention.indexer.head_count": sizes.index_heads, "attention.indexer.top_k": sizes.picks}
        layout.keys["attention.indexer.key_length"] = sizes.index_width
    for name in ("token_embd",) if sizes.architecture == "gemma4" else ("token_embd", "output"):
        layout.add(name, sizes.hidden, sizes.vocabulary)
    if sizes.architecture == "qwen4exp":
        layout.gated_streams("output_hc")
    else:
        layout.norms(sizes.hidden, "output_norm")
    if sizes.architecture == "deepseek4":
        layout.balanced_streams("output_hc")
    for layer in range(sizes.layers):
        layout.prefix = f"blk.{layer}."
        LAYERS[sizes.architecture](layout, layer, (layer + 1) % sizes.period == 0)
    layout.keys = {"attention.head_count": sizes.heads, "attention.head_count_kv": sizes.cache_heads} | layout.keys
    return layout


# fmt: off
GEMMA = Sizes("gemma4", 60, 5376, 262144, 32, 512, 4, dense_width=21504, period=6, window=1024, window_cache_heads=16,
              window_head_width=256)
DEEPSEEK = Sizes("deepseek2", 61, 7168, 129280, 128, 128, experts=256, used=8, width=2048, groups=8, dense_width=18432,
                 dense_layers=3, query_rank=1536, value_width=128, context=163840)
GLM = replace(DEEPSEEK, vocabulary=154880, heads=64, head_width=192, value_width=256, groups=1, dense_width=12288)
REAL = {
    "Qwen3.8-Flash-Next": Sizes("qwen4exp", 48, 2560, 248320, 24, 256, 2, experts=512, used=10, width=640,
                                index_heads=4, delta_heads=48),
    "Gemma-4-31B": GEMMA,
    "Gemma-4-26B": replace(GEMMA, layers=30, hidden=2816, heads=16, cache_heads=2, window_cache_heads=8,
                           dense_width=2112, experts=128, used=8, width=704),
    "DeepSeek-V3": DEEPSEEK,
    "Kimi-K2": replace(DEEPSEEK, vocabulary=163840, heads=64, experts=384, groups=1, dense_layers=1),
    "GLM-4.7-Flash": replace(GLM, layers=47, hidden=2048, heads=20, experts=64, used=4, width=1536, dense_width=10240,
                             dense_layers=1, query_rank=768),
    "DeepSeek-V3.2": replace(DEEPSEEK, architecture="deepseek32", index_heads=64),
    "GLM-5.2": replace(GLM, architecture="glm-dsa", layers=78, hidden=6144, query_rank=2048, index_heads=32),
    "Step-3.5-Flash": Sizes("step35", 45, 4096, 128896, 64, 128, 8, experts=288, used=8, width=1280, dense_width=11264,
                            dense_layers=3, window=512, window_heads=96),
    "DeepSeek-V4-Flash": Sizes("deepseek4", 43, 4096, 129280, 64, 512, experts=256, used=6, width=2048, window=128,
                               query_rank=1024, index_heads=64, picks=512),
    "GLM-5.3-Flash": replace(GLM, architecture="glm5-next", layers=45, hidden=4096, head_width=256, turned=0,
                             experts=288, index_heads=32),
}
# fmt: on
