"""Writes the seeded networks, constraints and images of ProGrad's comparison and parity checks into a folder."""

import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from PIL import Image, ImageDraw, ImageFilter
from safetensors.torch import save_file
from torch import nn

SENTENCE = {"text": "The movie was really", "answer": " good", "target": [0, 1, 0.2, 0.6]}


def sequential(widths: list[int], activation: Any) -> Any:
    layers = [part for pair in zip(widths, widths[1:], strict=False) for part in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def write_constraints(path: Path, groups: list[Any]) -> None:
    path.write_text(json.dumps({"format": "trimtab.prograd.constraints/1", "groups": groups}))


def write_lines(path: Path, lines: list[Any]) -> None:
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))


def drawing(seed: int, side: int = 224) -> Any:
    """Soft shapes in random colours."""
    rng = np.random.default_rng(seed)
    image = Image.new("RGB", (side, side), tuple(rng.integers(0, 256, 3).tolist()))
    for index in range(14):
        (x, y), (a, b) = rng.integers(0, side, 2).tolist(), rng.integers(side // 16, side // 4, 2).tolist()
        shape = getattr(ImageDraw.Draw(image), ["ellipse", "rectangle"][index % 2])
        shape([x - a, y - b, x + a, y + b], tuple(rng.integers(0, 256, 3).tolist()))
    return image.filter(ImageFilter.GaussianBlur(1))


def write_images(folder: Path) -> None:
    rng, lines = np.random.default_rng(0), []
    for index in range(24):
        drawing(index).save(folder / f"clean-{index}.png")
        noisy = np.array(drawing(index)) + rng.normal(0, 25, (224, 224, 3))
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(folder / f"noisy-{index}.png")
        lines.append({"image": f"noisy-{index}.png", "like": f"clean-{index}.png", "class": 207 + 50 * (index // 2)})
    for count in (1, 24):
        write_lines(folder / f"images-{count}.jsonl", lines[:count])


def write_photos(folder: Path) -> None:
    """Images of a camera's size: a JPEG that lies on its side, a progressive one and a PNG."""
    rng, lines = np.random.default_rng(1), []
    sideways = Image.Exif()
    sideways[0x0112] = 6
    forms: list[tuple[str, tuple[int, int], dict[str, Any]]] = [
        ("sideways.jpg", (4032, 3024), {"exif": sideways}),
        ("progressive.jpg", (1023, 767), {"progressive": True, "subsampling": "4:2:2"}),
        ("photo.png", (640, 480), {}),
    ]
    for index, (name, size, options) in enumerate(forms):
        noisy = np.array(drawing(index).resize(size)) + rng.normal(0, 25, (size[1], size[0], 3))
        Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(folder / name, **options)
        lines.append({"image": name, "like": f"clean-{index + 3}.png", "class": 207 + 50 * index})
    write_lines(folder / "photos.jsonl", lines)


def write_relu(folder: Path) -> None:
    """Layer 2 has 1,725 unknowns, and 100 units from there on that must stay on their pieces at each point."""
    torch.manual_seed(0)
    net = sequential([4, 32, 50, 50, 25], nn.ReLU)
    save_file(net.state_dict(), folder / "relu.safetensors")
    rules = [{"grad": [[index // 4, index % 4, 1]], "min": 0} for index in range(93)]
    write_constraints(folder / "relu.json", [{"points": [[1, -1, 0.5, 2]], "constraints": rules}])
    for count in (2048, 20480):
        # Among so many points some units sit at their kinks, which leaves little room; the cap is near the top.
        points = torch.rand(count, 4)
        rules = [{"out": [[0, 1]], "max": net(points)[:, 0].quantile(0.9).item()}, {"grad": [[0, 0, 1]], "min": -1}]
        write_constraints(folder / f"relu-{count}.json", [{"points": points.tolist(), "constraints": rules}])


@torch.enable_grad()
def write_tanh(folder: Path) -> None:
    """The paper's network for sin x - x cos x, whose slope lies between -x and x."""
    torch.manual_seed(0)
    net, grid = sequential([1, 100, 100, 100, 1], nn.Tanh), torch.arange(1, 2049)[:, None] * 3 * math.pi / 2048
    optimizer = torch.optim.Adam(net.parameters())
    for epoch in range(300):
        optimizer.param_groups[0]["lr"] = 0.01 * 0.997**epoch
        for x in grid[torch.randperm(2048)].requires_grad_().split(64):
            y = net(x)
            (slope,) = torch.autograd.grad(y.sum(), x, create_graph=True)
            optimizer.zero_grad()
            ((y - x.sin() + x * x.cos()).square() + (slope - x * x.sin()).square()).mean().backward()
            optimizer.step()
    save_file(net.state_dict(), folder / "tanh.safetensors")
    for name, count in [("2048", 2048), ("20480", 20480), ("targets", 2048)]:
        groups = []
        for x in (3 * math.pi * index / count for index in range(1, count + 1)):
            rules: list[Any] = [{"grad": [[0, 0, 1]], "min": -x, "max": x}]
            if name == "targets":
                rules.append({"grad": [[0, 0, 1]], "target": x * math.sin(x)})
                rules.append({"out": [[0, 1]], "target": math.sin(x) - x * math.cos(x)})
            groups.append({"points": [[x]], "constraints": rules})
        write_constraints(folder / f"tanh-{name}.json", groups)


def write_all(folder: Path) -> None:
    torch.set_num_threads(1)
    write_relu(folder)
    write_tanh(folder)
    write_images(folder)
    write_lines(folder / "sentence.jsonl", [SENTENCE])
    # Fills the cache, since the timed runs are offline.
    timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True)


if __name__ == "__main__":
    write_all(Path(sys.argv[1]))
