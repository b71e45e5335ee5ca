"""Has transformers write checkpoints, and the logits that judge their conversion. It runs where torch is installed.

random FOLDER IDS         a small model of every kind in FOLDER/KIND, with logits in KIND.f32 and a text in KIND.json
tokenizers FOLDER         gives copies of FOLDER/llama other tokenizers, with samples in FOLDER/tokenizer-N.json
real REPOSITORY FOLDER    downloads a model; for each text, ids in FOLDER/TEXT.json and logits in FOLDER/TEXT.f32
"""

import json
import random
import re
import shutil
import sys
from pathlib import Path

import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file, save_file
from tokenizers import AddedToken, pre_tokenizers

SKIPPED = 77
VOCABULARY = 288
DAYS = ("December 25, 2026", "March 03, 2027")  # Some templates write the date into the prompt.
QUESTION = "Why is the sky blue during the day, but red at sunset?"
ANSWER = (
    "Sunlight is a mixture of all colours, and the molecules of the air scatter short wavelengths far more "
    "strongly than long ones. Blue light, at about 450 nanometres, is scattered roughly 5 times as much as "
    "red light, so it reaches your eyes from every part of the sky. At sunset the light crosses much more "
    "air on its way to you. Most of the blue is scattered away along that path, and what remains is orange "
    "and red. Dust and smoke can make the colours deeper still."
)
PROSE = (
    "A river begins as rain on high ground. The water gathers in rills, the rills join into streams, and each stream "
    "cuts a little deeper into its bed with every flood. Near the source the valley is narrow and steep, because the "
    "current spends its strength on digging downward. Further on, where the slope is gentle, the river swings from "
    "side to side, wearing away the outer bank of each bend and leaving sand and gravel on the inner one. In time a "
    "loop may grow so wide that a flood breaks through its neck, and the abandoned channel becomes a lake. People "
    "have always settled on such plains, since the soil is rich and boats can carry heavy goods cheaply. They pay for "
    "it in wet years. Dykes keep the water from the fields, but they also keep the silt within the channel, so that "
    "the bed rises and the dykes must rise with it. At last the river meets the sea, slows, and drops whatever it "
    "still carries. If the tides are weak, the mud builds a delta; if they are strong, they scour out an estuary, "
    "where fresh and salt water mix twice a day."
)

DENSE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5000.0},
    "bos_token_id": None,
    "eos_token_id": None,
}
QWEN3 = {**DENSE, "head_dim": 32}
LOCAL_EXPERTS = {**DENSE, "num_local_experts": 6, "num_experts_per_tok": 2}
GRANITE = {**LOCAL_EXPERTS, "embedding_multiplier": 3.0, "residual_multiplier": 0.5, "attention_multiplier": 0.2}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 96, "norm_topk_prob": True}
# Three value heads to each of two key heads: with equal counts, an order could not be told from its inverse.
HYBRID = {
    **DENSE,
    "head_dim": 64,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "rope_parameters": {"rope_type": "default", "rope_theta": 5000.0, "partial_rotary_factor": 0.25},
}
HYBRID_EXPERTS = {**HYBRID, **EXPERTS, "shared_expert_intermediate_size": 32}
VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 64}


def seeing(text, **settings):
    return {"text_config": text, "vision_config": VISION, **settings}


