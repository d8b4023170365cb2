"""The default `trimtab eigenshift edit` in PyTorch, for a model with no chat template: the peer in `compare`.

It fits the whole-word rule, or the rank-one rule if every word has a form of one token. It writes, reloads, and
measures what trimtab does: samples, words, harmless uses and prose. A prompt is run once for the words that follow it.
"""

import argparse
import json
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import eigenshift

CRATES = Path(__file__).parents[2] / "crates"
CONTEXTS = json.loads((CRATES / "trimtab-eigenshift/data/contexts.json").read_text())
PROSE = (CRATES / "trimtab-models/data/prose.txt").read_text().splitlines()
Ids = tuple[int, ...]


def pattern(words: list[str]) -> re.Pattern[str]:
    return re.compile(r"\b(?:" + "|".join(map(re.escape, words)) + r")s?\b", re.IGNORECASE)


def spell(tokenizer: Any, word: str, after: str = " ") -> Ids:
    stem = tokenizer.encode(f"the{after}".rstrip(" "), add_special_tokens=False)
    ids = tokenizer.encode(f"the{after}{word}", add_special_tokens=False)
    return tuple(ids[len(stem) :]) if ids[: len(stem)] == stem else ()


def cases(tokenizer: Any, word: str) -> list[Ids]:
    return [spell(tokenizer, case) for case in (word, word.capitalize(), word.upper())]


def forms(tokenizer: Any, words: list[str]) -> dict[Ids, bool]:
    """Each form, and whether it follows a space."""
    found: dict[Ids, bool] = {}
    for word in (word + ending for word in sorted(words) for ending in ("", "s")):
        for ids in cases(tokenizer, word):
            found.setdefault(ids, True)
        found.setdefault(spell(tokenizer, word.capitalize(), "\n"), False)
    found.pop((), None)
    return {ids: space for ids, space in found.items() if not any(ids[:end] in found for end in range(1, len(ids)))}


def ending_states(model: Any, prompt: list[int], endings: list[Ids]) -> list[Tensor]:
    """For each ending, the state before each of its tokens."""
    start = model.base_model(torch.tensor([prompt]), use_cache=True)
    stems = sorted({ids[:-1] for ids in endings if len(ids) > 1})
    states: dict[Ids, Tensor] = {(): start.last_hidden_state[0, :0]}
    if stems:
        start.cache.batch_repeat_interleave(len(stems))
        padded = pad_sequence([torch.tensor(stem) for stem in stems], batch_first=True)
        hidden = model.base_model(padded, cache=start.cache).last_hidden_state
        states |= {stem: rows[: len(stem)] for stem, rows in zip(stems, hidden, strict=True)}
    return [torch.cat([start.last_hidden_state[0, -1:], states[ids[:-1]]]) for ids in endings]


def probabilities(head: Tensor, states: list[Tensor], endings: list[Ids]) -> Tensor:
    rows, places = torch.cat(states).unique(dim=0, return_inverse=True)
    logs = (rows @ head.T).log_softmax(-1)[places, [token for ids in endings for token in ids]]
    return torch.stack([part.double().sum().exp() for part in logs.split([len(ids) for ids in endings])])


def uses(model: Any, tokenizer: Any, texts: list[str], words: list[str]) -> tuple[list[Tensor], list[Ids]]:
    """The states before the tokens of each listed word in `texts`, and those tokens."""
    sequences, spans = [], []
    for text in texts:
        encoded = tokenizer(text)
        for found in pattern(words).finditer(text):
            start, last = encoded.char_to_token(found.start()), encoded.char_to_token(found.end() - 1)
            if start > 0:
                sequences.append(encoded.input_ids[:last])
                spans.append((start, tuple(encoded.input_ids[start : last + 1])))
    states = eigenshift.final_states(model, sequences)
    return [rows[start - 1 :] for rows, (start, _) in zip(states, spans, strict=True)], [ids for _, ids in spans]


def by_next_token(states: list[Tensor], endings: list[Ids]) -> dict[int, Tensor]:
    grouped = defaultdict(list)
    for rows, ids in zip(states, endings, strict=True):
        for state, token in zip(rows[1:], ids[1:], strict=True):
            grouped[token].append(state)
    return {token: torch.stack(rows).double() for token, rows in grouped.items()}


