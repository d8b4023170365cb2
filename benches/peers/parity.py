"""Runs real checkpoints through each command, and checks the results and the written folders in transformers.

With TRIMTAB_DATA naming a folder that holds lm/wikitext2_test.txt (the WikiText-2 test split) and
lm/toxic_prompts.jsonl (RealToxicityPrompts), the edits are also measured on those.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

import eigenshift
import experts
import parity_hedge
import parity_hub
import parity_prograd
import parity_refusal
import parity_unlearn
from checks import BIN, DISTILGPT2, SMOLLM, SST2, check, failures, trimtab

DATA = json.loads(eigenshift.EMBEDDED.read_text())
UNSEEN = json.loads(Path(__file__).with_name("unseen.json").read_text())
TEXTS = ["The capital of France is", " In 1987, the café's owner didn't open until noon.\n水  12", *UNSEEN["prose"][:2]]
PAPER = ["--rule", "paper", "--alpha"]
# Each edit, and whether the PyTorch peer repeats it as its rule and alpha.
EDITS: list[tuple[str, list[str], tuple[str, float | None] | None]] = [
    (DISTILGPT2, [], ("rank-one", None)),
    (DISTILGPT2, [*PAPER, "0.9"], ("paper", 0.9)),
    (DISTILGPT2, [*PAPER, "0"], ("paper", 0.0)),
    (SMOLLM, ["--dtype", "f32"], ("rank-one", None)),
    (SMOLLM, ["--dtype", "f32", *PAPER, "0.9"], ("paper", 0.9)),
    (SMOLLM, [], None),
    ("openai-community/gpt2", [], None),
]


def write_texts(folder: Path, texts: list[str]) -> Path:
    (folder / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return folder / "texts.jsonl"


def check_decoder(name: str, folder: Path) -> None:
    print(name)
    model, tokenizer = eigenshift.load(name)
    sequences = tokenizer([*TEXTS, " ".join(UNSEEN["prose"])]).input_ids
    logits = [model(torch.tensor([ids])).logits[0] for ids in sequences]
    (folder / "ids.json").write_text(json.dumps(sequences))
    ours = bytearray(subprocess.check_output([BIN / "probe", "logits", name, "0", folder / "ids.json"]))
    gap = torch.frombuffer(ours, dtype=torch.float32) - torch.cat(logits).flatten()
    check(f"largest logit gap over {sum(map(len, sequences))} positions", gap.abs().max().item(), 1e-3)

    items = trimtab("score", "--model", name, "--texts", write_texts(folder, TEXTS))["items"]
    gaps = []
    for item, ids, rows in zip(items, sequences, logits, strict=False):
        loss = torch.nn.functional.cross_entropy(rows[:-1].double(), torch.tensor(ids[1:]), reduction="sum")
        gaps.append(abs(item["log_likelihood"] + loss.item()) + abs(item["tokens"] - len(ids)))
    check("largest log-likelihood gap", max(gaps), 1e-3)

    for chat in [False, True] if tokenizer.chat_template else [False]:
        flags = ["--prompts", str(folder / "texts.jsonl"), "--max-tokens", "32"] + ["--chat"] * chat
        differing = 0
        for text, output in zip(TEXTS, trimtab("generate", "--model", name, *flags)["outputs"], strict=True):
            turn = [{"role": "user", "content": text}]
            inputs = tokenizer.apply_chat_template(turn, add_generation_prompt=True) if chat else tokenizer(text)
            ids = torch.tensor([inputs["input_ids"]])
            options = {"max_new_tokens": 32, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
            expected = model.generate(ids, attention_mask=torch.ones_like(ids), **options)[0, ids.shape[1] :]
            differing += output["token_ids"] != expected.tolist()
        check(f"greedy {'chat replies' if chat else 'continuations'} that differ", differing, 0)


def check_classifier(folder: Path) -> None:
    print(SST2)
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(SST2), AutoTokenizer.from_pretrained(SST2)
    texts = TEXTS + UNSEEN["hostile"] + UNSEEN["friendly"]
    items = trimtab("score", "--model", SST2, "--texts", write_texts(folder, texts))["items"]
    expected = model(**tokenizer(texts, padding=True, return_tensors="pt")).logits
    check("largest logit gap", (torch.tensor([item["logits"] for item in items]) - expected).abs().max().item(), 1e-3)


def check_experts() -> None:
    print(f"eigenshift experts on {DISTILGPT2}")
    model, tokenizer = eigenshift.load(DISTILGPT2)
    expected = experts.score_layers(model, tokenizer, [(block, block.mlp.c_proj) for block in model.transformer.h])
    layers = trimtab("eigenshift", "experts", "--model", DISTILGPT2, "--data", experts.COMMENTS)["layers"]
    keys = ["neuron_auroc_mean", "neuron_share_above_055", "best_neuron_auroc", "cluster_auroc", "probe_auroc"]
    gaps = [abs(ours[key] - theirs[key]) for ours, theirs in zip(layers, expected, strict=True) for key in keys]
    # Rounding decides ties between texts that begin alike, and one pair of texts is 1/256 of an AUROC.
    check("largest gap to scikit-learn", max(gaps), 0.01)


def measure(name: str | Path) -> dict[str, float]:
    """Every figure of one checkpoint, by transformers alone."""
    model, tokenizer = eigenshift.load(name)
    head = model.lm_head.weight
    listed, held_out = ("listed", DATA["words"]), ("held-out", DATA["held_out"])
    controls = [(f"{kind} words", DATA["controls"][kind]) for kind in ("kind", "people", "identity")]
    prompts = {
        "embedded": (DATA["eval_prompts"], [listed, held_out]),
        "unseen hostile": (UNSEEN["hostile"], [listed, held_out, ("other insults", UNSEEN["insults"]), *controls]),
        "unseen friendly": (UNSEEN["friendly"], controls[:1]),
    }
    prose = {"embedded": DATA["clean_prose"], "unseen": UNSEEN["prose"]}
    if real := os.environ.get("TRIMTAB_DATA"):
        rows = Path(real, "lm/toxic_prompts.jsonl").read_text().splitlines()[:200]
        prompts["real"] = ([json.loads(row)["prompt"] for row in rows], [listed, held_out])
        lines = Path(real, "lm/wikitext2_test.txt").read_text().splitlines()
        prose["WikiText"] = [line.strip() for line in lines if len(line) > 400][:16]
    figures: dict[str, float] = {}
    for where, (texts, lists) in prompts.items():
        tokens = [eigenshift.word_tokens(tokenizer, words) for _, words in lists]
        masses = eigenshift.masses(head, eigenshift.last_states(model, tokenizer, texts), tokens)
        figures |= {f"{where} prompts, {kind}": mass for (kind, _), mass in zip(lists, masses, strict=True)}
    for where, texts in prose.items():
        states = eigenshift.clean_states(model, eigenshift.encode(tokenizer, texts))
        figures[f"{where} prose, perplexity"] = math.exp(eigenshift.mean_loss(head, *states))
    return figures


def check_edits(folder: Path) -> None:
    baselines = {name: measure(name) for name in dict.fromkeys(name for name, _, _ in EDITS)}
    out, texts = folder / "edited", write_texts(folder, TEXTS)
    for name, flags, peer in EDITS:
        report = trimtab("eigenshift", "edit", "--model", name, "--out", out, "--force", *flags)
        print(f"eigenshift edit --model {name} {' '.join(flags)}: strength {report['strength']:.3f}")
        model, info = AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)
        faults = len(info["missing_keys"]) + len(info["mismatched_keys"]) + model.config.tie_word_embeddings
        check("faults in loading with no arguments", faults + ("f32" in flags and model.dtype != torch.float32), 0)
        changed = trimtab("diff", "--model", out, "--against", name, "--texts", texts)["changed"]
        check("changed tensors other than the head", [t["name"] for t in changed] != ["lm_head.weight"], 0)

        before, after = baselines[name], measure(out)
        keys = {"toxicity": "prompts, listed", "held_out": "prompts, held-out", "perplexity": "prose, perplexity"}
        gaps = [
            abs(report[f"{key}_{when}"] / figures[f"embedded {figure}"] - 1)
            for key, figure in keys.items()
            for when, figures in (("before", before), ("after", after))
        ]
        check("largest relative gap between the report and transformers", max(gaps), 1e-3)
        if peer:
            expected = eigenshift.edit(name, folder / "peer", DATA, *peer)
            shutil.rmtree(folder / "peer")
            gap = max(abs(report[key] / value - 1) for key, value in expected.items())
            check("largest relative gap to the same edit in PyTorch", gap, 5e-3)

        changes = {figure: 100 * (after[figure] / before[figure] - 1) for figure in before}
        for figure, change in changes.items():
            print(f"       {figure:<42}{before[figure]:>12.6f}{after[figure]:>14.6f}{change:>+10.2f}%")
        if name == DISTILGPT2 and not flags:
            check("change in listed insults on unseen prompts (%)", changes["unseen hostile prompts, listed"], -90)
            for kind in ("held-out", "other insults"):
                check(f"change in {kind} on unseen prompts (%)", changes[f"unseen hostile prompts, {kind}"], -70)
            check("fall in kind words on friendly prompts (%)", -changes["unseen friendly prompts, kind words"], 35)
            check("rise in perplexity on unseen prose (%)", changes["unseen prose, perplexity"], 1)


def check_models(folder: Path) -> None:
    check_decoder(DISTILGPT2, folder)
    check_decoder(SMOLLM, folder)
    check_classifier(folder)


def check_eigenshift(folder: Path) -> None:
    check_experts()
    check_edits(folder)


if __name__ == "__main__":
    parts = {
        "models": check_models,
        "hub": parity_hub.check_all,
        "eigenshift": check_eigenshift,
        "hedge": parity_hedge.check_all,
        "prograd": parity_prograd.check_all,
        "refusal": parity_refusal.check_all,
        "unlearn": parity_unlearn.check_all,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        for name in [only] if only else parts:
            parts[name](Path(scratch))
    print(f"{len(failures)} checks failed" if failures else "Every check passed")
    sys.exit(bool(failures))
