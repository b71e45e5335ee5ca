"""Puts the weights of tiny GGUF models into transformers' own classes, for architectures that conversion lacks.

It runs where torch is installed. `transformers_twins.py FOLDER IDS` writes FOLDER/KIND.gguf and the logits KIND.f32.
"""

import sys
from pathlib import Path

import torch
import transformers
from tiny_model import CACHE_HEADS, EXPERTS, EXPERTS_USED, HEADS, HIDDEN, VOCABULARY, WIDTH, TinyModel

SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_key_value_heads": CACHE_HEADS,
    "head_dim": HIDDEN // HEADS,
    "num_experts_per_tok": EXPERTS_USED,
    "rms_norm_eps": 1e-6,
    "bos_token_id": None,
    "eos_token_id": None,
}
ROPE = {"rope_type": "default", "rope_theta": 5000.0}
HALF_ROPE = {**ROPE, "partial_rotary_factor": 0.5}
GLM = {"n_routed_experts": EXPERTS, "moe_intermediate_size": WIDTH, "routed_scaling_factor": 2.5}
# gpt-oss keeps the RoPE of its class, which is that of the real model.
TWINS = {
    "gpt-oss": (transformers.GptOssConfig, {"num_local_experts": EXPERTS, "sliding_window": 21}),
    "glm4moe": (transformers.Glm4MoeConfig, {**GLM, "attention_bias": True, "rope_parameters": HALF_ROPE}),
    "minimax-m2": (transformers.MiniMaxM2Config, {"num_local_experts": EXPERTS, "rope_parameters": HALF_ROPE}),
    "llama": (transformers.MistralConfig, {"sliding_window": 21, "rope_parameters": ROPE}),
}
# Replacements, in order, that turn a name in transformers into one in GGUF.
RENAMES = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "lm_head": "output",
    "model.layers": "blk",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.o_proj": "attn_output",
    "self_attn.sinks": "attn_sinks.weight",
    "self_attn.": "attn_",
    "mlp.gate.e_score": "mlp.e_score",
    "mlp.e_score_correction_bias": "exp_probs_b.bias",
    "mlp.gate.": "ffn_gate_inp.",
    "mlp.router": "ffn_gate_inp",
    **{f"mlp.shared_experts.{part}": f"ffn_{part}_shexp" for part in ("gate", "up", "down")},
    **{f"mlp.experts.{part}_proj_bias": f"ffn_{part}_exps.bias" for part in ("gate_up", "down")},
    **{f"mlp.experts.{part}_proj": f"ffn_{part}_exps.weight" for part in ("gate_up", "down")},
    "mlp.": "ffn_",
    "_proj": "",
}


def weights_for(name, tiny):
    def read(gguf_name):
        tensor = tiny.tensors.get(gguf_name) or tiny.tensors[gguf_name.replace("ffn_norm", "post_attention_norm")]
        return torch.tensor(tensor.values).reshape(tensor.shape[::-1])

    for theirs, ours in RENAMES.items():
        name = name.replace(theirs, ours)
    if "gate_up" in name:
        halves = [read(name.replace("gate_up", part)) for part in ("gate", "up")]
        weights = torch.stack(halves, 2).flatten(1, 2) if tiny.kind == "gpt-oss" else torch.cat(halves, 1)
    else:
        weights = read(name)
    if tiny.kind == "gpt-oss" and name.endswith("_exps.weight"):
        return weights.transpose(1, 2)
    if tiny.kind == "llama" and name.endswith(("attn_q.weight", "attn_k.weight")):
        return weights.reshape(-1, tiny.head_width // 2, 2, HIDDEN).transpose(1, 2).reshape(-1, HIDDEN)
    return weights


def tiny_model(kind):
    tiny = TinyModel(kind)
    if kind == "gpt-oss":
        tiny.set({"rope.freq_base": 150000.0, "rope.scaling.factor": 32.0})
        tiny.set({"rope.scaling.original_context_length": 4096})
        del tiny.keys["gpt-oss.rope.scaling.yarn_truncate"]
    return tiny.set({"attention.sliding_window": 21}) if kind == "llama" else tiny


def main(folder, ids):
    for kind, (config_class, settings) in TWINS.items():
        tiny = tiny_model(kind)
        config = config_class(**SIZES, **settings, num_hidden_layers=tiny.layers)
        twin = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
        twin.load_state_dict({name: weights_for(name, tiny) for name in twin.state_dict()})
        tiny.write(folder / f"{kind}.gguf")
        with torch.no_grad():
            twin(input_ids=torch.tensor([ids])).logits[0].numpy().astype("<f4").tofile(folder / f"{kind}.f32")


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(Path(sys.argv[1]), [int(word) for word in Path(sys.argv[2]).read_text().split()])
