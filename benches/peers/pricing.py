"""`pricing value` on a GPT-2 as a PyTorch loop: one backward pass and one inner product for each text."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import eigenshift


def load(name: str) -> tuple[Any, Any, list[Tensor]]:
    """The model, its tokenizer, and its MLP output matrices, which alone get gradients."""
    model, tokenizer = eigenshift.load(name)
    model.requires_grad_(False)
    return model, tokenizer, [block.mlp.c_proj.weight.requires_grad_() for block in model.transformer.h]


def loss(model: Any, ids: list[int]) -> Tensor:
    logits = model(torch.tensor([ids[:-1]]), use_cache=False).logits[0]
    return torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="sum")


def summed_gradient(model: Any, matrices: list[Tensor], texts: list[list[int]]) -> list[Tensor]:
    for ids in texts:
        loss(model, ids).backward()
    gradients = [matrix.grad for matrix in matrices]
    model.zero_grad()
    return gradients


def values(model: Any, matrices: list[Tensor], offers: list[list[int]], validation: list[list[int]]) -> list[float]:
    wanted, tokens = summed_gradient(model, matrices, validation), sum(len(ids) - 1 for ids in validation)

    def value(ids: list[int]) -> float:
        pairs = zip(torch.autograd.grad(loss(model, ids), matrices), wanted, strict=True)
        return sum(own.flatten().dot(other.flatten()).item() for own, other in pairs) / tokens

    return [value(ids) for ids in offers]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--validation", type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    model, tokenizer, matrices = load(args.model)
    offers, validation = (
        [tokenizer.encode(json.loads(line)["text"]) for line in path.read_text().splitlines()]
        for path in (args.data, args.validation)
    )
    print(json.dumps({"sellers": [{"value": sum(values(model, matrices, offers, validation))}]}))