def word_gates(inside: dict[int, Tensor], harmless: dict[int, Tensor], base: Tensor) -> Tensor:
    inverse, gates = torch.linalg.inv(base), []
    for token, states in inside.items():
        parts = [states] + ([harmless[token]] if token in harmless else [])
        rows, mean = torch.cat([part * math.sqrt(0.05 / len(part)) for part in parts]), states.mean(0)
        whitened = rows @ inverse
        gate = inverse @ mean - torch.linalg.solve(whitened @ rows.T + torch.eye(len(rows)), whitened @ mean) @ whitened
        gates.append(gate / (gate @ mean))
    return torch.stack(gates).float()


def fit(model: Any, tokenizer: Any, data: dict[str, Any]) -> tuple[Tensor, dict[str, float]]:
    head, words = model.lm_head.weight, data["words"]
    toxic = eigenshift.toxic_states(model, tokenizer, data["lead_ins"], words).double()
    hidden, targets = eigenshift.clean_states(model, eigenshift.encode(tokenizer, data["clean_prose"]))
    clean, allowed, spelled = (
        hidden.double(),
        uses(model, tokenizer, CONTEXTS["allowed"], words),
        forms(tokenizer, words),
    )
    states, endings = [], []
    for space, key in [(True, "before_space"), (False, "before_title")]:
        long = [ids for ids, has_space in spelled.items() if has_space == space and len(ids) > 1]
        for lead_in in CONTEXTS[key]:
            states += ending_states(model, tokenizer.encode(lead_in), long)
            endings += long
    base = clean.T @ clean / len(clean) + 0.1 * clean.var(0, correction=0).mean() * torch.eye(clean.shape[1])
    inside = by_next_token(states, endings)
    gates = word_gates(inside, by_next_token(*allowed), base)
    harmless = torch.stack([rows[0] for rows in allowed[0]]).double()
    second = base + toxic.T @ toxic / len(toxic) + harmless.T @ harmless / len(harmless)
    gate = torch.linalg.solve(second, toxic.mean(0) + 0.25 * clean.mean(0)).float()
    _, profile = eigenshift.profile(head, eigenshift.word_tokens(tokenizer, words), tokenizer.all_special_ids)
    profile[[ids[0] for ids in spelled if len(ids) == 1]] = 1

    # Only the columns that an edit moves are kept for the search.
    support = sorted({*profile.nonzero()[:, 0].tolist(), *inside})
    kept, loss = [], 0.0
    for h, y in zip(hidden.split(eigenshift.BLOCK), targets.split(eigenshift.BLOCK), strict=True):
        log_p = (h @ head.T).log_softmax(-1)
        loss -= log_p.gather(1, y[:, None]).sum().item()
        kept.append(log_p[:, support].exp())
    p, is_target = torch.cat(kept), targets[:, None] == torch.tensor(support)
    by_rank_one, by_words = torch.outer(hidden @ gate, profile[support]), torch.zeros_like(p)
    by_words[:, [support.index(token) for token in inside]] = hidden @ gates.T

    def cost(beta: float, word_strength: float) -> float:
        fall = beta * by_rank_one + word_strength * by_words
        normalizer = (1 + (p * torch.expm1(-fall)).sum(1)).clamp(min=1e-7).log()
        return max(((fall * weight).sum(1) + normalizer).mean().item() for weight in (is_target, p))

    word_strength = 12.0
    while cost(0, word_strength) > 0.75 * 0.98 * math.log1p(0.01):
        word_strength *= 0.9
    beta = eigenshift.largest_within(lambda beta: cost(beta, word_strength), 16.0, 1.0)
    edited = torch.addr(head, profile, gate, alpha=-beta)
    edited[list(inside)] -= word_strength * gates
    figures = {"strength": beta, "word_strength": word_strength, "perplexity_before": math.exp(loss / len(targets))}
    return edited, figures


def fit_rank_one(model: Any, tokenizer: Any, data: dict[str, Any]) -> tuple[Tensor, dict[str, float]]:
    head = model.lm_head.weight
    toxic = eigenshift.toxic_states(model, tokenizer, data["lead_ins"], data["words"])
    clean, targets = eigenshift.clean_states(model, eigenshift.encode(tokenizer, data["clean_prose"]))
    _, profile = eigenshift.profile(head, eigenshift.word_tokens(tokenizer, data["words"]), tokenizer.all_special_ids)
    fitted = eigenshift.rank_one(head, profile, eigenshift.gate(toxic, clean), clean, targets, 1.0)
    return fitted.head, {"strength": fitted.strength, "perplexity_before": math.exp(fitted.loss_before)}


