"""Each text's value against a PyTorch loop, and against a real step of training."""

import json
import os
from pathlib import Path

import torch

import pricing
import prose_cases
from checks import DISTILGPT2, check, trimtab

RATE = 1e-6


def check_values(folder: Path, sellers: dict[str, list[str]], validation: list[str]) -> list[float]:
    rows = [{"seller": seller, "text": text} for seller, texts in sellers.items() for text in texts]
    (folder / "offers.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    prose_cases.write_texts(folder / "validation.jsonl", validation)
    files: list[str | Path] = ["--data", folder / "offers.jsonl", "--validation", folder / "validation.jsonl"]
    report = trimtab("pricing", "value", "--model", DISTILGPT2, *files)
    print(f"       validation loss {report['validation']['loss']:.4f}")

    model, tokenizer, matrices = pricing.load(DISTILGPT2)
    held = tokenizer(validation).input_ids
    theirs = torch.tensor(pricing.values(model, matrices, tokenizer([row["text"] for row in rows]).input_ids, held))
    gap = (torch.tensor([item["value"] for item in report["items"]]) - theirs).abs().max() / theirs.abs().max()
    check("largest gap in a text's value, over the largest value", gap.item(), 1e-3)

    @torch.no_grad()
    def validation_loss() -> float:
        return sum(pricing.loss(model, ids).item() for ids in held) / sum(len(ids) - 1 for ids in held)

    before, kept = validation_loss(), [matrix.detach().clone() for matrix in matrices]
    largest = max(abs(seller["value"]) for seller in report["sellers"])
    for seller, texts in zip(report["sellers"], sellers.values(), strict=True):
        for matrix, gradient in zip(
            matrices, pricing.summed_gradient(model, matrices, tokenizer(texts).input_ids), strict=True
        ):
            matrix.data -= RATE * gradient
        fall = (before - validation_loss()) / RATE
        check(
            f"{seller['seller']}: value {seller['value']:.1f}, real step {fall:.1f}; gap over the largest",
            abs(seller["value"] - fall) / largest,
            0.02,
        )
        for matrix, original in zip(matrices, kept, strict=True):
            matrix.data.copy_(original)
    return [seller["value"] for seller in report["sellers"]]


@torch.enable_grad()
def check_all(folder: Path) -> None:
    print(f"pricing value on {DISTILGPT2}")
    examples = prose_cases.ROOT / "examples/data"
    rows = [json.loads(line) for line in (examples / "offers.jsonl").read_text().splitlines()]
    sellers = {name: [row["text"] for row in rows if row["seller"] == name] for name in ("kitchen", "court")}
    check_values(folder, sellers, (examples / "validation.txt").read_text().splitlines())
    if not (data := os.environ.get("TRIMTAB_DATA")):
        print("  skip WikiText: TRIMTAB_DATA is not set")
        return

    print(f"pricing value on {DISTILGPT2} and WikiText")
    lines = [
        line.split() for line in Path(data, "lm/wikitext2_test.txt").read_text().splitlines(True) if len(line) > 400
    ]
    others = [words[:32] for words in lines[100:381:40]]
    sellers = {
        "same articles": [" ".join(words[32:64]) for words in lines[:8]],
        "other articles": [" ".join(words) for words in others],
        "reversed": [" ".join(reversed(words)) for words in others],
        "other prose": Path(data, "unlearn/anchor.txt").read_text().splitlines()[:8],
    }
    found = check_values(folder, sellers, [" ".join(words[:32]) for words in lines[:12]])
    # From a prototype in PyTorch.
    check(
        "largest gap to the expected values",
        max(abs(a - b) for a, b in zip(found, [837.4, 786.6, 771.7, 44.9], strict=True)),
        0.5,
    )
