"""The Grad-CAM and Integrated Gradients parts of the ProGrad peer. Each imports only the libraries that it needs."""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

from prograd_solver import map_rows, solve

KEEP = Path(__file__).parents[2] / "crates/trimtab-prograd/data/keep.txt"
STEP = 1e-3


def read_lines(path: Path) -> list[Any]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def pixels(net: Any, path: Path) -> torch.Tensor:
    """The upright image: as it is if it has the model's input size, and else through timm's own preprocessing."""
    import timm.data
    from PIL import Image, ImageOps

    image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    config = timm.data.resolve_model_data_config(net)
    if (3, image.height, image.width) != tuple(config["input_size"]):
        return torch.as_tensor(timm.data.create_transform(**config)(image))[None]
    mean, std = (torch.tensor(config[key]) for key in ("mean", "std"))
    return ((torch.tensor(np.array(image)) / 255 - mean) / std).permute(2, 0, 1)[None]


@torch.no_grad()
def gradcam(args: argparse.Namespace) -> float:
    import timm

    net, lines, total = timm.create_model(f"hf-hub:{args.model}", pretrained=True).eval(), read_lines(args.data), 0.0
    for label in sorted({line["class"] for line in lines}):
        weights, parts = net.fc.weight[label].double().numpy(), []
        for line in (line for line in lines if line["class"] == label):
            images = torch.cat([pixels(net, args.data.parent / line[key]) for key in ("image", "like")])
            own, like = net.forward_features(images).flatten(2).mT.double().numpy()
            parts.append(map_rows(own, weights, like @ weights, 0.01))
        rows, bounds = map(np.concatenate, zip(*parts, strict=True))
        change, objective = solve(rows, bounds, args.objective, 3)
        net.fc.weight[label], total = torch.tensor(weights + change), total + objective
    save_file(net.state_dict(), args.out / "model.safetensors")
    return total


@torch.no_grad()
def ig(args: argparse.Namespace) -> float:
    """One line of text, answer and target. Features are central differences, with all nodes in one batch."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    tokenizer, body, (line,) = AutoTokenizer.from_pretrained(args.model), model.base_model, read_lines(args.data)
    texts = [line["answer"], line["text"], *KEEP.read_text().splitlines()]
    (answer,), *sequences = tokenizer(texts, add_special_tokens=False).input_ids
    table = model.get_input_embeddings().weight
    direction, (nodes, weights) = table[sequences[0]] - table[0], np.polynomial.legendre.leggauss(args.steps)
    path, features = table[0] + torch.tensor((nodes + 1) / 2).float()[:, None, None] * direction, []
    for one_hot in torch.eye(len(direction)):
        step = STEP * one_hot[:, None] * direction
        above, below = body(inputs_embeds=torch.cat([path + step, path - step])).last_hidden_state[:, -1].chunk(2)
        features.append(weights / 2 @ (above - below).double().numpy() / (2 * STEP))
    states = torch.cat([body(torch.tensor([ids])).last_hidden_state[0] for ids in sequences]).double().numpy()
    head = model.lm_head.weight.clone()
    rows, bounds = map_rows(np.array(features), head[answer].double().numpy(), np.array(line["target"]), 0.05)
    rows, bounds = np.vstack([rows, states, -states]), np.concatenate([bounds, np.full(2 * len(states), -0.99)])
    change, objective = solve(rows, bounds, args.objective, 10)
    head[answer] = head[answer] + torch.tensor(change)
    model.lm_head.weight, model.config.tie_word_embeddings = torch.nn.Parameter(head), False
    model.save_pretrained(args.out)
    return objective
