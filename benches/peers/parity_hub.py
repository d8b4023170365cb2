"""trimtab and huggingface_hub on one cache, against the hub itself."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from checks import BIN, DISTILGPT2, check

RUNS, AT_ONCE = 100, 4
OURS = [str(BIN / "trimtab"), "generate", "--model", DISTILGPT2, "--prompt", "The river", "--max-tokens", "1"]
FETCH = f"""
from huggingface_hub import hf_hub_download
for name in ("config.json", "model.safetensors", "tokenizer.json"):
    hf_hub_download("{DISTILGPT2}", name)
"""
LOAD = f"""
from huggingface_hub import scan_cache_dir, snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer
assert not scan_cache_dir().warnings
snapshot_download("{DISTILGPT2}")
AutoModelForCausalLM.from_pretrained("{DISTILGPT2}")
AutoTokenizer.from_pretrained("{DISTILGPT2}")
"""


def failures(commands: list[list[str]], cache: Path, **variables: str) -> int:
    def fails(command: list[str]) -> bool:
        environment = os.environ | variables | {"HF_HUB_CACHE": str(cache)}
        result = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if result.returncode:
            print(result.stderr[-1000:])
        return result.returncode != 0

    with ThreadPoolExecutor(AT_ONCE) as pool:
        return sum(pool.map(fails, commands))


def check_all(folder: Path) -> None:
    print(f"One cache, {AT_ONCE} runs at a time")
    ours, shared = folder / "cache", folder / "shared-cache"
    for state in ("empty", "full"):
        check(f"failures in {RUNS} runs, with the cache {state}", failures([OURS] * RUNS, ours), 0)
    load, fetch = ([sys.executable, "-c", program] for program in (LOAD, FETCH))
    check("failures of transformers on that cache, offline", failures([load], ours, HF_HUB_OFFLINE="1"), 0)
    check("failures while Python fills the cache too", failures([fetch, OURS] * AT_ONCE, shared), 0)
    check("failures of both on that cache, offline", failures([load, OURS], shared, HF_HUB_OFFLINE="1"), 0)
