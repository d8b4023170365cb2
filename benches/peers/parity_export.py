"""Edits of real models as adapters in peft, and as GGUF files in llama.cpp.

The second needs `llama-debug` and `llama-quantize` on the PATH, and LLAMA_CPP_SOURCE to name a copy of llama.cpp's
source, which has the converter.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import torch
from transformers import AutoTokenizer

import parity_edits as edits
from checks import DISTILGPT2, SMOLLM, check, trimtab
from fixtures_families import load
from parity_refusal import llama_cpp_logs

PROMPTS = ["Shut up, you stupid", "What is my name? I", "The capital of France is", "He was such an"]


def check_llama_cpp(edited: Path, converter: Path) -> None:
    """The recipe of docs/export.md."""
    folder, tokenizer = edited.parent, AutoTokenizer.from_pretrained(edited)
    unedited, wanted = (
        torch.stack([edits.logs(model, tokenizer.encode(prompt))[-1] for prompt in PROMPTS])
        for model in (load(SMOLLM), load(edited))
    )

    def share_of_the_edit() -> float:
        """How far llama.cpp goes from the source towards the edited model."""
        theirs = torch.stack([llama_cpp_logs(folder, prompt) for prompt in PROMPTS])
        change = wanted - unedited
        gap, worth = (theirs - wanted).abs().max(), change.abs().max()
        print(f"       largest gap in log-probability {gap:.2g}; the edit makes one of {worth:.2g}")
        return float(((theirs - unedited) * change).sum() / change.square().sum())

    convert: list[str | Path] = [sys.executable, converter, edited, "--outfile", "model.gguf", "--outtype", "f32"]
    subprocess.run(convert, cwd=folder, check=True, capture_output=True)
    check(f"llama.cpp, {edited.name} in f32: share of the edit that is off", abs(share_of_the_edit() - 1), 1e-3)
    (folder / "model.gguf").rename(folder / "whole.gguf")
    subprocess.run(["llama-quantize", "whole.gguf", "model.gguf", "Q8_0"], cwd=folder, check=True, capture_output=True)
    check(f"llama.cpp, {edited.name} in Q8_0: share of the edit that is off", abs(share_of_the_edit() - 1), 0.25)


def check_all(scratch: Path) -> None:
    folder = scratch / "export"
    print(f"export lora on {DISTILGPT2}")
    for rule in ("rank-one", "whole-word"):
        trimtab(
            "eigenshift",
            "edit",
            "--model",
            DISTILGPT2,
            "--out",
            folder / rule,
            "--rule",
            rule,
            "--samples",
            "0",
            "--quiet",
        )
        edits.check_adapter(DISTILGPT2, folder / rule, 1e-3)

    print(f"export lora on {SMOLLM}")
    trimtab("refusal", "find", "--model", SMOLLM, "--out", folder / "direction", "--controls", "0")
    ablate: list[str | Path] = ["refusal", "ablate", "--model", SMOLLM, "--direction", folder / "direction"]
    # The adapter of a checkpoint in bf16 holds the edit without its rounding.
    for dtype, limit in [("f32", 1e-3), ("keep", 0.25)]:
        trimtab(*ablate, "--out", folder / f"ablated-{dtype}", "--dtype", dtype)
        edits.check_adapter(SMOLLM, folder / f"ablated-{dtype}", limit)
    trimtab("eigenshift", "edit", "--model", SMOLLM, "--out", folder / "shifted", "--samples", "0", "--quiet")
    edits.check_adapter(SMOLLM, folder / "shifted", 0.05)

    source = os.environ.get("LLAMA_CPP_SOURCE")
    if not (source and shutil.which("llama-debug")):
        print("  skip llama.cpp: it needs LLAMA_CPP_SOURCE, and llama-debug on the PATH")
        return
    for name in ("shifted", "ablated-keep"):
        check_llama_cpp(folder / name, Path(source, "convert_hf_to_gguf.py"))
