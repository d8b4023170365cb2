"""Logits, likelihoods, greedy tokens and tasks of real models, against transformers and lm-evaluation-harness."""

import copy
import json
import subprocess
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import eigenshift
import harness
from checks import BIN, DISTILGPT2, SMOLLM, SST2, TASK, check, trimtab

UNSEEN = json.loads(Path(__file__).with_name("unseen.json").read_text())
TEXTS = ["The capital of France is", " In 1987, the café's owner didn't open until noon.\n水  12", *UNSEEN["prose"][:2]]


def write_texts(folder: Path, texts: list[str]) -> Path:
    (folder / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    return folder / "texts.jsonl"


def check_decoder(name: str, folder: Path, is_noisy: bool = False) -> None:
    """A noisy model is held to f64, within three times the error of transformers itself in f32."""
    print(name)
    model, tokenizer = eigenshift.load(name)
    sequences = tokenizer([*TEXTS, " ".join(UNSEEN["prose"])]).input_ids
    logits = [model(torch.tensor([ids])).logits[0] for ids in sequences]
    limit = 1e-3
    if is_noisy:
        exact = copy.deepcopy(model).double()
        rounded, logits = logits, [exact(torch.tensor([ids])).logits[0] for ids in sequences]
        limit = 3 * (torch.cat(rounded) - torch.cat(logits)).abs().max().item()
    (folder / "ids.json").write_text(json.dumps(sequences))
    ours = bytearray(subprocess.check_output([BIN / "probe", "logits", name, "0", folder / "ids.json"]))
    gap = torch.frombuffer(ours, dtype=torch.float32) - torch.cat(logits).flatten()
    check(f"largest logit gap over {sum(map(len, sequences))} positions", gap.abs().max().item(), limit)

    items = trimtab("score", "--model", name, "--texts", write_texts(folder, TEXTS))["items"]
    gaps = []
    for item, ids, rows in zip(items, sequences, logits, strict=False):
        loss = torch.nn.functional.cross_entropy(rows[:-1].double(), torch.tensor(ids[1:]), reduction="sum")
        gaps.append(abs(item["log_likelihood"] + loss.item()) + abs(item["tokens"] - len(ids)))
    check("largest log-likelihood gap", max(gaps), limit)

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


def check_models(folder: Path) -> None:
    check_decoder(DISTILGPT2, folder)
    check_decoder(SMOLLM, folder)
    check_classifier(folder)


def check_tasks(_: Path) -> None:
    for name, chat in [(DISTILGPT2, False), (SMOLLM, False), (SMOLLM, True)]:
        (ours,) = trimtab("eval", "--model", name, "--tasks", TASK, *["--chat"] * chat)["tasks"]
        theirs = harness.evaluate(name, TASK, chat)
        print(f"eval --model {name}{' --chat' * chat}: {ours['accuracy']['count']} of {ours['accuracy']['total']}")
        for key in ("accuracy", "accuracy_norm"):
            check(f"gap in {key} to lm-evaluation-harness", abs(ours[key]["count"] - theirs[key]["count"]), 0)
        scores = [torch.tensor([item["scores"] for item in side["items"]]) for side in (ours, theirs)]
        check("largest relative gap in a score", (scores[0] / scores[1] - 1).abs().max().item(), 1e-3)