# The class, its settings, and how it is saved.
KINDS = {
    "llama": ("LlamaForCausalLM", DENSE, {}),
    "mixtral": ("MixtralForCausalLM", LOCAL_EXPERTS, {}),
    "granite": ("GraniteMoeForCausalLM", {**GRANITE, "logits_scaling": 2.0}, {}),
    "qwen2": ("Qwen2ForCausalLM", DENSE, {"dtype": torch.float16}),
    "qwen3": ("Qwen3ForCausalLM", QWEN3, {}),
    "qwen3-moe": ("Qwen3MoeForCausalLM", {**QWEN3, **EXPERTS}, {}),
    "qwen3-moe-fused": ("Qwen3MoeForCausalLM", {**QWEN3, **EXPERTS}, {"fused": True}),
    "qwen3-moe-fp8": ("Qwen3MoeForCausalLM", {**QWEN3, **EXPERTS}, {"block": (16, 32)}),
    "qwen3-next": ("Qwen3NextForCausalLM", HYBRID_EXPERTS, {}),
    "qwen3-next-fp8-ragged": ("Qwen3NextForCausalLM", HYBRID_EXPERTS, {"block": (40, 56)}),
    "qwen35": ("Qwen3_5ForCausalLM", {**HYBRID, "layer_types": ["linear_attention", "full_attention"] * 2}, {}),
    "qwen35-vision": ("Qwen3_5ForConditionalGeneration", seeing(HYBRID, tie_word_embeddings=True), {}),
    "qwen35-moe": ("Qwen3_5MoeForCausalLM", HYBRID_EXPERTS, {"dtype": torch.float16}),
    "qwen35-moe-vision-fused": ("Qwen3_5MoeForConditionalGeneration", seeing(HYBRID_EXPERTS), {"fused": True}),
    "qwen35-moe-vision-fp8": ("Qwen3_5MoeForConditionalGeneration", seeing(HYBRID_EXPERTS), {"block": (16, 32)}),
    "qwen35-moe-fused-fp8-ragged": ("Qwen3_5MoeForCausalLM", HYBRID_EXPERTS, {"fused": True, "block": (40, 56)}),
}


def write_logits(model, ids, path):
    with torch.no_grad():
        model(input_ids=torch.tensor([ids])).logits[0].numpy().astype("<f4").tofile(path)


def randomise(model):
    """A new model has norms of 1, biases of 0 and faint layers, behind all of which a mistake could hide."""
    for name, weights in model.named_parameters():
        if name.endswith(("A_log", "dt_bias")):
            weights.data.normal_(-1, 0.7)
        elif weights.dim() == 1:
            weights.data += 0.3 * torch.randn_like(weights)
        elif "embed_tokens" in name:
            weights.data.normal_(0, 1)
        else:
            # Layers that outweigh the embeddings would let one near tie in a router spoil every later token.
            gain = 0.3 if re.search("o_proj|out_proj|down_proj", name) else 1
            weights.data.normal_(0, gain * weights.shape[-1] ** -0.5)


def quantise(weights, block):
    """FP8 codes, their scales, and the values that the two stand for."""
    rows, columns = weights.shape[-2:]
    padded = torch.nn.functional.pad(weights.float(), (0, -columns % block[1], 0, -rows % block[0]))
    largest = padded.unflatten(-1, (-1, block[1])).unflatten(-3, (-1, block[0])).abs().amax(dim=(-3, -1))
    scales = largest / 448 * (1 + 3 * torch.rand_like(largest))  # so that a neighbour's scale is far off
    spread = scales.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)[..., :rows, :columns]
    codes = (weights / spread).to(torch.float8_e4m3fn)
    return codes, scales, codes.float() * spread


def rewrite_as_fp8(folder, block, keep_codes):
    """Quantises the large projections, as Qwen's releases do. Without `keep_codes` it stores their values as F32."""
    torch.manual_seed(2)
    index_file = folder / "model.safetensors.index.json"
    index = json.loads(index_file.read_text())
    for shard in sorted(folder.glob("*.safetensors")):
        tensors = load_file(shard)
        for name in sorted(tensors):
            if "proj" in name and "visual" not in name and tensors[name].shape[-2] >= 32:
                codes, scales, values = quantise(tensors[name], block)
                tensors.update({name: codes, f"{name}_scale_inv": scales} if keep_codes else {name: values})
        save_file(tensors, shard, {"format": "pt"})
        index["weight_map"].update(dict.fromkeys(tensors, shard.name))
    index_file.write_text(json.dumps(index))
    if keep_codes:
        config = json.loads((folder / "config.json").read_text())
        config["quantization_config"] = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": block}
        (folder / "config.json").write_text(json.dumps(config))


def write_random(folder, class_name, settings, ids, dtype=torch.bfloat16, fused=False, block=None):
    torch.manual_seed(1)
    model_class = getattr(transformers, class_name)
    model = model_class(model_class.config_class(**json.loads(json.dumps(settings))))
    randomise(model)

    def save(keep_codes):
        model.to(dtype).save_pretrained(folder, max_shard_size="200KB", save_original_format=not fused)
        if block:
            rewrite_as_fp8(folder, block, keep_codes)

    # transformers reads FP8 on a CPU only where the blocks divide the matrices.
    save(keep_codes=block is not None and all(32 % size == 0 for size in block))
    write_logits(model_class.from_pretrained(folder, dtype=torch.float32), ids, f"{folder}.f32")
    save(keep_codes=True)
    write_tokenizer(folder, class_name)


