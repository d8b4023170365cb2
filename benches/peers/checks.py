"""What the parity checks share: the command, the models and the tally."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

BIN = Path(os.environ["TRIMTAB_BIN"])
DISTILGPT2 = "distilbert/distilgpt2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
SST2 = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PYTHIA = "EleutherAI/pythia-160m"
GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
TASK = Path(__file__).parents[2] / "examples/data/everyday.jsonl"
failures: list[str] = []


def check(what: str, value: float, limit: float) -> None:
    passed = value <= limit
    print(f"  {'ok  ' if passed else 'FAIL'} {what}: {value:.3g} (at most {limit:g})")
    if not passed:
        failures.append(what)


def trimtab(*args: str | Path, may_miss: bool = False) -> Any:
    """The report. With `may_miss`, that of a run which missed its goal is one too."""
    ended = subprocess.run([BIN / "trimtab", *args, "--json"], stdout=subprocess.PIPE, check=False)
    if not (may_miss and ended.returncode == 1):
        ended.check_returncode()
    return json.loads(ended.stdout)
