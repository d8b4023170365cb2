"""Adds to fixtures/: two tiny ResNets with timm's logits, and Captum's maps for them and for the tiny decoders."""

import json
import os
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

from parity_prograd import cam, integrated_gradients
from prograd_cases import drawing
from prograd_maps import pixels

FOLDER = Path(__file__).parents[2] / "fixtures/checkpoints"
PREPARATION = {"input_size": [3, 96, 96], "mean": [0.5, 0.4, 0.3], "std": [0.2, 0.25, 0.3], "crop_pct": 0.9}
RESNETS: dict[str, tuple[str, dict[str, object]]] = {
    "resnet-basic": ("resnet18", {"layers": [1, 2, 1, 1], "channels": [4, 4, 8, 24]}),
    "resnet-bottleneck": ("resnet50", {"layers": [1, 1, 2, 1], "channels": [4, 4, 4, 8], "cardinality": 2}),
}
# Those with no routed experts and no soft caps.
SMOOTH_DECODERS = ["gpt2", "llama", "mistral", "qwen2", "qwen3", "gpt_neox", "gemma", "gemma3_text", "gemma3"]
SMOOTH_DECODERS += ["phi3", "olmo2", "granite", "smollm3"]
IDS, ANSWER, STEPS = [10 + 37 * index for index in range(11)], 300, 7


def write_resnet(name: str, architecture: str, arguments: dict[str, object]) -> None:
    torch.manual_seed(0)
    folder, preparation = FOLDER / name, PREPARATION | {"interpolation": "bicubic"}
    folder.mkdir(exist_ok=True)
    net = timm.create_model(architecture, num_classes=5, pretrained_cfg_overlay=preparation, **arguments).eval()
    # timm starts with zero scales and trivial statistics, under which many mistakes change nothing.
    for key, values in net.state_dict().items():
        if values.dim() == 1:
            values.copy_(torch.rand_like(values) + (0.5 if key.endswith(("weight", "running_var")) else -0.5))
    net.fc.weight.normal_(std=0.3)
    save_file(net.state_dict(), folder / "model.safetensors")
    config = {"architecture": architecture, "num_classes": 5, "model_args": arguments, "pretrained_cfg": preparation}
    (folder / "config.json").write_text(json.dumps(config) + "\n")
    image = pixels(net, FOLDER.parent / "images/square.png")
    expected = {"logits": net(image)[0].tolist(), "gradcam": cam(net, image, 3).tolist()}
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
    for file in ("wide.png", "square.jpg"):
        path = FOLDER.parent / "images" / file
        image = prepare(Image.open(path))[None] if file == "wide.png" else pixels(net, path)
        expected[file] = net(image)[0].tolist()
    (FOLDER / f"{name}.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    os.makedirs(FOLDER.parent / "images", exist_ok=True)
    for suffix in ("png", "jpg"):
        drawing(0, 96).save(FOLDER.parent / f"images/square.{suffix}")
    drawing(1, 190).crop((0, 0, 190, 130)).save(FOLDER.parent / "images/wide.png")
    with torch.no_grad():
        for key, (kind, settings) in RESNETS.items():
            write_resnet(key, kind, settings)
    maps = {}
    for key in SMOOTH_DECODERS:
        model = AutoModelForCausalLM.from_pretrained(FOLDER / key, dtype=torch.float32, attn_implementation="eager")
        maps[key] = np.round(integrated_gradients(model, IDS, ANSWER, STEPS), 7).tolist()
    (FOLDER / "ig.json").write_text(json.dumps({"ids": IDS, "answer": ANSWER, "steps": STEPS, "maps": maps}) + "\n")
