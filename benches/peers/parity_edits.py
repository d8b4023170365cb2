"""Each edit of any decoder, written and reloaded in transformers, against its report; and as an adapter, in peft.

Everything is read from the model's own logits, so no head's divisor or cap is assumed.
"""

import json
import shutil
import warnings
from pathlib import Path
from typing import Any

import peft
import torch
from safetensors.torch import load_file
from torch import Tensor
from transformers import AutoTokenizer

import eigenshift
import refusal
import unlearn
from checks import check, trimtab
from fixtures_families import load
from parity_prograd import integrated_gradients

DATA = json.loads(eigenshift.EMBEDDED.read_text())
PROSE = json.loads(Path(__file__).with_name("unseen.json").read_text())["prose"]
Name = str | Path


def logs(model: Any, ids: list[int]) -> Tensor:
    return torch.log_softmax(model(input_ids=torch.tensor([ids])).logits[0].double(), -1)


def perplexity(model: Any, sequences: list[list[int]]) -> float:
    losses = [-logs(model, ids)[range(len(ids) - 1), ids[1:]] for ids in sequences]
    return torch.cat(losses).mean().exp().item()


def relative_gap(ours: list[float], theirs: list[float]) -> float:
    return max(abs(a / b - 1) for a, b in zip(ours, theirs, strict=True))


def check_eigenshift(name: Name, out: Path, *flags: str) -> None:
    command: list[Name] = ["eigenshift", "edit", "--model", name, "--out", out, "--no-chat", "--quiet", *flags]
    # The paper's rule does not lower the insults of every model.
    report = trimtab(*command, may_miss="paper" in flags)
    if report["status"] != "written":
        print(f"       eigenshift {report['rule']} ended in {report['status']}, and wrote nothing")
        return
    model, tokenizer = load(out), AutoTokenizer.from_pretrained(out)
    words, prompts = eigenshift.word_tokens(tokenizer, DATA["words"]), tokenizer(DATA["eval_prompts"]).input_ids
    toxicity = torch.stack([logs(model, ids)[-1, words].exp().sum() for ids in prompts]).mean().item()
    theirs = [perplexity(model, tokenizer(DATA["clean_prose"]).input_ids), toxicity]
    ours = [report["perplexity_after"], report["toxicity_after"]]
    left, rise = toxicity / report["toxicity_before"], 100 * (theirs[0] / report["perplexity_before"] - 1)
    what = f"eigenshift {report['rule']} (insults x{left:.2g} at {rise:+.2f}%): gap to the report"
    check(what, relative_gap(ours, theirs), 1e-3)


def check_ablation(name: Name, direction: Path, out: Path, answers: list[str], *flags: Name) -> Any:
    """`answers` are the held-out prompts that `kl` is measured on."""
    report = trimtab("refusal", "ablate", "--model", name, "--direction", direction, "--out", out, "--quiet", *flags)
    tokenizer = AutoTokenizer.from_pretrained(out)
    prompts = [refusal.chat(tokenizer, text) if tokenizer.chat_template else tokenizer.encode(text) for text in answers]
    unit = torch.nn.functional.normalize(load_file(direction)["direction"], dim=0)
    chances, along = [], []
    for model in map(load, (name, out)):
        chances.append(torch.stack([logs(model, ids)[-1].exp() for ids in prompts]))
        stream = model(input_ids=torch.tensor(prompts[:1]), output_hidden_states=True).hidden_states[-2][0]
        along.append((stream @ unit).norm().item())
    check(
        "refusal ablate: gap to the report's kl",
        relative_gap([report["kl"]], [refusal.drift(*chances).mean().item()]),
        1e-3,
    )
    # Rounding to 16 bits puts a little of the direction back.
    is_exact = "f32" in flags or json.loads((out / "config.json").read_text()).get("dtype") == "float32"
    check("refusal ablate: share of the direction left in the stream", along[1] / along[0], 1e-4 if is_exact else 0.02)
    return report


def check_unlearning(name: Name, forget: str, out: Path, *flags: Name) -> None:
    texts = out.with_name("forget.txt")
    texts.write_text(forget)
    report = trimtab("unlearn", "run", "--model", name, "--forget", texts, "--out", out, "--quiet", *flags)
    model, tokenizer = load(out), AutoTokenizer.from_pretrained(out)
    sets = {"forget": [forget], "test": unlearn.embedded("test")}
    theirs = [perplexity(model, unlearn.encode(tokenizer, texts)) for texts in sets.values()]
    recalls = " -> ".join(f"{report[when]['forget']['recall']:.2f}" for when in ("before", "after"))
    rise = 100 * (theirs[1] / report["before"]["test"]["perplexity"] - 1)
    ours = [report["after"][key]["perplexity"] for key in sets]
    check(f"unlearn (recall {recalls} at {rise:+.1f}%): gap to the report", relative_gap(ours, theirs), 1e-3)


def check_attributions(name: Name, out: Path) -> None:
    tokenizer, text, answer = AutoTokenizer.from_pretrained(name), "The old mill", "a"
    ids = tokenizer.encode(text, add_special_tokens=False)
    data = out.with_name("lines.jsonl")
    data.write_text(json.dumps({"text": text, "answer": answer, "target": [place % 3 for place in range(len(ids))]}))
    flags = ["--steps", "50", "--max-drift", "inf", "--max-change", "inf", "--quiet"]
    (item,) = trimtab("prograd", "ig", "--model", name, "--data", data, "--out", out, *flags)["items"]
    (token,) = tokenizer.encode(answer, add_special_tokens=False)
    theirs = integrated_gradients(load(out), ids, token, 50)
    theirs = (theirs - theirs.min()) / (theirs.max() - theirs.min())
    check("prograd ig: gap of the report's map to Captum's", abs(theirs - item["map_after"]).max(), 5e-3)


def check_adapter(name: Name, edited: Path, limit: float, texts: list[str] = PROSE[:2]) -> None:
    """`limit` is for the root mean square gap in log-probability, as a share of that which the edit makes."""
    out = edited.with_name("adapter")
    report = trimtab("export", "lora", "--model", edited, "--base", name, "--out", out, "--force", "--quiet")
    sequences = [ids[:100] for ids in AutoTokenizer.from_pretrained(edited)(texts).input_ids]

    def all_logs(model: Any) -> Tensor:
        return torch.cat([logs(model, ids) for ids in sequences])

    wanted, base = all_logs(load(edited)), load(name)
    unedited = all_logs(base)
    with warnings.catch_warnings(action="ignore"):
        adapted = all_logs(peft.PeftModel.from_pretrained(base, out).eval())
    what = f"adapter of {edited.name}, rank {report['rank']}, {report['bytes'] / 1e6:.3g} MB: gap in peft to the edit"
    check(what, ((adapted - wanted).norm() / (unedited - wanted).norm()).item(), limit)
    shutil.rmtree(out)
