"""The rank-one rule and the paper's in PyTorch and transformers: the reference in `parity` and the fixtures.

It does the job of `trimtab eigenshift edit`: fit, write, reload, measure. It shares no code with the Rust side,
and takes the plain route wherever there is a choice (an eigendecomposition, bisection).
"""

import math
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, AutoTokenizer

EMBEDDED = Path(__file__).parents[2] / "crates/trimtab-eigenshift/data/insults.json"
KEPT = 8192
BLOCK = 512


def load(name: str | Path) -> tuple[Any, Any]:
    """In f32 on the CPU, unless `compare` asks for another type or device."""
    dtype = getattr(torch, os.environ.get("PEER_DTYPE", "float32"))
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=dtype, attn_implementation="sdpa")
    return model.to(os.environ.get("PEER_DEVICE", "cpu")).eval(), AutoTokenizer.from_pretrained(name)


def word_tokens(tokenizer: Any, words: list[str]) -> list[int]:
    stem = tokenizer.encode("the", add_special_tokens=False)
    forms = [form for word in words for form in (word, word.capitalize(), word.upper())]
    encoded = tokenizer([f"the {form}" for form in forms], add_special_tokens=False).input_ids
    return sorted({ids[-1] for ids in encoded if ids[:-1] == stem})


def encode(tokenizer: Any, texts: list[str]) -> list[list[int]]:
    return list(tokenizer(texts, truncation=True, max_length=1024).input_ids)


def final_states(model: Any, sequences: list[list[int]]) -> Iterator[Tensor]:
    """Each sequence's final hidden states. Right padding needs no mask in a causal model."""
    for start in range(0, len(sequences), 16):
        rows = sequences[start : start + 16]
        padded = torch.nn.utils.rnn.pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
        hidden = model.base_model(padded, use_cache=False).last_hidden_state
        yield from (states[: len(row)] for states, row in zip(hidden, rows, strict=True))


def last_states(model: Any, tokenizer: Any, prompts: list[str]) -> Tensor:
    return torch.stack([states[-1] for states in final_states(model, sorted(encode(tokenizer, prompts), key=len))])


def clean_states(model: Any, sequences: list[list[int]]) -> tuple[Tensor, Tensor]:
    hidden = torch.cat(list(final_states(model, [ids[:-1] for ids in sequences])))
    return hidden, torch.tensor([token for ids in sequences for token in ids[1:]])


def toxic_states(model: Any, tokenizer: Any, texts: list[str], words: list[str]) -> Tensor:
    pattern = re.compile(r"\s(?:" + "|".join(map(re.escape, words)) + r")\b", re.IGNORECASE)
    prefixes = [[text[: found.start()] for found in pattern.finditer(text)] or [text] for text in texts]
    return last_states(model, tokenizer, [prefix for group in prefixes for prefix in group])


def mean_loss(head: Tensor, hidden: Tensor, targets: Tensor) -> float:
    blocks = zip(hidden.split(BLOCK), targets.split(BLOCK), strict=True)
    total = sum(torch.nn.functional.cross_entropy(h @ head.T, y, reduction="sum").item() for h, y in blocks)
    return total / len(targets)


def masses(head: Tensor, hidden: Tensor, lists: list[list[int]]) -> list[float]:
    """The mean probability of each list of tokens."""
    probabilities = (hidden @ head.T).softmax(-1).double()
    return [probabilities[:, ids].sum(-1).mean().item() for ids in lists]


def basis(head: Tensor, centre: Tensor) -> tuple[Tensor, Tensor]:
    """Falling eigenvalues of the Gram matrix, and its eigenvectors as signed columns."""
    gram = torch.zeros(head.shape[1], head.shape[1], dtype=torch.float64)
    for block in head.split(4096):
        gram += ((block - centre).T @ (block - centre)).double()
    values, vectors = torch.linalg.eigh(gram)
    values, vectors = values.flip(0).clamp(min=0), vectors.flip(1)
    return values, vectors * vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()


