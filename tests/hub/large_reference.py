"""Has transformers write small checkpoints of the largest families. It runs where torch is installed.

As a program: large_reference.py FOLDER IDS [KIND...]

FOLDER/KIND is laid out as its publisher's is, and FOLDER/KIND-saved as transformers saves it. Both have the logits in
FOLDER/KIND.f32.
"""

import json
import shutil
import sys
from pathlib import Path

import torch
import transformers
from large_families import FAMILIES
from safetensors.torch import load_file, save_file
from transformers_reference import randomise, write_logits, write_tokenizer

FP4_SIZES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
V4_NAMES = {"model.": "", "embed_tokens": "embed", "hc_head.hc_": "hc_head_", "attn.norm.": "attn.kv_norm."}


def randomise_the_rest(model):
    for name, values in [*model.named_buffers(), *model.named_parameters()]:
        if name.endswith("tid2eid"):
            values.data.copy_(torch.rand(len(values), model.config.n_routed_experts).argsort()[:, : values.shape[1]])
        elif name.endswith("e_score_correction_bias"):
            values.data.normal_(0, 0.1)
        elif name.endswith(("layer_scalar", "_hc.scale", "hc_scale")):
            values.data.normal_(1, 0.2)
        elif name.endswith(("_hc.base", "hc_base", "sinks", "position_bias", "compress_ape", "ngram_embedding.weight")):
            values.data.normal_(0, 1)
        elif name.endswith("o_b_proj.weight"):
            values.data *= 0.3
        elif "Gemma" in type(model).__name__ and name.endswith(("q_norm.weight", "embed_tokens.weight")):
            values.data *= 0.15  # Nothing else scales its scores, and its embeddings are scaled up.


def to_fp4(weights):
    """The packed codes, the exponents, and the values that the two stand for."""
    blocks = weights.unflatten(-1, (-1, 32))
    exponents = (blocks.abs().amax(-1, keepdim=True) / 6).log2().ceil() + torch.randint(2, (*blocks.shape[:-1], 1))
    codes = (blocks.abs() / exponents.exp2()).unsqueeze(-1).sub(FP4_SIZES).abs().argmin(-1)
    values = FP4_SIZES[codes] * blocks.sign() * exponents.exp2()
    codes = (codes + 8 * (blocks < 0)).flatten(-2).to(torch.uint8)
    packed = (codes[..., ::2] | codes[..., 1::2] << 4).view(torch.int8)
    return packed, (exponents.squeeze(-1) + 127).to(torch.uint8).view(torch.float8_e8m0fnu), values.flatten(-2)


def publish_v4(saved, published):
    """DeepSeek has names of its own, and experts in FP4. The saved ones get the same values."""
    tensors, own = load_file(saved / "model.safetensors"), {}
    for name in sorted(tensors):
        own_name = name
        for old, new in V4_NAMES.items():
            own_name = own_name.replace(old, new)
        own[own_name] = tensors[name]
        if ".experts." in name:
            own[own_name], own[own_name.replace(".weight", ".scale")], tensors[name] = to_fp4(tensors[name])
    save_file(tensors, saved / "model.safetensors", {"format": "pt"})
    save_file(own, published / "model.safetensors", {"format": "pt"})


def write_family(folder, class_name, settings, ids):
    torch.manual_seed(1)
    model_class = getattr(transformers, class_name)
    model = model_class(model_class.config_class(**json.loads(json.dumps(settings))))
    randomise(model)
    randomise_the_rest(model)
    saved = Path(f"{folder}-saved")
    model.save_pretrained(saved)
    write_tokenizer(saved, class_name)
    shutil.copytree(saved, folder)
    config = {"architectures": [class_name], "model_type": model.config.model_type, **settings}
    if class_name == "DeepseekV4ForCausalLM":
        publish_v4(saved, folder)
        config["expert_dtype"] = "fp4"
    (folder / "config.json").write_text(json.dumps(config))
    write_logits(model_class.from_pretrained(saved, dtype=torch.float32), ids, f"{folder}.f32")


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    token_ids = [int(word) for word in Path(sys.argv[2]).read_text().split()]
    for kind in sys.argv[3:] or FAMILIES:
        write_family(Path(sys.argv[1]) / kind, *FAMILIES[kind], token_ids)
