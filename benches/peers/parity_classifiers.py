"""`unlearn_classifier` against retraining, on scikit-learn's digits with noise added so that the models memorise.

PyTorch trains each model and judges the result, on test images that the call never sees. The networks are those of
benches/src/classifiers.rs.
"""

import json
import math
import subprocess
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn import functional

from checks import BIN, check

NOISE = 0.35
WIDTH = 32
Weights = list[Tensor]


def linear(inputs: int, outputs: int) -> Weights:
    return [torch.empty(shape).uniform_(-1, 1) / math.sqrt(inputs) for shape in [(inputs, outputs), (outputs,)]]


def norm(width: int) -> Weights:
    return [torch.ones(width), torch.zeros(width)]


def convolution(inputs: int, outputs: int) -> Weights:
    weight, bias = linear(9 * inputs, outputs)
    return [weight.reshape(outputs, inputs, 3, 3), bias, *norm(outputs), torch.zeros(outputs), torch.ones(outputs)]


def blank(architecture: str) -> Weights:
    if architecture == "mlp":
        return linear(64, 128) + linear(128, 10)
    if architecture == "cnn":
        return convolution(1, 16) + convolution(16, 32) + linear(512, 10)
    weights = [*linear(8, WIDTH), 0.1 * torch.randn(1, 8, WIDTH)]
    for _ in range(2):
        weights += norm(WIDTH) + linear(WIDTH, 3 * WIDTH) + linear(WIDTH, WIDTH)
        weights += norm(WIDTH) + linear(WIDTH, 2 * WIDTH) + linear(2 * WIDTH, WIDTH)
    return weights + norm(WIDTH) + linear(WIDTH, 10)


def forward(architecture: str, weights: Weights, x: Tensor, training: bool = False) -> Tensor:
    each = iter(weights)

    def affine(x: Tensor) -> Tensor:
        return x @ next(each) + next(each)

    def normed(x: Tensor) -> Tensor:
        return functional.layer_norm(x, [WIDTH], next(each), next(each))

    if architecture == "mlp":
        return affine(affine(x).relu())
    if architecture == "cnn":
        x = x.view(-1, 1, 8, 8)
        for _ in range(2):
            x = functional.conv2d(x, next(each), next(each))
            scale, shift, mean, variance = (next(each) for _ in range(4))
            x = functional.batch_norm(x, mean.detach(), variance.detach(), scale, shift, training).relu()
        return affine(x.flatten(1))
    x = affine(x.view(-1, 8, 8)) + next(each)
    for _ in range(2):
        x = x + affine(functional.scaled_dot_product_attention(*affine(normed(x)).chunk(3, -1)))
        x = x + affine(affine(normed(x)).relu())
    return affine(normed(x).mean(1))


@torch.enable_grad()
def train(architecture: str, rows: Tensor, seed: int) -> Weights:
    torch.manual_seed(seed)
    weights = [weight.requires_grad_() for weight in blank(architecture)]
    optimizer = torch.optim.Adam(weights, 3e-3, fused=True)
    for epoch in range(40):
        # At a steady rate, two runs of the transformer differ by more than the checks allow.
        optimizer.param_groups[0]["lr"] = 3e-3 * min(1, (40 - epoch) / 15)
        for batch in rows[torch.randperm(len(rows))].tensor_split(len(rows) // 64):
            optimizer.zero_grad()
            logits = forward(architecture, weights, batch[:, :64], training=True)
            functional.cross_entropy(logits, batch[:, 64].long()).backward()
            optimizer.step()
    return [weight.detach() for weight in weights]


def digits(seed: int) -> list[Tensor]:
    """Training rows, and two sets of other digits, each with five draws of the noise."""
    rng = np.random.default_rng(seed)
    images, labels = load_digits(return_X_y=True)
    train, *others = np.split(rng.permutation(len(labels)), [1200, 1500])
    parts = [train, *(np.tile(part, 5) for part in others)]
    noisy = (np.c_[images[part] / 16 + rng.normal(0, NOISE, (len(part), 64)), labels[part]] for part in parts)
    return [torch.tensor(rows, dtype=torch.float32) for rows in noisy]


def unlearn(architecture: str, source: Weights, sets: dict[str, Tensor], folder: Path) -> Weights:
    for name, values in [*sets.items(), ("weights", torch.cat([weight.flatten() for weight in source]))]:
        values.numpy().tofile(folder / f"{name}.bin")
    report = json.loads(subprocess.check_output([BIN / "probe", "unlearn", architecture, "1", folder]))
    print(f"       {report['status']} after {len(report['trials'])} trials, in {report['seconds']:.0f} s")
    flat = torch.from_numpy(np.fromfile(folder / "unlearned.bin", np.float32))
    return [part.view_as(old) for part, old in zip(flat.split([old.numel() for old in source]), source, strict=True)]


def check_seed(architecture: str, seed: int, folder: Path) -> None:
    print(f"unlearn_classifier: {architecture}, seed {seed}")
    rows, unseen, test = digits(seed)
    source = train(architecture, rows, seed)

    def accuracy(weights: Weights, rows: Tensor) -> float:
        return 100 * (forward(architecture, weights, rows[:, :64]).argmax(1) == rows[:, 64]).double().mean().item()

    def auc(weights: Weights, members: Tensor) -> float:
        both = torch.cat([members, test])
        logits = forward(architecture, weights, both[:, :64]).double()
        losses = functional.cross_entropy(logits, both[:, 64].long(), reduction="none")
        return float(roc_auc_score([1] * len(members) + [0] * len(test), -losses))

    def without(goes: Tensor) -> list[Weights]:
        sets = {"forget": rows[goes], "retain": rows[~goes], "unseen": unseen}
        return [unlearn(architecture, source, sets, folder), train(architecture, rows[~goes], seed)]

    goes, others = rows[:, 64] == seed % 10, test[test[:, 64] != seed % 10]
    ours, retrained = without(goes)
    check("a class: forget accuracy (%)", accuracy(ours, rows[goes]), 5)
    check("a class: test accuracy below retraining", accuracy(retrained, others) - accuracy(ours, others), 3)

    goes = torch.arange(len(rows)) % 10 == 0
    models = [source, *without(goes)]
    aucs = [auc(weights, rows[goes]) for weights in models]
    print("       source, ours, retrained: AUC", *(f"{value:.3f}" for value in aucs), end="; test accuracy ")
    print(*(f"{accuracy(weights, test):.1f}" for weights in models))
    check("a tenth: membership AUC from retraining's", abs(aucs[1] - aucs[2]), 0.05)


def check_all(folder: Path) -> None:
    for architecture in ("mlp", "cnn", "transformer"):
        for seed in (10, 11, 12):
            check_seed(architecture, seed, folder)