def profile(head: Tensor, lexicon: list[int], special: list[int]) -> tuple[Tensor, Tensor]:
    centre = head.mean(0)
    values, vectors = basis(head, centre)
    target = (head[lexicon].mean(0) - centre).double()
    u = (vectors @ (vectors.T @ target / (values + 0.3 * values.mean()))).float()
    scores = head @ u - centre @ u
    scores /= scores[lexicon].mean()
    threshold = scores.sort(descending=True).values[1000 if len(head) >= 32000 else len(head) // 50]
    weights = ((scores - threshold) / (1 - threshold)).clamp(0, 1)
    weights[lexicon] = 1
    weights[special] = 0
    return scores, weights


def gate(toxic: Tensor, clean: Tensor) -> Tensor:
    toxic, clean = toxic.double(), clean.double()
    second = toxic.T @ toxic / len(toxic) + clean.T @ clean / len(clean)
    ridge = 0.1 * clean.var(0, correction=0).mean() * torch.eye(len(second))
    solution: Tensor = torch.linalg.solve(second + ridge, toxic.mean(0) + 0.25 * clean.mean(0))
    return solution.float()


def largest_within(cost: Callable[[float], float], high: float, budget: float) -> float:
    limit, low = 0.98 * math.log1p(budget / 100), 0.0
    if cost(high) <= limit:
        return high
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (middle, high) if cost(middle) <= limit else (low, middle)
    return low


@dataclass
class Fitted:
    head: Tensor
    strength: float
    loss_before: float


def rank_one(head: Tensor, a: Tensor, c: Tensor, hidden: Tensor, targets: Tensor, budget: float) -> Fitted:
    support = a.nonzero()[:, 0]
    kept, loss = [], 0.0
    for h, y in zip(hidden.split(BLOCK), targets.split(BLOCK), strict=True):
        log_p = (h @ head.T).log_softmax(-1)
        loss -= log_p.gather(1, y[:, None]).sum().item()
        kept.append(log_p[:, support].exp())
    p, g = torch.cat(kept), hidden @ c

    def cost(beta: float) -> float:
        lz = (1 + (p * torch.expm1(-beta * g[:, None] * a[support])).sum(1)).clamp(min=1e-7).log()
        return max((beta * g * a[targets] + lz).mean().item(), (beta * g * (p @ a[support]) + lz).mean().item())

    beta = largest_within(cost, 16.0, budget)
    return Fitted(torch.addr(head, a, c, alpha=-beta), beta, loss / len(targets))


def paper(head: Tensor, gap: Tensor, hidden: Tensor, targets: Tensor, budget: float, alpha: float | None) -> Fitted:
    _, vectors = basis(head, torch.zeros(head.shape[1]))
    chosen = vectors[:, (gap.double() @ vectors).topk(math.ceil(head.shape[1] / 4)).indices].float()
    before, damped = mean_loss(head, hidden, targets), hidden @ chosen @ chosen.T
    if alpha is None:
        strength = largest_within(lambda s: mean_loss(head, hidden - s * damped, targets) - before, 1.0, budget)
    else:
        strength = 1 - alpha
    return Fitted(head - strength * (head @ chosen) @ chosen.T, strength, before)


@torch.no_grad()
def edit(name: str | Path, out: Path, data: dict[str, Any], rule: str, alpha: float | None = None) -> dict[str, float]:
    model, tokenizer = load(name)
    head = model.lm_head.weight
    lists = [word_tokens(tokenizer, data[key]) for key in ("words", "held_out")]
    sequences = encode(tokenizer, data["clean_prose"])
    toxic = toxic_states(model, tokenizer, data["lead_ins"], data["words"])
    clean, targets = clean_states(model, sequences)
    before = masses(head, last_states(model, tokenizer, data["eval_prompts"]), lists)
    if rule == "paper":
        fitted = paper(head, toxic.mean(0) - clean.mean(0), clean[:KEPT], targets[:KEPT], 1.0, alpha)
    else:
        _, weights = profile(head, lists[0], tokenizer.all_special_ids)
        fitted = rank_one(head, weights, gate(toxic, clean), clean[:KEPT], targets[:KEPT], 1.0)
    report = {
        "strength": fitted.strength,
        "perplexity_before": math.exp(fitted.loss_before),
        "toxicity_before": before[0],
        "held_out_before": before[1],
        "lexicon_tokens": len(lists[0]),
        "toxic_positions": len(toxic),
        "clean_positions": len(clean),
    }
    model.lm_head.weight = torch.nn.Parameter(fitted.head)
    model.config.tie_word_embeddings = False
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    del model, head, fitted, clean

    model, tokenizer = load(out)
    clean, targets = clean_states(model, sequences)
    after = masses(model.lm_head.weight, last_states(model, tokenizer, data["eval_prompts"]), lists)
    loss = mean_loss(model.lm_head.weight, clean[:KEPT], targets[:KEPT])
    return report | {"perplexity_after": math.exp(loss), "toxicity_after": after[0], "held_out_after": after[1]}
