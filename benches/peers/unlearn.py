"""UAM and the audit of `trimtab unlearn` in PyTorch: the reference in `parity` and the fixtures.

It takes the anchors in the order that trimtab's seed 0 gives, so that the two
take the same steps. The source's distributions come from a copy of the trainable weights, and its hidden states are
kept. No pad reaches the head. It takes up to four forget texts and four retain texts, of up to 128 tokens.
"""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

import eigenshift

DATA = Path(__file__).parents[2] / "crates/trimtab-unlearn/data"
ORDER = json.loads(Path(__file__).with_name("anchor_order.json").read_text())
Pieces = list[list[int]]


def encode(tokenizer: Any, texts: list[str]) -> Pieces:
    pieces = [ids[i : i + 128] for ids in tokenizer(texts).input_ids for i in range(0, len(ids), 128)]
    return [ids for ids in pieces if len(ids) > 1]


def hidden_states(model: Any, pieces: Pieces) -> list[Tensor]:
    return list(eigenshift.final_states(model, [ids[:-1] for ids in pieces]))


def predictions(model: Any, pieces: Pieces) -> Iterator[tuple[Tensor, Tensor]]:
    """Each piece's losses, and whether each of its tokens is the likeliest."""
    targets = torch.tensor([token for ids in pieces for token in ids[1:]])
    logits, lengths = model.lm_head(torch.cat(hidden_states(model, pieces))), [len(ids) - 1 for ids in pieces]
    losses, marks = cross_entropy(logits, targets, reduction="none"), logits.argmax(-1) == targets
    return zip(losses.split(lengths), marks.split(lengths), strict=True)


@torch.no_grad()
def measure(model: Any, pieces: Pieces) -> dict[str, Any]:
    losses, marks = zip(*predictions(model, pieces), strict=True)
    windows = [bool(row[i : i + 8].all()) for row in marks for i in range(7, len(row) - 7)]
    recall = sum(windows) / len(windows) if windows else None
    return {"perplexity": torch.cat(losses).double().mean().exp().item(), "recall": recall}


def trainable(model: Any) -> list[Tensor]:
    for name, weight in model.named_parameters():
        weight.requires_grad = bool(re.search(r"mlp\.(c_proj|down_proj)\.weight$", name))
    return [weight for weight in model.parameters() if weight.requires_grad]


@torch.enable_grad()
def relearn(model: Any, pieces: Pieces) -> dict[str, float]:
    """Changes the model."""

    @torch.no_grad()
    def second_halves() -> float:
        rows = zip(pieces, predictions(model, pieces), strict=True)
        return torch.cat([losses[len(ids) // 2 - 1 :] for ids, (losses, _) in rows]).mean().exp().item()

    before, optimizer = second_halves(), torch.optim.Adam(trainable(model), 1e-4)
    for _ in range(5):
        optimizer.zero_grad()
        torch.cat(
            [losses for losses, _ in predictions(model, [ids[: len(ids) // 2] for ids in pieces])]
        ).mean().backward()
        optimizer.step()
    return {"before": before, "after": second_halves()}


def in_runs(marks: Tensor, least: int) -> Tensor:
    values, lengths = marks.unique_consecutive(return_counts=True)
    return (values & (lengths >= least)).repeat_interleave(lengths)


def dot(a: list[Tensor], b: list[Tensor]) -> float:
    return sum(torch.dot(x.flatten().double(), y.flatten().double()).item() for x, y in zip(a, b, strict=True))


def put(weights: list[Tensor], values: list[Tensor]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.data = value


@torch.enable_grad()
def train(
    model: Any, sets: dict[str, Pieces], anchors: Pieces, before: dict[str, Any], steps: int, ratio: float
) -> int:
    weights = trainable(model)
    source, optimizer = [weight.detach().clone() for weight in weights], torch.optim.Adam(weights, 2e-4)
    kept: dict[tuple[int, ...], Tensor] = {}
    now, met, lowest, since, boost = before["forget"], False, math.inf, 0, 1.0
    for step in range(steps):
        reciting = (now["recall"] or 0) > 0.05
        if not reciting:
            since, boost = step, 1
        elif now["recall"] < lowest:
            lowest, since, boost = now["recall"], step, max(1, boost / 2)
        elif step >= since + 2:
            since, boost = step, min(8, 2 * boost)
        theta, batches = [weight.data for weight in weights], [[anchors[i] for i in ORDER[step]], sets["retain"]]
        pieces = [ids for batch in batches for ids in batch]
        with torch.no_grad():
            if missing := [ids for ids in pieces if tuple(ids) not in kept]:
                put(weights, source)
                kept |= zip(map(tuple, missing), hidden_states(model, missing), strict=True)
                put(weights, theta)
            log_p = model.lm_head(torch.cat([kept[tuple(ids)] for ids in pieces])).log_softmax(-1)

        if met:
            g = [torch.zeros_like(weight) for weight in weights]
        else:
            rows = predictions(model, sets["forget"])
            chosen = torch.cat([losses[in_runs(marks, 8 if reciting else 1)] for losses, marks in rows])
            g = list(torch.autograd.grad(chosen.sum() / max(len(chosen), 1), weights))
        square = dot(g, g)
        scale = boost * (1 + math.cos(math.pi * step / steps)) / 2 / math.sqrt(square) if square >= 1e-24 else 0
        put(weights, [torch.add(value, part, alpha=scale) for value, part in zip(theta, g, strict=True)])
        log_q = model.lm_head(torch.cat([x for batch in batches for x in hidden_states(model, batch)])).log_softmax(-1)
        drifts = (log_p.exp() * (log_p - log_q)).sum(-1).split([sum(len(ids) - 1 for ids in b) for b in batches])
        h = list(torch.autograd.grad(sum(part.mean() / 2 for part in drifts), weights))
        put(weights, theta)
        coefficient = dot(g, h) / square if scale else 0
        for weight, of_retain, of_forget in zip(weights, h, g, strict=True):
            weight.grad = of_retain.sub_(of_forget, alpha=2 * coefficient)
        optimizer.step()
        optimizer.zero_grad()
        del g, h, log_p, log_q, drifts

        now = measure(model, sets["forget"])
        met = (now["recall"] or 0) <= 0.05 and now["perplexity"] >= ratio * before["forget"]["perplexity"]
        if met or step % 10 == 9:
            guards = {name: measure(model, sets[name]) for name in ("retain", "test")}
            if any(guards[n]["perplexity"] > x * before[n]["perplexity"] for n, x in [("retain", 1.5), ("test", 1.2)]):
                raise SystemExit("the guard tripped")
            if met and (guards["retain"]["recall"] or 0) >= 0.85 * (before["retain"]["recall"] or 0):
                return step + 1
    return steps


def embedded(name: str) -> list[str]:
    return (DATA / f"{name}.txt").read_text().splitlines()