def write_tokenizer(folder, class_name):
    # The last merge joins a letter to the first byte of a combining accent, which only Qwen3.5 lets happen.
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "Ġt", "he", "Ġthe", "xÌ"]
    tokenizer_class = transformers.Qwen3_5Tokenizer if "3_5" in class_name else transformers.Qwen2Tokenizer
    tokenizer = tokenizer_class(
        vocab={token: number for number, token in enumerate(tokens)},
        merges=[("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("x", "Ì")],
    )
    tokenizer.save_pretrained(folder)
    text = "On the x\u0301 axis, 12 isn't the end.<|endoftext|>"
    Path(f"{folder}.json").write_text(json.dumps({"text": text, "ids": tokenizer.encode(text)}))


def write_tokenizers(folder):
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "b", "ab", "▁a", "▁ab"]
    llama = {"vocab": {piece: number for number, piece in enumerate(pieces)}}
    llama["merges"] = [("a", "b"), ("▁", "ab"), ("▁", "a")]
    letters = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "ab", "Ġab"]
    tokenizers = [
        transformers.LlamaTokenizer(**llama, **settings)
        for settings in ({"legacy": False}, {"legacy": True}, {"add_prefix_space": False})
    ]
    tokenizers.append(
        transformers.Qwen2Tokenizer(vocab={piece: number for number, piece in enumerate(letters)}, merges=[("a", "b")])
    )
    words = ["a", "ab", " ", " ab", "\n", "<s>", "</s>", "<l>", "<r>", "e\u0301", "\u1112\u1161\u11ab", "\u212b"]
    generator = random.Random(1)
    for number, tokenizer in enumerate(tokenizers):
        tokenizer.add_tokens([AddedToken("<l>", lstrip=True), AddedToken("<r>", rstrip=True)], special_tokens=True)
        checkpoint = shutil.copytree(folder / "llama", folder / f"tokenizer-{number}")
        tokenizer.save_pretrained(checkpoint)
        saved = transformers.AutoTokenizer.from_pretrained(checkpoint)
        texts = ["".join(generator.choices(words, k=8)) for _ in range(40)]
        samples = [{"text": text, "ids": saved.encode(text)} for text in texts]
        Path(f"{checkpoint}.json").write_text(json.dumps(samples))


def write_real(repository, folder):
    patterns = ["*config.json", "token*.json", "*.jinja", "model*.safetensors*"]
    try:
        checkpoint = snapshot_download(repository, allow_patterns=patterns)
    except OSError as error:
        print(f"{repository} cannot be downloaded: {error}")
        sys.exit(SKIPPED)
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint)
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32)
    turns = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": ANSWER}]

    def chat_on(day):
        template = re.sub(r"strftime_now\(.*?\)", repr(day), tokenizer.chat_template)
        return tokenizer.apply_chat_template(turns, chat_template=template, tokenize=False)

    texts = {"prose": PROSE, "chat": chat_on(DAYS[0]), "later chat": chat_on(DAYS[1])}
    for name, text in texts.items():
        ids = tokenizer.encode(text, add_special_tokens=False)
        (folder / f"{name}.json").write_text(json.dumps({"text": text, "ids": ids}))
        write_logits(model, ids, folder / f"{name}.f32")
    print(checkpoint)


if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    if sys.argv[1] == "real":
        write_real(sys.argv[2], Path(sys.argv[3]))
    elif sys.argv[1] == "tokenizers":
        write_random(Path(sys.argv[2]) / "llama", *KINDS["llama"][:2], [0])
        write_tokenizers(Path(sys.argv[2]))
    else:
        token_ids = [int(word) for word in Path(sys.argv[3]).read_text().split()]
        for kind, (name, config, saving) in KINDS.items():
            write_random(Path(sys.argv[2]) / kind, name, config, token_ids, **saving)
