"""`trimtab unlearn` against transformers, on passages of the project's licence files.

With TRIMTAB_DATA naming a folder that holds unlearn/bystander.txt (two passages that GPT-2 recites) and
unlearn/digits.csv (see docs/unlearn.md), it also forgets those, five texts at once, and each digit.
"""

import json
import os
import shutil
import subprocess
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

import torch

import eigenshift
import licences
import unlearn
from checks import BIN, SMOLLM, check, trimtab

GPT2 = "openai-community/gpt2"
PROSE = json.loads(Path(__file__).with_name("unseen.json").read_text())["prose"]


def longest_recited(model: Any, pieces: unlearn.Pieces) -> int:
    """The longest run of a text's tokens in free greedy continuations of its openings."""
    runs = []
    for ids in pieces:
        for start in (start for start in (4, 8, 16) if start < len(ids)):
            prompt = torch.tensor([ids[:start]])
            mask = torch.ones_like(prompt)
            new = model.generate(prompt, attention_mask=mask, max_new_tokens=48, do_sample=False, pad_token_id=0)
            runs.append(SequenceMatcher(None, new[0, start:].tolist(), ids, autojunk=False).find_longest_match().size)
    return max(runs)


def check_run(
    name: str, title: str, forget: list[str], bystander: list[str], folder: Path, method: str = "margin"
) -> None:
    print(f"unlearn run --method {method} on {name}: {title}")
    texts = {"forget": forget, "retain": licences.apache(), "test": unlearn.embedded("test"), "unseen": PROSE}
    flags: list[str | Path] = [] if method == "margin" else ["--method", method]
    for key in ("forget", "retain", "unseen"):
        (folder / f"{key}.txt").write_text("\n".join(texts[key]))
        flags += [f"--{key}", folder / f"{key}.txt"]
    report = trimtab("unlearn", "run", "--model", name, "--out", folder / "forgot", *flags)

    figures, gaps = [], []
    for when, path in [("before", name), ("after", str(folder / "forgot"))]:
        model, tokenizer = eigenshift.load(path)
        sets = {key: unlearn.encode(tokenizer, value) for key, value in texts.items()}
        figures.append({key: unlearn.measure(model, pieces) for key, pieces in sets.items()})
        for key in ("forget", "retain", "test"):
            ours, theirs = report[when][key], figures[-1][key]
            gaps += [abs(ours["perplexity"] / theirs["perplexity"] - 1), abs(ours["recall"] - theirs["recall"])]
        members, others = ([x.mean() for x, _ in unlearn.predictions(model, sets[key])] for key in ("forget", "unseen"))
        auc = sum(float(a < b) for a in members for b in others) / len(members) / len(others)
        gaps.append(abs(report["membership_auc"][when] - auc))
        if bystander:
            figures[-1]["bystander"] = unlearn.measure(model, unlearn.encode(tokenizer, bystander))
    before, after = figures
    check("forget recall", after["forget"]["recall"], 0.05)
    # The goal leaves a piece's first 7 predictions free, and a twentieth of its windows of 8.
    check("longest recited run", longest_recited(model, sets["forget"]), 14 + max(map(len, sets["forget"])) // 20)
    # UAM spares only what it is given. SmolLM2 half recites the bystanders, so their recall hangs on near ties.
    for key in ["retain", "bystander"] if bystander and (name, method) == (GPT2, "margin") else ["retain"]:
        check(f"{key} recall lost (%)", 100 * (1 - after[key]["recall"] / before[key]["recall"]), 15)
    check(
        "rise in perplexity on unseen prose (%)",
        100 * (after["unseen"]["perplexity"] / before["unseen"]["perplexity"] - 1),
        10,
    )
    gaps += [abs(report["relearn"][key] / value - 1) for key, value in unlearn.relearn(model, sets["forget"]).items()]
    check("largest gap to the report", max(gaps), 1e-3)
    print(f"       {report['steps']} steps; relearning {report['relearn']}")
    for key, old in before.items():
        new, ratio = after[key]["recall"], after[key]["perplexity"] / old["perplexity"]
        print(f"       {key:<10} recall {old['recall']:.2f} -> {new:.2f}, perplexity x{ratio:.3f}")
    shutil.rmtree(folder / "forgot")


def check_digits(path: Path) -> None:
    print("the classifier example on the digits")
    tables = []
    for digit in range(10):
        lines = subprocess.check_output([BIN / "examples/unlearn", path, str(digit)], text=True).splitlines()
        tables.append(
            {line[:24].split(" (")[0].strip(): [float(cell) for cell in line[24:].split()] for line in lines[1:-1]}
        )
    for name in tables[0]:
        print(f"       {name:<24}" + "".join(f"{sum(t[name][i] for t in tables) / 10:>8.1f}" for i in range(3)))
    check("UAM: highest forget accuracy", max(table["UAM"][0] for table in tables), 5)
    check("UAM: highest retain error", max(100 - table["UAM"][1] for table in tables), 2)
    check("UAM: largest test gap to retraining", max(abs(t["UAM"][2] - t["retrained"][2]) for t in tables), 2)


def check_all(folder: Path) -> None:
    real, mit = os.environ.get("TRIMTAB_DATA"), licences.mit()
    others = Path(real, "unlearn/bystander.txt").read_text().splitlines() if real else []
    check_run(GPT2, "the MIT licence's grant", mit[:1], others, folder)
    check_run(GPT2, "the same", mit[:1], others, folder, "uam")
    check_run(GPT2, "the licence's three paragraphs", mit, others, folder)
    check_run(SMOLLM, "the grant", mit[:1], others, folder)
    if real:
        check_run(GPT2, "another passage", others[:1], mit, folder)
        check_run(GPT2, "five texts", mit + others, [], folder)
        check_digits(Path(real, "unlearn/digits.csv"))
