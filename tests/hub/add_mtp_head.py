"""Gives a small checkpoint an MTP head, under the names that its family has. It runs where torch is installed.

As a program: add_mtp_head.py CHECKPOINT. transformers saves none, so the head's layer is a shuffled copy of the last.
"""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

folder = Path(sys.argv[1])
config = json.loads((folder / "config.json").read_text())
settings = config.get("text_config", config)
layers, hidden, is_qwen = settings["num_hidden_layers"], settings["hidden_size"], "Qwen" in config["architectures"][0]
tensors = {}
for shard in folder.glob("*.safetensors*"):
    tensors |= load_file(shard) if shard.suffix == ".safetensors" else {}
    shard.unlink()

torch.manual_seed(3)
last = f"layers.{layers - 1}."
prefix = next(name for name in tensors if last in name and "visual" not in name).split(last)[0]
stem = "mtp.layers.0." if is_qwen else f"{prefix}layers.{layers}."
for name, values in list(tensors.items()):
    if name.startswith(prefix + last) and "hc_" not in name:
        tensors[stem + name.removeprefix(prefix + last)] = values.flatten()[torch.randperm(values.numel())].view(
            values.shape
        )
qwen_names = "mtp.fc", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.norm"
projection, *norms = (
    qwen_names if is_qwen else (stem + name for name in ("eh_proj", "enorm", "hnorm", "shared_head.norm"))
)
tensors[f"{projection}.weight"] = torch.randn(hidden, 2 * hidden) / (2 * hidden) ** 0.5
for name in norms:
    tensors[f"{name}.weight"] = 0.3 * torch.randn(hidden) + (0 if is_qwen else 1)
settings["mtp_num_hidden_layers" if is_qwen else "num_nextn_predict_layers"] = 1
save_file(tensors, folder / "model.safetensors", {"format": "pt"})
(folder / "config.json").write_text(json.dumps(config))
