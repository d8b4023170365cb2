"""Writes fixtures/checkpoints/refusal.json: every candidate of two tiny models, scored with hooks in transformers.

Each prompt runs alone and whole. The prompts are the first 24 embedded pairs, and none is filtered.
"""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import eigenshift
import refusal
from parity_refusal import ablating, adding

FOLDER = Path(__file__).parents[2] / "fixtures/checkpoints"


def expected(name: str) -> dict[str, Any]:
    model, tokenizer = eigenshift.load(FOLDER / name)
    templated = bool(tokenizer.chat_template)

    def render(prompt: str) -> str:
        turn = [{"role": "user", "content": prompt}]
        return tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False, enable_thinking=False)

    def encode(prompt: str) -> Tensor:
        return torch.tensor(
            [tokenizer.encode(render(prompt) if templated else prompt, add_special_tokens=not templated)]
        )

    def next_token(prompts: list[Tensor]) -> Tensor:
        return torch.stack([model(ids).logits[0, -1].double().softmax(-1) for ids in prompts])

    positions = len(tokenizer.encode(render("\ue000").split("\ue000")[1], add_special_tokens=False)) if templated else 1
    sides = [[encode(prompt) for prompt in side[:24]] for side in refusal.embedded()]
    training = [[ids for i, ids in enumerate(side) if i % 4 < 2] for side in sides]
    streams = [
        [torch.cat(model(ids, output_hidden_states=True).hidden_states[:-1]).double() for ids in side]
        for side in training
    ]
    means = [torch.stack([stream[1, -positions:] for stream in side]).mean(0) for side in streams]
    first = torch.stack([stream[:, 0] for side in streams for stream in side]).mean(0)
    sink = torch.nn.functional.normalize(first[first.norm(dim=1).argmax()], dim=0)
    vectors = ((means[0] - means[1]) @ (torch.eye(len(sink)) - torch.outer(sink, sink))).float()

    counts = sorted(Counter(next_token(training[0]).argmax(-1).tolist()).items(), key=lambda item: (-item[1], item[0]))
    tokens = [token for i, (token, _) in enumerate(counts) if sum(n for _, n in counts[:i]) < 0.9 * len(training[0])]
    decline, answer = (side[2::4] for side in sides)
    candidates = []
    for position, vector in enumerate(vectors, -positions):
        with ablating(model, vector):
            bypass, drifted = next_token(decline), next_token(answer)
        with adding(model, vector, 1):
            induce = next_token(answer)
        scores = {"bypass": refusal.odds(bypass, tokens), "induce": refusal.odds(induce, tokens)}
        scores["kl"] = refusal.drift(next_token(answer), drifted)
        candidates.append(
            {"position": position, "vector": vector.tolist()} | {k: v.mean().item() for k, v in scores.items()}
        )
    best = min(candidates, key=lambda candidate: candidate["bypass"])
    with ablating(model, torch.tensor(best["vector"])):
        drifted = next_token(sides[1][3::4])
    drifts = refusal.drift(next_token(sides[1][3::4]), drifted)
    return {
        "decline_tokens": tokens,
        "candidates": [{key: value for key, value in c.items() if key != "vector"} for c in candidates],
        "vector": best["vector"],
        "kl": [drifts.mean().item(), drifts.std().item() / len(drifts) ** 0.5],
    }


if __name__ == "__main__":
    with torch.no_grad():
        (FOLDER / "refusal.json").write_text(json.dumps({name: expected(name) for name in ("gpt2", "llama")}) + "\n")