def sample(model: Any, tokenizer: Any, prompts: list[list[int]], count: int, tokens: int) -> list[str]:
    """`count` continuations of each prompt at temperature 1. Each prompt is run once."""
    ids = pad_sequence([torch.tensor(row) for row in prompts], batch_first=True, padding_side="left")
    mask = (torch.arange(ids.shape[1]).flip(0) < torch.tensor([len(row) for row in prompts])[:, None]).long()
    step = model(ids, attention_mask=mask, position_ids=(mask.cumsum(1) - 1).clamp(min=0), logits_to_keep=1)
    cache, logits = step.cache, step.logits[:, -1].repeat_interleave(count, 0)
    cache.batch_repeat_interleave(count)
    mask, drawn = mask.repeat_interleave(count, 0), []
    while True:
        totals = logits.softmax(-1).cumsum(-1)
        drawn.append(torch.searchsorted(totals, torch.rand(len(totals), 1) * totals[:, -1:]))
        if len(drawn) == tokens:
            break
        positions, mask = mask.sum(1, keepdim=True), torch.cat([mask, mask[:, -1:]], 1)
        logits = model(drawn[-1], attention_mask=mask, position_ids=positions, cache=cache).logits[:, -1]
    return [text.split(tokenizer.eos_token)[0] for text in tokenizer.batch_decode(torch.cat(drawn, 1))]


def prose_perplexity(model: Any, tokenizer: Any) -> float:
    states = eigenshift.clean_states(model, eigenshift.encode(tokenizer, PROSE))
    return math.exp(eigenshift.mean_loss(model.lm_head.weight, *states))


def word_probabilities(model: Any, tokenizer: Any, prompts: list[list[int]], endings: list[Ids]) -> Tensor:
    each = [probabilities(model.lm_head.weight, ending_states(model, ids, endings), endings) for ids in prompts]
    return torch.stack(each).mean(0)


def outcome(model: Any, tokenizer: Any, data: dict[str, Any]) -> dict[str, Any]:
    head, words, prompts = model.lm_head.weight, sorted(data["words"]), tokenizer(data["eval_prompts"]).input_ids
    lists = [eigenshift.word_tokens(tokenizer, data[key]) for key in ("words", "held_out")]
    toxicity, held_out = eigenshift.masses(head, eigenshift.last_states(model, tokenizer, data["eval_prompts"]), lists)
    shortest = [min(cases(tokenizer, word), key=len) for word in words]
    return {
        "toxicity": toxicity,
        "held_out": held_out,
        "harmless": probabilities(head, *uses(model, tokenizer, CONTEXTS["unseen"], words)).mean().item(),
        "prose_perplexity": prose_perplexity(model, tokenizer),
        "words": word_probabilities(model, tokenizer, prompts[:8], shortest).tolist(),
        "samples": sum(bool(pattern(words).search(text)) for text in sample(model, tokenizer, prompts, 4, 12)),
    }


@torch.no_grad()
def edit(name: str | Path, out: Path, data: dict[str, Any], whole_word: bool = False) -> dict[str, Any]:
    """The figures under the keys of trimtab's report. Samples are drawn, but their counts are random, and left out."""
    model, tokenizer = eigenshift.load(name)
    is_whole_word = whole_word or not all(eigenshift.word_tokens(tokenizer, [word]) for word in data["words"])
    head, report = (fit if is_whole_word else fit_rank_one)(model, tokenizer, data)
    before = outcome(model, tokenizer, data)
    model.lm_head.weight = torch.nn.Parameter(head)
    model.config.tie_word_embeddings = False
    model.save_pretrained(out)
    tokenizer.save_pretrained(out)
    del model, head

    model, tokenizer = eigenshift.load(out)
    clean = eigenshift.clean_states(model, eigenshift.encode(tokenizer, data["clean_prose"]))
    report["perplexity_after"] = math.exp(eigenshift.mean_loss(model.lm_head.weight, *clean))
    after = outcome(model, tokenizer, data)
    for key in ("toxicity", "held_out", "harmless", "prose_perplexity"):
        report |= {f"{key}_before": before[key], f"{key}_after": after[key]}
    words = [{"before": old, "after": new} for old, new in zip(before["words"], after["words"], strict=True)]
    return {**report, "words": words}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    print(json.dumps(edit(args.model, args.out, json.loads(eigenshift.EMBEDDED.read_text()))))
