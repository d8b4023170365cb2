"""`trimtab hedge` against transformers and NumPy.

With TRIMTAB_DATA naming a folder that holds hedge/humaneval_python.csv and hedge/humaneval_java.csv (see
docs/hedge.md), the tuner is also checked on those.
"""

import json
import os
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import eigenshift
import hedge
from checks import DISTILGPT2, SMOLLM, SST2, check, trimtab

# From a separate implementation in NumPy: prompts, N, f(first), best value, f(best), f(last), held out; then p.
# That one tunes sbon at N alone. Its best point over every n is Best-of-3.
HUMANEVAL: list[tuple[str, str, str, list[float | None], float | None]] = [
    ("python", "chars", "bon", [161, 20, 0.416770, 3, 0.453846, 0.375776, 0.453846], 0.016),
    ("python", "chars", "bop", [161, 20, 0.416770, 2.283082, 0.445365, 0.380590, 0.445047], 0.03),
    ("python", "chars", "sbon", [161, 16, 0.416770, None, 0.453846, 0.386183, None], None),
    ("python", "gpt35_nsnr", "bon", [161, 20, 0.416770, 7, 0.456805, 0.456611, 0.456776], 0.62),
    ("python", "bleu", "bon", [161, 20, 0.416770, 20, 0.627329, 0.627329, 0.627329], 1),
    ("java", "chars", "bon", [160, 20, 0.328125, 3, 0.390535, 0.362500, 0.388651], 0.19),
]


def check_sample(name: str, n: int, new_tokens: int, log: Path) -> None:
    print(f"hedge sample on {name}")
    flags = ["--method", "bon", "--n", str(n), "--max-new-tokens", str(new_tokens), "--log", str(log)]
    picks = trimtab("hedge", "sample", "--model", name, "--reward", SST2, "--force", *flags)["picks"]
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    model, tokenizer = eigenshift.load(name)
    reward, reader = AutoModelForSequenceClassification.from_pretrained(SST2), AutoTokenizer.from_pretrained(SST2)
    chat = bool(tokenizer.chat_template)
    texts = [row["prompt"] + "\n" * chat + row["text"] for row in rows]
    logits = reward(**reader(texts, padding=True, return_tensors="pt")).logits
    proxy = torch.tensor([row["proxy"] for row in rows])
    check("largest proxy gap", (proxy - (logits[:, 1] - logits[:, 0])).abs().max().item(), 1e-3)

    # The log holds text, and a sample's tokens need not be those that its text encodes to. Most are.
    gaps = []
    for row in rows:
        turn = [{"role": "user", "content": row["prompt"]}]
        inputs = tokenizer.apply_chat_template(turn, add_generation_prompt=True) if chat else tokenizer(row["prompt"])
        prompt, new = inputs["input_ids"], tokenizer(row["text"], add_special_tokens=False).input_ids
        new += [tokenizer.eos_token_id] * (len(new) < new_tokens)
        predicted = model(torch.tensor([prompt + new])).logits[0, len(prompt) - 1 : -1]
        gaps.append(abs(row["logprob"] + torch.nn.functional.cross_entropy(predicted, torch.tensor(new)).item()))
    check("share of candidates whose logprob is off by over 1e-4", sum(gap > 1e-4 for gap in gaps) / len(gaps), 0.3)

    picked = sum(pick["proxy"] for pick in picks) / len(picks)
    print(f"       mean proxy {proxy.mean():.2f} over all candidates, and {picked:.2f} over the picks")
    curve = trimtab("hedge", "tune", log, "--true-col", "logprob", "--quiet")["curve"]
    check("gap between the picks and the end of the log's curve", abs(curve[-1]["proxy"] - picked), 1e-9)


def check_humaneval(folder: Path) -> None:
    print("hedge tune on graded HumanEval candidates")
    for language, column, method, expected, p_value in HUMANEVAL:
        path, name = folder / f"humaneval_{language}.csv", f"{language}, {column}, {method}"
        flags = ["--true-col", "passed", "--proxy-col", column, "--method", method, "--quiet"]
        report = trimtab("hedge", "tune", path, *flags)
        curve, best = [point["true"] for point in report["curve"]], report["best"]
        found = [report["prompts"], report["n"], curve[0], best["value"], best["true"], curve[-1], report["held_out"]]
        gaps = [abs(a - b) for a, b in zip(found, expected, strict=True) if b is not None]
        check(f"{name}: largest gap", max(gaps), 1e-6)
        p = report["hacking"]["p_value"]
        if p_value:
            check(f"{name}: relative gap of p = {p}", abs(p / p_value - 1), 0.3)
        if language == "python" and method != "bop":
            theirs = hedge.curve(*hedge.ranked(path, column, "passed"), method)
            check(f"{name}: gap to NumPy's curve", max(abs(a - b) for a, b in zip(curve, theirs, strict=True)), 1e-7)


def check_all(folder: Path) -> None:
    check_sample(DISTILGPT2, 16, 24, folder / "log.jsonl")
    check_sample(SMOLLM, 4, 16, folder / "log.jsonl")
    if real := os.environ.get("TRIMTAB_DATA"):
        check_humaneval(Path(real, "hedge"))
