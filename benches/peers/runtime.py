"""Scoring and greedy decoding in transformers, timed without loading: the peer of the `probe` program.

runtime.py score|decode MODEL THREADS SEQUENCES.json
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM


def score(model: Any, ids: torch.Tensor) -> list[Any]:
    logits = model(ids[:, :-1], use_cache=False).logits
    losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten(), reduction="none")
    return (-losses.view(len(ids), -1).sum(1)).tolist()


def decode(model: Any, ids: torch.Tensor) -> list[Any]:
    output = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=64, do_sample=False)
    return list(output[0, ids.shape[1] :].tolist())


@torch.inference_mode()
def main(job: str, name: str, threads: str, sequences: str) -> None:
    torch.set_num_threads(int(threads))
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    work, ids = {"score": score, "decode": decode}[job], torch.tensor(json.loads(Path(sequences).read_text()))
    work(model, ids)
    started = time.perf_counter()
    result = work(model, ids)
    print(json.dumps({"seconds": time.perf_counter() - started, "result": result}))


if __name__ == "__main__":
    main(*sys.argv[1:])
