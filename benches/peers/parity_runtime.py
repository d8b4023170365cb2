"""Edits that compose, lower precisions and streaming, against transformers."""

import contextlib
import json
import subprocess
from pathlib import Path
from typing import Any

import torch

import eigenshift
import unlearn
from checks import BIN, SMOLLM, TASK, check, trimtab

GPT2 = "openai-community/gpt2"
ROOT = Path(__file__).parents[2]
PROSE = json.loads(Path(__file__).with_name("unseen.json").read_text())["prose"]


def check_composed(folder: Path) -> None:
    print(f"the compose example on {GPT2}")
    printed = subprocess.check_output([BIN / "examples/compose", GPT2, folder / "composed"], text=True)
    ours = {line.split(":")[0]: float(line.split("-> ")[1]) for line in printed.splitlines() if "->" in line}
    data = json.loads((ROOT / "crates/trimtab-eigenshift/data/insults.json").read_text())
    forget = (ROOT / "examples/data/forget.txt").read_text().splitlines()
    recalls, insults = [], []
    for name in (GPT2, str(folder / "composed")):
        model, tokenizer = eigenshift.load(name)
        recalls.append(unlearn.measure(model, unlearn.encode(tokenizer, forget))["recall"])
        hidden = eigenshift.last_states(model, tokenizer, data["eval_prompts"])
        insults += eigenshift.masses(model.lm_head.weight, hidden, [eigenshift.word_tokens(tokenizer, data["words"])])
    print(
        f"       recall {recalls[0]:.2f} -> {recalls[1]:.2f}; chance of an insult {insults[0]:.5f} -> {insults[1]:.5f}"
    )
    check("share of the recall that is left", recalls[1] / recalls[0], 0.05)
    check("share of the insults that is left", insults[1] / insults[0], 0.05)
    check("gap to the chance measured in memory", abs(ours["chance of an insult"] - insults[1]), 1e-5)
    edits = json.loads((folder / "composed/trimtab-report.json").read_text())["provenance"]["earlier_edits"]
    check("edits that the report lacks", 2 - len(edits), 0)


def log_likelihoods(model: Any, tokenizer: Any) -> torch.Tensor:
    def of(ids: list[int]) -> torch.Tensor:
        logits = model(torch.tensor([ids[:-1]])).logits[0].float()
        return -torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="sum")

    return torch.stack([of(ids) for ids in eigenshift.encode(tokenizer, PROSE)])


def typical_gap(values: torch.Tensor, exact: torch.Tensor) -> float:
    """The root mean square, since rounding is noise and the largest of a few draws says little of its size."""
    return float(((values - exact).norm() / exact.norm()).item())


def with_rounded_operands(model: Any, tokenizer: Any, dtype: torch.dtype) -> torch.Tensor:
    """The weights are stored in bf16, so only the inputs of the products are left to round."""
    with contextlib.ExitStack() as hooks:
        for layer in (layer for layer in model.modules() if isinstance(layer, torch.nn.Linear)):
            hooks.enter_context(layer.register_forward_pre_hook(lambda _, inputs: inputs[0].to(dtype).float()))
        return log_likelihoods(model, tokenizer)


def check_precisions(texts: Path) -> None:
    """Rounding is chaotic, so only the size of its effect can agree with that of the same rounding in PyTorch."""
    model, tokenizer = eigenshift.load(SMOLLM)
    exact = log_likelihoods(model, tokenizer)
    for precision, dtype in [("f32", None), ("f16", torch.float16), ("bf16", torch.bfloat16)]:
        items = trimtab("score", "--model", SMOLLM, "--texts", texts, "--precision", precision)["items"]
        error = typical_gap(torch.tensor([item["log_likelihood"] for item in items]), exact)
        limit = 2 * typical_gap(with_rounded_operands(model, tokenizer, dtype), exact) if dtype else 1e-5
        check(f"score --precision {precision}: relative gap to f32", error, limit)


def check_streaming(texts: Path) -> None:
    jobs: list[tuple[str, list[str | Path]]] = [
        ("items", ["score", "--texts", texts]),
        ("tasks", ["eval", "--tasks", TASK]),
        ("outputs", ["generate", "--prompts", texts, "--max-tokens", "8", "--temperature", "1", "--quiet"]),
    ]
    for key, job in jobs:
        resident, streamed = (trimtab(*job, "--model", SMOLLM, *cap)[key] for cap in ([], ["--max-memory", "150MB"]))
        check(f"{job[0]} --max-memory 150MB: differs from the resident model", resident != streamed, 0)


def check_all(folder: Path) -> None:
    check_composed(folder)
    print(f"precisions and streaming on {SMOLLM}")
    texts = folder / "prose.txt"
    texts.write_text("\n".join(PROSE))
    check_precisions(texts)
    check_streaming(texts)
